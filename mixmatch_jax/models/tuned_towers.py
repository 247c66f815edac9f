"""Towers inside the model, so that training reaches their top layers, or all of them."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from mixmatch_jax.batch import TowerInputs
from mixmatch_jax.models.config import WHOLE_TOWER, Compute, ModelConfig
from mixmatch_jax.models.layers import States
from mixmatch_jax.models.towers import PICTURE_TOWERS, TEXT_TOWERS
from mixmatch_jax.models.towers.picture import PictureConfig, grid_boxes, regions_of
from mixmatch_jax.models.towers.text import TextConfig
from mixmatch_jax.models.two_towers import picture_blocks

TUNED = "towers/"
"""Stands before the names of their weights."""


class TunedTowers(nnx.Module):
    """Turns pixels and token ids into what frozen towers would have given. It has no dropout."""

    def __init__(self, config: ModelConfig, compute: Compute) -> None:
        sizes = config.architecture
        self.tuned = (("picture", sizes.tuned_picture_layers), ("text", sizes.tuned_text_layers))
        self.extractor, self.task = config.extractor, config.task
        self.rematerialize = compute.rematerialize
        if config.tuned_picture:
            picture = PictureConfig.from_json(config.tuned_picture)
            self.picture = PICTURE_TOWERS[picture.model_type](picture, compute.dtype)
        if config.tuned_text:
            text = TextConfig.from_json(config.tuned_text)
            self.text = TEXT_TOWERS[text.model_type](text, compute.dtype)

    def __call__(self, inputs: TowerInputs) -> TowerInputs:
        if hasattr(self, "picture"):
            inputs = self._seen(inputs)
        return self._read(inputs) if hasattr(self, "text") else inputs

    def trains(self, name: str) -> bool:
        count = dict(self.tuned)[name.partition("/")[0]]
        return count == WHOLE_TOWER or self.layers_above(name) <= count

    def layers_above(self, name: str) -> int:
        """What pools is at 0, and the top layer at 1."""
        side, part, index = name.split("/")[:3]
        tower = getattr(self, side)
        if part == "layers":
            return len(tower.layers) - int(index)
        return len(tower.layers) + 1 if part in tower.embedding_parts else 0

    def _seen(self, inputs: TowerInputs) -> TowerInputs:
        assert self.extractor and self.extractor.grid is not None and self.task
        grid, whole = self.extractor.grid, self.extractor.whole_picture
        states = self.picture.embed(jax.lax.collapse(jnp.asarray(inputs.pictures), 0, 2))
        encoded = self.picture.finish(self._through("picture", states, jnp.zeros((1, 1))))
        features = regions_of(encoded, grid, whole)
        features = features.reshape(*inputs.pictures.shape[:2], *features.shape[1:])
        mask = jnp.broadcast_to(inputs.region_mask, features.shape[:3])
        blocks = picture_blocks(features, mask, self.task.ordered, whole)
        return inputs._replace(
            vectors=jnp.hstack([blocks, inputs.vectors]),
            pictures=features,
            boxes=grid_boxes(grid or 1, whole) * mask[..., None],
            region_mask=mask,
        )

    def _read(self, inputs: TowerInputs) -> TowerInputs:
        ids, mask = jnp.asarray(inputs.words), jnp.asarray(inputs.word_mask)
        never_empty = mask.at[:, 0].set(True)  # the mean of no token would not be finite
        states = self._through("text", *self.text.embed(ids, never_empty))
        pooled, tokens = self.text.finish(states, ids, never_empty)
        block = pooled * mask.any(-1, keepdims=True)
        return inputs._replace(vectors=jnp.hstack([inputs.vectors, block]), words=tokens)

    def _through(self, side: str, states: States, bias: Array) -> States:
        tower, count = getattr(self, side), dict(self.tuned)[side]
        for index, layer in enumerate(tower.layers):
            if index == len(tower.layers) - count:  # the backward pass ends here
                states = jax.lax.stop_gradient(states)
            states = _run(tower.through, self.rematerialize, layer, states, bias)
        return states


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run(through: Callable[..., States], rematerialize: bool, *arguments: Any) -> States:
    """Under its own `jit`, a layer is traced once for the whole stack."""
    return (jax.checkpoint(through) if rematerialize else through)(*arguments)
