"""An endless stream of generated examples, for pre-training and replay."""

import random
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from mixmatch_jax.data.dataset import Regions
from mixmatch_jax.data.readers.nlvr_scenes import Scenes
from mixmatch_jax.models.extractor import SCENES
from mixmatch_jax.nlvr import worlds
from mixmatch_jax.nlvr.grammars import GRAMMARS, Sentence
from mixmatch_jax.nlvr.phrases import PhraseSampler
from mixmatch_jax.task import TRUTH_VALUES, Task

NO_LABEL = -1

_NUM_SCENE_SETS = 64
_SCENES_PER_SET = 256
_CANDIDATES = 128
_TYPO_CHANCE = 0.03


class CountingExample(NamedTuple):
    """A sentence with its scenes. `Sentence` defines the tallies and counts.

    The label is the statement's truth, or `NO_LABEL` for a question.
    """

    sentence: str
    regions: Regions
    label: int
    tallies: Int[np.ndarray, " images"]
    counts: Int[np.ndarray, " images"]


class Statements:
    """Generates examples from a grammar and a seed.

    Each statement appears twice, once with scenes that make it true and once with scenes that make
    it false, so its words alone say nothing about its label. To find those, a sentence is evaluated
    on a whole set of scenes, which is why scenes are generated in small sets.
    """

    def __init__(self, grammar: str, seed: str, *, questions: bool = True) -> None:
        self.grammar = GRAMMARS[grammar]
        self.task = Task(TRUTH_VALUES, self.grammar.num_images, ordered=False)
        self.extractor = SCENES
        self._seed, self._questions = seed, questions
        rng = random.Random(seed)
        scenes = [Scenes.of(worlds.towers())] + [
            Scenes.of(worlds.scattered(_SCENES_PER_SET, rng, self.grammar.max_objects))
            for _ in range(_NUM_SCENE_SETS)
        ]
        self._towers, *self._scattered = [(each, each.regions()) for each in scenes]
        self.feature_size = self._towers[1].features.shape[-1]

    def draw(self, count: int, index: int) -> list[CountingExample]:
        """Batch number `index`, which is always the same for the same seed."""
        return list(islice(self._stream(random.Random(f"{self._seed}/draw/{index}")), count))

    def _stream(self, rng: random.Random) -> Iterator[CountingExample]:
        numbers = np.random.default_rng(rng.getrandbits(64))
        while True:
            towers = rng.random() < self.grammar.tower_fraction
            scenes, regions = self._towers if towers else rng.choice(self._scattered)
            sentence = self.grammar.draw(PhraseSampler(scenes, rng, towers=towers))
            words = _with_typo(sentence.words, rng)
            too_long = len(words.split()) > self.grammar.max_words
            if too_long or (sentence.claim is None and not self._questions):
                continue
            candidates = numbers.integers(
                len(scenes.x), size=(_CANDIDATES, self.grammar.num_images)
            )
            for label, rows in _one_of_each(sentence, candidates):
                tallies = sentence.tallies[rows].astype(int)
                yield CountingExample(
                    words, regions.read(rows), label, tallies, sentence.counts[rows]
                )


def _one_of_each(
    sentence: Sentence, candidates: Int[np.ndarray, "candidates images"]
) -> list[tuple[int, Int[np.ndarray, " images"]]]:
    """The label and scenes of one false and one true candidate, or nothing if either is lacking.

    A question gets the first two candidates.
    """
    if sentence.claim is None:
        return [(NO_LABEL, rows) for rows in candidates[:2]]
    truths = sentence.claim.holds(sentence.tallies[candidates].sum(-1))
    if truths.all() or not truths.any():
        return []
    return [(0, candidates[truths.argmin()]), (1, candidates[truths.argmax()])]


def _with_typo(sentence: str, rng: random.Random) -> str:
    """Occasionally replaces a word by [UNK], so that the model learns to read past misspellings."""
    words = sentence.split()
    if rng.random() < _TYPO_CHANCE:
        words[rng.randrange(len(words))] = "[UNK]"
    return " ".join(words)
