"""The summary that `fit` prints, and its HTML report."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mixmatch_jax.data.dataset import Example
from mixmatch_jax.few_labels.learned import Basis, Learned
from mixmatch_jax.inference import pages
from mixmatch_jax.inference.mistakes import PredictedExamples
from mixmatch_jax.scores.metrics import class_scores
from mixmatch_jax.scores.report import ACCURACY_MEANS
from mixmatch_jax.task import SINGLE, Task, scores_of

_MAX_DOUBTED, _MAX_CLASSES = 24, 200
_SINGLES_THAT_SUGGEST_MORE = 3


class Counts(NamedTuple):
    """How many rows and classes `fit` learned from.

    Attributes:
        dev: the number of labelled rows in the user's own dev split.
        named: whether the class names were used.
        unlisted_singles: the number of classes with only one label, or 0 if the user has listed
            the classes. Many of them suggest that other classes have no label at all.
    """

    labeled: int
    unlabeled: int
    dev: int
    classes: int
    named: bool
    unlisted_singles: int


def in_words(learned: Learned, counts: Counts, task: Task) -> str:
    lines = [*_sources(learned, counts), *_expectation(learned, task)]
    if learned.dev_doubt:
        lines.append(
            f"The dev rows were not used, as they do not stand for the table: they "
            f"{learned.dev_doubt}."
        )
    if learned.leaked:
        lines.append(
            f"{learned.leaked:,} of the dev rows were not used, as they share a group, a picture "
            "or a sentence with a labelled train row."
        )
    if counts.unlisted_singles >= _SINGLES_THAT_SUGGEST_MORE:
        lines.append(
            f"{counts.unlisted_singles:,} classes have one label, so others may have none. The "
            "model cannot predict a class that it does not know; list them all with --classes."
        )
    if not counts.unlabeled or (learned.doubt and not learned.basis):
        return "\n".join(lines)
    verdict = f"The unlabelled rows {learned.verdict}"
    if learned.verdict == "too few labels to tell":
        verdict = "The labels are too few to tell whether the unlabelled rows helped"
    if learned.gain is not None and learned.gain_interval is not None:
        low, high = (100 * each for each in learned.gain_interval)
        verdict += f": {100 * learned.gain:+.1f} points (between {low:+.1f} and {high:+.1f})"
    return "\n".join([*lines, f"{verdict}."])


def _sources(learned: Learned, counts: Counts) -> Iterator[str]:
    start = f"Learned {counts.classes:,} classes from"
    if not counts.labeled + counts.dev:
        yield (
            f"{start} their names alone. Label some rows to make use of the others; `suggest` "
            "says which."
        )
    elif not learned.used_labels:
        yield f"{start} their names alone, since such lopsided labels would mislead the model."
    else:
        yield (
            f"{start} {counts.labeled:,} labelled rows, {counts.unlabeled:,} unlabelled rows"
            f"{' and the class names' * learned.used_names}."
        )
        if counts.named and not learned.used_names:
            yield "The class names were not used: going by the labels, they do not describe a row."


def _expectation(learned: Learned, task: Task) -> Iterator[str]:
    """The accuracy to expect and what it rests on, or why none is stated."""
    if not (learned.basis and learned.interval):
        yield (
            "No accuracy is stated, because the labelled rows do not stand for the table: they "
            f"{learned.doubt}. Label rows from all over the table; `suggest` says which."
            if learned.doubt
            else "There are too few labels to say what accuracy to expect."
        )
        return
    basis, between = learned.basis, "between {:.0%} and {:.0%}".format(*learned.interval)
    source = f"your {basis.rows:,} dev rows" if basis.on_dev else "cross-validation"
    yield (
        f"Expect about {learned.accuracy:.0%} accuracy on new rows like these ({between}), "
        f"going by {source}."
    )
    measured = f"The model scored {basis.measured:.0%} on the {basis.rows:,} held-out rows"
    if not basis.beats_chance:
        yield f"{measured}, which could be luck, so expect no more than from guessing."
    elif _percent(basis.measured) != _percent(learned.accuracy):
        yield f"{measured}. The figure above {_adjustments(basis)}."
    if task.kind != SINGLE:
        yield ACCURACY_MEANS[task.kind]


def _adjustments(basis: Basis) -> str:
    reasons = []
    if abs(basis.shift) >= 0.005 or not basis.discounted:
        side = "more" if basis.shift > 0 else "less"
        reasons.append(f"allows for its being {side} sure of the unlabelled rows than of those")
    if basis.discounted:
        reasons.append("counts a row for less if it holds its class's only label")
    return ", and ".join(reasons)


def fit_page(
    learned: Learned,
    summary: str,
    examples: Sequence[Example],
    task: Task,
    pictures: Mapping[str, Any],
    text_towers: Sequence[str],
) -> str:
    rows, probabilities = learned.held_out
    held_out = [examples[row] for row in rows]
    answers = PredictedExamples(
        held_out, task.classes, task.decide(probabilities), task.confidence(probabilities), pictures
    )
    candidates = [
        (
            each.name,
            "yes" if each.uses_unlabeled else "no",
            _percent(each.accuracy),
            _percent(each.weight),
        )
        for each in learned.candidates
    ]
    numbered = enumerate(text_towers if len(text_towers) > 1 else (), 1)
    legend = "".join(f" Text {number} is {name}." for number, name in numbered)
    counts = collections.Counter(each for row in examples for each in scores_of(row.label))
    return pages.page(
        "Fitted classifier",
        pages.element("h1", "Fitted classifier"),
        *(pages.element("p", line) for line in summary.splitlines()),
        pages.element("h2", "Candidates compared"),
        pages.element(
            "p",
            "Each candidate was scored on labelled rows whose labels it had not seen. The model "
            "blends them, with more weight on those whose probabilities were better." + legend,
        ),
        pages.table(("candidate", "uses unlabelled rows", "accuracy", "weight"), candidates),
        pages.element("h2", "Classes"),
        pages.element(
            "p",
            "Recall is the fraction of a class's rows that were found, and precision that of "
            "its predictions that were right. With a handful of labels, both are rough. "
            + _tally(answers, learned)
            + f" These are the {_MAX_CLASSES} with the most labels."
            * (len(task.classes) > _MAX_CLASSES),
        ),
        pages.table(("class", "labels", "recall", "precision"), _class_rows(answers, counts)),
        pages.element("h2", "Labels most likely to be wrong"),
        *_doubted(answers, counts, probabilities),
    )


def _tally(answers: PredictedExamples, learned: Learned) -> str:
    """Says which rows the table of classes counts, as they may not be those of the headline."""
    count = len(answers.examples)
    tally = (
        f"The table counts {count:,} held-out rows, of which {len(answers.wrong()):,} are wrong."
    )
    if not learned.basis:
        return f"{tally} That does not show what to expect of other rows."
    if learned.basis.rows != count:
        kind = "dev" if learned.basis.on_dev else "train"
        return (
            f"{tally} The accuracy above comes from the {learned.basis.rows:,} {kind} rows alone."
        )
    return tally


def _class_rows(answers: PredictedExamples, counts: Mapping[int, int]) -> list[tuple[str, ...]]:
    scores = class_scores(answers.examples, answers.predictions, answers.classes)["classes"]
    by_size = sorted(enumerate(answers.classes), key=lambda pair: -counts[pair[0]])
    return [
        (name, f"{counts[index]:,}", *(_percent(scores[name][k]) for k in ("recall", "precision")))
        for index, name in by_size[:_MAX_CLASSES]
    ]


def _doubted(
    answers: PredictedExamples, counts: Mapping[int, int], probabilities: np.ndarray
) -> list[str]:
    """HTML for the labels that the held-out predictions contradict most strongly.

    A class's only label is never shown: without it, the model could hardly have found the class.
    """

    def disagreement(row: int) -> float:
        """How sure the model is of each class on which it differs from the label, summed."""
        true = scores_of(answers.examples[row].label).keys()
        chosen = scores_of(answers.predictions[row]).keys()
        extra, missed = (
            probabilities[row, list(chosen - true)],
            probabilities[row, list(true - chosen)],
        )
        return extra.sum() + (1 - missed).sum()

    wrong = [
        row
        for row in answers.wrong()
        if all(counts[each] > 1 for each in scores_of(answers.examples[row].label))
    ]
    wrong.sort(key=disagreement, reverse=True)
    if not wrong:
        return [pages.element("p", "The model has no reason to doubt any label.")]
    advice = (
        "Without seeing these rows' labels, the model preferred another class, the most strongly "
        "first. Often the model is the one that is wrong. Where the label is, correct it and fit "
        "again."
    )
    return [pages.element("p", advice), answers.cards(wrong[:_MAX_DOUBTED])]


def _percent(fraction: float | None) -> str:
    return "–" if fraction is None else f"{fraction:.0%}"
