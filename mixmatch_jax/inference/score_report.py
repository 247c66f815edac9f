"""The dictionary of scores that `evaluate` returns."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float

from mixmatch_jax.data.readers.subsets import Parts
from mixmatch_jax.inference import breakdown
from mixmatch_jax.inference.mistakes import PredictedExamples
from mixmatch_jax.inference.scoring import predicts_single_class, score
from mixmatch_jax.task import SINGLE, SOFT, Task


def score_report(
    answers: PredictedExamples,
    probabilities: Float[np.ndarray, "rows classes"] | None,
    task: Task,
    split: str,
    parts: dict[str, Parts],
) -> dict[str, Any]:
    """Every score that applies to the task, with the headline figures first.

    Args:
        answers: its `classes` are the model's, followed by those that only the labels have.
        probabilities: given for a task with several labels per row, and otherwise None.
        task: the model's task.
        split: the name of the split that was scored.
        parts: the named sets of rows to score separately, under "subsets" or "phenomena".
    """
    examples, decisions, classes = answers.examples, answers.predictions, answers.classes
    scores = score(examples, decisions, task)
    credits = task.credit([example.label for example in examples], decisions)
    scored = [row for row, example in enumerate(examples) if example.label is not None]
    headline: dict[str, Any] = {}
    by_class: dict[str, Any] = {}
    if task.kind != SOFT:
        by_class["unknown_classes"] = list(classes[len(task.classes) :])
    if scored:
        headline["accuracy"] = scores["accuracy"]
        headline["interval"] = breakdown.accuracy_interval(examples, credits)
    if scored and task.kind != SOFT:
        headline |= breakdown.class_scores(examples, decisions, classes)
        by_class["classes"] = headline.pop("classes")
    if scored and task.kind == SINGLE:
        del headline["micro_f1"]  # it equals the accuracy
        by_class["confusion"] = breakdown.confusion(examples, decisions, classes)
    if scored and probabilities is not None:
        with_all_classes = dataclasses.replace(task, classes=tuple(classes))
        truth = with_all_classes.targets([examples[row].label for row in scored]) > 0
        # The model gives a probability of 0 to the classes that it lacks.
        padded = np.pad(probabilities[scored], [(0, 0), (0, len(classes) - len(task.classes))])
        headline["exact_match"] = float(np.mean(credits[scored] == 1))
        headline["mean_average_precision"] = breakdown.mean_average_precision(truth, padded)
    return {
        **headline,
        "kind": task.kind,
        "split": split,
        "examples": len(examples),
        "scored": len(scored),
        **scores,
        "single_class": predicts_single_class(scores, task.classes, examples),
        **by_class,
        **{name: breakdown.score_parts(examples, credits, each) for name, each in parts.items()},
    }
