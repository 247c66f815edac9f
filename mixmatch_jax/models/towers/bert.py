"""BERT, RoBERTa and XLM-R, with the pooling that sentence-transformers gives them.

A checkpoint that names no pooling is pooled by the mean, as sentence-transformers does too.
"""

import dataclasses
from typing import Any, ClassVar

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array
from tokenizers import Tokenizer

from mixmatch_jax.errors import require
from mixmatch_jax.models.layers import (
    Embedding,
    LayerNorm,
    States,
    TransformerLayer,
    mask_bias,
)
from mixmatch_jax.models.towers.base import Encoded, HubConfig, layer_key_map, require_settings
from mixmatch_jax.models.towers.text import (
    SENTENCE_SETTINGS,
    Ids,
    Mask,
    ReadJson,
    TextConfig,
    TextTower,
)
from mixmatch_jax.ops import Dropout

_POOLINGS = {"mean_tokens": "mean", "max_tokens": "max", "cls_token": "cls"}


class BertTower(TextTower):
    model_types: ClassVar[tuple[str, ...]] = ("bert", "roberta", "xlm-roberta")
    prefixes: ClassVar[tuple[str, ...]] = ("bert.", "roberta.")
    key_map: ClassVar[dict[str, str]] = {
        "words": "embeddings.word_embeddings",
        "positions": "embeddings.position_embeddings",
        "segments": "embeddings.token_type_embeddings",
        "norm": "embeddings.LayerNorm",
        **layer_key_map(
            "encoder.layer",
            "attention.output.LayerNorm",
            *(f"attention.self.{part}" for part in ("query", "key", "value")),
            *("attention.output.dense", "output.LayerNorm", "intermediate.dense", "output.dense"),
        ),
    }
    embedding_parts: ClassVar[tuple[str, ...]] = ("words", "positions", "segments", "norm")
    defaults: ClassVar[HubConfig] = {"max_position_embeddings": 512}
    supported: ClassVar[dict[str, tuple]] = {
        "hidden_act": ("gelu",),
        "position_embedding_type": ("absolute",),
        "is_decoder": (False,),
    }

    def __init__(self, config: TextConfig, dtype: str) -> None:
        width = config.sizes.width
        self.dtype, self.pooling, self.normalize = dtype, config.pooling, config.normalize
        self.unpooled_tokens, self.pooled_width = config.unpooled_tokens, config.projection_width
        self.first_position = _first_position(config)
        self.words = Embedding(config.vocab_size, width, padded=False)
        self.positions = Embedding(config.max_positions, width, padded=False)
        self.segments = Embedding(config.num_segments, width, padded=False)
        self.norm = LayerNorm(width, config.epsilon)
        self.layers = nnx.List(
            TransformerLayer(config.sizes, config.epsilon) for _ in range(config.num_layers)
        )

    def embed(self, ids: Ids, mask: Mask) -> tuple[States, Array]:
        positions = self.positions(self.first_position + jnp.arange(ids.shape[1]))
        states = self.words(jnp.asarray(ids)) + positions + self.segments(jnp.zeros(1, int))
        return self.norm(states).astype(self.dtype), mask_bias(jnp.asarray(mask, jnp.float32))

    @staticmethod
    def apply_layer(layer: Any, states: States, bias: Array) -> States:
        return layer(states, bias, Dropout(0, None))

    def finish(self, states: States, ids: Ids, mask: Mask) -> Encoded:
        tokens = states.astype(jnp.float32)
        first = jnp.minimum(self.unpooled_tokens, mask.sum(1) - 1)  # at least one token is pooled
        real = (mask & (jnp.arange(mask.shape[1]) >= first[:, None]))[..., None]
        if self.pooling == "cls":
            pooled = tokens[jnp.arange(len(tokens)), first]
        elif self.pooling == "max":
            pooled = tokens.max(1, where=real, initial=-jnp.inf)
        else:
            pooled = tokens.mean(1, where=real)
        if self.normalize:
            pooled /= jnp.maximum(jnp.linalg.norm(pooled, axis=-1, keepdims=True), 1e-12)
        return Encoded(pooled[:, : self.pooled_width], tokens)

    @classmethod
    def read_config(cls, settings: HubConfig, read: ReadJson, tokenizer: Tokenizer) -> TextConfig:
        padding = {"pad_token_id": 0 if settings["model_type"] == "bert" else 1}
        config = super().read_config(padding | settings, read, tokenizer)
        modules = {each["type"].rpartition(".")[2]: each["path"] for each in read("modules.json")}
        others = modules.keys() - {"Transformer", "Pooling", "Normalize"}
        require(
            not others,
            f"The checkpoint has a {' and a '.join(sorted(others))} module, and only its "
            "transformer, pooling and normalisation can be used here; choose another model.",
        )
        pooling = read(f"{modules['Pooling']}/config.json") if "Pooling" in modules else {}
        files = (f"sentence_{kind}_config.json" for kind in BertTower.model_types)
        sentences: HubConfig = next(filter(None, map(read, files)), {})
        longest = config.max_positions - _first_position(config)
        kept_width = read(SENTENCE_SETTINGS).get("truncate_dim")
        config = dataclasses.replace(
            config,
            max_tokens=int(min(longest, sentences.get("max_seq_length") or config.max_tokens)),
            num_segments=settings.get("type_vocab_size", 2),
            pooling=_pooling(pooling) if "Pooling" in modules else "mean",
            normalize="Normalize" in modules,
            lowercase=sentences.get("do_lower_case", False),
            projection_width=kept_width and min(kept_width, config.sizes.width),
        )
        if not config.prompt or pooling.get("include_prompt", True):
            return config
        # The prompt's own ids end with the closing token, which is pooled with the sentence.
        return dataclasses.replace(config, unpooled_tokens=len(config.token_ids(tokenizer, "")) - 1)


def _first_position(config: TextConfig) -> int:
    """The first token's position. All but BERT reserve the lower ones for padding."""
    return 0 if config.model_type == "bert" else config.pad_id + 1


def _pooling(settings: HubConfig) -> str:
    """The pooling mode, which sentence-transformers saves as one name or as boolean flags."""
    if "pooling_mode" not in settings:
        flags = [name for name, on in settings.items() if on is True and "_mode_" in name]
        names = [name.removeprefix("pooling_mode_") for name in flags]
        settings = {"pooling_mode": " and ".join(_POOLINGS.get(name, name) for name in names)}
    require_settings(settings, {"pooling_mode": tuple(_POOLINGS.values())})
    return settings["pooling_mode"]
