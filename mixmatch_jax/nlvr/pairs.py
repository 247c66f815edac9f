"""A small generated data set in NLVR2's form: statements about a left and a right image."""

import functools
import random
from collections.abc import Callable

import numpy as np

from mixmatch_jax.data.dataset import Dataset, Example
from mixmatch_jax.data.readers.nlvr_scenes import Scenes, Shape
from mixmatch_jax.models.extractor import SCENES
from mixmatch_jax.nlvr import worlds
from mixmatch_jax.nlvr.grammars import GRAMMARS, simple_quantity, simple_things
from mixmatch_jax.nlvr.phrases import PhraseSampler, Truths
from mixmatch_jax.task import NLVR2_TASK

_GROUPS = {"train": 2000, "dev": 125, "test": 250}
_CANDIDATES = 32

_SUBJECTS: dict[str, Callable[[Truths, Truths], Truths]] = {
    "the left image has": lambda left, right: left,
    "the right image has": lambda left, right: right,
    "each image has": lambda left, right: left & right,
    "either image has": lambda left, right: left | right,
}


@functools.cache
def generated_pairs() -> Dataset:
    """The data set, which is the same on every call.

    As in NLVR2, each sentence comes with two pairs of which it is true and two of which it is
    false. No scene is used twice.
    """
    rng = random.Random("pairs")
    splits: dict[str, list[Example]] = {name: [] for name in _GROUPS}
    kept: list[list[Shape]] = []
    for name, examples in splits.items():
        while len(examples) < 4 * _GROUPS[name]:
            boxes = worlds.scattered(_CANDIDATES, rng, GRAMMARS["simple"].max_objects)
            sentence, truths = _statement(PhraseSampler(Scenes.of(boxes), rng))
            pairs = [*np.flatnonzero(truths)[:2], *np.flatnonzero(~truths)[:2]]
            if len(pairs) < 4:
                continue
            group = f"{name}-{len(examples) // 4}"
            for index, pair in enumerate(pairs):
                images = (str(len(kept)), str(len(kept) + 1))
                label = int(truths[pair])
                examples.append(Example(f"{group}-{index}", sentence, images, label, group, group))
                kept += boxes[2 * pair : 2 * pair + 2]
    regions = Scenes.of(kept).regions()
    return Dataset(
        name="The generated data",
        task=NLVR2_TASK,
        splits=splits,
        images=regions,
        image_rows={str(row): row for row in range(len(regions.mask))},
        feature_size=regions.features.shape[-1],
        extractor=SCENES,
        generated=True,
    )


def _statement(phrases: PhraseSampler) -> tuple[str, Truths]:
    """A sentence, and its truth for each pair of consecutive scenes."""
    things, quantity = simple_things(phrases), simple_quantity(phrases)
    subject = phrases.rng.choice(list(_SUBJECTS))
    fits = quantity.holds(things.counts)
    words = f"{subject} {things.counted(quantity)}".split()
    return " ".join(words), _SUBJECTS[subject](fits[0::2], fits[1::2])
