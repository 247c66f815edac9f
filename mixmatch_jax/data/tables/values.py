"""Reading a feature column's cells as numbers, dates or categories, the way people type them."""

import collections
import contextlib
import datetime
import functools
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mixmatch_jax.data.tables.cells import Cell, Decimals, NotText, unescaped
from mixmatch_jax.models.config import CATEGORY, DATE, NUMBER, Coding

MAX_CATEGORIES = 256
_KNOTS, _FEW_VALUES = 5, 12
_ORDERS, _SCALES = ("day", "month", "year"), ("k", "m", "mn", "mio", "b", "bn")
_MISSING = re.compile(r"|n/?a|n\.a\.|<na>|na[nt]|null|\\n|[-–—?.]+|#n/a|#[a-z/0]+[!?]")
_CURRENCY = re.compile(r"(?:us|a|c|r)?[$£¥\u20a0-\u20c0]|\b(?:usd|eur|gbp|chf|inr|jpy|rs\b\.?)")
_AMOUNT = re.compile(r"([-+]?) ?([0-9.,' ]*[0-9])\.?(e[-+]?[0-9]{1,3})? ?(%|[^\W\d_]{0,8}|°[cf]?)")
_NUMERIC_DATE = re.compile(r"([0-9]{1,4})([-/.]) ?([0-9]{1,2})\2 ?([0-9]{1,4})")
_TIME = re.compile(r"[t, ]+[0-9]{1,2}:[0-9]{2}[0-9:.]* ?([ap]m)? ?(z|utc|[-+][0-9:]+)?$")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_MONTH = rf"({'|'.join(_MONTHS)})[a-z]*\.?"
_DAY = r"([0-9]{1,2})(?:st|nd|rd|th|\.)?"
_NAMED_DATE = re.compile(rf"(?:{_DAY}[- ]{_MONTH}|{_MONTH}[- ]{_DAY}),?[- ]([0-9]{{4}}|[0-9]{{2}})")
_REMEDIES = {
    NUMBER: "write 1299 without a mark between thousands, or 1.299 as 1.2990",
    DATE: "write the column's dates as 2026-12-31",
}


class Reading(NamedTuple):
    """What a cell may mean.

    Attributes:
        values: by each style in which it makes sense. A number's style is its decimal mark, and a
            date's is whichever of `_ORDERS` comes first. A date is a count of days.
    """

    kind: str
    values: Mapping[str, float]
    unit: str = ""

    @property
    def is_ambiguous(self) -> bool:
        return len(set(self.values.values())) > 1


def as_typed(cell: Cell) -> Cell:
    """A file's own number is never ambiguous, so 1.299 gets a zero that shows it."""
    if isinstance(cell, NotText):
        return cell.amount or cell
    is_unclear = isinstance(cell, Decimals) and re.fullmatch(r"-?[1-9][0-9]{0,2}\.[0-9]{3}", cell)
    return f"{cell}0" if is_unclear else cell


def word_of(cell: str) -> str:
    """The cell without differences that nobody means, or "" if it stands for no value."""
    word = " ".join(unicodedata.normalize("NFKC", unescaped(cell)).casefold().split())
    return "" if _MISSING.fullmatch(word) else word.removesuffix(".")


@functools.lru_cache(2**16)
def reading_of(word: str) -> Reading:
    plain = word.replace("−", "-").replace("’", "'")
    return (len(word) < 64 and (_date(plain) or _number(plain))) or Reading(CATEGORY, {})


def coding_of(cells: Sequence[str]) -> Coding:
    """A column holds numbers or dates if half of its cells are such, and otherwise categories."""
    counts = collections.Counter(filter(None, map(word_of, cells)))
    kinds = collections.Counter(reading_of(word).kind for word in counts.elements())
    kind = next((each for each in (NUMBER, DATE) if 0 < kinds.total() <= 2 * kinds[each]), CATEGORY)
    readings = {word: reading_of(word) for word in counts if reading_of(word).kind == kind}
    units = {each.unit for each in readings.values()} - {""}
    if kind == CATEGORY or len(units) > 1:  # sizes such as 2XL and 3G are no amounts
        common = sorted((-count, word) for word, count in counts.items() if count > 1)
        return Coding(CATEGORY, tuple(word for _, word in common[:MAX_CATEGORIES]))
    others = sorted((-counts[word], word) for word in counts if word not in readings)
    words = tuple(word for _, word in others[:MAX_CATEGORIES])
    styles = _styles(readings.values())
    unclear = [word for word, each in readings.items() if each.is_ambiguous]
    if "day" in styles and unclear and all(re.match(r"[0-9]+\.", word) for word in unclear):
        styles = {"day"}  # nearly all who write dots put the day first
    style = styles.pop() if len(styles) == 1 else None
    known = (readings[word] for word in counts.elements() if word in readings)
    values = [value for each in known if (value := _value(each, style)) is not None]
    knots = np.unique(values)
    if len(knots) > _FEW_VALUES:
        knots = np.unique(np.quantile(values, np.linspace(0.02, 0.98, _KNOTS)))
    return Coding(kind, words, tuple(knots.tolist()), style, "".join(units))


def value_of(cell: str, coding: Coding) -> float | None:
    """The cell's number, or its date as a count of days, if it holds one."""
    reading = reading_of(word_of(cell))
    return _value(reading, coding.style) if reading.kind == coding.kind else None


def problems_in(cells: Sequence[str], coding: Coding) -> Iterator[tuple[int, str]]:
    """The places of the cells that a column of numbers or dates cannot read, with the causes."""
    if coding.kind == CATEGORY:
        return
    words, kind = list(map(word_of, cells)), coding.kind
    readings = list(map(reading_of, words))
    is_settled = coding.style in _styles(each for each in readings if each.kind == kind)
    for place, (word, reading) in enumerate(zip(words, readings, strict=True)):
        if not word or word in coding.words:
            continue
        if reading.kind != kind:
            yield place, f"holds {kind}s, and this cell is none; correct or empty it"
        elif not _has_its_unit(reading, coding):
            unit = f"in {coding.unit}" if coding.unit else "without a unit"
            yield place, f"holds numbers {unit}, and this cell has another unit; convert it"
        elif reading.is_ambiguous and not is_settled:
            yield place, f"has a cell that can be read in two ways; {_REMEDIES[kind]}"


def are_alike(first: str, second: str) -> bool:
    """Whether two cells can mean the same, as after a spreadsheet has rewritten one."""
    words = word_of(first), word_of(second)
    ones, others = (reading_of(word).values.values() for word in words)
    return words[0] == words[1] or not set(ones).isdisjoint(others)


def _styles(readings: Iterable[Reading]) -> set[str]:
    """Those in which all the cells make sense."""
    return set.intersection({".", ",", *_ORDERS}, *(set(each.values) for each in readings))


def _has_its_unit(reading: Reading, coding: Coding) -> bool:
    """A bare number is taken to be in the column's unit, unless that is a scale."""
    if reading.unit == coding.unit:
        return True
    if "%" in (reading.unit, coding.unit) and "" in (reading.unit, coding.unit):
        bare = coding.knots if reading.unit else reading.values.values()
        return max(map(abs, bare), default=0) <= 1  # a workbook stores 12% as 0.12
    return not reading.unit and coding.unit not in _SCALES


def _value(reading: Reading, style: str | None) -> float | None:
    if reading.is_ambiguous:
        return reading.values.get(style or "")
    return next(iter(reading.values.values()), None)


def _number(text: str) -> Reading | None:
    is_english = re.search(r"[$£][0-9]{1,3},[0-9]{3}$", text)
    text = re.sub(r"^\((.*)\)$", r"-\1", _CURRENCY.sub("", text).strip())  # as accountants write it
    if not (
        match := _AMOUNT.fullmatch(re.sub(r"(.*[0-9])-$", r"-\1", re.sub(r"[.,]-$", "", text)))
    ):
        return None
    sign, digits, exponent, unit = match.groups("")
    values = {}
    for mark, other in (".,", ",."):
        # Thousands are grouped in threes or, in India, in twos before the last three.
        grouped = rf"[1-9][0-9]{{0,2}}([{other}' ])(?:[0-9]{{2}}\1)*(?:[0-9]{{3}}\1)*[0-9]{{3}}"
        if re.fullmatch(rf"(?:{grouped}|[0-9]*)(?:[{mark}][0-9]+)?", digits):
            plain = re.sub(f"[{other}' ]", "", digits).replace(mark, ".")
            values[mark] = float(sign + plain + exponent) / (100 if unit == "%" else 1)
    if not values or not all(map(math.isfinite, values.values())):
        return None
    if is_english and "." in values:
        values[","] = values["."]
    return Reading(NUMBER, values, re.sub(r"(?<=..)s$", "", unit))  # "2 days" is like "1 day"


def _date(text: str) -> Reading | None:
    """The time of day is left out."""
    text, orders = _WEEKDAY.sub("", _TIME.sub("", text)), dict[str, Sequence[object]]()
    if re.fullmatch(
        rf"(19|20)[0-9]{{2}}-[01][0-9]|{_MONTH} [0-9]{{4}}", text
    ):  # a month's first day
        text = f"{text}-1" if text[0].isdigit() else f"1 {text}"
    if match := _NUMERIC_DATE.fullmatch(text):
        first, mark, second, last = match.groups()
        if len(first) == 4:
            orders = dict.fromkeys(_ORDERS, (first, second, last))
        elif len(last) in (2, 4):
            orders = {"day": (last, second, first), "month": (last, first, second)}
            if mark == "-" and len(first) == len(last):
                orders["year"] = first, second, last
    elif match := _NAMED_DATE.fullmatch(text):
        month = 1 + _MONTHS.index(match[2] or match[3])
        orders = dict.fromkeys(_ORDERS, (match[5], month, match[1] or match[4]))
    values: dict[str, float] = {}
    for style, parts in orders.items():
        year, month, day = (int(str(each)) for each in parts)
        year += 0 if year > 99 else 2000 if year < 69 else 1900
        with contextlib.suppress(ValueError):
            values[style] = datetime.date(year, month, day).toordinal()
    return Reading(DATE, values) if values else None
