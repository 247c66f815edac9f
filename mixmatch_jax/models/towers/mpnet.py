"""MPNet (Song et al. 2020), which is RoBERTa with a learned bias for each relative position."""

import dataclasses
import math
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int
from tokenizers import Tokenizer

from mixmatch_jax.models.blueprint import Tensors
from mixmatch_jax.models.layers import Embedding, States, split_heads, weighted_values
from mixmatch_jax.models.products import product
from mixmatch_jax.models.towers.base import HubConfig, layer_key_map
from mixmatch_jax.models.towers.bert import BertTower
from mixmatch_jax.models.towers.text import Ids, Mask, ReadJson, TextConfig
from mixmatch_jax.ops import Dropout

_BUCKETS, _FARTHEST = 32, 128


class MpnetTower(BertTower):
    model_types = ("mpnet",)
    prefixes = ("mpnet.",)
    key_map: ClassVar[dict[str, str]] = BertTower.key_map | {
        "offsets": "encoder.relative_attention_bias",
        **layer_key_map(
            "encoder.layer",
            *("attention.LayerNorm", *(f"attention.attn.{part}" for part in "qkvo")),
            *("output.LayerNorm", "intermediate.dense", "output.dense"),
        ),
    }
    embedding_parts = (*BertTower.embedding_parts, "offsets")
    supported: ClassVar[dict[str, tuple]] = BertTower.supported | {
        "relative_attention_num_buckets": (_BUCKETS,)
    }

    def __init__(self, config: TextConfig, dtype: str) -> None:
        super().__init__(config, dtype)
        self.offsets = Embedding(_BUCKETS, config.sizes.num_heads, padded=False)

    def embed(self, ids: Ids, mask: Mask) -> tuple[States, Array]:
        """The bias has the axes batch, heads, queries and keys."""
        states, bias = super().embed(ids, mask)
        offsets = self.offsets(jnp.asarray(_buckets(ids.shape[1])))
        return states, bias[:, None, None] + offsets.transpose(2, 0, 1)

    @staticmethod
    def apply_layer(layer: Any, states: States, bias: Array) -> States:
        attention, off = layer.attention, Dropout(0, None)
        keys, values = attention.memory(states)
        queries = split_heads(attention.query(states), attention.num_heads)
        scores = product(queries, keys, transposed=True) / math.sqrt(queries.shape[-1])
        attended = weighted_values(scores + bias, jnp.zeros((1, 1)), values, off)
        return layer.feed_forward(attention.norm(states + attention.output(attended)), off)

    @classmethod
    def read_config(cls, settings: HubConfig, read: ReadJson, tokenizer: Tokenizer) -> TextConfig:
        return dataclasses.replace(super().read_config(settings, read, tokenizer), num_segments=1)

    @classmethod
    def adapt_tensors(cls, tensors: Tensors, config: TextConfig) -> Tensors:
        """It has no segments, which is the same as one whose embedding is zero."""
        zero = np.zeros((1, config.sizes.width), np.float32)
        return tensors | {"embeddings.token_type_embeddings.weight": zero}


def _buckets(length: int) -> Int[np.ndarray, "queries keys"]:
    """Each direction has half of the buckets. Near keys have one each, and far ones share them."""
    offsets = np.arange(length) - np.arange(length)[:, None]
    half, near = _BUCKETS // 2, _BUCKETS // 4
    distance = np.abs(offsets)
    far = near + np.log2(np.maximum(distance, near) / near) / np.log2(_FARTHEST / near) * near
    return half * (offsets > 0) + np.where(
        distance < near, distance, far.astype(int).clip(0, half - 1)
    )
