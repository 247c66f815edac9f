"""What a generated sentence can say of one box: the words after "a box with"."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mixmatch_jax.data.readers.nlvr_scenes import COLORS, SHAPES, TOWER_HEIGHT
from mixmatch_jax.nlvr.phrases import ANY, Counts, Speaker, Things, Truths


class Description(NamedTuple):
    """The boxes that the words fit, and how many objects their last phrase refers to."""

    words: str
    fits: Truths
    counts: Counts

    def joined(self, link: str, other: "Description") -> "Description":
        return Description(
            f"{self.words} {link} {other.words}", self.fits & other.fits, other.counts
        )


def describe(speaker: Speaker) -> Description:
    forms: dict[Callable[[Speaker], Description], float] = {
        _contents: 18,
        size: 10,
        _placed_contents: 22 if speaker.towers else 6,
        _two_contents: 8 if speaker.towers else 14,
        _size_and_detail: 14,
        _palette: 7,
        _variety: 6,
        _stacked: 2 * speaker.towers,
    }
    return speaker.pick(forms)(speaker)


def size(speaker: Speaker) -> Description:
    things = speaker.everything()
    if speaker.chance(0.06):
        return Description(f"a single {things.words()}", things.counts == 1, things.counts)
    if speaker.chance(0.06):
        words = f"{speaker.say('multiple|many')} {things.words(plural=True)}"
        return Description(words, things.counts > 1, things.counts)
    quantity = speaker.quantity(TOWER_HEIGHT if speaker.towers else 7, evenly=True)
    return Description(things.counted(quantity), quantity.holds(things.counts), things.counts)


def _having(speaker: Speaker, things: Things, most: int, a: float) -> Description:
    quantity = speaker.amount(most, a=a, no=0.04)
    words = things.counted(quantity)
    if quantity is ANY and speaker.chance(0.15):
        words = things.words(plural=speaker.chance(0.6))
    return Description(words, quantity.holds(things.counts), things.counts)


def _contents(speaker: Speaker) -> Description:
    return _having(speaker, speaker.things(), most=4, a=0.25)


def _placed_contents(speaker: Speaker) -> Description:
    if speaker.towers and speaker.chance(0.15):
        (word, color), (place, chosen) = speaker.color(), speaker.level()
        counts = (chosen & (speaker.scenes.color == color)).sum(-1)
        return Description(f"{speaker.say('a|')} {word} {place}", counts > 0, counts)
    things = speaker.placed(speaker.things())
    return _having(speaker, things, *((1, 0.8) if speaker.towers else (3, 0.5)))


def _two_contents(speaker: Speaker) -> Description:
    if speaker.towers and speaker.chance(0.5):
        return _placed_contents(speaker).joined("and", _placed_contents(speaker))
    first, second = (_having(speaker, speaker.things(), most=3, a=0.45) for _ in range(2))
    return first.joined(speaker.say("and|and|,"), second)


def _size_and_detail(speaker: Speaker) -> Description:
    whole = size(speaker)
    if speaker.chance(0.45):
        detail = _placed_contents if speaker.chance(0.7 if speaker.towers else 0.4) else _contents
        return whole.joined(speaker.say("and|with|having|including|has"), detail(speaker))
    if speaker.chance(0.3):
        return whole.joined(speaker.say("of|with|and"), _palette_or_variety(speaker))
    things = speaker.colored() if speaker.towers or speaker.chance(0.6) else speaker.things()
    kind = things.adjectives if things.noun not in SHAPES else f"a {things.words()}"
    if speaker.chance(0.3):
        link = speaker.say("which is|and it is|that is|which are|and they are all")
        return whole.joined(link, Description(kind, _all(speaker, things), things.counts))
    quantity = speaker.quantity(3)
    verb = "are" if quantity.plural else "is"
    part = speaker.say("of which {}|{} of which|and {}|where {}").format(quantity.words)
    return whole.joined(
        part, Description(f"{verb} {kind}", quantity.holds(things.counts), things.counts)
    )


def _palette_or_variety(speaker: Speaker) -> Description:
    return (_palette if speaker.chance(0.5) else _variety)(speaker)


def _all(speaker: Speaker, things: Things) -> Truths:
    return (things.chosen == speaker.scenes.present).all(-1)


def _palette(speaker: Speaker) -> Description:
    """Only these colours, and each of them."""
    colors = speaker.rng.sample(range(len(COLORS)), speaker.pick({1: 1, 2: 1}))
    each = [speaker.scenes.color == color for color in colors]
    names = " and ".join(COLORS[color] for color in colors)
    things = dataclasses.replace(speaker.everything(), chosen=np.any(each, axis=0))
    form = speaker.say(
        "only {names} {nouns}|{nouns} of only {names} color|only {names} color|all {names} {nouns}"
    )
    fits = _all(speaker, things) & np.any(each, axis=-1).all(0)
    return Description(form.format(names=names, nouns=things.words(True)), fits, things.counts)


def _variety(speaker: Speaker) -> Description:
    """How many different colours or shapes a box has."""
    by_shape = not speaker.towers and speaker.chance(0.15)
    values = speaker.scenes.shape if by_shape else speaker.scenes.color
    noun = "shape" if by_shape else speaker.say("color|colour")
    kinds = sum((values == value).any(-1) for value in range(3))
    number = speaker.rng.randint(1, 3)
    forms = {
        1: "the same {noun}|only one {noun}|a single {noun}|same {noun}",
        2: "{number} different {noun}s|{number} {noun}s|only {number} {noun}s",
        3: "all {number} different {noun}s|{number} different {noun}s|all {number} {noun}s",
    }
    words = speaker.say(forms[number]).format(noun=noun, number=speaker.numeral(number))
    if speaker.chance(0.4):
        words = f"{speaker.everything().words(plural=True)} of {words}"
    return Description(words, np.asarray(kinds == number), np.asarray(kinds))


def _stacked(speaker: Speaker) -> Description:
    word, color = speaker.color()
    scenes = speaker.scenes
    beside = (scenes.color_below == color) | (scenes.color_above == color)
    relation = speaker.say("stacked together|attached with each other|together")
    things = Things("block", (scenes.color == color) & beside, word, relation)
    number = speaker.pick({2: 3, 3: 1})
    words = f"{speaker.say('at least|')} {speaker.numeral(number)} {things.words(plural=True)}"
    return Description(words, things.counts >= number, things.counts)
