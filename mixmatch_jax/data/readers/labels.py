"""From a table's label cells to classes."""

import collections
import re
import unicodedata
from collections.abc import Collection, Iterable
from decimal import Decimal

from mixmatch_jax.errors import require, some_of
from mixmatch_jax.tasks.task import SINGLE, SOFT, TRUTH_VALUES

MAX_CLASSES = 1000
MAX_ANSWERS = 10_000
_MAY_MEAN_MISSING = re.compile(
    r"None|(?i:n/?a|n\.a\.|<na>|nan|-?inf|null|\\n|unlabell?ed|[-–—?.]+|#n/a|#[a-z/0]+[!?])"
)
_NUMBERS_FOR_MISSING = {"-1", "-9", "-99", "-100", "-999", "-9999"}
# With a leading zero it is a code, such as 007, and an exponent counts only as programs write it.
_NUMBER = re.compile(r"[+-]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][+-][0-9]{1,2})?")
_ANY_NUMBER = re.compile(r"[+-]?[0-9]+([.,][0-9]+)?")
_INVISIBLE = re.compile("[\xad\u200b\u200e\u200f\u2060\ufeff]")
_TYPED_PLAINLY = str.maketrans("０１２３４５６７８９．−－–—‘’“”", "0123456789.----''\"\"")
_MOST_NUMERIC_CLASSES = 20
_LITERALLY = "give --literal_labels if"


def class_name(cell: str) -> str:
    """One spelling for each class, however a spreadsheet or pandas has written it."""
    name = re.sub(r"[^\S\n]+", " ", unicodedata.normalize("NFC", _INVISIBLE.sub("", cell))).strip()
    if name.capitalize() in TRUTH_VALUES:
        return name.capitalize()
    if _NUMBER.fullmatch(number := name.translate(_TYPED_PLAINLY)):
        digits = f"{Decimal(number):f}"
        digits = digits.rstrip("0").rstrip(".") if "." in digits else digits
        return "0" if digits == "-0" else digits
    return name


def ambiguous_labels(names: Collection[str]) -> dict[str, str]:
    """Those of a table's labels that may be no class, each with the problem in words."""
    negatives = {name for name in names if name.startswith("-") and _NUMBER.fullmatch(name)}
    is_scale = not negatives <= _NUMBERS_FOR_MISSING or set(names) == {"-1", "1"}
    found = {}
    for name in names:
        if _MAY_MEAN_MISSING.fullmatch(name) or (name in negatives and not is_scale):
            found[name] = (
                f"the label {name!r} may mean no label; give --missing_labels={name} if it does, "
                "or --literal_labels if it is a class"
            )
        elif name[:1] + name[-1:] in ("[]", "{}") or re.fullmatch(r"\(.*,.*\)", name):
            found[name] = (
                "the label is a list or an object; give --label_separator=';' for several labels, "
                f"or {_LITERALLY} that is a class"
            )
    return found


def class_list(
    labels: Iterable[str], source: object, *, literal: bool = False, kind: str = SINGLE
) -> tuple[str, ...]:
    """From the names in every row's label. Sorted, so that the rows' order does not matter."""
    # People's answers are many, and may well be numbers or "red and white".
    literal, most = (True, MAX_ANSWERS) if kind == SOFT else (literal, MAX_CLASSES)
    counts = collections.Counter(labels)
    classes = sorted(counts)
    require(
        literal or not _are_measurements(counts),
        f"{source} has {len(classes):,} different numbers as labels, such as "
        f"{quoted(classes, 3)}, which look like measurements and not classes; sort them into "
        f"ranges, check --label_column, or {_LITERALLY} each is a class.",
    )
    require(
        len(classes) <= most,
        f"{source} has {len(classes):,} different labels, and {most:,} are allowed; "
        "check --label_column.",
    )
    lists = [] if literal else _several_labels(classes)
    mark = re.search(r"[;|\n,，、/+&]| and ", " ".join(lists[:1]))
    require(
        not lists,
        f"{source} seems to have several labels in one cell: {quoted(lists)}; give "
        f"--label_separator={mark[0] if mark else ' '!r} if it has, and use only that separator, "
        f"or {_LITERALLY} each is one class.",
    )
    spellings = collections.defaultdict(list)
    for name in classes:
        key: Decimal | str = name.casefold()
        if not literal:
            is_number = _ANY_NUMBER.fullmatch(name)
            key = _value(name) if is_number else name.casefold().translate(_TYPED_PLAINLY)
        spellings[key].append(repr(name))
    alike = [" and ".join(each) for each in spellings.values() if len(each) > 1]
    require(
        not alike,
        f"{source} has labels that differ only in letter case or in how they are typed: "
        f"{some_of(alike)}; spell them alike if they are one class, and more differently if not.",
    )
    return tuple(classes)


def quoted(names: Iterable[str], limit: int = 5) -> str:
    """For messages, where a class may hold a comma."""
    return some_of([repr(name[:80]) for name in names], limit)


def _value(number: str) -> Decimal:
    return Decimal(number.replace(",", "."))


def _are_measurements(counts: collections.Counter[str]) -> bool:
    """Numbers that seldom repeat. Half stars are classes, and so are numbered categories."""
    values = {_value(name) for name in counts if _ANY_NUMBER.fullmatch(name)}
    if len(values) <= max(2, 0.9 * len(counts)):
        return False
    seldom_repeat, many = 2 * len(values) > counts.total(), len(values) > _MOST_NUMERIC_CLASSES
    if any(value != int(value) for value in values):
        return many or (seldom_repeat and any(2 * value != int(2 * value) for value in values))
    return many and seldom_repeat and max(values) - min(values) > 2 * len(values)


def _several_labels(classes: list[str]) -> list[str]:
    """The classes that are lists of others. "Mind, Body & Spirit" is one name.

    The less often names hold a separator, the less evidence it takes.
    """

    def lists(separator: str) -> dict[str, list[str]]:
        split = {name: re.split(separator, name.casefold()) for name in classes}
        parts = {
            name: [part.strip() for part in each if part.strip()] for name, each in split.items()
        }
        return {name: each for name, each in parts.items() if len(each) > 1}

    alone = {name.casefold() for name in classes}

    def movable(compounds: dict[str, list[str]]) -> set[str]:
        """Parts that also stand alone or in another position, unlike the levels of a hierarchy."""
        firsts = {parts[0] for parts in compounds.values()}
        later = {part for parts in compounds.values() for part in parts[1:]}
        return alone | (firsts & later)

    found = set()
    strong = lists(r"[;|\n]")
    free = movable(strong)
    found |= {name for name, parts in strong.items() if free.intersection(parts)}
    commas = lists("[,，、]")
    free = movable(commas)
    found |= {name for name, parts in commas.items() if free.intersection(parts[1:])}
    for separator, fewest in (("[/+]", 1), (r"&| and ", 3), (" ", 3)):
        made_of_others = [name for name, parts in lists(separator).items() if alone >= set(parts)]
        found |= set(made_of_others) if len(made_of_others) >= fewest else set()
    orders = collections.defaultdict(list)
    for name, parts in lists(r"[,;|/+&]| and ").items():
        orders[frozenset(parts)].append(name)
    found |= {
        name
        for names in orders.values()
        if len(set(map(str.casefold, names))) > 1
        for name in names
    }
    return sorted(found)
