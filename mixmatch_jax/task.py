"""`Task`, the classes and the kind of label, and the arithmetic that depends on that kind."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import Float

from mixmatch_jax.batch import AnyArray
from mixmatch_jax.errors import require, some_of

TRUTH_VALUES = ("False", "True")

SINGLE, MULTIPLE, SOFT = "single", "multiple", "soft"
KINDS = {SINGLE: "one label per row", MULTIPLE: "several labels per row", SOFT: "soft answers"}
SEPARATOR = ";"
"""The default text between several labels in one cell."""
NONE_OF_THE_CLASSES = "none"
"""How a cell says that its row is labelled, and has none of the classes."""

Label = int | tuple[tuple[int, float], ...]
"""A class index, or sorted (class index, score) pairs. No pairs means "none of the classes"."""
NamedLabel = str | tuple[tuple[str, float], ...]
"""A `Label` with class names in place of indices, as it is read from a file."""

Old = TypeVar("Old", int, str)
New = TypeVar("New", int, str)


def scores_of(label: Old | tuple[tuple[Old, float], ...] | None) -> dict[Old, float]:
    """The classes that a label names, each with its score."""
    if label is None:
        return {}
    return dict(label) if isinstance(label, tuple) else {label: 1.0}


def map_classes(
    label: Old | tuple[tuple[Old, float], ...], new: Mapping[Old, New] | Sequence[New]
) -> New | tuple[tuple[New, float], ...]:
    """Replaces each class `c` of a label by `new[c]`, to turn names into indices or back."""
    lookup: Any = new
    if isinstance(label, tuple):
        return tuple(sorted((lookup[each], score) for each, score in label))
    return lookup[label]


def label_from_json(value: Any) -> Label:
    return tuple((each, float(score)) for each, score in value) if type(value) is list else value


def vqa_score(votes: int, annotators: int = 10) -> float:
    """VQA's accuracy of an answer that `votes` of the annotators gave.

    It is min(1, votes / 3), averaged over the ways to leave one annotator out.
    """
    total = votes * min(3, votes - 1) + (annotators - votes) * min(3, votes)
    return total / (3 * annotators)


@dataclasses.dataclass(frozen=True)
class Task:
    """What a classifier is asked: its classes, the kind of label, and the images in a row.

    Attributes:
        classes: the class names, in the order of the model's outputs.
        num_images: the number of images in a row, or 0 for text only.
        ordered: whether an image's position matters. The pooled vectors of ordered images are
            concatenated, and those of unordered ones are summed.
        kind: with "single", a row has one class and the head is a softmax. With "multiple" it has
            any number, and with "soft" each answer earns a score from 0 to 1, as in VQA. Both of
            those have a sigmoid for each class.
        separator: the text between the labels in a cell of the user's table.
    """

    classes: tuple[str, ...]
    num_images: int
    ordered: bool
    kind: str = SINGLE
    separator: str | None = None

    def __post_init__(self) -> None:
        require(self.kind in KINDS, f"A task's kind is {self.kind!r}; use one of {tuple(KINDS)}.")

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Task":
        fields = fields | {"classes": tuple(fields["classes"])}
        return cls(**fields)

    def head_fits(self, other: "Task") -> bool:
        """Whether a head that was built for this task can be used on the other.

        Unordered images are summed, so their number may differ as long as it is not 0.
        """
        counts = self.num_images, other.num_images
        same_images = counts[0] == counts[1] or (not self.ordered and all(counts))
        same_head = self.classes == other.classes and self.kind == other.kind
        return same_head and self.ordered == other.ordered and same_images

    def targets(self, labels: Sequence[Label | None]) -> np.ndarray:
        """Converts labels to `Batch.labels`: int32 [rows], or float32 scores [rows, classes].

        The scores are dense, so with thousands of classes convert one batch at a time.
        """
        if self.kind == SINGLE:
            return np.array(labels, np.int32)
        targets = np.zeros((len(labels), len(self.classes)), np.float32)
        for row, scores in enumerate(map(scores_of, labels)):
            targets[row, list(scores)] = list(scores.values())
        return targets

    def probabilities(
        self, logits: Float[AnyArray, "*rows classes"]
    ) -> Float[jax.Array, "*rows classes"]:
        return jax.nn.softmax(logits) if self.kind == SINGLE else jax.nn.sigmoid(logits)

    def logits(
        self, probabilities: Float[np.ndarray, "*rows classes"]
    ) -> Float[np.ndarray, "*rows classes"]:
        """Inverts `probabilities`: log-probabilities, or log-odds for sigmoids, kept finite."""
        tiny = np.finfo(np.float32).tiny
        logits = np.log(np.maximum(probabilities, tiny))
        if self.kind != SINGLE:
            logits -= np.log(np.maximum(1 - probabilities, np.finfo(np.float32).epsneg))
        return logits.astype(np.float32)

    def decide(self, probabilities: Float[np.ndarray, "rows classes"]) -> list[Label]:
        """Each row's prediction: the likeliest class or, with several labels, all above 0.5."""
        if self.kind != MULTIPLE:
            return probabilities.argmax(-1).tolist()
        chosen = (np.flatnonzero(row > 0.5).tolist() for row in probabilities)
        return [tuple((each, 1.0) for each in row) for row in chosen]

    def confidence(
        self, probabilities: Float[np.ndarray, "rows classes"]
    ) -> Float[np.ndarray, " rows"]:
        """The model's own estimate of the `credit` that each row's prediction will earn."""
        if self.kind != MULTIPLE:
            return probabilities.max(-1)
        chosen = probabilities > 0.5
        both, either = (probabilities * chosen).sum(-1), np.maximum(probabilities, chosen).sum(-1)
        return np.where(chosen.any(-1), both / np.maximum(1, either), (1 - probabilities).prod(-1))

    def credit(
        self, labels: Sequence[Label | None], decisions: Sequence[Label]
    ) -> Float[np.ndarray, " rows"]:
        """Each row's accuracy from 0 to 1, which is the score that its label gives the prediction.

        With several labels it is the Jaccard index: the classes in both, over those in either.
        """

        def row_accuracy(label: dict[int, float], decision: dict[int, float]) -> float:
            earned = sum(label.get(each, 0) for each in decision)
            if self.kind != MULTIPLE:
                return earned
            return earned / len(label | decision) if label or decision else 1

        pairs = zip(map(scores_of, labels), map(scores_of, decisions), strict=True)
        return np.array([row_accuracy(*pair) for pair in pairs], float)

    def counts(self, labels: Sequence[Label | None]) -> Float[np.ndarray, " classes"]:
        """The sum of each class's scores. Except for soft answers, that is its number of labels."""
        counts = np.zeros(len(self.classes))
        for label in labels:
            for each, score in scores_of(label).items():
                counts[each] += score
        return counts

    def class_frequencies(self, labels: Sequence[Label | None]) -> Float[np.ndarray, " classes"]:
        """Each class's frequency among the labelled rows, smoothed so that none is 0 or 1."""
        counts = self.counts(labels)
        if self.kind == SINGLE:
            return (1 + counts) / (1 + counts).sum()
        # Add-one smoothing of thousands of rare classes would outweigh the real labels, so each is
        # smoothed towards the mean frequency instead.
        typical = (1 + counts.sum()) / (2 + counts.size * len(labels))
        return (counts + 2 * typical) / (len(labels) + 2)

    def prior_logits(self, labels: Sequence[Label | None]) -> Float[np.ndarray, " classes"]:
        """The head's bias at which it predicts `class_frequencies`."""
        prior = self.class_frequencies(labels)
        return np.log(prior if self.kind == SINGLE else prior / (1 - prior), dtype=np.float32)

    def text(self, label: Label) -> str:
        """Writes a label or a prediction as one cell of a table, in a form that reads back."""
        if not scores_of(label):
            return "[]" if NONE_OF_THE_CLASSES in self.classes else NONE_OF_THE_CLASSES
        return (self.separator or SEPARATOR).join(self.classes[each] for each in scores_of(label))

    def __str__(self) -> str:
        order = "ordered" if self.ordered else "unordered"
        few = {0: "text only", 1: "1 image per row"}
        inputs = few.get(self.num_images, f"{self.num_images} {order} images per row")
        if self.kind != SINGLE:
            inputs += f"; {KINDS[self.kind]}"
        names = some_of([repr(name) for name in self.classes], 10)
        count = "1 class" if len(self.classes) == 1 else f"{len(self.classes):,} classes"
        return f"{inputs}; {count}: {names}" if self.classes else f"{inputs}; no class"


NLVR2_TASK = Task(TRUTH_VALUES, num_images=2, ordered=True)
