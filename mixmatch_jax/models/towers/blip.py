"""The ViT of BLIP (Li et al. 2022), whose question encoder reads every one of its tokens."""

from typing import Any, ClassVar

import numpy as np

from mixmatch_jax.models.blueprint import Tensors
from mixmatch_jax.models.towers.base import HubConfig, layer_key_map
from mixmatch_jax.models.towers.picture import PROCESSORS
from mixmatch_jax.models.towers.vit import ClassTokenTower

QKV = ("query", "key", "value")


class BlipPictureTower(ClassTokenTower):
    model_types = ("blip",)
    prefixes = ("vision_model.",)
    key_map: ClassVar[dict[str, str]] = {
        "patches": "embeddings.patch_embedding",
        "first": "embeddings.class_embedding",
        "positions": "embeddings.position_embedding",
        "norm": "post_layernorm",
        **layer_key_map(
            "encoder.layers",
            *("layer_norm1", *(f"self_attn.{part}" for part in QKV), "self_attn.projection"),
            *("layer_norm2", "mlp.fc1", "mlp.fc2"),
        ),
    }
    defaults: ClassVar[HubConfig] = {"patch_size": 16, "image_size": 384, "layer_norm_eps": 1e-5}
    processor_defaults = PROCESSORS["CLIP"] | {"size": 384, "do_center_crop": False}
    default_grid = None

    @classmethod
    def adapt_tensors(cls, tensors: Tensors, config: Any) -> Tensors:
        """Splits the fused projections."""
        return tensors | {
            name.replace(".qkv.", f".{part}."): third
            for name, fused in tensors.items()
            if ".qkv." in name
            for part, third in zip(QKV, np.array_split(fused, 3), strict=True)
        }
