"""`mixmatch-jax fit`."""

import os
from collections.abc import Sequence
from typing import Annotated

from mixmatch_jax.cli.model_flags import TowerFlags, table_flags
from mixmatch_jax.few_labels.commands import fit
from mixmatch_jax.settings import AtLeast
from mixmatch_jax.training.compilation import cache_compilations
from mixmatch_jax.weights.saved_model import REPORT


class SessionFlags(TowerFlags):
    """The flags that `fit`, `label` and `suggest` share.

    Attributes:
        table: a table of sentences, pictures and some labels. Repeat the flag to add labels from
            further tables, such as those that `suggest` wrote; they are matched by id.
        cross_modal: the pre-trained models that answer a question about a picture: auto, none, or
            Hub ids or folders of BLIP and SmolVLM. Unset, auto. Where the table holds questions
            or statements, that tries Salesforce/blip-vqa-base and
            HuggingFaceTB/SmolVLM-500M-Instruct, and keeps those that earn their cost on the
            labelled rows.
        prompt: the question that those models are asked, with {sentence} for the row's sentence.
            Unset, each words a question or a statement in its own way.
        seed: the random seed.
    """

    table: list[str]
    prompt: str | None = None
    seed: Annotated[int, AtLeast(0)] = 0
    borrowed = table_flags(labels=True)

    @property
    def tables(self) -> list[str]:
        """The files that --table names. A comma separates two, unless it is in a file's name."""
        return [
            name
            for value in self.table
            for name in ([value] if os.path.exists(os.path.expanduser(value)) else value.split(","))
        ]


class LearningFlags(SessionFlags):
    """The flags that `fit` and `label` share.

    Attributes:
        output: the folder to save the model in. A model that `fit` saved there earlier is replaced.
        classes: a text file with one class name on each line. Give it when some classes have no
            labelled row yet, so that the model can learn them from their names. A line such as
            "A = a cracked tile" describes a class in other words than its label.
    """

    output: str
    classes: str | None = None


class Command(LearningFlags):
    """Learns a classifier from a table, and saves it.

    Attributes:
        teacher: cross-modal models, as Hub ids or folders, that guess the labels of the unlabelled
            rows. The saved model learns from their guesses, and does not need them to predict.
        use_unlabeled: whether to learn from the rows that have no label.
        standalone: also copy the towers into the model's folder, so that it loads on a machine with
            no network and no Hugging Face cache.
    """

    teacher: Sequence[str] | None = None
    use_unlabeled: bool = True
    standalone: bool = False

    def run(self) -> None:
        cache_compilations()
        model = fit(
            self.tables,
            self.output,
            classes=self.classes,
            prompt=self.prompt,
            teacher=self.teacher,
            use_unlabeled=self.use_unlabeled,
            standalone=self.standalone,
            seed=self.seed,
            **self.towers,
            **self.settings,
        )
        print(
            f"{model.summary}\nThe model is in {self.output}; see {REPORT} there for the details."
        )
