"""Tables that are several files: a folder of class folders, and Parquet in shards."""

import collections
import itertools
import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from etils import epath

from mixmatch_jax.data.tables.cells import Cells, build_table, column_name
from mixmatch_jax.data.tables.picture_cells import has_picture_suffix, has_video_suffix
from mixmatch_jax.errors import UserError, require, some_of
from mixmatch_jax.runtime import folders

PARQUET_SUFFIXES = (".parquet", ".pq")
SHARD = re.compile(r"(?i)(.*)-[0-9]+-of-[0-9]+(-\w+)?\.parquet")
_SPLIT = re.compile(r"(?i)train(ing)?|dev|val(id(ation)?)?|test(ing|[0-9]+)?|eval(uation)?")
_UNLABELED = re.compile(r"(?i)unlabell?ed|unsupervised")
_ROWS_AT_ONCE = 256

logger = logging.getLogger(__name__)

Convert = Callable[[str, Any], Any]
"""Gives a cell's value from its column's name and what the file holds."""


def files_in(folder: epath.Path) -> Iterator[epath.Path]:
    """Those at any depth, less hidden ones and what macOS adds to an archive."""
    for path in sorted(folders.contents(folder)):
        if not path.is_dir():
            yield path
        elif path.name != "__MACOSX" and not folders.is_inside(folder, path):  # a link may loop
            yield from files_in(path)


def folder_table(folder: epath.Path, convert: Convert) -> Cells:
    """A picture's class is its topmost folder, after any that names a split."""
    files = list(files_in(folder))
    pictures = [p for p in files if has_picture_suffix(p.name) or has_video_suffix(p.name)]
    shards = [path for path in files if path.suffix.lower() in PARQUET_SUFFIXES]
    if shards and (not pictures or all(SHARD.fullmatch(path.name) for path in shards)):
        return parquet_table(shards, convert)
    require(pictures, f"{folder} holds no pictures and no Parquet files; name a table's file.")
    beside, taken = {path.parent for path in pictures} - {folder}, set(pictures)
    if others := [p.name for p in files if p.parent in beside and p not in taken]:
        logger.warning(
            f"These files are not named as pictures, and are left out: {some_of(others)}."
        )
    paths = [path.parts[len(folder.parts) :] for path in pictures]
    tops = {parts[0] for parts in paths if len(parts) > 1 and not _UNLABELED.fullmatch(parts[0])}
    splits = {top: split for top in tops if (split := _split_in(top))}
    # "train" may be a class beside "bus", but then it has no folders in common with "test".
    inner = collections.Counter(
        name for top, name in {p[:2] for p in paths if p[2:]} if top in splits
    )
    require(
        splits.keys() == tops or max(inner.values(), default=0) < 2,
        f"{folder} has splits beside other folders ({some_of(sorted(tops - splits.keys()))}); move "
        "those out, or into a folder named unlabelled.",
    )
    if len(set(splits.values())) < 2 and not inner:  # such as toy_train and steam_train
        splits = {top: split for top, split in splits.items() if _SPLIT.fullmatch(top)}

    def row(parts: Sequence[str]) -> tuple[str, list[str]]:
        name, above = "/".join(parts), list(parts[:-1])
        split = splits[above.pop(0)] if splits.keys() == tops and parts[0] in tops else ""
        label = "" if not above or _UNLABELED.fullmatch(above[0]) else above[0]
        return name, [name, name, label, split]

    return build_table(folder, ["id", "image", "label", "split"], map(row, paths))


def _split_in(name: str) -> str:
    """The last word of a file's or folder's name that names a split, as a cell would."""
    words = list(filter(_SPLIT.fullmatch, re.split(r"[\W_]+", name)))
    return re.sub("(?i)eval.*", "test", "".join(words[-1:]))


def parquet_table(paths: Sequence[epath.Path], convert: Convert) -> Cells:
    """The shards' rows. Those of several get the splits that their files' or folders' names say."""
    levels = zip(*(path.parent.parts for path in paths), strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    names = {path: "/".join(path.parts[shared:]) for path in paths}
    splits = {path: _split_in(name) for path, name in names.items() if len(paths) > 1}
    unclear = [names[p] for p in splits if not (splits[p] or _UNLABELED.search(names[p]))]
    require(
        not (unclear and any(splits.values())),
        f"The names of some shards say their splits, but not those of {some_of(unclear)}; rename "
        "these, or give only the shards to use.",
    )
    tables = [_shard(path, convert, splits.get(path)) for path in paths]
    for path, table in zip(paths, tables, strict=True):
        require(
            set(table.columns) == set(tables[0].columns),
            f"{path} has other columns than {paths[0]}; name the shards of one table.",
        )
    if len(tables) == 1:
        return tables[0]
    rows = (row for table in tables for row in table.rows)
    return Cells(tables[0].columns, [row._replace(position=at) for at, row in enumerate(rows)])


def _shard(path: epath.Path, convert: Convert, split: str | None) -> Cells:
    """`split` is None for a file that stands alone."""
    import pyarrow.parquet

    def records(file: pyarrow.parquet.ParquetFile) -> Iterator[Sequence[Any]]:
        names = _class_names(file.schema_arrow.metadata or {})
        for batch in file.iter_batches(_ROWS_AT_ONCE, columns=stored):  # pictures are large
            # As Python's float, a float32 of 0.1 would be 0.10000000149.
            columns = (
                each.to_numpy(False) if pyarrow.types.is_floating(each.type) else each.to_pylist()
                for each in batch.select(stored).columns
            )
            for row in zip(*columns, strict=True):
                cells = map(_named, row, map(names.get, stored))
                yield [*map(convert, keys, cells), *map(next, ranges.values()), split]

    try:
        with path.open("rb") as opened, pyarrow.parquet.ParquetFile(opened) as file:
            stored = [name for name in file.schema_arrow.names if not name.startswith("__index_")]
            keys = list(map(column_name, stored))
            # pandas stores an index of evenly spaced numbers as its start and step.
            ranges = {
                index["name"]: itertools.count(index["start"], index["step"])
                for index in (file.schema_arrow.pandas_metadata or {}).get("index_columns", ())
                if isinstance(index, dict) and column_name(index["name"]) not in ("", *keys)
            }
            header = [*stored, *ranges, *["split"] * (split is not None and "split" not in keys)]
            place = "row" if split is None else f"{path.name}, row"
            rows = ((f"{place} {number}", row) for number, row in enumerate(records(file), 1))
            return build_table(path, header, rows)
    except (pyarrow.ArrowException, ValueError) as error:
        raise UserError(f"{path} is damaged, or not a Parquet file; save it again.") from error


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """The names of each column that Hugging Face's datasets has stored as `ClassLabel` numbers."""
    features = json.loads(metadata.get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    found = {}
    for column, feature in features.items():
        while isinstance(feature, list) or "feature" in feature:  # a list of such numbers
            feature = feature[0] if isinstance(feature, list) else feature["feature"]
        if feature.get("_type") == "ClassLabel":
            found[column] = feature["names"]
    return found


def _named(value: Any, names: Sequence[str] | None) -> Any:
    """A negative number is no label."""
    if names is None or value is None:
        return value
    if isinstance(value, list):
        return [_named(each, names) for each in value]
    if value >= len(names):
        raise ValueError("a class has no name")
    return names[value] if value >= 0 else None
