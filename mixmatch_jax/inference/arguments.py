"""The `Rows` in the arguments of `Classifier.predict`: lists, single values or a DataFrame."""

import contextlib
import dataclasses
import os
import sys
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np
import PIL.Image

from mixmatch_jax.data.dataset import NO_IMAGE, ImageFeatures
from mixmatch_jax.data.features.rows import Rows
from mixmatch_jax.data.media.copies import Copies, is_url
from mixmatch_jax.data.media.pictures import Decoding, open_picture, pictures_of
from mixmatch_jax.data.readers.annotations import sentence_text
from mixmatch_jax.data.readers.regions import read_npz
from mixmatch_jax.data.tables.cells import Record, as_cell, column_name, normalized_text
from mixmatch_jax.data.tables.parsing import field_cell
from mixmatch_jax.data.tables.picture_cells import names_in, picture_cell, resolve_path
from mixmatch_jax.data.tables.values import problems_in
from mixmatch_jax.errors import BadRows, Problems, UserError, require, some_of
from mixmatch_jax.models.config import ModelConfig
from mixmatch_jax.runtime import folders

INPUT = "Cannot use the input"
_MAX_COLUMNS = 1000
_ONE_PICTURE = (str, os.PathLike, bytes, PIL.Image.Image, ImageFeatures)


def columns_of(frame: Any, images: Any, model: ModelConfig, reads_text: bool) -> tuple[Any, Any]:
    """The sentences and pictures in a DataFrame, found by the names of the model's own columns.

    `images` are the pictures if they are given apart. Anything but a DataFrame, or a row of one, is
    returned as it is.
    """
    known = model.columns or {"sentence": "sentence" * reads_text, "images": ()}
    if _is_pandas(frame, "Series") and {
        known["sentence"],
        *known["images"],
        *model.fields,
    }.intersection(map(column_name, frame.index[:_MAX_COLUMNS])):
        frame = frame.to_frame().T
    if not _is_pandas(frame, "DataFrame"):
        return frame, images
    columns = {column_name(name): column for name, column in frame.items()}

    def found(*choices: Sequence[str]) -> list[Any]:
        names = next((each for each in choices if each and set(each) <= columns.keys()), ())
        require(
            names,
            f"The DataFrame has no column {next(filter(None, choices))[0]!r}, which the model "
            "reads; rename one, or give the sentences and the images as lists.",
        )
        return [columns[name] for name in names]

    def files_in(cell: Any) -> list[Any]:
        if not isinstance(cell, str):
            return _pictures_in(cell) or [None]
        try:
            names = names_in(picture_cell(Record("", {"image": cell.strip()}), "image"))
        except ValueError as error:
            raise UserError(f"The DataFrame cannot be read, as {error}.") from None
        here = folders.as_path(".")
        return [name if is_url(name) else name and resolve_path(here, name) for name in names]

    sentences = None
    if known["sentence"]:
        [column] = found([known["sentence"]], ["sentence"])
        sentences = [None if _is_missing(cell) else as_cell(cell) for cell in column]
    if images is None and model.task and (count := model.task.num_images):
        numbered = ([f"image{first + slot}" for slot in range(count)] for first in (0, 1))
        cells = zip(*found(known["images"], ["image"], ["video"], *numbered), strict=True)
        images = [[file for cell in row for file in files_in(cell)] for row in cells]
    return sentences, images


def fields_of(frame: Any, model: ModelConfig) -> list[tuple[str, ...]]:
    """The checked cells of the model's further columns, for which it needs a DataFrame."""
    if not (names := model.fields):
        return []
    frame = frame.to_frame().T if _is_pandas(frame, "Series") else frame
    columns = (
        {column_name(n): c for n, c in frame.items()} if _is_pandas(frame, "DataFrame") else {}
    )
    absent = [name for name in names if name not in columns]
    require(not absent, f"The model also reads {some_of(absent)}; give a DataFrame with them all.")
    problems, cells = Problems(), [[""] * len(frame) for _ in names]
    for place, name in enumerate(names):
        for row, (value, gap) in enumerate(
            zip(columns[name].array, columns[name].isna(), strict=True)
        ):
            with problems.noting(f"row {row}", row):
                cells[place][row] = field_cell(
                    Record("", {name: as_cell(None if gap else value)}), name
                )
    for place, coding in model.codings.items():
        for row, cause in problems_in(cells[place], coding):
            problems.add(f"row {row}", f"the column {names[place]!r} {cause}", row)
    problems.require_none(INPUT)
    return list(zip(*cells, strict=True))


def _is_pandas(value: Any, kind: str) -> bool:
    """`isinstance`, without the time that importing pandas takes."""
    return "pandas" in sys.modules and isinstance(value, getattr(sys.modules["pandas"], kind))


def rows_from_arguments(
    sentences: Any, images: Any, fields: Sequence[tuple[str, ...]] = ()
) -> Rows:
    """Checks the arguments of `Classifier.predict`. A single sentence or picture is one row."""
    if fields and sentences is None:
        sentences = [None] * len(fields)
    require(sentences is not None or images is not None, "Give sentences, images or both.")
    if _is_pandas(images, "DataFrame"):
        images = images.to_numpy(object).tolist()
    require(
        not any(isinstance(each, Mapping | Set) for each in (sentences, images)),
        "A dictionary or a set has no rows in order; give lists, or a DataFrame.",
    )
    if isinstance(sentences, str) or (sentences is None and isinstance(images, _ONE_PICTURE)):
        sentences, images = [sentences], [images]
    elif isinstance(images, _ONE_PICTURE):
        images = [images]
    try:
        texts = [] if sentences is None else list(sentences)
        cells = [] if images is None else list(images)
    except TypeError as error:
        raise UserError("Give the sentences and the images as lists, one entry a row.") from error
    if sentences is None:
        texts = [None] * len(cells)
    if images is None:
        cells = [None] * len(texts)
    require(
        len(texts) == len(cells),
        f"There are {len(texts):,} sentences and images for {len(cells):,} rows; give one entry "
        "for each row in both, with a row's several pictures in a list of their own.",
    )
    checked, keys, pictures, problems = [], [], dict[str, Any](), Problems()
    for row, (text, cell) in enumerate(zip(texts, cells, strict=True)):
        with problems.noting(f"row {row}", row):
            listed = list(map(_unpacked, _pictures_in(cell)))
            keys.append(tuple(map(_picture_key, listed)))
            pictures.update(zip(keys[-1], listed, strict=True))
            checked.append("" if _is_missing(text) else _sentence(text))
            if not (checked[-1] or any(keys[-1]) or fields):
                raise ValueError("it has no sentence and no picture")
    problems.require_none(INPUT)
    return Rows(list(map(str, range(len(keys)))), checked, keys, pictures, fields=fields)


def expand_videos(rows: Rows, columns: Mapping[str, Any] | None) -> Rows:
    """Makes rows from `rows_from_arguments` open as a model's own did, with videos as frames.

    `columns` is the model's record of its training table, which holds its `Decoding`.
    """
    pictures, keys, used = dict(rows.pictures), dict[str, list[str]](), rows.used_pictures()
    fetched, dead = Copies().of_urls(list(filter(is_url, used)))
    causes: dict[str, object] = dict(dead)
    for key, item in (used | fetched).items():
        if key in causes:
            continue
        try:
            frames = pictures_of(item, Decoding.recorded_in(columns))
        except ValueError as error:
            causes[key] = error
            continue
        keys[key] = [f"{key}\0{index}" for index in range(len(frames))]
        pictures.update(zip(keys[key], frames, strict=True))
    problems = Problems()
    for row, row_keys in enumerate(rows.images):
        for key in filter(causes.__contains__, row_keys):
            in_memory = key.startswith("\0")
            problems.add(f"row {row}" if in_memory else f"row {row}: {key}", causes[key], row)
    problems.require_none(INPUT)
    images = [
        tuple(new for key in row_keys for new in keys.get(key) or [key]) for row_keys in rows.images
    ]
    return dataclasses.replace(rows, images=images, pictures=pictures)


@contextlib.contextmanager
def naming_unreadable(rows: Rows) -> Iterator[None]:
    """Adds the rows to an error about a file that fails only as it is decoded, in the block.

    Decoding every picture beforehand would double that work for good rows.
    """
    try:
        yield
    except UserError as error:
        if not isinstance(error.__cause__, ValueError):
            raise
        problems = Problems()
        for row, keys in enumerate(rows.images):
            for key in filter(None, keys):
                with problems.noting(f"row {row}", row):
                    _read(rows.pictures[key])
        raise BadRows(str(error), INPUT, problems.found) from error.__cause__


def _read(picture: Any) -> None:
    if isinstance(picture, str | os.PathLike) and os.fspath(picture).endswith(".npz"):
        read_npz("", folders.as_path(picture))
    elif not isinstance(picture, ImageFeatures):
        open_picture(picture, at_least=1)


def _unpacked(picture: Any) -> Any:
    """Takes a picture as Hugging Face's datasets holds one, and the content of an .npz file."""
    if isinstance(picture, dict) and "bytes" in picture:
        return picture["bytes"] or picture.get("path")
    is_archive = isinstance(picture, bytes) and picture.startswith(b"PK\3\4")
    return read_npz("", picture) if is_archive else picture


def _pictures_in(cell: Any) -> list[Any]:
    if isinstance(cell, np.ndarray) and cell.dtype.kind not in "OU":
        raise ValueError("a picture is an array; give PIL.Image.fromarray of it")
    if isinstance(cell, list | tuple | np.ndarray) and not isinstance(cell, ImageFeatures):
        return list(cell)
    return [] if _is_missing(cell) else [cell]


def _is_missing(cell: Any) -> bool:
    """Whether a cell is blank text, None, or one of pandas' marks for a gap: NaN and NA."""
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or type(cell).__name__ == "NAType" or _is_nan(cell)


def _is_nan(cell: Any) -> bool:
    return isinstance(cell, float | np.floating) and bool(np.isnan(cell))


def _sentence(text: Any) -> str:
    return normalized_text(sentence_text(text))


def _picture_key(picture: Any) -> str:
    """A file's key is its path. One in memory gets a key that begins with NUL, as no path can."""
    if _is_missing(picture):
        return NO_IMAGE
    if not isinstance(picture, _ONE_PICTURE):
        raise ValueError(f"a picture is a {type(picture).__name__}; give a path, bytes or an image")
    return os.fspath(picture) if isinstance(picture, str | os.PathLike) else f"\0{id(picture)}"
