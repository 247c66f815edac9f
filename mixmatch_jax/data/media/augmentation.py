"""Data augmentation: random changes to a picture or a sentence that aim to keep its label true.

A changed copy is a view. A weak view is barely changed, and a strong one more. Pictures are never
flipped or rotated, since a sentence may refer to left and right. Hues change only on request, since
a label may depend on colour.
"""

import dataclasses
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from PIL import Image

from mixmatch_jax.data.media.pictures import Picture, content_digest, open_picture

_LEVELS = np.arange(256)


class _Limits(NamedTuple):
    """The largest changes: `crop` and `hue` are fractions, and the others factors either way."""

    crop: float
    brightness: float
    contrast: float
    saturation: float
    hue: float


_WEAK = _Limits(crop=0.1, brightness=1.05, contrast=1.05, saturation=1.0, hue=0.0)
_STRONG = _Limits(crop=0.3, brightness=1.25, contrast=1.5, saturation=1.5, hue=0.1)


class Augmented(NamedTuple):
    """A view of a picture. It is computed only when `open_view` is called on it."""

    picture: Picture
    strong: bool
    seed: int
    hue: bool = False


@dataclasses.dataclass(frozen=True)
class PictureViews:
    """Which views of each training picture a store holds: `count` weak and as many strong ones."""

    count: int = 0
    hue: bool = False

    def ids(self, picture_id: str, *, strong: bool) -> list[str]:
        """The image ids of a picture's weak or strong views.

        Features are cached under these ids, so a change to how views are drawn needs new ones.
        """
        strong_kind = "strong hue" if self.hue else "strong"
        kind = strong_kind if strong else "weak"
        return [content_digest(f"{picture_id} {kind} {i}".encode()) for i in range(self.count)]

    def of(self, pictures: Mapping[str, Picture]) -> dict[str, Augmented]:
        """Every view of these pictures, by its id, which is also its seed."""
        return {
            view_id: Augmented(picture, strong, int(view_id, 16), self.hue)
            for picture_id, picture in pictures.items()
            for strong in (False, True)
            for view_id in self.ids(picture_id, strong=strong)
        }


def open_view(item: Picture | Augmented, at_least: int | None = None) -> Image.Image:
    """Decodes a picture or computes a view. Raises ValueError if the picture cannot be read."""
    if not isinstance(item, Augmented):
        return open_picture(item, at_least)
    limits, random = _STRONG if item.strong else _WEAK, np.random.default_rng(item.seed)
    cropped = _cropped(open_picture(item.picture), limits.crop, random)
    return _recolored(cropped, limits if item.hue else limits._replace(hue=0), random)


def _cropped(picture: Image.Image, most: float, random: np.random.Generator) -> Image.Image:
    size = np.array(picture.size)
    cut = (size * random.uniform(0, most, 2)).astype(int)
    corner = random.integers(cut + 1)
    return picture.crop((*corner.tolist(), *(corner + size - cut).tolist()))


def _recolored(picture: Image.Image, limits: _Limits, random: np.random.Generator) -> Image.Image:
    """Works in HSV, since clipping one of red, green and blue alone would change the hue."""
    brightness, contrast, saturation = np.power(limits[1:4], random.uniform(-1, 1, 3))
    hues = (_LEVELS + round(255 * limits.hue * random.uniform(-1, 1))) % 255
    values = brightness * 255 * (_LEVELS / 255) ** contrast
    table = np.concatenate([hues, saturation * _LEVELS, values]).clip(0, 255).round()
    return picture.convert("HSV").point(table.astype(int).tolist()).convert("RGB")


_NUMBERS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety
hundred thousand million dozen half third quarter first second fourth fifth sixth seventh eighth
ninth tenth last once twice single double triple pair couple"""
_QUANTITIES = """a an all any some both each every either only just exactly least most more less
fewer many much few several multiple than same different other another and or but if number"""
_SIDES = """left right leftmost rightmost top bottom topmost upper lower above below over under
underneath beneath front back behind rear middle center centre central between beside next near far
on in inside outside up down side sides edge corner north south east west before after lateral
medial anterior posterior superior inferior bilateral unilateral"""
_NEGATIONS = """no not none never nothing nobody nowhere neither nor without cannot except lack
lacks lacking absent absence missing empty non hardly barely dont doesnt didnt isnt arent wasnt
werent hasnt havent cant wont"""
_COLORS = "color colour black white grey gray red green blue yellow orange purple pink brown"
_QUESTIONS = "what which where who how why when"
_KEPT = frozenset(f"{_NUMBERS} {_QUANTITIES} {_SIDES} {_COLORS} {_NEGATIONS} {_QUESTIONS}".split())
_ENGLISH = frozenset(("the", "and", "with", "what", "which", "how", "there", "this", "does"))
_GRAMMAR = """is are was were be been has have had do did can could would should of to for from by
at as it its that these those they their you your we he she his her i my"""
_COMMON = _KEPT | _ENGLISH | frozenset(_GRAMMAR.split())
# Negations and other frequent words of languages in Latin letters, which are not English words.
_FOREIGN = """nicht nichts kein keine keinen keiner nie niemals ohne und ist sind das der ein eine
ne pas sans jamais aucun aucune rien est sont les une avec nunca nada sin ninguno ninguna una los
que esta nao sem uma mai senza nessun niente che sono niet geen nooit zonder een het ikke inte ingen
ej och og ei nem nincs nu nije bez jest degil yok tidak bukan tanpa yang hindi hakuna"""
_NOT_ENGLISH = frozenset(_FOREIGN.split())


def looks_english(sentence: str) -> bool:
    """Whether a third of the words are common English ones, and none shows another language."""
    words = set(_plain_words(sentence))
    accented = any(each.isalpha() and not each.isascii() for each in sentence)
    if accented or words & _NOT_ENGLISH or not words & _ENGLISH:
        return False
    return 3 * len(words & _COMMON) >= len(words)


def _plain_words(sentence: str) -> list[str]:
    return [word.casefold().strip('.,;:!?"()') for word in sentence.split()]


def with_words_dropped(sentence: str, rate: float, random: np.random.Generator) -> str:
    """The sentence with each word dropped with the probability `rate`, though never all of them.

    Numbers, quantities, sides, colours, negations and question words are always kept. Those are
    listed in English only, so a sentence that does not look English is returned unchanged.
    """
    if not looks_english(sentence):
        return sentence
    words, plain = sentence.split(), _plain_words(sentence)
    # Anything but plain letters may contain a word to keep: "3rd", "isn't", "left-hand".
    droppable = [bool(re.fullmatch("[a-z]+", word)) and word not in _KEPT for word in plain]
    dropped = (random.random(len(words)) < rate) & droppable
    if dropped.all() or not dropped.any():
        return sentence
    return " ".join(word for word, gone in zip(words, dropped, strict=True) if not gone)
