"""Deciding which of a table's columns hold the sentence, the pictures, the label and so on."""

import dataclasses
import logging
import re
from collections.abc import Callable, Mapping
from typing import Any

from mixmatch_jax.data.readers.corpus import Columns, Options
from mixmatch_jax.data.tables.cells import Cells, column_name
from mixmatch_jax.data.tables.picture_cells import SUFFIX
from mixmatch_jax.data.tables.table import Table
from mixmatch_jax.errors import require, some_of

_NUMBERED_IMAGE = re.compile(r"image[ _-]?(\d+)")
_USUAL_NAMES = (
    *("sentence", "image", "label", "id", "group", "split"),
    *("image0", "image1", "image_1", "video"),
)
_SENTENCE_HEADING = re.compile(r"(sentence|text|title|caption|question|statement)s?")
_TEXT_HEADING = re.compile(r"sent|text|title|caption|question|description|comment|review")
_PICTURE_HEADING = re.compile(r"image|img|photo|picture|thumbnail|file_?name|(?<![a-z])(file|path)")
_PICTURE_FILE = re.compile(rf"(?i).*{SUFFIX}(\?.*|['\"]\])?")
_SAMPLED_ROWS = 1000
_LISTS = ("images", "texts", "features")

logger = logging.getLogger(__name__)


def likely_names(given: Columns, remembered: Mapping[str, Any] | None) -> list[str]:
    """The column names that the header probably holds, by which its row is recognised."""
    values = [*dataclasses.asdict(given).values(), *(remembered or {}).values()]
    names = [each for each in values if isinstance(each, str)]
    names += [*(given.sentence or "").split(","), *given.images, *given.fields]
    names += [name for kind in _LISTS for name in (remembered or {}).get(kind, ())]
    return [*filter(None, names), *_USUAL_NAMES]


def picture_names(given: Columns, remembered: Mapping[str, Any] | None) -> Callable[[str], bool]:
    """Tells whether a column may be read as pictures."""
    named = set(map(column_name, given.images or (remembered or {}).get("images", ())))
    return lambda name: (
        name in named or name in ("image", "video") or bool(_NUMBERED_IMAGE.fullmatch(name))
    )


def with_remembered_names(given: Columns, remembered: Mapping[str, Any], table: Cells) -> Columns:
    """Fills the unset fields of `given` with the column names of a model's training table.

    A remembered name is used only if this table has that column too. If the model was trained
    without sentences or without pictures, none are looked for here either.
    """
    names: dict[str, Any] = {
        kind: name
        for kind, name in remembered.items()
        if kind not in _LISTS and name in table.columns and getattr(given, kind) is None
    }
    if given.sentence is None and not remembered["sentence"]:
        names["sentence"] = ""
    if not given.images and set(remembered["images"]) <= set(table.columns):
        names["images"] = tuple(remembered["images"]) or ("",)
    if not given.texts and "," not in (given.sentence or ""):
        names["texts"] = tuple(remembered.get("texts", ()))
    names["features"] = given.features or tuple(remembered.get("features", ()))
    return dataclasses.replace(given, **names)


def with_shared_inputs(given: Columns, first: Table, table: Cells) -> Columns:
    """The columns by which a later table's rows are compared with those of the `first`.

    It needs none, but one under another name counts, or other rows' labels would pass unchecked.
    """
    taken = {*first.header, "id", "label"}
    others = {name: _sample(table, name) for name in table.columns if name not in taken}
    sentence, images = given.sentence, given.images
    if sentence is None:
        sentence = "sentence" * ("sentence" in table.columns) or next(
            (name for name in others if _SENTENCE_HEADING.fullmatch(name)), ""
        )
    if not (images or {"image", "video", "image0"}.intersection(table.columns)):
        images = tuple(name for name, cells in others.items() if _are_files(cells))
        images = images if images and len(images) == len(first.columns.images) else ("",)
    has_others = first.columns.id or first.columns.sentence or first.columns.images
    is_only_content = not has_others and set(first.columns.fields) <= set(table.columns)
    # Where an input is also the id, `suggest` writes the id apart, as a path may have to change.
    has_own_id = "id" in table.columns and given.id in (given.sentence, *given.images)
    return dataclasses.replace(
        given,
        id="id" if has_own_id else given.id,
        sentence=sentence,
        images=images,
        texts=(),
        features=first.columns.fields if is_only_content else (),
    )


def find_columns(table: Cells, options: Options, source: str) -> Columns:
    """Resolves `options.columns` against the table. A column that the table lacks is left unset.

    Refuses a table that lacks a sentence or image column while another column looks like one, since
    that input would otherwise be ignored in silence. `source` names the table in messages.
    """
    given, its_columns = options.columns, f"it has {some_of(table.columns, 30)}"
    if given.sentence and column_name(given.sentence) not in table.columns:
        first, *texts = given.sentence.split(",")
        given = dataclasses.replace(given, sentence=first, texts=(*texts, *given.texts))
    taken = set(map(column_name, (given.sentence, given.label, *given.fields)))
    repurposed = taken & {"label", "group", "split"}
    if given.label is None:  # an input that is named label is more likely the answer, given away
        repurposed -= {"label"}.intersection(map(column_name, given.features))

    def resolve(kind: str, name: str | None) -> str | None:
        if name is None:  # with --label_column=group, that column is not also the group
            return kind if kind in table.columns and kind not in repurposed else None
        require(
            not name or column_name(name) in table.columns,
            f"{source} has no column {column_name(name)!r}, {its_columns}; "
            f"choose one with --{kind}_column{'s' * (kind == 'feature')}.",
        )
        return column_name(name) or None

    matches = filter(None, map(_NUMBERED_IMAGE.fullmatch, table.columns))
    numbered = [match[0] for match in sorted(matches, key=lambda match: int(match[1]))]
    require(
        given.images or not (numbered and "image" in table.columns),
        f"{source} has both image and {some_of(numbered)}; choose with --image_column.",
    )
    usual = resolve("image", None) or resolve("video", None)
    images = [resolve("image", name) for name in given.images or numbered] or [usual]
    columns = Columns(
        sentence=resolve("sentence", given.sentence),
        images=tuple(filter(None, images)),
        label=resolve("label", given.label),
        id=resolve("id", given.id),
        group=resolve("group", given.group),
        split=resolve("split", given.split),
        texts=tuple(filter(None, (resolve("sentence", name) for name in given.texts))),
        features=tuple(filter(None, (resolve("feature", name) for name in given.features))),
    )
    inputs = [*filter(None, [columns.sentence]), *columns.fields]
    require(
        len(set(inputs)) == len(inputs), "A column is named twice as an input; check the flags."
    )
    require(
        "id" not in columns.fields, "The column 'id' names the rows, and cannot be an input too."
    )
    require(
        not columns.label or columns.label not in (*inputs, *columns.images),
        f"The column {columns.label!r} cannot be both an input and the label; check the flags.",
    )
    used = {*inputs, *columns.images, columns.label, *_USUAL_NAMES}
    others = {name: _sample(table, name) for name in table.columns if name not in used}

    def require_no_lookalike(kind: str, looks: Callable[[str, list[str]], bool]) -> None:
        alike = [name for name, cells in others.items() if looks(name, cells)]
        require(
            not alike,
            f"{source} has no column {kind!r}, {its_columns}; choose one, as with "
            f"--{kind}_column={''.join(alike[:1])}, or give --{kind}_column= if there is none.",
        )

    if not columns.sentence and given.sentence is None:
        require_no_lookalike("sentence", _looks_like_text)
    if not columns.images and not given.images:
        require_no_lookalike("image", _looks_like_pictures)
        require(
            not (options.features or options.images),
            f"{source} has no column 'image', {its_columns}; choose one with --image_column.",
        )
    require(
        inputs or columns.images or (given.sentence == "" and given.images),
        f"{source} has no column 'sentence' or 'image', {its_columns}; "
        "choose with --sentence_column or --image_column.",
    )
    if not columns.split and given.split is None:
        for name, cells in others.items():
            if {"train", "test"} <= {cell.casefold() for cell in cells}:
                logger.warning(
                    f"The column {name!r} looks like a split, but is not used as one; give "
                    f"--split_column={name} to use it."
                )
    return columns


def _sample(table: Cells, column: str) -> list[str]:
    """Up to 1,000 non-empty cells from all over the column, with "" for one that is not text."""
    cells = [row.cells[column] for row in table.rows if column in row.cells]
    spread = cells[:: 1 + len(cells) // _SAMPLED_ROWS]
    return [cell if isinstance(cell, str) else "" for cell in spread]


def _are_files(cells: list[str]) -> bool:
    return 2 * sum(bool(_PICTURE_FILE.fullmatch(cell)) for cell in cells) > len(cells)


def _looks_like_pictures(name: str, cells: list[str]) -> bool:
    return bool(cells and _PICTURE_HEADING.search(name)) or _are_files(cells)


def _looks_like_text(name: str, cells: list[str]) -> bool:
    """Whether the heading suggests text, or most cells are prose.

    Prose has several words or, since not every script uses spaces, words that seldom repeat.
    """
    words = [
        cell for cell in cells if re.search(r"[^\W\d_]{2}", cell) and not _PICTURE_FILE.match(cell)
    ]
    phrases = [cell for cell in words if " " in cell]
    distinct = {cell for cell in words if not (cell.isascii() and re.search(r"[\d/]", cell))}
    is_prose = 2 * max(len(phrases), len(distinct)) > len(cells)
    return is_prose or bool(cells and _TEXT_HEADING.search(name))
