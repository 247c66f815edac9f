"""Ratios and a table from the benchmark's rows."""

from collections.abc import Callable
from typing import Any

Row = dict[str, Any]

_PEERS: dict[str, Callable[[Row], bool]] = {
    "speedup": lambda row: not row["paper"],
    "speedup_over_eager": lambda row: not row["paper"] and not row["compiled"],
    "speedup_over_compiled": lambda row: row["compiled"],
    "speedup_over_paper": lambda row: row["paper"],
}


def speedups(rows: list[Row], not_measured: list[Row]) -> dict[str, dict[str, float]]:
    """At batch 32, the time of the fastest PyTorch row of each kind over ours.

    There is no ratio where such a row is missing, as it might have been the fastest.
    """
    missing = [row for row in not_measured if row["batch_size"] == 32]
    rows = [row for row in rows if row["batch_size"] == 32]
    ratios: dict[str, dict[str, float]] = {name: {} for name in _PEERS}
    for ours in (row for row in rows if row["framework"] == "jax"):
        peers = [row for row in rows if row["framework"] == "torch" and row["task"] == ours["task"]]
        for name, counts in _PEERS.items():
            complete = not any(counts(row) and row["task"] == ours["task"] for row in missing)
            if complete and (times := [row["seconds"] for row in peers if counts(row)]):
                ratios[name][ours["task"]] = min(times) / ours["seconds"]
    return ratios


def as_table(results: dict[str, Any]) -> str:
    lines = [
        "| task | batch | contender | seconds (range) | compile, s | peak GB | of matrix rate |",
        "|---|---|---|---|---|---|---|",
    ]
    for row in sorted(results["rows"], key=lambda row: (row["batch_size"], row["task"])):
        lines.append(
            f"| {row['task']} | {row['batch_size']} | {row['name']} "
            f"| {row['seconds']:.3g} ({row['fastest']:.3g}–{row['slowest']:.3g}) "
            f"| {row['compile_seconds']:.0f} | {row['peak_bytes'] / 1e9:.1f} "
            f"| {row['share_of_matrix_rate']:.0%} |"
        )
    lines.append("")
    for row in results["not_measured"]:
        lines.append(f"Not measured: {row['name']}, {row['task']}, batch {row['batch_size']}")
    for name in _PEERS:
        ratios = ", ".join(f"{task} {ratio:.2f}×" for task, ratio in results[name].items())
        lines.append(f"{name}: {ratios or 'not measured'}")
    return "\n".join(lines)
