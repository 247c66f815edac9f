"""`mixmatch-jax serve`."""

import functools
import os

from mixmatch_jax.cli.model_flags import AnsweringFlags
from mixmatch_jax.cli.web_flags import ADDRESS_FLAGS, address_of
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.inference.classifier import Classifier, located_model
from mixmatch_jax.runtime import folders
from mixmatch_jax.web import hosting
from mixmatch_jax.web.batching import Batcher
from mixmatch_jax.web.service import service


class Command(AnsweringFlags):
    """Answers requests until it is stopped, and follows its model's folder."""

    borrowed = ADDRESS_FLAGS

    def run(self) -> None:
        address = address_of(self.settings)
        self.start()
        places = self.extractor, self.text_towers, self.cross_modal
        batcher = Batcher(
            folders.as_path(self.model),
            functools.partial(located_model, self.model, *places, self.max_tokens),
            lambda saved: Classifier(saved, Towers(self.precision)),
            self.target_accuracy,
        )
        with address.listen() as listener, batcher:
            print(f"Serving {self.model} at {hosting.url_of(listener)}/docs", flush=True)
            hosting.run(service(batcher, address), listener, lambda: batcher.failure)
        if batcher.failure:
            raise batcher.failure
        if batcher.is_running:  # Python's own shutdown would crash a thread that is inside XLA
            os._exit(0)
