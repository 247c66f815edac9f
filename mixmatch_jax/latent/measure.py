"""Measures and reports whether a mixture of two sentences shares their words, or also meaning.

Meaning is approximated by "facts": the numbers, sides, objects and counts that a sentence names.
Words are classified by the lists below, which suit plain English captions. An object is any word
that is in no list and does not end like a verb or an adverb.
"""

import collections
import re
import statistics
from collections.abc import Iterable
from typing import Any

_NUMERALS = "zero one two three four five six seven eight nine ten eleven twelve"
_NUMBERS = {word: str(value) for value, word in enumerate(_NUMERALS.split())}
_NUMBERS |= {"single": "1", "pair": "2"}
_A_PICTURE = re.compile(r"(?i)\b(one|two|1|2) (of )?(the )?(two )?(image|picture|photo)s?\b")
_OTHER_WORDS = """
a an the this that these those each every both all any some no not none other another same
different several many multiple more most less least fewer than exactly only just total and or but
while with without of in on at to from by for as into onto over under above below behind between
near next beside around against across along through inside outside up down out off toward towards
front back top bottom side is are be been was were has have had can does do there it its they them
their his her which who whose where what also very show shows shown contain contains feature
features include includes depict depicts appear appears visible seen black white gray grey brown
red orange yellow green blue purple pink dark light large small big little tall long short round
open empty s t
image picture photo number forward backward upward downward color upright direction made being
together similar identical multi various part type kind style half like
"""
_NOT_OBJECTS = set(_OTHER_WORDS.split())
# By a phrase's length. Sound sentences often have a short one twice, such as "image shows a dog".
_MOST_REPEATS = {3: 2, 5: 1}
_FACTS = ("numbers", "sides", "objects", "counts")
_KINDS = ("words", *_FACTS)

Measures = dict[str, float | None]


def words(sentence: str) -> list[str]:
    return re.findall(r"[^\W_]+", sentence.casefold())


def _stem(word: str) -> str:
    """A crude stem, which is the same for a noun and its regular plural."""
    return re.sub(r"(?<=\w\w)(ies|ie|y|s*es|s*e|s+)$", "", word)


def _is_object(word: str) -> bool:
    listed = word in _NOT_OBJECTS or word.removesuffix("s") in _NOT_OBJECTS
    return not listed and not re.search(r"\w{3}(ing|ed|ly)$", word)


def overlap(first: str, second: str) -> float:
    """The Jaccard index of two sentences' sets of words."""
    one, other = set(words(first)), set(words(second))
    return len(one & other) / max(1, len(one | other))


def loops(sentence: str) -> bool:
    """Whether words come twice in a row, letters four times in a row, or a phrase too often."""
    found = words(sentence)
    for length, most in _MOST_REPEATS.items():
        phrases = zip(*(found[start:] for start in range(length)), strict=False)
        if max(collections.Counter(phrases).values(), default=0) > most:
            return True
    return bool(re.search(r"\b(\w.*) \1\b|([^\W\d]+)\2{3}", " ".join(found)))


def facts(sentence: str) -> dict[str, set[str]]:
    """The numbers, sides, objects and counts that a sentence names.

    A count is a number with the object that follows it, such as "2 dog". Phrases like "one image"
    refer to NLVR2's pair of pictures, and are ignored.
    """
    found: dict[str, set[str]] = {kind: set() for kind in _FACTS}
    number = None
    for word in words(_A_PICTURE.sub(" ", sentence)):
        if word in _NUMBERS or word.isdecimal():
            number = _NUMBERS.get(word, word)
            found["numbers"].add(number)
        elif side := re.fullmatch(r"(left|right)(wards?|most)?", word):
            found["sides"].add(side[1])
        elif _is_object(word):
            found["objects"].add(_stem(word))
            if number:
                found["counts"].add(f"{number} {_stem(word)}")
            number = None
    return found


def compare(mixture: str, start: str, end: str) -> Measures:
    """Compares a mixture with the start and the end sentence.

    For each of the two, it gives the overlap in words and the fraction of each kind of fact that
    the mixture keeps, or None if the sentence has no fact of that kind. A count is a number with
    its object, as in "two dogs". `new_objects` is the fraction of its objects that neither has, and
    `objects_of_both` says whether it joins one that only the start has to one of only the end's.
    """
    own = facts(mixture)
    ends = {"start": facts(start), "end": facts(end)}
    measures: Measures = {
        "start_words": overlap(mixture, start),
        "end_words": overlap(mixture, end),
    }
    for name, theirs in ends.items():
        for kind, wanted in theirs.items():
            measures[f"{name}_{kind}"] = len(own[kind] & wanted) / len(wanted) if wanted else None
    used, first, second = (each["objects"] for each in (own, *ends.values()))
    measures["new_objects"] = len(used - first - second) / len(used) if used else None
    unique = first - second, second - first
    measures["objects_of_both"] = (
        float(all(used & each for each in unique)) if all(unique) else None
    )
    return measures


def mean(values: Iterable[float | None]) -> float | None:
    """The mean of the values that are not None, or None if all are."""
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def as_text(result: dict[str, Any]) -> str:
    """The result of `interpolate`, for the terminal."""
    pairs = result["pairs"]
    blocks = [
        _pair_table(pair, [row for row in result["rows"] if row["pair"] == index])
        for index, pair in enumerate(pairs)
    ]
    if len(pairs) > 1:
        recovered = {
            pair[side]: pair["recovered"][index]
            for pair in pairs
            for index, side in enumerate(("start", "end"))
        }.values()
        blocks.append(f"Recovered exactly: {sum(recovered)} of {len(recovered)} sentences.")
        if result["summary"]:
            blocks.append(_summary_table(result["summary"]))
        if result["fluency"]["mixtures"]:
            blocks.append(_fluency_lines(result["fluency"]))
    return "\n\n".join(blocks)


def _pair_table(pair: dict[str, Any], rows: list[dict[str, Any]]) -> str:
    lines = ["λ     text"]
    for row in rows:
        mark = "".join(f" [{flaw}]" for flaw in ("loops", "cut") if row[flaw])
        lines.append(f"{row['lambda']:.2f}  {_escaped(row['text'])}{mark}")
    for side, recovered, steps in zip(
        ("start", "end"), pair["recovered"], pair["steps"], strict=True
    ):
        if not recovered:
            lines.append(f"The {side} was NOT recovered ({steps} steps): {_escaped(pair[side])}")
    return "\n".join(lines)


def _escaped(text: str) -> str:
    """Escapes the line breaks and control characters that the model may generate."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _rounded(perplexity: float | None) -> str:
    return f"{perplexity:.1f}" if perplexity else "–"


def _fluency_lines(fluency: dict[str, Any]) -> str:
    middle, ends = (_rounded(fluency[f"{part}_perplexity"]) for part in ("middle", "ends"))
    return (
        f"Of all {fluency['mixtures']} mixtures, {fluency['loops']} loop, {fluency['cut']} are "
        f"cut off and {fluency['distinct']} are distinct.\n"
        f"Perplexity under {fluency['judge']}: {middle} in the middle, and {ends} at the ends."
    )


def _summary_table(summary: list[dict[str, Any]]) -> str:
    def percent(fraction: float | None) -> str:
        return "–" if fraction is None else f"{100 * fraction:.0f}"

    heads = ["λ", "perplexity", *_KINDS, "objects of both", "new objects"]
    rows = [
        [
            f"{row['lambda']:.2f}",
            _rounded(row["perplexity"]),
            *(
                f"{percent(row[f'start_{kind}'])} / {percent(row[f'end_{kind}'])}"
                for kind in _KINDS
            ),
            percent(row["objects_of_both"]),
            percent(row["new_objects"]),
        ]
        for row in summary
    ]
    title = (
        f"Means over the {summary[0]['pairs']} pairs with both sentences recovered. All but "
        "perplexity are in %, and A / B compares with the start / the end.\n"
    )
    lines = [f"| {' | '.join(cells)} |" for cells in (heads, ["---"] * len(heads), *rows)]
    return "\n".join([title, *lines])
