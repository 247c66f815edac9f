"""Tables that are several files: a folder of class folders, and Parquet in shards."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from etils import epath

from mixmatch_jax.data.tables.cells import Cells, build_table, column_name
from mixmatch_jax.data.tables.picture_cells import has_picture_suffix, has_video_suffix
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.runtime import folders

PARQUET_SUFFIXES = (".parquet", ".pq")
SHARD = re.compile(r"(?i)(.*)-[0-9]+-of-[0-9]+(-\w+)?\.parquet")
_SPLIT = re.compile(r"(?i)train(ing)?|dev|val(id(ation)?)?|test(ing|[0-9_]\w*)?")
_UNLABELED = re.compile(r"(?i)unlabell?ed")
_ROWS_AT_ONCE = 256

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
    paths = [path.parts[len(folder.parts) :] for path in files]
    paths = [each for each in paths if has_picture_suffix(each[-1]) or has_video_suffix(each[-1])]
    shards = [path for path in files if path.suffix.lower() in PARQUET_SUFFIXES]
    if shards and (not paths or all(SHARD.fullmatch(path.name) for path in shards)):
        return parquet_table(shards, convert)
    require(paths, f"{folder} holds no pictures and no Parquet files; name a table's file.")
    tops = {parts[0] for parts in paths if len(parts) > 1 and not _UNLABELED.fullmatch(parts[0])}
    has_splits = all(map(_SPLIT.fullmatch, tops))  # else "train" may be a class, beside "bus"

    def row(parts: Sequence[str]) -> tuple[str, list[str]]:
        name, above = "/".join(parts), list(parts[:-1])
        split = above.pop(0) if has_splits and parts[0] in tops else ""
        label = "" if not above or _UNLABELED.fullmatch(above[0]) else above[0]
        return name, [name, name, label, split]

    return build_table(folder, ["id", "image", "label", "split"], map(row, paths))


def parquet_table(paths: Sequence[epath.Path], convert: Convert) -> Cells:
    """The shards' rows. Those of several get the splits that their files' or folders' names say."""
    tables = [_shard(path, convert, several=len(paths) > 1) for path in paths]
    for path, table in zip(paths, tables, strict=True):
        require(
            set(table.columns) == set(tables[0].columns),
            f"{path} has other columns than {paths[0]}; name the shards of one table.",
        )
    if len(tables) == 1:
        return tables[0]
    rows = (row for table in tables for row in table.rows)
    return Cells(tables[0].columns, [row._replace(position=at) for at, row in enumerate(rows)])


def _shard(path: epath.Path, convert: Convert, several: bool) -> Cells:
    import pyarrow.parquet

    named = [re.split(r"[-.]", path.name)[0], path.parent.name]
    split = next(filter(_SPLIT.fullmatch, named), "")

    def records(file: pyarrow.parquet.ParquetFile) -> Iterator[Sequence[Any]]:
        names = _class_names(file.schema_arrow.metadata or {})
        for batch in file.iter_batches(_ROWS_AT_ONCE, columns=stored):  # pictures are large
            # As Python's float, a float32 of 0.1 would be 0.10000000149.
            columns = (
                column.to_numpy(False)
                if pyarrow.types.is_floating(column.type)
                else column.to_pylist()
                for column in batch.select(stored).columns
            )
            for row in zip(*columns, strict=True):
                cells = map(_named, row, map(names.get, stored))
                yield [*map(convert, map(column_name, stored), cells), split]

    try:
        with path.open("rb") as opened, pyarrow.parquet.ParquetFile(opened) as file:
            stored = [name for name in file.schema_arrow.names if not name.startswith("__index_")]
            header = [*stored, *["split"] * (several and "split" not in map(column_name, stored))]
            place = f"{path.name}, row" if several else "row"
            rows = ((f"{place} {number}", row) for number, row in enumerate(records(file), 1))
            return build_table(path, header, rows)
    except (pyarrow.ArrowException, ValueError) as error:
        raise UserError(f"{path} is damaged, or not a Parquet file; save it again.") from error


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """The names of each column that Hugging Face's datasets has stored as `ClassLabel` numbers."""
    features = json.loads(metadata.get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    found = {}
    for column, feature in features.items():
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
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
