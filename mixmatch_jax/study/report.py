"""A study's rows as a Markdown table and as a plot."""

import io
import re

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mixmatch_jax.study.summary import Row


def as_table(rows: list[Row]) -> str:
    lines = [
        "| labels | training | dev | test ± SD over seeds | over baseline (95% interval) "
        "| gap closed | guesses right |",
        "|---|---|---|---|---|---|---|",
    ]
    for row in rows:
        comparison = "baseline" if row["fraction"] and row.get("baseline") == row["name"] else ""
        if "interval" in row:
            low, high = row["interval"]
            comparison = f"{100 * row['difference']:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"
        cells = [
            f"{100 * row['fraction']:g}%",
            re.sub(r"([|\\`*<\[])", r"\\\1", row["name"]),
            f"{100 * row['dev']:.1f}",
            f"{100 * row['test']:.1f} ± {100 * np.std(row['test_by_seed'], ddof=1):.1f}",
            comparison,
            *(
                "" if row.get(key) is None else f"{row[key]:.0%}"
                for key in ("gap_closed", "guess_accuracy")
            ),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def as_plot(rows: list[Row], title: str) -> bytes:
    """A PNG: accuracy against the labelled share, and the intervals at the smallest share."""
    *cells, ceiling = rows
    trained = [row for row in cells if row["fraction"]]
    names = dict.fromkeys(row["name"] for row in trained)
    palette = [*colormaps["tab10"](range(10)), *colormaps["tab20b"](range(0, 20, 2))]
    colors = {name: palette[index % len(palette)] for index, name in enumerate(names)}
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    figure.suptitle(title, parse_math=False)
    left, right = figure.subplots(1, 2)
    _draw_accuracies(
        left, trained, [ceiling, *(row for row in cells if not row["fraction"])], colors
    )
    _draw_intervals(
        right, [row for row in trained if row["fraction"] == trained[0]["fraction"]], colors
    )
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return image.getvalue()


def _draw_accuracies(axes: Axes, trained: list[Row], levels: list[Row], colors: dict) -> None:
    for name, color in colors.items():
        points = [
            (100 * row["fraction"], 100 * row["test"]) for row in trained if row["name"] == name
        ]
        axes.plot(*zip(*points, strict=True), "o-", color=color)
    for row, style in zip(levels, ("--", ":"), strict=False):
        axes.axhline(100 * row["test"], color="black", linestyle=style, label=row["name"])
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    axes.set_xticks(sorted({100 * row["fraction"] for row in trained}))
    axes.set(xlabel="labelled share, % (colours as on the right)", ylabel="mean test accuracy, %")


def _draw_intervals(axes: Axes, rows: list[Row], colors: dict) -> None:
    for place, row in enumerate(rows):
        axes.plot(
            100 * np.array(row.get("interval", (0, 0))), [place] * 2, color=colors[row["name"]]
        )
        axes.plot(100 * row.get("difference", 0), place, "o", color=colors[row["name"]])
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(rows)), [row["name"] for row in rows], parse_math=False)
    axes.invert_yaxis()
    axes.set_xlabel(
        f"points over the baseline at {rows[0]['fraction']:.0%} of the labels, 95% interval"
    )
