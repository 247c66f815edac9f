"""From each cell's runs to the rows of `results.json`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from mixmatch_jax.settings import Settings
from mixmatch_jax.study.statistics import Correct, paired_difference

Row = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Cell:
    """An arm at one labelled share, over all seeds. The untouched model has the share 0.

    Attributes:
        fraction: the share of the labels that was asked for.
        labeled_share: the share that its runs really used, as a mean. Groups are drawn whole.
        warnings: what a reader of its scores must know.
    """

    name: str
    fraction: float
    uses_unlabeled: bool
    dev: list[float]
    test: Correct
    chosen: Settings = dataclasses.field(default_factory=dict)
    guess_accuracy: float | None = None
    labeled_share: float = 0.0
    warnings: Sequence[str] = ()


def summarize(cells: Sequence[Cell], ceiling: Cell | None, groups: Sequence[str]) -> list[Row]:
    """At each share the baseline is the cell without unlabelled data that is best on dev."""
    rows = []
    for cell in cells:
        candidates = [
            each
            for each in cells
            if each.fraction in (0, cell.fraction) and not each.uses_unlabeled
        ]
        baseline = max(candidates, key=lambda each: float(np.mean(each.dev)))
        row = _scores(cell) | {"baseline": baseline.name}
        if cell is not baseline:
            difference, interval = paired_difference(cell.test, baseline.test, groups)
            gap = float(ceiling.test.mean() - baseline.test.mean()) if ceiling else 0
            closed = difference / gap if gap > 0 else None
            row |= {"difference": difference, "interval": interval, "gap_closed": closed}
        rows.append(row)
    return [*rows, _scores(ceiling)] if ceiling else rows


def _scores(cell: Cell) -> Row:
    return {
        "name": cell.name,
        "fraction": cell.fraction,
        "labeled_share": cell.labeled_share,
        "uses_unlabeled": cell.uses_unlabeled,
        "chosen": cell.chosen,
        "dev": float(np.mean(cell.dev)),
        "test": float(cell.test.mean()),
        "test_by_seed": cell.test.mean(1).tolist(),
        "guess_accuracy": cell.guess_accuracy,
        "warnings": list(cell.warnings),
    }
