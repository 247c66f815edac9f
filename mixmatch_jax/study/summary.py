"""Comparing each cell of a study with its baseline, to give the rows of `results.json`."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import stats

from mixmatch_jax.settings import Settings

ResultRow = dict[str, Any]
Correct = Float[np.ndarray, "seeds examples"]
"""Each example's accuracy, from 0 to 1."""


@dataclasses.dataclass(frozen=True)
class Cell:
    """The scores of one arm at one fraction of the labels, over all seeds.

    Attributes:
        fraction: the fraction of the labels that was asked for. It is 0 for the starting model.
        dev: each seed's accuracy on dev.
        chosen: the candidate settings that were best on dev.
        guess_accuracy: how often its guesses (pseudo-labels) matched the withheld labels.
        real_fraction: the mean fraction that its runs used. It differs from `fraction` because
            groups of examples are drawn whole.
        warnings: its runs' warnings, which a reader of the scores needs.
        single_class: whether any of its runs gives one answer to every test row.
        test_scores: its macro-F1 and its consistency, as means over the seeds.
        candidates: the settings of each one that was tried, and its accuracy on dev.
    """

    name: str
    fraction: float
    uses_unlabeled: bool
    dev: list[float]
    test: Correct
    chosen: Settings = dataclasses.field(default_factory=dict)
    guess_accuracy: float | None = None
    real_fraction: float = 0.0
    warnings: Sequence[str] = ()
    single_class: bool = False
    test_scores: Mapping[str, float] = dataclasses.field(default_factory=dict)
    candidates: Sequence[Mapping[str, Any]] = ()


def summarize(
    cells: Sequence[Cell], ceiling: Cell | None, groups: Sequence[str]
) -> list[ResultRow]:
    """One row per cell, with its difference from its baseline. `groups` has each test row's group.

    At each fraction, the baseline is the best on dev of the starting model and the cells that use
    no unlabelled data.
    """
    rows = []
    for cell in cells:
        eligible = [
            each
            for each in cells
            if each.fraction in (0, cell.fraction) and not each.uses_unlabeled
        ]
        baseline = max(eligible, key=lambda each: float(np.mean(each.dev)))
        row = _scores(cell) | {"baseline": baseline.name}
        if cell is not baseline:
            difference, interval = paired_difference(cell.test, baseline.test, groups)
            gap = float(ceiling.test.mean() - baseline.test.mean()) if ceiling else 0
            closed = difference / gap if gap > 0 else None
            row |= {"difference": difference, "interval": interval, "gap_closed": closed}
        rows.append(row)
    return [*rows, _scores(ceiling)] if ceiling else rows


def comparisons(cells: Sequence[Cell], groups: Sequence[str]) -> list[ResultRow]:
    """For any two arms with the same labels, the later one's lead over the earlier one."""
    rows = []
    for other, cell in itertools.combinations(cells, 2):
        if cell.fraction == other.fraction:
            difference, interval = paired_difference(cell.test, other.test, groups)
            names = {"fraction": cell.fraction, "name": cell.name, "over": other.name}
            rows.append(names | {"difference": difference, "interval": interval})
    return rows


def _scores(cell: Cell) -> ResultRow:
    return {
        "name": cell.name,
        "fraction": cell.fraction,
        "labeled_share": cell.real_fraction,
        "uses_unlabeled": cell.uses_unlabeled,
        "chosen": cell.chosen,
        "dev": float(np.mean(cell.dev)),
        "test": float(cell.test.mean()),
        "test_by_seed": cell.test.mean(1).tolist(),
        **cell.test_scores,
        "candidates": list(cell.candidates),
        "guess_accuracy": cell.guess_accuracy,
        "single_class": cell.single_class,
        "warnings": list(cell.warnings),
    }


def paired_difference(
    correct: Correct, baseline: Correct, groups: Sequence[str]
) -> tuple[float, tuple[float, float]]:
    """The mean difference in accuracy, and its 95% interval.

    The interval allows for two kinds of noise: between seeds, and from the finite test set, each
    of whose groups counts as one draw. Student's t with Satterthwaite's degrees of freedom allows
    for there being few seeds. The two variances overlap a little, so the interval errs on the
    wide side.
    """
    differences = correct.astype(float) - baseline
    mean, (seeds, examples) = float(differences.mean()), differences.shape
    by_group = np.bincount(
        np.unique(np.array(groups, object), return_inverse=True)[1], differences.mean(0) - mean
    )
    counts = np.array([seeds, len(by_group)])
    squares = [np.var(differences.mean(1)), len(by_group) * np.square(by_group / examples).sum()]
    variances = squares / (counts - 1)
    if not variances.any():
        return mean, (mean, mean)
    freedom = variances.sum() ** 2 / np.sum(variances**2 / (counts - 1))
    margin = float(stats.t.ppf(0.975, freedom) * np.sqrt(variances.sum()))
    return mean, (mean - margin, mean + margin)
