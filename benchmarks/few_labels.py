"""Accuracy of `fit` and `suggest` on nine real tasks with few labels, beside scikit-learn.

python -m benchmarks.few_labels --data=TABLES --output=build/few_labels

Draws 0 to 99 are scored on the test rows. Later draws are scored on the train rows whose labels
were withheld, and are the ones to develop with. An interrupted run resumes.
"""

import itertools
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags
from etils import epath

from benchmarks import few_labels_report as report
from benchmarks.few_labels_peers import PEERS, Peers
from benchmarks.few_labels_report import CHOSEN, FIT, LABELED_ONLY, MAIN_COUNT, Run
from benchmarks.few_labels_tasks import TASKS, Task, accepted, load_tasks, probabilities
from mixmatch_jax.errors import require
from mixmatch_jax.runtime import folders
from mixmatch_jax.weights.saved_model import FIT_RECORD

NO_LABEL, TOWERS, TAUGHT = "fit, with no label", "fit, towers alone", "fit, towers with a teacher"
METHODS = (FIT, LABELED_ONLY, CHOSEN, NO_LABEL, TOWERS, TAUGHT, *PEERS)
_AT_EVERY_COUNT = (FIT, LABELED_ONLY, *PEERS[:3])


def calibration_error(chances: np.ndarray, labels: np.ndarray, bins: int = 15) -> float:
    """The mean gap between confidence and accuracy, in bins of confidence of equal width."""
    confidence, right = chances.max(-1), chances.argmax(-1) == labels
    place = np.minimum(bins - 1, (confidence * bins).astype(int))
    return float(np.abs(np.bincount(place, confidence - right)).sum() / len(labels))


def measure(task: Task, wanted: Iterable[tuple[int, int, str]]) -> Iterable[Run]:
    """One run for each number of labels, draw and method, if the method applies to the task."""
    for count, draw, method in wanted:
        labeled = task.suggested(draw, count) if method == CHOSEN else task.drawn(draw, count)
        scores = (_of_peer if method in PEERS else _of_fit)(task, labeled, draw, method)
        if scores["accuracy"]:
            yield {"task": task.name, "labels": count, "draw": draw, "method": method, **scores}


def _of_peer(task: Task, labeled: np.ndarray, draw: int, method: str) -> dict[str, Any]:
    read, blocks = task.as_fit_reads(labeled)
    rows, scored = task.scored(draw, labeled, task.cross_modal)
    labels = np.where(labeled, np.searchsorted(task.classes, task.train.label), -1)[read]
    guesses, truth = Peers(blocks, scored).predictions(method, labels), rows.label.to_numpy()
    classes = np.array(task.classes)
    return {"accuracy": {k: float(np.mean(classes[each] == truth)) for k, each in guesses.items()}}


def _of_fit(task: Task, labeled: np.ndarray, draw: int, method: str) -> dict[str, Any]:
    if method == NO_LABEL:
        model = task.fit(np.zeros_like(labeled))
    elif method not in (TOWERS, TAUGHT):
        model = task.fit(labeled, use_unlabeled=method != LABELED_ONLY, seed=draw)
    elif task.cross_modal:
        model = task.fit_towers(labeled, taught=method == TAUGHT, seed=draw)
    else:
        return {"accuracy": {}}
    rows, blocks = task.scored(draw, labeled, model.config.sources)
    truth, record = np.searchsorted(task.classes, rows.label), model.saved.records[FIT_RECORD]
    chances = probabilities(model, blocks).to_numpy()
    right = chances.argmax(-1) == truth
    return {
        "accuracy": {"default": float(right.mean())},
        "accepted": {
            str(target): [float(np.mean(each)) for each in (taken, taken & right)]
            for target in report.TARGETS
            for taken in [accepted(model, blocks, target)]
        },
        "calibration_error": calibration_error(chances, truth),
        "stated": record["accuracy"],
        "interval": record["interval"],
        "verdict": record["verdict"],
        "sources": [spec.name for spec in model.config.sources],
    }


def run(
    tasks: Iterable[Task], wanted: Sequence[tuple[int, int, str]], file: epath.Path, precision: str
) -> list[Run]:
    """Keeps each run in `file` as it ends, and repeats none that is there."""
    record = folders.read_json(file) if file.exists() else {"precision": precision, "runs": []}
    require(record["precision"] == precision, f"{file} has another precision; change --output.")
    results = []
    for task in tasks:
        done = {
            (each["labels"], each["draw"], each["method"]): each
            for each in record["runs"]
            if each["task"] == task.name
        }
        results += [done[key] for key in wanted if key in done]
        for result in measure(task, [key for key in wanted if key not in done]):
            results.append(result)
            record["runs"].append(result)
            folders.write_json(file, record, indent=None)
        print(f"Finished {task.name}.", flush=True)
    return results


def main(_: list[str]) -> None:
    settings, output = flags.FLAGS, epath.Path(flags.FLAGS.output)
    output.mkdir(parents=True, exist_ok=True)
    wanted = [
        (count, draw, method)
        for count, draw, method in itertools.product(
            map(int, settings.labels), map(int, settings.draws), settings.methods
        )
        if method in _AT_EVERY_COUNT or count == MAIN_COUNT
    ]
    logging.getLogger("mixmatch_jax").setLevel(logging.ERROR)
    towers = {name: settings[name].value for name in ("cache", "precision", "cross_modal")}
    tasks = load_tasks(Path(settings.data), settings.tasks, **towers)
    runs = run(tasks, wanted, output / "runs.json", settings.precision)
    folders.write_text(output / "report.md", text := report.as_markdown(runs))
    report.plot(runs).savefig(output / "few-labels.png", dpi=110)
    print(text)


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "The folder that holds the tables.", required=True)
    flags.DEFINE_string("output", "build/few_labels", "The folder for the runs, report and plot.")
    flags.DEFINE_string("cache", None, "The folder of encoded vectors. Unset, the user's cache.")
    flags.DEFINE_string("precision", "auto", "The number type that the towers compute in.")
    flags.DEFINE_list("cross_modal", ["auto"], "As in fit. Radiology always has BLIP alone.")
    flags.DEFINE_multi_enum("tasks", list(TASKS), list(TASKS), "A task to run. Repeat for more.")
    flags.DEFINE_multi_enum("methods", METHODS, METHODS, "A method to run. Repeat for more.")
    flags.DEFINE_list("labels", ["30", "120", "480"], "The numbers of labels.")
    flags.DEFINE_list("draws", ["0", "1", "2", "3", "4"], "Which random draws of labelled rows.")
    app.run(main)
