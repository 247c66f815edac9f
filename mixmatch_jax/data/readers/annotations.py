"""Finding and parsing the JSON files that hold a corpus's examples."""

import collections
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from etils import epath

from mixmatch_jax.data.dataset import Example
from mixmatch_jax.data.readers.text_files import json_rows
from mixmatch_jax.errors import UserError, require, some_of

MAX_SENTENCE_CHARACTERS = 100_000

JsonRow = dict[str, Any]
PlacedRows = Iterator[tuple[str, JsonRow]]
"""JSON objects, each after its place in the file, such as "line 3", for error messages."""
Item = TypeVar("Item")
_LABELS = {"false": 0, "true": 1, "0": 0, "1": 1, "0.0": 0, "1.0": 1, "": None, "none": None}


def split_files(source: epath.Path, names: Mapping[str, str]) -> dict[str, epath.Path]:
    """Finds each split's annotation file. `names` maps file names without their suffix to splits.

    A folder is searched together with those of its subfolders that are named after a split. If
    `source` is one file whose name is not in `names`, it becomes a split of that name.
    """
    require(source.exists(), f"{source} does not exist; check --source.")
    if not source.is_dir():
        return {names.get(source.stem.lower(), source.stem): source}
    subfolders = [path for path in source.iterdir() if path.name.lower() in names and path.is_dir()]
    found: dict[str, epath.Path] = {}
    for path in sorted(path for folder in [source, *subfolders] for path in folder.iterdir()):
        if path.suffix.lower() in (".json", ".jsonl") and (split := names.get(path.stem.lower())):
            require(
                split not in found,
                f"{found.get(split)} and {path} both hold the split {split}; keep one of them.",
            )
            found[split] = path
    expected = ", ".join(f"{name}.json" for name in names)
    require(found, f"{source} holds none of {expected}; check --source.")
    return found


def parse_rows(
    path: epath.Path, parse: Callable[[JsonRow], Item], rows: PlacedRows
) -> Iterator[Item]:
    """Parses each row, and turns an error of `parse` into a UserError with the row's place."""
    for place, row in rows:
        try:
            yield parse(row)
        except KeyError as error:
            raise UserError(f"{path}, {place}: {error} is missing; check --format.") from error
        except (TypeError, ValueError) as error:
            raise UserError(f"{path}, {place}: {error}.") from error


def read_examples(
    path: epath.Path, parse: Callable[[JsonRow], Example], rows: PlacedRows | None = None
) -> list[Example]:
    """Parses a file's examples, and refuses an empty file or repeated ids.

    Unset, `rows` are read from the file as a JSON array or JSON Lines.
    """
    examples = list(parse_rows(path, parse, rows or json_rows(path)))
    require(examples, f"{path} holds no examples; check --source.")
    counts = collections.Counter(example.id for example in examples)
    repeated = [name for name, count in counts.items() if count > 1]
    require(not repeated, f"{path} repeats the identifiers {some_of(repeated)}; remove the copies.")
    return examples


def truth_label(row: JsonRow) -> int | None:
    """The row's true/false label as 1 or 0, or None if it has no label."""
    spelling = str(row.get("label")).strip().lower()
    if spelling not in _LABELS:
        raise ValueError(f"the label {row['label']!r} is neither true nor false")
    return _LABELS[spelling]


def sentence_text(value: Any) -> str:
    """Returns a sentence without surrounding spaces. Raises ValueError if it is unusable."""
    if not isinstance(value, str) or not value.strip():
        raise ValueError("the sentence is empty or not text")
    if len(value) > MAX_SENTENCE_CHARACTERS:
        raise ValueError(f"the sentence is longer than {MAX_SENTENCE_CHARACTERS:,} characters")
    value.encode()  # raises for a lone surrogate, which JSON allows and tokenizers do not
    return value.strip()


def identifier_parts(row: JsonRow, form: str) -> list[str]:
    """The parts of a row's identifier, which must look like `form`, such as "group-index"."""
    identifier = str(row["identifier"]).strip()
    if not re.fullmatch(r"\w+" + r"-\w+" * form.count("-"), identifier):
        raise ValueError(f"the identifier {identifier[:80]!r} is not {form}; check --format")
    return identifier.split("-")
