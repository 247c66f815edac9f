"""ViT (Dosovitskiy et al. 2021), and its class token, which CLIP and DINOv2 also have."""

from typing import ClassVar

import jax.numpy as jnp

from mixmatch_jax.models.layers import Embedding, LayerNorm, States
from mixmatch_jax.models.towers.base import Encoded, HubConfig, layer_key_map
from mixmatch_jax.models.towers.picture import PROCESSORS, PictureConfig, PictureTower, Pixels

ATTENTION = (
    *(f"attention.attention.{part}" for part in ("query", "key", "value")),
    "attention.output.dense",
)
"""PyTorch's names of the query, key, value and output projections."""


class ClassTokenTower(PictureTower):
    """A tower that puts a learned token before the patches, and pools its last state."""

    def __init__(self, config: PictureConfig, dtype: str) -> None:
        super().__init__(config, dtype)
        width = config.sizes.width
        self.first = Embedding(1, width, padded=False)
        self.positions = Embedding(1 + self.side**2, width, padded=False)
        self.norm = LayerNorm(width, config.epsilon)

    def embed(self, pixels: Pixels) -> States:
        first = self.first(jnp.zeros((len(pixels), 1), int))
        states = jnp.concatenate([first, self.embedded_patches(pixels)], axis=1)
        return states + self.positions.table[...]

    def finish(self, states: States) -> Encoded:
        tokens = self.norm(states)
        return Encoded(tokens[:, 0], tokens)


class VitTower(ClassTokenTower):
    model_types = ("vit",)
    prefixes = ("vit.",)
    key_map: ClassVar[dict[str, str]] = {
        "patches": "embeddings.patch_embeddings.projection",
        "first": "embeddings.cls_token",
        "positions": "embeddings.position_embeddings",
        "norm": "layernorm",
        **layer_key_map(
            "encoder.layer",
            *("layernorm_before", *ATTENTION),
            *("layernorm_after", "intermediate.dense", "output.dense"),
        ),
    }
    defaults: ClassVar[HubConfig] = {"patch_size": 16}
    processor_defaults = PROCESSORS["ViT"]
    default_grid = 7
    grid_has_whole_picture = False  # stored features of this family have no such region
