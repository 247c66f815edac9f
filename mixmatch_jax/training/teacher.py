"""A run's teacher, whose guesses for the unlabelled examples are the anchor of the run's own."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np
from etils import epath
from jaxtyping import Float

from mixmatch_jax.backbones import backbone_of
from mixmatch_jax.backbones.base import Model, Start
from mixmatch_jax.backbones.towers import fitted_head
from mixmatch_jax.config import TrainConfig
from mixmatch_jax.data.batching.label_split import LabelSplit
from mixmatch_jax.data.dataset import Dataset, Example
from mixmatch_jax.data.features.rows import Rows
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.data.seen_labels import SeenLabels
from mixmatch_jax.errors import require
from mixmatch_jax.inference.classifier import Classifier
from mixmatch_jax.inference.predictor import loader_for, require_same_bits, task_of
from mixmatch_jax.models.config import same_features
from mixmatch_jax.models.two_towers import linear_architecture
from mixmatch_jax.runtime import folders
from mixmatch_jax.training.records import seen_labels
from mixmatch_jax.training.records.predictions import computed_once
from mixmatch_jax.weights.saved_model import from_one_version, is_model_folder, load_model

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Teacher:
    """`config.teacher`: a saved classifier, or a head on frozen models with the run's labels."""

    config: TrainConfig
    dataset: Dataset
    split: LabelSplit
    towers: Towers

    def seen(self) -> SeenLabels:
        """The labels that a saved teacher has seen. It is refused if the run withholds any."""
        name = str(self.config.teacher)
        seen = seen_labels.seen_by(name if self._is_saved() else None, self.dataset)
        seen_labels.require_no_leak(name, seen, self.dataset, self.split, "teacher")
        return seen

    def guesses(
        self, examples: Sequence[Example], saved_in: epath.Path
    ) -> Float[np.ndarray, "examples classes"]:
        """Its probabilities. They are kept in a file, so the teacher is needed only once."""
        kept = computed_once(saved_in, examples, lambda: self.probabilities(examples).tolist())
        return np.array(kept, np.float32)

    def _is_saved(self) -> bool:
        return is_model_folder(folders.as_path(str(self.config.teacher)))

    def probabilities(self, examples: Sequence[Example]) -> Float[np.ndarray, "examples classes"]:
        dataset, towers = self.dataset, self.towers.with_precision(self.config.precision)
        logger.info(f"Asking {self.config.teacher} about {len(examples):,} examples.")
        model = self._saved() if self._is_saved() else self._fitted(towers)
        classifier, rows = Classifier(model, towers), Rows.of_store(examples, dataset)
        if same_features(model.config, dataset):
            parts = [classifier.outputs_of(loader_for(model, examples, dataset, "guessed", towers))]
        else:
            require(
                dataset.pictures or not dataset.task.num_images,
                f"{self.config.teacher} reads other features than {dataset.name} holds; prepare "
                "the data from picture files, so that the teacher can encode them itself.",
            )
            parts = list(classifier.outputs(rows, towers.cache, progress=True))
        order = list(map(classifier.classes.index, dataset.task.classes))
        return np.concatenate([part.probabilities for part in parts])[:, order]

    def _saved(self) -> Model:
        folder, wanted = folders.as_path(str(self.config.teacher)), self.dataset.task
        model, _ = from_one_version(folder, lambda: (load_model(folder), self.seen()))
        require_same_bits(model, self.dataset)
        task = task_of(model)
        require(
            set(task.classes) == set(wanted.classes)
            and dataclasses.replace(task, classes=wanted.classes).head_fits(wanted),
            f"The teacher's task ({task}) is not the data's ({wanted}); fit it on this data.",
        )
        return model

    def _fitted(self, towers: Towers) -> Model:
        names = [name.strip() for name in str(self.config.teacher).split(",")]
        start = Start(linear_architecture(), text_towers=names)
        model = backbone_of(start.sizes).start(start, self.dataset, towers)
        model.weights.update(fitted_head(model.config, self.dataset, self.split.labeled, towers))
        return model
