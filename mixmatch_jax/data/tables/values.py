"""Reading a feature column's cells as numbers, dates or categories, the way people type them."""

import collections
import contextlib
import datetime
import functools
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mixmatch_jax.data.tables.cells import Cell, Decimals, normalized_text, unescaped
from mixmatch_jax.models.config import CATEGORY, DATE, NUMBER, Coding

MAX_CATEGORIES = 256
_KNOTS, _FEW_VALUES = 5, 12
_MISSING = re.compile(r"|n/?a|n\.a\.|<na>|na[nt]|null|\\n|[-–—?.]+|#n/a|#[a-z/0]+[!?]")
_CURRENCY = re.compile(r"(?:us|a|c|r)?[$¢£¥\u20a0-\u20c0]|\b(?:usd|eur|gbp|chf|inr|jpy|rs\b\.?)")
_AMOUNT = re.compile(r"([-+]?) ?([0-9.,' ]*[0-9])\.?(e[-+]?[0-9]{1,3})? ?(%|[^\W\d_]{0,8}|°[cf]?)")
_NUMERIC_DATE = re.compile(r"([0-9]{1,4})([-/.]) ?([0-9]{1,2})\2 ?([0-9]{1,4})")
_TIME = re.compile(r"[t, ]+[0-9]{1,2}:[0-9]{2}[0-9:.]* ?([ap]m)? ?(z|utc|[-+][0-9:]+)?$")
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_MONTH = rf"({'|'.join(_MONTHS)})[a-z]*\.?"
_DAY = r"([0-9]{1,2})(?:st|nd|rd|th|\.)?"
_NAMED_DATE = re.compile(rf"(?:{_DAY}[- ]{_MONTH}|{_MONTH}[- ]{_DAY}),?[- ]([0-9]{{4}}|[0-9]{{2}})")
_REMEDIES = {
    NUMBER: "write the column's numbers as 1299.50, without a mark between thousands",
    DATE: "write the column's dates as 2026-12-31",
}


class Reading(NamedTuple):
    """What a cell may mean.

    Attributes:
        values: by each style in which it makes sense. A number's style is its decimal mark, and a
            date's is "day" or "month" for whichever comes first. A date is a count of days.
    """

    kind: str
    values: Mapping[str, float]
    unit: str = ""

    @property
    def is_ambiguous(self) -> bool:
        return len(set(self.values.values())) > 1


def as_typed(cell: Cell) -> Cell:
    """A file's own number is never ambiguous, so 1.299 gets a zero that shows it."""
    is_unclear = isinstance(cell, Decimals) and re.fullmatch(r"-?[1-9][0-9]{0,2}\.[0-9]{3}", cell)
    return f"{cell}0" if is_unclear else cell


def word_of(cell: str) -> str:
    """The cell without differences that nobody means, or "" if it stands for no value."""
    word = " ".join(unescaped(normalized_text(cell)).casefold().split())
    return "" if _MISSING.fullmatch(word) else word


@functools.lru_cache(2**16)
def reading_of(word: str) -> Reading:
    plain = unicodedata.normalize("NFKC", word).replace("−", "-").replace("’", "'")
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
    style = _style(list(readings.values()))
    if not style and kind == NUMBER and all("." in word for word in readings):
        style = "."  # the order of such numbers is the same either way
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
    styles = {
        s for each in readings if each.kind == kind and len(each.values) == 1 for s in each.values
    }
    is_settled = coding.style and styles <= {coding.style}
    for place, (word, reading) in enumerate(zip(words, readings, strict=True)):
        if not word or word in coding.words:
            continue
        if reading.kind != kind:
            yield place, f"holds {kind}s, and this cell is none; correct or empty it"
        elif reading.unit not in ("", coding.unit):
            unit = f"in {coding.unit}" if coding.unit else "without a unit"
            yield place, f"holds numbers {unit}, and this cell has another unit; convert it"
        elif reading.is_ambiguous and not is_settled:
            yield place, f"has a cell that can be read in two ways; {_REMEDIES[kind]}"


def _style(readings: Sequence[Reading]) -> str | None:
    """The style of all the cells that make sense in only one, if they agree."""
    styles = {style for each in readings if len(each.values) == 1 for style in each.values}
    return styles.pop() if len(styles) == 1 else None


def _value(reading: Reading, style: str | None) -> float | None:
    if reading.is_ambiguous:
        return reading.values.get(style or "")
    return next(iter(reading.values.values()), None)


def _number(text: str) -> Reading | None:
    text = re.sub(r"^\((.*)\)$", r"-\1", _CURRENCY.sub("", text).strip())  # as accountants write it
    if not (match := _AMOUNT.fullmatch(re.sub(r"[.,]-$", "", text))):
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
    return Reading(NUMBER, values, unit.strip("%"))


def _date(text: str) -> Reading | None:
    """The time of day is left out."""
    text, orders = _TIME.sub("", text), dict[str, Sequence[object]]()
    if match := _NUMERIC_DATE.fullmatch(text):
        first, mark, second, last = match.groups()
        if len(first) == 4:
            orders = dict.fromkeys(("day", "month"), (first, second, last))
        elif len(last) in (2, 4):  # only those who put the day first write dots
            month_first = (last, second, first) if mark == "." else (last, first, second)
            orders = {"day": (last, second, first), "month": month_first}
    elif match := _NAMED_DATE.fullmatch(text):
        month = 1 + _MONTHS.index(match[2] or match[3])
        orders = dict.fromkeys(("day", "month"), (match[5], month, match[1] or match[4]))
    values: dict[str, float] = {}
    for style, parts in orders.items():
        year, month, day = (int(str(each)) for each in parts)
        year += 0 if year > 99 else 2000 if year < 69 else 1900
        with contextlib.suppress(ValueError):
            values[style] = datetime.date(year, month, day).toordinal()
    return Reading(DATE, values) if values else None
