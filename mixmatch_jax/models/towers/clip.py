"""CLIP (Radford et al. 2021). Pooled vectors are projected to a space that both towers share."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from tokenizers import Tokenizer

from mixmatch_jax.models.blueprint import Tensors
from mixmatch_jax.models.layers import Dense, Embedding, LayerNorm, States, mask_bias
from mixmatch_jax.models.towers.base import Encoded, HubConfig, layer_key_map, pre_norm_layers
from mixmatch_jax.models.towers.picture import PROCESSORS, PictureConfig, Pixels
from mixmatch_jax.models.towers.text import Ids, Mask, ReadJson, TextConfig, TextTower
from mixmatch_jax.models.towers.vit import ClassTokenTower

LAYERS = layer_key_map(
    "encoder.layers",
    *("layer_norm1", *(f"self_attn.{part}_proj" for part in ("q", "k", "v", "out"))),
    *("layer_norm2", "mlp.fc1", "mlp.fc2"),
)
TEXT_KEY_MAP = LAYERS | {
    "words": "embeddings.token_embedding",
    "positions": "embeddings.position_embedding",
    "norm": "final_layer_norm",
}
_DEFAULTS: HubConfig = {"layer_norm_eps": 1e-5, "hidden_act": "quick_gelu"}
_UNSET_END_ID = 2  # in old configs this eos_token_id stands for the vocabulary's last token


def _with_zero_biases(tensors: Tensors, *modules: str) -> Tensors:
    """Adds biases for modules that have none in CLIP, since our `Dense` always has one."""
    biases = {f"{m}.bias": np.zeros(len(tensors[f"{m}.weight"]), np.float32) for m in modules}
    return tensors | biases


class ClipPictureTower(ClassTokenTower):
    model_types = ("clip", "clip_vision_model")
    prefixes = ("vision_model.",)
    key_map: ClassVar[dict[str, str]] = LAYERS | {
        "patches": "embeddings.patch_embedding",
        "first": "embeddings.class_embedding",
        "positions": "embeddings.position_embedding",
        "first_norm": "pre_layrnorm",
        "norm": "post_layernorm",
        "projection": "visual_projection",
    }
    defaults: ClassVar[HubConfig] = _DEFAULTS | {"patch_size": 32}
    processor_defaults = PROCESSORS["CLIP"]
    shares_space = True

    def __init__(self, config: PictureConfig, dtype: str) -> None:
        super().__init__(config, dtype)
        width = config.sizes.width
        self.first_norm = LayerNorm(width, config.epsilon)
        self.projection = Dense(width, config.projection_width or width, width=width)

    def embed(self, pixels: Pixels) -> States:
        return self.first_norm(super().embed(pixels))

    def finish(self, states: States) -> Encoded:
        return Encoded(self.projection(self.norm(states[:, 0])), states)

    @classmethod
    def read_config(cls, settings: HubConfig, processor: HubConfig) -> PictureConfig:
        config = super().read_config(settings, processor)
        return dataclasses.replace(config, projection_width=settings.get("projection_dim", 512))

    @classmethod
    def adapt_tensors(cls, tensors: Tensors, config: PictureConfig) -> Tensors:
        first = {"embeddings.class_embedding.weight": tensors["embeddings.class_embedding"][None]}
        return _with_zero_biases(tensors, "embeddings.patch_embedding", "visual_projection") | first


class ProjectedTextTower(TextTower):
    """The modules that the text towers of CLIP and SigLIP have in common."""

    prefixes = ("text_model.",)
    shares_space = True

    def __init__(self, config: TextConfig, dtype: str) -> None:
        width = config.sizes.width
        self.words = Embedding(config.vocab_size, width, padded=False)
        self.positions = Embedding(config.max_positions, width, padded=False)
        self.layers = pre_norm_layers(config, dtype)
        self.norm = LayerNorm(width, config.epsilon)
        self.projection = Dense(width, config.projection_width or width, width=width)


class ClipTextTower(ProjectedTextTower):
    """CLIP's text tower. Attention is causal, and the end-of-text token is pooled."""

    model_types = ("clip", "clip_text_model")
    key_map: ClassVar[dict[str, str]] = TEXT_KEY_MAP | {"projection": "text_projection"}
    defaults: ClassVar[HubConfig] = _DEFAULTS | {
        "hidden_size": 512,
        "intermediate_size": 2048,
        "num_attention_heads": 8,
        "vocab_size": 49_408,
        "max_position_embeddings": 77,
        "pad_token_id": 1,
        "eos_token_id": 49_407,
    }

    def __init__(self, config: TextConfig, dtype: str) -> None:
        super().__init__(config, dtype)
        self.end_id = config.end_id

    def embed(self, ids: Ids, mask: Mask) -> tuple[States, Array]:
        length = ids.shape[1]
        states = self.words(jnp.asarray(ids)) + self.positions(jnp.arange(length))
        return states, mask_bias(jnp.tri(length))

    def finish(self, states: States, ids: Ids, mask: Mask) -> Encoded:
        tokens = self.norm(states)
        # Without an `end_id`, the end-of-text token is the one with the highest id.
        is_end = ids if self.end_id is None else ids == self.end_id
        ends = (mask * is_end).argmax(-1)
        return Encoded(self.projection(tokens[jnp.arange(len(ids)), ends]), tokens)

    @classmethod
    def read_config(cls, settings: HubConfig, read: ReadJson, tokenizer: Tokenizer) -> TextConfig:
        end_id = cls.own_settings(settings)["eos_token_id"]
        return dataclasses.replace(
            super().read_config(settings, read, tokenizer),
            end_id=None if end_id == _UNSET_END_ID else end_id,
            projection_width=settings.get("projection_dim", 512),
        )

    @classmethod
    def adapt_tensors(cls, tensors: Tensors, config: TextConfig) -> Tensors:
        return _with_zero_biases(tensors, "text_projection")
