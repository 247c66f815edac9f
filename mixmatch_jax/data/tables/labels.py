"""Turning a table's labels into a list of classes, and refusing labels that are ambiguous."""

import collections
import difflib
import html
import re
import unicodedata
from collections.abc import Collection, Iterable
from decimal import Decimal

from mixmatch_jax.errors import UserError, require, some_of
from mixmatch_jax.task import SINGLE, SOFT, TRUTH_VALUES

MAX_CLASSES = 1000
MAX_ANSWERS = 10_000
_MAY_MEAN_MISSING = re.compile(
    r"None|(?i:n/?a|n\.a\.|<na>|nan|-?inf|null|\\n|unlabell?ed|[-–—?.]+|#n/a|#[a-z/0]+[!?])"
)
_NUMBERS_FOR_MISSING = {"-1", "-9", "-99", "-100", "-999", "-9999"}
# Codes such as 007 and 1E5 do not match: a number has no leading zero, and its exponent has a sign.
_NUMBER = re.compile(r"[+-]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][+-][0-9]{1,2})?")
_ANY_NUMBER = re.compile(r"[+-]?[0-9]+([.,][0-9]+)?")
_INVISIBLE = re.compile("[\xad\u200b\u200e\u200f\u2060\ufeff]")
# What pasting leaves around a name: HTML's tags, a terminal's colours and Markdown's emphasis.
_MARKUP = re.compile(r"</?[a-z]+\b[^<>]*>|\x1b\[[0-9;]*m|^[*`]+(?=\w)|(?<=\w)(\*\*|`)$")
_TO_ASCII = str.maketrans("０１２３４５６７８９．−－–—‘’“”", "0123456789.----''\"\"")
_MAX_NUMERIC_CLASSES = 20
_NEAR = 0.8  # difflib's ratio of a five-letter word with one wrong letter


def class_name(cell: str) -> str:
    """Normalises a label, so that 1 and 1.0, or true and TRUE, are one class."""
    name = re.sub(r"[^\S\n]+", " ", unicodedata.normalize("NFC", _INVISIBLE.sub("", cell))).strip()
    if name.capitalize() in TRUTH_VALUES:
        return name.capitalize()
    if not _NUMBER.fullmatch(number := name.translate(_TO_ASCII)):
        return name
    plain = plain_number(number)
    # The last zero of a code such as 1.10 tells it from 1.1.
    return f"{Decimal(number):f}" if "." in plain and "e" not in number.lower() else plain


def plain_number(name: str) -> str:
    """A number without the zeros that end its decimals. Any other name stays as it is."""
    if not _NUMBER.fullmatch(name):
        return name
    digits = f"{Decimal(name):f}"
    digits = digits.rstrip("0").rstrip(".") if "." in digits else digits
    return "0" if digits == "-0" else digits


def ambiguous_labels(names: Collection[str]) -> dict[str, str]:
    """Finds the labels that may be a missing value or a list, and gives each an error message."""
    negatives = {name for name in names if name.startswith("-") and _NUMBER.fullmatch(name)}
    # -1 is a real class in a scale such as -2 to 2, and where the labels are just -1 and 1.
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
                "or give --literal_labels if that is a class"
            )
    return found


def require_classes(
    labels: Iterable[str], source: object, *, literal: bool = False, kind: str = SINGLE
) -> None:
    """Refuses labels that look like measurements or like lists, and two spellings of one name.

    `labels` has the class names of all the rows, repeats included. `literal` takes each as a class,
    and refuses only those that differ just in case.
    """
    limit = MAX_CLASSES
    if kind == SOFT:  # free-form answers are many, and may well be numbers or "red and white"
        literal, limit = True, MAX_ANSWERS
    counts = collections.Counter(labels)
    classes = sorted(counts)
    require(
        literal or not _are_measurements(counts),
        f"{source} has {len(classes):,} different numbers as labels, such as "
        f"{quoted(classes, 3)}, which look like measurements and not classes; sort them into "
        f"ranges, check --label_column, or give --literal_labels if each is a class.",
    )
    require(
        len(classes) <= limit,
        f"{source} has {len(classes):,} different labels, and {limit:,} are allowed; "
        "check --label_column.",
    )
    if not literal and (lists := _lists_of_labels(classes)):
        match = re.search(r"[;|\n,，、/+&]| and ", lists[0])
        separator = match[0] if match else " "
        raise UserError(
            f"{source} seems to have several labels in one cell: {quoted(lists)}; give "
            f"--label_separator={separator!r} if it has, and use only that separator, "
            "or give --literal_labels if each is one class."
        )
    spellings = collections.defaultdict(list)
    for name in classes:
        spellings[name.casefold() if literal else _spelling(name)].append(repr(name))
    alike = [" and ".join(each) for each in spellings.values() if len(each) > 1]
    require(
        not alike,
        f"{source} has labels that differ only in letter case or in how they are typed: "
        f"{some_of(alike)}; spell them alike if they are one class, and more differently "
        f"{'' if literal else 'or with --literal_labels '}if not.",
    )


def require_no_near_match(
    new: Collection[str], known: Collection[str], source: object, *, listed: bool
) -> None:
    """Refuses labels that are probably a known class misspelt.

    `listed` says that the user has listed the known classes, so that any resemblance is suspect.
    Otherwise they are a model's, which may well lack a class with a similar name.
    """
    spelled, matches = {_spelling(name): name for name in known}, []
    for name in sorted(new):
        key = _spelling(name)
        if listed and isinstance(key, str):  # "Size 10" is no misspelling of "Size 11"
            digits = re.findall(r"\d+", key)
            words = [k for k in spelled if isinstance(k, str) and re.findall(r"\d+", k) == digits]
            key = next(iter(difflib.get_close_matches(key, words, 1, _NEAR)), key)
        if key in spelled and (listed or plain_number(name) != plain_number(spelled[key])):
            matches.append(f"{name[:80]!r} for {spelled[key][:80]!r}")
    remedy = "add it to --classes" if listed else "give --literal_labels"
    require(
        not matches,
        f"{source} has labels that differ only in letter case or spelling from "
        f"{'those of --classes' if listed else 'the classes of the model'}: {some_of(matches)}; "
        f"correct each, or {remedy} if it is another class.",
    )


def _spelling(name: str) -> Decimal | str:
    """What a name has in common with its other spellings: 7 and 007, or T-shirt and tshirt."""
    text = unicodedata.normalize("NFKC", html.unescape(name)).casefold().translate(_TO_ASCII)
    text = _MARKUP.sub("", text).rstrip(" .,;:!?。、").strip(" '\"") or text
    if _ANY_NUMBER.fullmatch(text):
        return decimal_of(text)
    return re.sub(r"(?<=[^\W\d_])[-_ ]+(?=[^\W\d_])", "", text)


def quoted(names: Iterable[str], limit: int = 5) -> str:
    """Lists the first few names for a message, in quotes, since a class name may hold a comma."""
    return some_of([repr(name[:80]) for name in names], limit)


def decimal_of(number: str) -> Decimal:
    return Decimal(number.replace(",", "."))


def _are_measurements(counts: collections.Counter[str]) -> bool:
    """Whether the labels look like a regression target: numbers that are many or seldom repeat.

    Ratings in half stars and numbered categories count as classes.
    """
    values = {decimal_of(name) for name in counts if _ANY_NUMBER.fullmatch(name)}
    if len(values) <= max(2, 0.9 * len(counts)):
        return False
    seldom_repeat, many = 2 * len(values) > counts.total(), len(values) > _MAX_NUMERIC_CLASSES
    if any(value != int(value) for value in values):
        return many or (seldom_repeat and any(2 * value != int(2 * value) for value in values))
    return many and seldom_repeat and max(values) - min(values) > 2 * len(values)


def _lists_of_labels(classes: list[str]) -> list[str]:
    """Finds the labels that seem to be lists of other labels, unlike "Mind, Body & Spirit".

    The rarer a separator is inside ordinary names, the less evidence is needed.
    """

    def split_names(separator: str) -> dict[str, list[str]]:
        """The parts of each label that this pattern divides into several."""
        split = {name: map(str.strip, re.split(separator, name.casefold())) for name in classes}
        parts = {name: list(filter(None, each)) for name, each in split.items()}
        return {name: each for name, each in parts.items() if len(each) > 1}

    whole_names, found = {name.casefold() for name in classes}, set()
    # Names seldom hold these separators, so one part that also occurs alone or in another position,
    # unlike a level of a hierarchy, is evidence enough. Before a comma it does not count, as there
    # a name may repeat another class: "Health" and "Health, Mind & Body".
    for separator, start in ((r"[;|\n]", 0), ("[,，、]", 1)):
        compounds = split_names(separator)
        firsts = {parts[0] for parts in compounds.values()}
        later = {part for parts in compounds.values() for part in parts[1:]}
        independent = whole_names | (firsts & later)
        found |= {name for name, parts in compounds.items() if independent & set(parts[start:])}
    # These are common inside names, so every part must be a label, in at least `fewest` names.
    for separator, fewest in (("[/+]", 1), (r"&| and ", 3), (" ", 3)):
        made_of_others = [
            name for name, parts in split_names(separator).items() if whole_names >= set(parts)
        ]
        if len(made_of_others) >= fewest:
            found.update(made_of_others)
    # The same parts in two orders, as in "cat & dog" and "dog & cat".
    orders = collections.defaultdict(list)
    for name, parts in split_names(r"[,;|/+&]| and ").items():
        orders[frozenset(parts)].append(name)
    for names in orders.values():
        if len(set(map(str.casefold, names))) > 1:
            found.update(names)
    return sorted(found)
