"""The summary that `fit` prints, and its HTML report."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mixmatch_jax import pages
from mixmatch_jax.data.tables.labels import quoted
from mixmatch_jax.data.tables.table import Table
from mixmatch_jax.errors import some_of
from mixmatch_jax.heads.assessment import Basis, Learned
from mixmatch_jax.heads.review import TARGET_ACCURACY
from mixmatch_jax.inference.mistakes import PredictedExamples
from mixmatch_jax.models.config import CATEGORY, Coding
from mixmatch_jax.runtime import throughput
from mixmatch_jax.scores.metrics import class_scores
from mixmatch_jax.scores.report import ACCURACY_MEANS
from mixmatch_jax.task import SINGLE, Task, scores_of

_MAX_DOUBTED, _MAX_CLASSES = 24, 200
_TARGETS = (0.99, 0.95, 0.9, 0.8, 0.7)
_SINGLES_THAT_SUGGEST_MORE, _POINTS_THAT_MATTER = 3, 3
_INPUTS = "sentences", "pictures"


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


def in_words(learned: Learned, counts: Counts, task: Task, notes: Sequence[str] = ()) -> str:
    evidence = learned.evidence
    lines = [*_sources(learned, counts), *_expectation(learned, task), *notes]
    for kind, accuracy in learned.enough_alone.items():
        used, idle = _INPUTS if kind == "text" else _INPUTS[::-1]
        lines.append(
            f"Going by the labels, the {idle} add nothing: the {used} alone score {accuracy:.0%} "
            "on the held-out rows."
        )
    if evidence.dev_doubt:
        lines.append(
            f"The dev rows were not used, as they do not stand for the table: they "
            f"{evidence.dev_doubt}."
        )
    if evidence.leaked:
        lines.append(
            f"{evidence.leaked:,} of the dev rows were not used, as they share a group, a picture "
            "or a sentence with a labelled train row."
        )
    if counts.unlisted_singles >= _SINGLES_THAT_SUGGEST_MORE:
        lines.append(
            f"{counts.unlisted_singles:,} classes have one label, so others may have none. The "
            "model cannot predict a class that it does not know; list them all with --classes."
        )
    if not counts.unlabeled or (evidence.doubt and not learned.basis):
        return "\n".join(lines)
    verdict = f"The unlabelled rows {learned.verdict}"
    if learned.verdict == "too few labels to tell":
        verdict = "The labels are too few to tell whether the unlabelled rows helped"
    if learned.gain is not None and learned.gain_interval is not None:
        low, high = (100 * each for each in learned.gain_interval)
        verdict += f": {100 * learned.gain:+.1f} points (between {low:+.1f} and {high:+.1f})"
    return "\n".join([*lines, f"{verdict}."])


class Input(NamedTuple):
    """A column as the report shows it. `worth` is the accuracy that is lost without it."""

    name: str
    read_as: str
    worth: float | None


def inputs_of(learned: Learned, table: Table) -> list[Input]:
    """The table's inputs, the most useful first, if it has further columns."""
    columns, worth = table.columns, learned.worth.get
    found = [
        Input(table.header[name], _read_as(table.codings.get(place)), worth(place))
        for place, name in enumerate(columns.fields)
    ]
    for names, kind in ((columns.images, "picture"), (filter(None, [columns.sentence]), "text")):
        if found and (headings := ", ".join(table.header[name] for name in names)):
            found.append(Input(headings, "pictures" if kind == "picture" else kind, worth(kind)))
    return sorted(found, key=lambda each: -(each.worth or 0))


def _read_as(coding: Coding | None) -> str:
    if not coding:
        return "text"
    if coding.kind == CATEGORY:
        return f"{len(coding.words):,} categories that occur twice or more"
    words = f", and as categories {quoted(coding.words, 3)}" if coding.words else ""
    return f"{coding.kind}s{words}"


def of_columns(learned: Learned, table: Table) -> Iterator[str]:
    """How the further columns were read, which of them mattered, and which were left out."""
    inputs = inputs_of(learned, table)
    features = {table.header[name] for name in table.columns.features}
    if read := [f"{each.name} as {each.read_as}" for each in inputs if each.name in features]:
        yield f"It read {'; '.join(read)}."
    points = {each.name: round(100 * (each.worth or 0)) for each in inputs}
    if useful := [
        f"{name} ({lost})" for name, lost in points.items() if lost >= _POINTS_THAT_MATTER
    ]:
        yield f"These columns matter, with the points lost without each: {some_of(useful, 10)}."
    if unused := table.unused_columns:
        yield (
            f"These columns were left out: {some_of(unused, 20)}. Name any with --feature_columns "
            "or --sentence_column, unless it gives the answer away."
        )


def of_a_teacher(learned: Learned, name: str, its_seconds: float, own_seconds: float) -> str:
    """Compares the model with its teacher, given the time that each takes for a row."""

    def worth(accuracy: float | None, seconds: float) -> str:
        score = "" if accuracy is None else f"scores about {accuracy:.0%} and "
        return f"{score}takes about {throughput.in_words(seconds)} for a row"

    return (
        f"Its teacher, with {name}, {worth(learned.teacher_accuracy, its_seconds)}. The saved "
        f"model does not need the teacher, and {worth(learned.accuracy, own_seconds)}."
    )


def _sources(learned: Learned, counts: Counts) -> Iterator[str]:
    start = f"Learned {counts.classes:,} classes from"
    if (
        counts.unlabeled
        and not (counts.labeled and learned.evidence.used_labels)
        and learned.was_taught
    ):
        yield f"{start} their names and a teacher's guesses for {counts.unlabeled:,} rows."
    elif not counts.labeled + counts.dev:
        yield (
            f"{start} their names alone. Label some rows to make use of the others; `suggest` "
            "says which."
        )
    elif not learned.evidence.used_labels:
        yield f"{start} their names alone, since such lopsided labels would mislead the model."
    else:
        yield (
            f"{start} {counts.labeled:,} labelled rows, {counts.unlabeled:,} unlabelled rows"
            f"{' and the class names' * learned.used_names}."
        )
        if counts.named and not (learned.used_names or learned.was_taught):
            yield "The class names were not used: going by the labels, they do not describe a row."


def _expectation(learned: Learned, task: Task) -> Iterator[str]:
    """The accuracy to expect and what it rests on, or why none is stated."""
    basis, evidence = learned.basis, learned.evidence
    if not (basis and learned.interval):
        yield (
            "No accuracy is stated, because the labelled rows do not stand for the table: they "
            f"{evidence.doubt}. Label rows from all over the table; `suggest` says which."
            if evidence.doubt
            else "There are too few labels to say what accuracy to expect."
        )
        return
    rows, between = len(evidence.rows), "between {:.0%} and {:.0%}".format(*learned.interval)
    source = f"your {rows:,} dev rows" if evidence.on_dev else "cross-validation"
    yield (
        f"Expect about {learned.accuracy:.0%} accuracy on new rows like these ({between}), "
        f"going by {source}."
    )
    measured = f"The model scored {basis.measured:.0%} on the {rows:,} held-out rows"
    if not basis.beats_chance:
        yield f"{measured}, which could be luck, so expect no more than from guessing."
    elif pages.percent(basis.measured) != pages.percent(learned.accuracy):
        yield f"{measured}. The figure above {_adjustments(basis)}."
    if task.kind != SINGLE:
        yield ACCURACY_MEANS[task.kind]
    point = learned.review.point(TARGET_ACCURACY)
    yield (
        f"The labels do not show that any row is {TARGET_ACCURACY:.0%} sure, so `predict` flags "
        "all for review unless --target_accuracy is lower."
        if point is None
        else f"For {TARGET_ACCURACY:.0%} accuracy, `predict` accepts about {point[1]:.0%} of such "
        "rows and flags the others for review."
    )


def _adjustments(basis: Basis) -> str:
    reasons = []
    if abs(basis.shift) >= 0.005 or not (basis.discounted or basis.unknown):
        side = "more" if basis.shift > 0 else "less"
        reasons.append(f"allows for its being {side} sure of the unlabelled rows than of those")
    if basis.discounted:
        reasons.append("counts a row for less if it holds its class's only label")
    if basis.unknown:
        reasons.append("allows for classes that have no label yet")
    return ", and ".join(reasons)


def fit_page(learned: Learned, table: Table, summary: str) -> str:
    task, answers = table.task, _held_out_answers(learned, table)
    held_out, counts = answers.examples, _label_counts(table)
    scores = class_scores(held_out, answers.predictions, task.classes)["classes"]
    by_size = sorted(enumerate(task.classes), key=lambda pair: -counts[pair[0]])
    return pages.render(
        "fit.html",
        title="Fitted classifier",
        summary=summary,
        learned=learned,
        held_out=len(held_out),
        wrong=len(answers.wrong()),
        classes=[(name, counts[index], scores[name]) for index, name in by_size],
        max_classes=_MAX_CLASSES,
        cards=list(map(answers.card, doubted(learned, table)[:_MAX_DOUBTED])),
        inputs=inputs_of(learned, table),
        curve=learned.review.curve.tolist(),
        targets={each: learned.review.point(each) for each in _TARGETS},
    )


def _held_out_answers(learned: Learned, table: Table) -> PredictedExamples:
    task, (rows, probabilities, _) = table.task, learned.held_out
    guesses = task.decide(probabilities), task.confidence(probabilities)
    return PredictedExamples(
        [table.examples[r] for r in rows], task.classes, *guesses, table.pictures
    )


def _label_counts(table: Table) -> collections.Counter[int]:
    return collections.Counter(each for row in table.examples for each in scores_of(row.label))


def doubted(learned: Learned, table: Table) -> list[int]:
    """Which of the held-out rows have labels that their predictions contradict, the worst first.

    A class's only label is never shown: without it, the model could hardly have found the class.
    """
    answers, counts = _held_out_answers(learned, table), _label_counts(table)
    probabilities = learned.held_out.probabilities

    def disagreement(row: int) -> float:
        """How sure the model is of each class on which it differs from the label, summed."""
        true = scores_of(answers.examples[row].label).keys()
        chosen = scores_of(answers.predictions[row]).keys()
        extra = probabilities[row, list(chosen - true)]
        missed = probabilities[row, list(true - chosen)]
        return extra.sum() + (1 - missed).sum()

    wrong = [
        row
        for row in answers.wrong()
        if all(counts[each] > 1 for each in scores_of(answers.examples[row].label))
    ]
    return sorted(wrong, key=disagreement, reverse=True)
