"""Generated labels, against a reading of the sentences that shares no code with the generator."""

import collections
import re

import numpy as np
import pytest

from mixmatch_jax.nlvr.pairs import generated_pairs
from mixmatch_jax.nlvr.statements import NO_LABEL, Statements

COLUMNS = {"black": 0, "blue": 1, "yellow": 2, "circle": 3, "square": 4, "triangle": 5}
NUMBERS = {
    word: n for n, word in enumerate(["no", "one", "two", "three", "four", "five", "six", "seven"])
}
PHRASE = (
    r"(exactly |only |at least |at most )?(a|\d|no|one|two|three|four|five|six|seven) "
    r"(?:(black|blue|yellow) )?(circle|square|triangle|item|object|block)s?"
)


def count(features, mask, color, noun):
    for word in (color, noun):
        if word in COLUMNS:
            mask = mask & (features[..., COLUMNS[word]] == 1)
    return mask.sum(-1)


def holds(bound, number, value):
    if number == "a":
        return value >= 1
    number = int(NUMBERS.get(number, number))
    return {"at least ": value >= number, "at most ": value <= number}.get(bound, value == number)


def test_pair_labels():
    dataset = generated_pairs()
    for example in dataset.split("dev"):
        subject, bound, number, *things = re.fullmatch(
            f"(.*) image has {PHRASE}", example.sentence
        ).groups()
        features, _, mask, *_ = dataset.images.read(np.array(list(map(int, example.images))))
        left, right = holds(bound, number, count(features, mask, *things))
        truth = {
            "the left": left,
            "the right": right,
            "each": left and right,
            "either": left or right,
        }
        assert example.label == truth[subject], example.sentence
    images = [image for split in dataset.splits.values() for each in split for image in each.images]
    assert len(images) == len(set(images))


@pytest.fixture(scope="module")
def statements():
    return Statements("nlvr", "test")


def test_nlvr_like_labels(statements):
    checked = collections.Counter()
    for sentence, (features, boxes, mask, _), label, _, counts in statements.draw(6000, 0):
        sentence = sentence.removesuffix(" .")
        if match := re.fullmatch(f"there (?:is|are) {PHRASE}( touching the wall)?", sentence):
            bound, number, *things, touching = match.groups()
            at_wall = np.isin(boxes, (0, 1)).any(-1)
            each = count(features, mask & at_wall if touching else mask, *things)
            assert (label, counts.tolist()) == (holds(bound, number, each.sum()), each.tolist()), (
                sentence
            )
            checked["objects"] += 1
        elif match := re.fullmatch(f"there is a (?:box|tower) with {PHRASE}", sentence):
            bound, number, *things = match.groups()
            assert label == holds(bound, number, count(features, mask, *things)).any(), sentence
            checked["boxes"] += 1
    assert min(checked["objects"], checked["boxes"]) > 50


def test_words_alone_say_nothing_of_the_label(statements):
    drawn = statements.draw(400, 1)
    for first, second in zip(drawn[::2], drawn[1::2], strict=True):
        assert first.sentence == second.sentence
        assert (first.label, second.label) in [(0, 1), (NO_LABEL, NO_LABEL)]
    assert any(each.label == NO_LABEL for each in drawn)
    assert [each.sentence for each in statements.draw(400, 1)] == [each.sentence for each in drawn]
