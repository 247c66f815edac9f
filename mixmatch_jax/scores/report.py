"""The dictionary of scores that `evaluate` returns, and its summary in words."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from mixmatch_jax.data.dataset import Example
from mixmatch_jax.data.readers.subsets import Parts
from mixmatch_jax.data.tables.labels import quoted
from mixmatch_jax.scores import metrics
from mixmatch_jax.scores.intervals import Sample
from mixmatch_jax.task import MULTIPLE, SINGLE, SOFT, Label, Task

ACCURACY_MEANS = {
    MULTIPLE: "A row's accuracy is the number of classes that are both predicted and labelled, "
    "over the number that are either.",
    SOFT: "A row's accuracy is the score that its label gives the predicted answer, as in VQA.",
}
_METRIC_TITLES = {
    "exact_match": "Exact match",
    "micro_f1": "Micro-F1",
    "macro_f1": "Macro-F1",
    "mean_average_precision": "Mean average precision",
}
_WEAKEST_SHOWN = 5


def score_report(
    examples: Sequence[Example],
    classes: Sequence[str],
    decisions: Sequence[Label],
    probabilities: Float[np.ndarray, "rows classes"] | None,
    task: Task,
    split: str,
    parts: dict[str, Parts],
) -> dict[str, Any]:
    """Every score that applies to the model's task, with the headline figures first.

    Args:
        classes: the model's, followed by those that only the labels have.
        probabilities: given for a task with several labels per row, and otherwise None.
        parts: the named sets of rows to score separately, under "subsets" or "phenomena".
    """
    scores = metrics.score(examples, decisions, task)
    credits = task.credit([example.label for example in examples], decisions)
    scored = [row for row, example in enumerate(examples) if example.label is not None]
    headline: dict[str, Any] = {}
    by_class: dict[str, Any] = {}
    if task.kind != SOFT:
        by_class["unknown_classes"] = list(classes[len(task.classes) :])
    if scored:
        sample = Sample([examples[row].group for row in scored])
        headline = {"accuracy": scores["accuracy"], "interval": sample.interval(credits[scored])}
    if scored and task.kind != SOFT:
        headline |= metrics.class_scores(examples, decisions, classes)
        by_class["classes"] = headline.pop("classes")
    if scored and task.kind == SINGLE:
        del headline["micro_f1"]  # it equals the accuracy
        by_class["confusion"] = metrics.confusion(examples, decisions, classes)
    if scored and probabilities is not None:
        with_all_classes = dataclasses.replace(task, classes=tuple(classes))
        truth = with_all_classes.targets([examples[row].label for row in scored]) > 0
        # The model gives a probability of 0 to the classes that it lacks.
        padded = np.pad(probabilities[scored], [(0, 0), (0, len(classes) - len(task.classes))])
        headline["exact_match"] = float(np.mean(credits[scored] == 1))
        headline["mean_average_precision"] = metrics.mean_average_precision(truth, padded)
    return {
        **headline,
        "kind": task.kind,
        "split": split,
        "examples": len(examples),
        "scored": len(scored),
        **scores,
        "single_class": metrics.predicts_single_class(scores, task.classes, examples),
        **by_class,
        **{name: metrics.score_parts(examples, credits, each) for name, each in parts.items()},
    }


def in_words(scores: dict[str, Any]) -> str:
    """A summary of what `evaluate` returns, in a few lines for the terminal."""
    where = "" if scores["split"] == "all" else f" of {scores['split']}"
    if not scores["scored"]:
        return f"None of the {scores['examples']:,} rows{where} has a label to score."
    low, high = scores["interval"]
    lines = [
        f"Accuracy  {scores['accuracy']:.1%} (95% interval {low:.1%} to {high:.1%}), "
        f"on {scores['scored']:,} labelled rows{where}",
        *(
            f"{name}  {scores[key]:.1%}"
            for key, name in _METRIC_TITLES.items()
            if scores.get(key) is not None
        ),
    ]
    if scores["kind"] != SINGLE:
        lines.append(ACCURACY_MEANS[scores["kind"]])
    elif scores["consistency"] != scores["accuracy"]:
        lines.append(f"Consistency  {scores['consistency']:.1%}")
    if worst := _most_missed(scores.get("classes", {})):
        lines.append(f"Most mistakes  {', '.join(worst)}")
    if unknown := scores.get("unknown_classes"):
        lines.append(f"Counted as wrong, since the model lacks them: {quoted(unknown)}")
    if scores.get("dropped"):
        lines.append(f"{scores['dropped']:,} rows could not be used, and are not counted.")
    if scores.get("trained_on"):
        lines.append(
            f"The model learned from the labels of {scores['trained_on']:,} of these rows, "
            "so these scores are too optimistic."
        )
    if related := scores.get("related_to_training"):
        others = scores["accuracy_on_unrelated"]
        lines.append(
            f"{related:,} scored rows share their content, a picture or a group with rows whose "
            "labels the model learned. "
            + ("No other is left." if others is None else f"On the others it has {others:.1%}.")
        )
    for name, part in (scores.get("subsets", {}) | scores.get("phenomena", {})).items():
        if part["examples"]:
            lines.append(f"  {name}: {part['accuracy']:.1%} of {part['examples']:,}")
    return "\n".join(lines)


def _most_missed(by_class: dict[str, dict[str, Any]]) -> list[str]:
    """Describes the few classes that have the most misclassified rows."""
    missed = [(name, c) for name, c in by_class.items() if c["examples"] and c["recall"] < 1]
    missed.sort(key=lambda pair: (pair[1]["recall"] - 1) * pair[1]["examples"])
    return [
        f"{quoted([name])} ({each['recall']:.0%} of {each['examples']:,} right)"
        for name, each in missed[:_WEAKEST_SHOWN]
    ]
