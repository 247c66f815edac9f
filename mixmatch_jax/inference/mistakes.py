"""An HTML page of a model's most confident mistakes, for `evaluate --mistakes`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from etils import epath
from jaxtyping import Float

from mixmatch_jax import pages
from mixmatch_jax.data.dataset import NO_CLASS, NO_IMAGE, Dataset, Example, ImageFeatures
from mixmatch_jax.data.detection import Detector
from mixmatch_jax.data.features.cache import VectorCache
from mixmatch_jax.runtime import outputs
from mixmatch_jax.task import Label, scores_of

_MAX_MISTAKES = 100
_MAX_PICTURES = 4
_MAX_BOXES = 10
_TITLE = "Mistakes"

MISTAKES = outputs.OutputKind(
    "mistakes",
    lambda path: outputs.beginning(path).startswith(pages.render("opening.html", title=_TITLE)),
)

Outlines = Callable[[str], Sequence[pages.Outline]]
"""A function from an image's id to the boxes to draw on it."""


def _no_outlines(id: str) -> Sequence[pages.Outline]:
    return ()


def stored_outlines(dataset: Dataset) -> Outlines:
    """The boxes of a store's regions. A tower's grid is the same everywhere, so is not drawn."""

    def outlines(id: str) -> Sequence[pages.Outline]:
        [image] = dataset.images.read(np.array([dataset.image_rows[id]])).unpadded([id])
        return _outlines(image, dataset.object_classes)

    source = dataset.extractor
    return _no_outlines if source and source.is_tower and not source.objects else outlines


def detected_outlines(
    encoder: object, pictures: Mapping[str, Any], cache: VectorCache | None
) -> Outlines:
    """The boxes that `encoder` finds in picture files, if it is a detector."""
    if not (isinstance(encoder, Detector) and pictures):
        return _no_outlines

    def outlines(id: str) -> Sequence[pages.Outline]:
        (image,) = encoder.images({id: pictures[id]}, cache)
        return _outlines(image, encoder.object_classes)

    return outlines


def _outlines(image: ImageFeatures, names: Sequence[str]) -> list[pages.Outline]:
    """An image's first few boxes. If its regions have classes, only those with one are drawn."""
    boxes = image.boxes.tolist()
    if image.classes is None:
        return [pages.Outline(box) for box in boxes[:_MAX_BOXES]]
    objects = zip(boxes, image.classes, strict=True)
    return [pages.Outline(box, names[k]) for box, k in objects if k != NO_CLASS][:_MAX_BOXES]


class PredictedExamples(NamedTuple):
    """A model's predictions, with the examples and what is needed to show them.

    Attributes:
        classes: the names that the labels and the predictions index.
        pictures: the file of each image that has one, by id.
    """

    examples: Sequence[Example]
    classes: Sequence[str]
    predictions: Sequence[Label]
    confidences: Float[np.ndarray, " examples"]
    pictures: Mapping[str, Any]
    outlines: Outlines = _no_outlines

    def wrong(self) -> list[int]:
        """The rows that are predicted wrongly, the most confident first."""
        rows = np.argsort(-self.confidences, kind="stable").tolist()
        return [r for r in rows if _is_wrong(self.examples[r].label, self.predictions[r])]

    def card(self, row: int) -> pages.Card:
        example = self.examples[row]
        assert example.label is not None
        ids = [id for id in example.images if id != NO_IMAGE]
        shown = np.linspace(0, len(ids) - 1, min(len(ids), _MAX_PICTURES)).round().astype(int)
        figures = [self._figure(ids[index]) for index in shown]
        label, prediction = map(self._names, (example.label, self.predictions[row]))
        return pages.Card(
            example.id, example.sentence, figures, label, prediction, self.confidences[row]
        )

    def _figure(self, id: str) -> pages.Figure:
        file = epath.Path(self.pictures[id]) if id in self.pictures else None
        return pages.Figure(file, self.outlines(id))

    def _names(self, label: Label) -> str:
        names = [
            f"{self.classes[index]} ({score:.0%})" if score < 1 else self.classes[index]
            for index, score in scores_of(label).items()
        ]
        return ", ".join(names) or "no class"


def _is_wrong(label: Label | None, prediction: Label) -> bool:
    """A predicted set of classes must equal the label. A single class need only be in it."""
    if label is None:
        return False
    if isinstance(prediction, tuple):
        return prediction != label
    return prediction not in scores_of(label)


def mistakes_page(answers: PredictedExamples, split: str) -> str:
    wrong, labeled = answers.wrong(), sum(each.label is not None for each in answers.examples)
    cards = list(map(answers.card, wrong[:_MAX_MISTAKES]))
    return pages.render(
        "mistakes.html", title=_TITLE, split=split, wrong=len(wrong), labeled=labeled, cards=cards
    )
