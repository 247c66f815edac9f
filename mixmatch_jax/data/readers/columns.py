"""Which of a table's columns holds what."""

import dataclasses
import logging
import re
from collections.abc import Callable, Mapping
from typing import Any

from mixmatch_jax.data.readers.cells import Table, column_name
from mixmatch_jax.data.readers.corpus import Columns, Options
from mixmatch_jax.data.readers.picture_cells import SUFFIX
from mixmatch_jax.errors import require, some_of

_NUMBERED_IMAGE = re.compile(r"image[ _-]?(\d+)")
_USUAL_NAMES = (
    *("sentence", "image", "label", "id", "group", "split"),
    *("image0", "image1", "image_1", "video"),
)
_TEXT_HEADING = re.compile(r"sent|text|title|caption|question|description|comment|review")
_PICTURE_HEADING = re.compile(r"image|img|photo|picture|thumbnail|file_?name|(?<![a-z])(file|path)")
_PICTURE_FILE = re.compile(rf"(?i).*{SUFFIX}(\?.*|['\"]\])?")
_SAMPLED_ROWS = 1000

logger = logging.getLogger(__name__)


def likely_names(given: Columns, remembered: Mapping[str, Any] | None) -> list[str]:
    """The names by which to know the header."""
    values = [*dataclasses.asdict(given).values(), *(remembered or {}).values()]
    names = [each for each in values if isinstance(each, str)]
    names += [*given.images, *(remembered or {}).get("images", ())]
    return [*filter(None, names), *_USUAL_NAMES]


def recalled(given: Columns, remembered: Mapping[str, Any], table: Table) -> Columns:
    """Fills what is unset with the names that a model's own table had, where this has them too."""
    found: dict[str, Any] = {
        kind: name
        for kind, name in remembered.items()
        if kind != "images" and name in table.columns and getattr(given, kind) is None
    }
    if given.sentence is None and not remembered["sentence"]:
        found["sentence"] = ""
    if not given.images and set(remembered["images"]) <= set(table.columns):
        found["images"] = tuple(remembered["images"]) or ("",)
    return dataclasses.replace(given, **found)


def find_columns(table: Table, options: Options, source: str) -> Columns:
    """The table's name for each kind of column that it has."""
    given, present = options.columns, f"it has {some_of(table.columns, 30)}"
    taken = {column_name(given.sentence), column_name(given.label)} & {"label", "group", "split"}

    def found(kind: str, name: str | None) -> str | None:
        if name is None:  # with --label_column=group, that column is not also the group
            return kind if kind in table.columns and kind not in taken else None
        require(
            not name or column_name(name) in table.columns,
            f"{source} has no column {column_name(name)!r}, {present}; "
            f"choose one with --{kind}_column.",
        )
        return column_name(name) or None

    matches = filter(None, map(_NUMBERED_IMAGE.fullmatch, table.columns))
    numbered = [match[0] for match in sorted(matches, key=lambda match: int(match[1]))]
    require(
        given.images or not (numbered and "image" in table.columns),
        f"{source} has both image and {some_of(numbered)}; choose with --image_column.",
    )
    usual = found("image", None) or found("video", None)
    images = [found("image", name) for name in given.images or numbered] or [usual]
    columns = Columns(
        sentence=found("sentence", given.sentence),
        images=tuple(filter(None, images)),
        label=found("label", given.label),
        id=found("id", given.id),
        group=found("group", given.group),
        split=found("split", given.split),
    )
    require(
        not columns.label or columns.label not in (columns.sentence, *columns.images),
        f"The column {columns.label!r} cannot be both an input and the label; check the flags.",
    )
    used = {columns.sentence, *columns.images, columns.label, *_USUAL_NAMES}
    others = {name: _sample(table, name) for name in table.columns if name not in used}

    def require_no_lookalike(kind: str, looks: Callable[[str, list[str]], bool]) -> None:
        alike = [name for name, cells in others.items() if looks(name, cells)]
        require(
            not alike,
            f"{source} has no column {kind!r}, {present}; choose one, as with "
            f"--{kind}_column={''.join(alike[:1])}, or give --{kind}_column= if there is none.",
        )

    if not columns.sentence and given.sentence is None:
        require_no_lookalike("sentence", _looks_like_text)
    if not columns.images and not given.images:
        require_no_lookalike("image", _looks_like_pictures)
        require(
            not (options.features or options.images),
            f"{source} has no column 'image', {present}; choose one with --image_column.",
        )
    require(
        columns.sentence or columns.images or (given.sentence == "" and given.images),
        f"{source} has no column 'sentence' or 'image', {present}; "
        "choose with --sentence_column or --image_column.",
    )
    if not columns.split and given.split is None:
        for name, cells in others.items():
            if {"train", "test"} <= {cell.casefold() for cell in cells}:
                logger.warning(f"{name!r} is not read as the split; see --split_column.")
    return columns


def _sample(table: Table, column: str) -> list[str]:
    """Some cells from all over the column. One that is not text counts as "", and no empty one."""
    cells = [row.cells[column] for row in table.rows if column in row.cells]
    spread = cells[:: 1 + len(cells) // _SAMPLED_ROWS]
    return [cell if isinstance(cell, str) else "" for cell in spread]


def _looks_like_pictures(name: str, cells: list[str]) -> bool:
    files = sum(bool(_PICTURE_FILE.fullmatch(cell)) for cell in cells)
    return bool(cells) and (bool(_PICTURE_HEADING.search(name)) or 2 * files > len(cells))


def _looks_like_text(name: str, cells: list[str]) -> bool:
    """Several words or, since not every script has spaces, words that seldom repeat."""
    words = [
        cell for cell in cells if re.search(r"[^\W\d_]{2}", cell) and not _PICTURE_FILE.match(cell)
    ]
    phrases = [cell for cell in words if " " in cell]
    distinct = {cell for cell in words if not (cell.isascii() and re.search(r"[\d/]", cell))}
    is_prose = 2 * max(len(phrases), len(distinct)) > len(cells)
    return is_prose or bool(cells and _TEXT_HEADING.search(name))
