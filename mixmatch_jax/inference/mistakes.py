"""One page of a model's most confident mistakes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from etils import epath
from jaxtyping import Float

from mixmatch_jax.data.dataset import Example
from mixmatch_jax.inference import pages
from mixmatch_jax.runtime import outputs
from mixmatch_jax.tasks.task import Label, scores_of

MOST_MISTAKES = 100
_TITLE = "Mistakes"

MISTAKES = outputs.Kind(
    "mistakes", lambda path: outputs.beginning(path).startswith(pages.opening(_TITLE))
)


class Answers(NamedTuple):
    """A model's answers beside the examples. `pictures` has the file of each image with one."""

    examples: Sequence[Example]
    classes: Sequence[str]
    predictions: Sequence[Label]
    confidences: Float[np.ndarray, " examples"]
    pictures: Mapping[str, Any]

    def wrong(self) -> list[int]:
        """The most confident first."""
        rows = np.argsort(-self.confidences, kind="stable").tolist()
        return [r for r in rows if _is_wrong(self.examples[r].label, self.predictions[r])]

    def cards(self, rows: Sequence[int]) -> str:
        return "\n".join(["<main>", *map(self._card, rows), "</main>"])

    def _card(self, row: int) -> str:
        example = self.examples[row]
        assert example.label is not None
        files = [epath.Path(self.pictures[id]) for id in example.images if id in self.pictures]
        label, guess = map(self._names, (example.label, self.predictions[row]))
        return pages.card(example.id, example.sentence, files, label, guess, self.confidences[row])

    def _names(self, label: Label) -> str:
        scores = scores_of(label).items()
        return ", ".join(self.classes[c] + f" ({s:.0%})" * (s < 1) for c, s in scores) or "no class"


def _is_wrong(label: Label | None, prediction: Label) -> bool:
    """A set of classes must be the label's. A single answer must earn some credit."""
    if label is None:
        return False
    return (
        prediction != label if isinstance(prediction, tuple) else prediction not in scores_of(label)
    )


def mistakes_page(answers: Answers, split: str) -> str:
    wrong, labeled = answers.wrong(), sum(each.label is not None for each in answers.examples)
    summary = f"{len(wrong):,} of {labeled:,} labelled examples are wrong."
    if wrong:
        summary += f" Here are {len(wrong[:MOST_MISTAKES]):,}, the most confident first."
    heading = pages.element("h1", f"Mistakes on {split}"), pages.element("p", summary)
    return pages.page(_TITLE, *heading, answers.cards(wrong[:MOST_MISTAKES]))
