"""The result of `interpolate` as text."""

from typing import Any

_KINDS = ("words", "numbers", "sides", "objects", "counts")


def as_text(result: dict[str, Any]) -> str:
    pairs = result["pairs"]
    blocks = [
        _pair_table(pair, [row for row in result["rows"] if row["pair"] == index])
        for index, pair in enumerate(pairs)
    ]
    if len(pairs) > 1:
        recovered = {
            pair[side]: pair["recovered"][index]
            for pair in pairs
            for index, side in enumerate(("start", "end"))
        }.values()
        blocks.append(f"Recovered exactly: {sum(recovered)} of {len(recovered)} sentences.")
        blocks += [_summary_table(result["summary"])] if result["summary"] else []
    return "\n\n".join(blocks)


def _pair_table(pair: dict[str, Any], rows: list[dict[str, Any]]) -> str:
    lines = ["λ     text"]
    lines += [f"{row['lambda']:.2f}  {_shown(row['text'])}{' [cut]' * row['cut']}" for row in rows]
    for side, recovered, steps in zip(
        ("start", "end"), pair["recovered"], pair["steps"], strict=True
    ):
        if not recovered:
            lines.append(f"The {side} was NOT recovered ({steps} steps): {_shown(pair[side])}")
    return "\n".join(lines)


def _shown(text: str) -> str:
    """The model may write line breaks and escape codes, which must not reach a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _summary_table(summary: list[dict[str, Any]]) -> str:
    def percent(share: float | None) -> str:
        return "–" if share is None else f"{100 * share:.0f}"

    heads = ["λ", "perplexity", *_KINDS, "objects of both", "new objects"]
    rows = [
        [
            f"{row['lambda']:.2f}",
            f"{row['perplexity']:.1f}" if row["perplexity"] else "–",
            *(
                f"{percent(row[f'start_{kind}'])} / {percent(row[f'end_{kind}'])}"
                for kind in _KINDS
            ),
            percent(row["objects_of_both"]),
            percent(row["new_objects"]),
        ]
        for row in summary
    ]
    title = (
        f"Means over the {summary[0]['pairs']} pairs recovered whole; shares in %, start / end\n"
    )
    lines = [f"| {' | '.join(cells)} |" for cells in (heads, ["---"] * len(heads), *rows)]
    return "\n".join([title, *lines])
