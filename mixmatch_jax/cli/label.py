"""`mixmatch-jax label`."""

import os
import shlex

from mixmatch_jax.cli.fit import LearningFlags
from mixmatch_jax.cli.web_flags import ADDRESS_FLAGS, address_of
from mixmatch_jax.data.features.cache import VectorCache
from mixmatch_jax.errors import require
from mixmatch_jax.few_labels.session import Session, require_apart
from mixmatch_jax.runtime import folders, outputs
from mixmatch_jax.web import hosting
from mixmatch_jax.web.desk import Desk
from mixmatch_jax.web.labeling import labeling
from mixmatch_jax.weights.standalone import checked_folder

# `LabelFile` reads an earlier file, and refuses any of which it would lose a part.
_LABELS = outputs.OutputKind("labels", lambda path: True)


class Command(LearningFlags):
    """Serves the labelling page until it is stopped, and keeps a model fitted to the labels.

    Attributes:
        labels: the CSV file that keeps the labels. If it exists, labelling goes on from there.
    """

    labels: str
    borrowed = (*LearningFlags.borrowed, *ADDRESS_FLAGS)

    def run(self) -> None:
        address, output = address_of(self.settings), checked_folder(self.output)
        require_apart(VectorCache(self.settings.get("cache")), output)
        labels = folders.resolved(outputs.output_file(self.labels, _LABELS, self.tables))
        require(
            labels.suffix.lower() == ".csv" and not folders.is_remote(labels),
            f"--labels is {self.labels}; name a local file that ends in .csv.",
        )
        require(
            not folders.is_inside(labels, output), "--labels lies in --output; keep them apart."
        )
        busy = f"Another `label` is writing to {labels}; open its page, or stop it."
        with (
            folders.locked(labels.with_name(f".{labels.name}.lock"), busy),
            address.listen() as listener,
        ):
            of_table = {flag.name for flag in LearningFlags.borrowed}
            settings = {name: value for name, value in self.settings.items() if name in of_table}
            session = Session(
                self.tables, classes=self.classes, prompt=self.prompt, **self.towers, **settings
            )
            desk = Desk(session, labels, output, self.seed)
            desk.background.start()
            token = "?token=YOUR_TOKEN" if address.token else ""
            print(f"Label at {hosting.url_of(listener)}/{token} and stop with Ctrl-C.", flush=True)
            table = os.path.basename(self.tables[0])
            app = labeling(desk, address, table=table, labels=self.labels, output=self.output)
            hosting.run(app, listener)
            print("Fitting on the last labels. Another Ctrl-C skips that.", flush=True)
            found = desk.background.finish()
        tables = shlex.join(f"--table={name}" for name in [*self.tables, self.labels])
        require(
            not found.error, f"{found.error} The labels are safe, and `fit {tables}` reads them."
        )
        if found.saved is None:
            print("No model was fitted, as that needs labels of two classes.")
        else:
            print(
                f"{found.summary}\nThe model is in {self.output}, and the labels in {self.labels}."
            )
        if found.saved is not None and found.encoded < 1:
            print(f"Only {found.encoded:.0%} of the rows were encoded. `fit {tables}` uses all.")
