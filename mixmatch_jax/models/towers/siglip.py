"""SigLIP (Zhai et al. 2023), whose picture and text vectors share a space."""

import dataclasses
import re
import string
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array
from sentencepiece import sentencepiece_model_pb2
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

from mixmatch_jax.errors import UserError
from mixmatch_jax.models.blueprint import Tensors
from mixmatch_jax.models.layers import Attention, Embedding, FeedForward, States
from mixmatch_jax.models.towers.base import (
    ACTIVATIONS,
    QKV,
    Encoded,
    HubConfig,
    require_settings,
    split_qkv,
)
from mixmatch_jax.models.towers.clip import LAYERS, TEXT_KEY_MAP, ProjectedTextTower
from mixmatch_jax.models.towers.picture import PROCESSORS, PictureConfig, PictureTower, Pixels
from mixmatch_jax.models.towers.text import Ids, Mask, ReadJson, TextConfig
from mixmatch_jax.ops import Dropout

_DEFAULTS: HubConfig = {"layer_norm_eps": 1e-6, "hidden_act": "gelu_pytorch_tanh"}


class SiglipPictureTower(PictureTower):
    """SigLIP's picture tower, which pools by attention from a learned query."""

    model_types = ("siglip", "siglip_vision_model")
    prefixes = ("vision_model.",)
    key_map: ClassVar[dict[str, str]] = LAYERS | {
        "patches": "embeddings.patch_embedding",
        "positions": "embeddings.position_embedding",
        "attention/norm": "post_layernorm",
        "probe": "head.probe",
        **{f"attention/{part}": f"head.attention.{part}" for part in QKV},
        "attention/output": "head.attention.out_proj",
        "feed_forward/norm": "head.layernorm",
        "feed_forward/expand": "head.mlp.fc1",
        "feed_forward/output": "head.mlp.fc2",
    }
    defaults: ClassVar[HubConfig] = _DEFAULTS | {"patch_size": 16}
    supported: ClassVar[dict[str, tuple]] = {"vision_use_head": (True,)}
    processor_defaults = PROCESSORS["Siglip"]
    shares_space = True

    def __init__(self, config: PictureConfig, dtype: str) -> None:
        super().__init__(config, dtype)
        self.activation = ACTIVATIONS[config.activation]
        self.positions = Embedding(self.side**2, config.sizes.width, padded=False)
        self.probe = Embedding(1, config.sizes.width, padded=False)
        self.attention = Attention(config.sizes, config.epsilon)
        self.feed_forward = FeedForward(config.sizes, config.epsilon)

    def embed(self, pixels: Pixels) -> States:
        return self.embedded_patches(pixels) + self.positions.table[...]

    def finish(self, states: States) -> Encoded:
        # The attention block's norm holds the checkpoint's final LayerNorm of the tokens.
        tokens, mlp = self.attention.norm(states), self.feed_forward
        probe = self.probe(jnp.zeros((len(states), 1), int)).astype(self.dtype)
        memory = self.attention.memory(tokens.astype(self.dtype))
        pooled = self.attention.attend(probe, memory, jnp.zeros((1, 1)), Dropout(0, None))
        pooled = pooled[:, 0].astype(jnp.float32)
        return Encoded(pooled + mlp.output(self.activation(mlp.expand(mlp.norm(pooled)))), tokens)

    @classmethod
    def adapt_tensors(cls, tensors: Tensors, config: PictureConfig) -> Tensors:
        """Splits the pooling attention's fused projection into query, key and value."""
        for leaf in ("weight", "bias"):
            fused = tensors[f"head.attention.in_proj_{leaf}"]
            tensors |= split_qkv("head.attention.{}." + leaf, fused)
        return tensors


class SiglipTextTower(ProjectedTextTower):
    """SigLIP's text tower. It was trained without a padding mask, and pools the last position."""

    model_types = ("siglip", "siglip_text_model")
    key_map: ClassVar[dict[str, str]] = TEXT_KEY_MAP | {"projection": "head"}
    defaults: ClassVar[HubConfig] = _DEFAULTS | {
        "vocab_size": 32_000,
        "max_position_embeddings": 64,
        "pad_token_id": 1,
    }

    def embed(self, ids: Ids, mask: Mask) -> tuple[States, Array]:
        positions = self.positions.table[: ids.shape[1]]
        return self.words(jnp.asarray(ids)) + positions, jnp.zeros((1, 1))

    def finish(self, states: States, ids: Ids, mask: Mask) -> Encoded:
        tokens = self.norm(states)
        return Encoded(self.projection(tokens[:, -1]), tokens)

    @classmethod
    def read_config(cls, settings: HubConfig, read: ReadJson, tokenizer: Tokenizer) -> TextConfig:
        config = super().read_config(settings, read, tokenizer)
        tokenizing = read("tokenizer_config.json")
        require_settings(tokenizing, {"padding_side": ("right",)})
        # Nothing masks the padding, so its id matters, and config.json rarely gives the right one.
        padding = _special_token(read, "pad_token")
        padding = padding or (read("tokenizer.json").get("padding") or {}).get("pad_token")
        is_siglips_own = tokenizing.get("tokenizer_class", "Siglip").startswith("Siglip")
        return dataclasses.replace(
            config,
            pad_id=_id_of(padding, tokenizer) if padding else config.pad_id,
            fixed_length=True,
            lowercase=tokenizing.get("do_lower_case", is_siglips_own),
            projection_width=cls.own_settings(settings).get("projection_size"),
        )

    @classmethod
    def sentencepiece_tokenizer(cls, spiece: bytes, read: ReadJson) -> Tokenizer:
        """Builds SigLIP's tokenizer, which removes all punctuation.

        The Hub's tokenizer.json is not used, since it keeps "/", "<" and ">".
        """
        proto = sentencepiece_model_pb2.ModelProto.FromString(spiece)  # type: ignore[attr-defined]
        pieces = [(each.piece, each.score) for each in proto.pieces]
        spec = proto.trainer_spec
        tokenizer = Tokenizer(models.Unigram(pieces, spec.unk_id, spec.byte_fallback))
        charsmap = proto.normalizer_spec.precompiled_charsmap
        tokenizer.normalizer = normalizers.Sequence(
            [
                normalizers.Replace(Regex(f"[{re.escape(string.punctuation)}]"), ""),
                *([normalizers.Precompiled(charsmap)] if charsmap else []),
                normalizers.Replace(Regex(r"\s+"), " "),
                normalizers.Strip(),
            ]
        )
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        end = _special_token(read, "eos_token") or "</s>"
        tokenizer.post_processor = processors.TemplateProcessing(
            f"$A {end}", special_tokens=[(end, _id_of(end, tokenizer))]
        )
        return tokenizer


def _special_token(read: ReadJson, role: str) -> str | None:
    """The token that the tokenizer's files give a role such as "pad_token", if they name one."""
    for file in ("tokenizer_config.json", "special_tokens_map.json"):
        if token := read(file).get(role):
            return token["content"] if isinstance(token, dict) else token
    return None


def _id_of(token: str, tokenizer: Tokenizer) -> int:
    found = tokenizer.token_to_id(token)
    if found is None:
        raise UserError(
            f"The checkpoint names the special token {token!r}, which its vocabulary lacks; save "
            "the tokenizer that it was made with."
        )
    return found
