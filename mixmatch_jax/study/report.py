"""A study's `results.json`, its table and its plot, which never replace a user's own files."""

import io
import logging
import re
import struct
from typing import Any

import matplotlib
import numpy as np
from etils import epath
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mixmatch_jax.data.tables.writing import as_csv
from mixmatch_jax.errors import require, some_of
from mixmatch_jax.runtime import folders
from mixmatch_jax.study.summary import ResultRow

HEADER = (
    "| labels | training | dev | test ± SD over seeds | over baseline (95% interval) "
    "| gap closed | guesses right |"
)
PLOT_PIXELS = (1210, 506)
_DPI = 110
_LATEX = str.maketrans(
    {each: f"\\{each}" for each in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)

_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", *PLOT_PIXELS)
# What each file looks like as a study writes it. Anything else may be a user's work.
_AS_WRITTEN = {
    "results.json": rb'\{\s*"format_version": \d+,\s*"split": (?s:.*)"rows": (?s:.*)',
    "results.md": rb".* seeds(, generated data)?\n\n"
    + re.escape(HEADER.encode())
    + rb"\n(\|.*\|\n)+(\n(- Warning for .*\n)+)?",
    "results.png": re.escape(_PNG_START) + rb"(?s:.*)Matplotlib(?s:.*)",
}

logger = logging.getLogger(__name__)


def title_of(results: dict[str, Any]) -> str:
    split = results["split"] + " (held out from train)" * results["split_from_train"]
    title = f"{split}: {results['examples']:,} examples, {len(results['seeds'])} seeds"
    return title + ", generated data" * results["generated_data"]


def as_page(results: dict[str, Any]) -> str:
    return f"{title_of(results)}\n\n{as_table(results['rows'])}"


def as_table(rows: list[ResultRow]) -> str:
    """The Markdown table, followed by a list of the rows' warnings."""
    lines = [HEADER, "|---|---|---|---|---|---|---|"]
    for row in rows:
        columns = [
            _fraction_text(row),
            _as_text(row["name"]),
            f"{100 * row['dev']:.1f}",
            f"{100 * row['test']:.1f} ± {100 * _deviation(row):.1f}",
            _comparison(row),
            *(
                "" if row.get(key) is None else f"{row[key]:.0%}"
                for key in ("gap_closed", "guess_accuracy")
            ),
        ]
        lines.append(f"| {' | '.join(columns)} |")
    warnings = [
        f"- Warning for {_as_text(row['name'])} at {100 * row['fraction']:g}%: {_as_text(warning)}"
        for row in rows
        for warning in row["warnings"]
    ]
    if warnings:
        lines += ["", *warnings]
    return "\n".join(lines) + "\n"


def as_spreadsheet(rows: list[ResultRow]) -> str:
    """CSV, in which scores are fractions of 1."""
    names = ["fraction", "labeled_share", "name", "dev", "test", "macro_f1", "consistency"]
    names += ["baseline", "difference"]
    cells = [
        [*(row.get(name, "") for name in names), *row.get("interval", ("", "")), _deviation(row)]
        for row in rows
    ]
    return as_csv([[*names, "low", "high", "test_sd"], *cells])


def as_latex(rows: list[ResultRow]) -> str:
    """A tabular for the package booktabs."""
    lines = [
        r"labels & training & accuracy & macro-F1 & consistency & over baseline (95\% interval) \\",
        r"\midrule",
    ]
    for row in rows:
        texts = (" ".join(each.split()) for each in (_fraction_text(row), row["name"]))
        cells = [text.translate(_LATEX) for text in texts]
        cells.append(rf"${100 * row['test']:.1f} \pm {100 * _deviation(row):.1f}$")
        cells += [f"{100 * row[n]:.1f}" if n in row else "" for n in ("macro_f1", "consistency")]
        cells.append(re.sub(r"[-+][0-9.]+", r"$\g<0>$", _comparison(row)))
        lines.append(rf"{' & '.join(cells)} \\")
    opening, closing = [r"\begin{tabular}{rlrrrr}", r"\toprule"], [r"\bottomrule", r"\end{tabular}"]
    return "\n".join([*opening, *lines, *closing, ""])


def _deviation(row: ResultRow) -> float:
    return float(np.std(row["test_by_seed"], ddof=1))


def _comparison(row: ResultRow) -> str:
    if "interval" not in row:
        return "baseline" if row["fraction"] and row.get("baseline") == row["name"] else ""
    low, high = row["interval"]
    return f"{100 * row['difference']:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"


def _as_text(text: str) -> str:
    """Escapes a user's text, so that Markdown shows it literally and on one line."""
    return re.sub(r"([|\\`*_~$#&<>\[\]])", r"\\\1", " ".join(text.split()))


def _fraction_text(row: ResultRow) -> str:
    """The fraction that was asked for, with the real one if that differs by more than 2% of it."""
    asked, real = 100 * row["fraction"], 100 * row["labeled_share"]
    close = abs(real - asked) <= 0.02 * asked
    return f"{asked:g}%" if close else f"{real:.3g}% (for {asked:g}%)"


@matplotlib.rc_context({"text.parse_math": False, "text.usetex": False})  # names are plain text
def as_plot(rows: list[ResultRow], title: str) -> bytes:
    """A PNG: accuracy against the fraction of labels, and the intervals at the smallest one."""
    trained = [row for row in rows if row["fraction"] and "baseline" in row]
    levels = [row for row in reversed(rows) if row not in trained]  # ceiling and starting model
    names = dict.fromkeys(row["name"] for row in trained)
    palette = [*colormaps["tab10"](range(10)), *colormaps["tab20b"](range(0, 20, 2))]
    colors = {name: palette[index % len(palette)] for index, name in enumerate(names)}
    figure = Figure(figsize=(PLOT_PIXELS[0] / _DPI, PLOT_PIXELS[1] / _DPI), layout="constrained")
    if collapsed := dict.fromkeys(row["name"] for row in rows if row.get("single_class")):
        title += f"\nSome runs predict a single class: {some_of(collapsed)}"
    figure.suptitle(title)
    left, right = figure.subplots(1, 2)
    _draw_accuracies(left, trained, levels, colors)
    _draw_intervals(
        right, [row for row in trained if row["fraction"] == trained[0]["fraction"]], colors
    )
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=_DPI)
    return image.getvalue()


def _draw_accuracies(
    axes: Axes, trained: list[ResultRow], levels: list[ResultRow], colors: dict
) -> None:
    for name, color in colors.items():
        points = [
            (100 * row["labeled_share"], 100 * row["test"])
            for row in trained
            if row["name"] == name
        ]
        axes.plot(*zip(*points, strict=True), "o-", color=color)
    lines = [
        axes.axhline(100 * row["test"], color="black", linestyle=style)
        for row, style in zip(levels, ("--", ":"), strict=False)
    ]
    names = [row["name"] for row in levels]
    axes.legend(lines, names, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    axes.set_xticks(sorted({100 * row["fraction"] for row in trained}))
    axes.set(xlabel="labels kept, % (colours as on the right)", ylabel="mean test accuracy, %")


def _draw_intervals(axes: Axes, rows: list[ResultRow], colors: dict) -> None:
    for place, row in enumerate(rows):
        axes.plot(
            100 * np.array(row.get("interval", (0, 0))), [place] * 2, color=colors[row["name"]]
        )
        axes.plot(100 * row.get("difference", 0), place, "o", color=colors[row["name"]])
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(rows)), [row["name"] for row in rows])
    axes.invert_yaxis()
    fraction = _fraction_text(rows[0])
    axes.set_xlabel(f"points over the baseline at {fraction} of the labels, 95% interval")


def require_replaceable(folder: epath.Path) -> None:
    for name, pattern in _AS_WRITTEN.items():
        path = folder / name
        require(
            not path.exists() or (path.is_file() and re.fullmatch(pattern, path.read_bytes())),
            f"{path} was edited, or is not a study's, and the results would replace it; move it.",
        )


def write(results: dict[str, Any], folder: epath.Path) -> None:
    """Writes the plot last, so that the numbers are saved even if drawing it fails."""
    require_replaceable(folder)
    record = folder / "results.json"
    before = folders.read_json(record)["rows"] if record.exists() else []
    folders.write_json(record, results)
    for name, render in (("results.csv", as_spreadsheet), ("results.tex", as_latex)):
        if not (folder / name).exists() or (folder / name).read_bytes() == render(before).encode():
            folders.write_text(folder / name, render(results["rows"]))
        else:
            logger.warning(f"{folder / name} is not as this study wrote it, and is left as it is.")
    folders.write_text(folder / "results.md", as_page(results))
    with folders.replacing(folder / "results.png") as draft:
        draft.write_bytes(as_plot(results["rows"], title_of(results)))
