"""The tables and the plot of `benchmarks.few_labels`."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks.few_labels_peers import PEERS

FIT, LABELED_ONLY, CHOSEN = "fit", "fit, labelled rows only", "suggest, then fit"
MAIN_COUNT = 120
TARGETS = (0.95, 0.8)

Run = dict[str, Any]


def _values(runs: Sequence[Run], field: str) -> list[Any]:
    return list(dict.fromkeys(run[field] for run in runs))


def _where(runs: Sequence[Run], **fields: Any) -> list[Run]:
    return [run for run in runs if all(run[name] == value for name, value in fields.items())]


def accuracies(runs: Sequence[Run], labels: int) -> dict[str, list[float]]:
    """Each method's mean over the draws in percent, for each task and then over the tasks.

    A peer gets whichever setting turned out best for the task, which no user could know. A
    method that was not run on a task has NaN there, and as its mean.
    """
    table = {}
    for method in _values(_where(runs, labels=labels), "method"):
        means = []
        for task in _values(runs, "task"):
            own = _where(runs, labels=labels, method=method, task=task)
            by_setting = [list(run["accuracy"].values()) for run in own] or [[np.nan]]
            means.append(100 * np.mean(by_setting, 0).max())
        table[method] = [*means, float(np.mean(means))]
    return table


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def _cells(values: Iterable[float], form: str) -> list[str]:
    return ["" if np.isnan(each) else format(each, form) for each in values]


def _calibration_cells(runs: Sequence[Run]) -> list[str]:
    stated = [run for run in runs if run["interval"]]
    found = np.array([run["accuracy"]["default"] for run in stated])
    low, high = np.reshape([run["interval"] for run in stated], (-1, 2)).T
    return [
        f"{np.mean([run['calibration_error'] for run in runs]):.3f}",
        f"{np.sum((low <= found) & (found <= high))} of {len(runs)}",
        f"{100 * np.mean(high - low):.1f}" if stated else "",
        f"{100 * np.mean([run['stated'] for run in stated] - found):+.1f}" if stated else "",
    ]


def _review_table(runs: Sequence[Run]) -> str:
    """The share of rows that is accepted, and its mean accuracy in the draws that have one."""

    def cell(task: str, target: float) -> str:
        share, right = np.array([r["accepted"][str(target)] for r in _where(runs, task=task)]).T
        accuracy = f" at {np.mean(right[share > 0] / share[share > 0]):.1%}" if share.any() else ""
        return f"{share.mean():.0%}{accuracy}"

    rows = [[task, *(cell(task, each) for each in TARGETS)] for task in _values(runs, "task")]
    return _table(["accepted without review", *(f"target {each:.0%}" for each in TARGETS)], rows)


def as_markdown(runs: Sequence[Run]) -> str:
    tables, calibration = [], []
    for labels in _values(runs, "labels"):
        table = accuracies(runs, labels)
        rows = [[method, *_cells(row, ".1f")] for method, row in table.items()]
        if FIT in table and LABELED_ONLY in table:
            gains = np.subtract(table[FIT], table[LABELED_ONLY])
            rows.append(["gain from unlabelled rows", *_cells(gains, "+.1f")])
        tables.append(_table([f"{labels} labels", *_values(runs, "task"), "mean"], rows))
        calibration += [
            [method, str(labels), *_calibration_cells(own)]
            for method in (FIT, CHOSEN)
            if (own := _where(runs, labels=labels, method=method))
        ]
    tables.append(_review_table(_where(runs, labels=MAIN_COUNT, method=FIT)))
    header = [
        "method",
        "labels",
        "calibration error",
        "intervals that contain the test accuracy",
        "their width",
    ]
    return "\n".join([*tables, _table([*header, "stated minus test accuracy"], calibration)])


def plot(runs: Sequence[Run]) -> Figure:
    """Accuracy against the number of labels, in one panel for the mean and one for each task."""
    counts, tasks = sorted(_values(runs, "labels")), _values(runs, "task")
    tables = {count: accuracies(runs, count) for count in counts}
    figure = Figure(figsize=(13, 6), layout="constrained")
    styles: dict[str, dict[str, Any]] = {
        FIT: {"color": "#0b5cad", "marker": "o", "linewidth": 2.2, "zorder": 3},
        LABELED_ONLY: {"color": "#56b4e9", "marker": "o", "linestyle": "--"},
        CHOSEN: {"color": "#d55e00", "marker": "*", "markersize": 12, "linestyle": "", "zorder": 4},
    }
    for peer, marker in zip(PEERS, "s^v", strict=False):
        styles[peer] = {"color": "#888888", "marker": marker, "markersize": 4, "linewidth": 0.8}
    for place, (column, title) in enumerate([(-1, "mean of the tasks"), *enumerate(tasks)]):
        axes = figure.add_subplot(2, 5, place + 1)
        for method in filter(styles.__contains__, _values(runs, "method")):
            own = [count for count in counts if method in tables[count]]
            scores = [tables[count][method][column] for count in own]
            axes.plot(own, scores, label=method, **styles[method])
        axes.set_title(title, fontweight="bold" if column < 0 else None)
        axes.set_xscale("log")
        axes.set_xticks(counts, map(str, counts))
        axes.minorticks_off()
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("labelled rows")
    figure.supylabel("accuracy (%)")
    handles, names = axes.get_legend_handles_labels()
    figure.legend(handles, names, loc="outside upper center", ncols=6, frameon=False)
    return figure
