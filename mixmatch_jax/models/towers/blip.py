"""The ViT of BLIP (Li et al. 2022), whose question encoder reads every one of its tokens."""

from typing import Any, ClassVar

from mixmatch_jax.models.blueprint import Tensors
from mixmatch_jax.models.towers.base import QKV, HubConfig, layer_key_map, split_qkv
from mixmatch_jax.models.towers.picture import PROCESSORS
from mixmatch_jax.models.towers.vit import ClassTokenTower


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
        for name in [name for name in tensors if ".qkv." in name]:
            tensors |= split_qkv(name.replace(".qkv.", ".{}."), tensors.pop(name))
        return tensors
