"""From a table's label cells to classes."""

import re
from collections.abc import Iterable

from mixmatch_jax.errors import require, some_of
from mixmatch_jax.tasks.task import TRUTH_VALUES

MAX_CLASSES = 1000
_MAY_MEAN_MISSING = {"na", "n/a", "#n/a", "<na>", "nan", "null", "-", "?"}


def class_name(cell: str) -> str:
    """Spreadsheets turn true into TRUE, and pandas writes 1 as 1.0 in a column with gaps."""
    if cell.casefold() in _MAY_MEAN_MISSING or cell == "None":
        raise ValueError(
            f"the label {cell!r} may mean no label; empty the cell, or rename the class"
        )
    if cell[0] + cell[-1] in ("[]", "{}"):
        raise ValueError("the label is a list or an object; give a row one name, or none")
    if cell.capitalize() in TRUTH_VALUES:
        return cell.capitalize()
    return re.sub(r"^(-?\d+)\.0$", r"\1", cell)


def class_list(names: Iterable[str], source: object) -> tuple[str, ...]:
    """Sorted, so that the order of the rows does not matter."""
    classes = sorted(set(names))
    require(
        len(classes) <= MAX_CLASSES,
        f"{source} has {len(classes):,} different labels, and {MAX_CLASSES:,} are allowed; "
        "check --label_column.",
    )
    spellings: dict[str, list[str]] = {}
    for name in classes:
        spellings.setdefault(name.casefold(), []).append(repr(name))
    alike = [" and ".join(each) for each in spellings.values() if len(each) > 1]
    require(
        not alike,
        f"{source} has labels that differ only in letter case: {some_of(alike)}; "
        "spell them alike if they are one class, and more differently if not.",
    )
    return tuple(classes)
