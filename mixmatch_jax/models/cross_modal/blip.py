"""BLIP (Li et al. 2022) for question answering: a ViT, a question encoder and an answer decoder."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int
from tokenizers import Tokenizer

from mixmatch_jax.errors import require
from mixmatch_jax.models.blueprint import Tensors
from mixmatch_jax.models.cross_modal.base import (
    PACKED_TOKENS,
    Answered,
    Answers,
    Context,
    CrossModal,
    CrossModalConfig,
    Subject,
    Tokens,
    Tree,
    bias_of,
    bucket,
)
from mixmatch_jax.models.layers import (
    Attention,
    Dense,
    Embedding,
    FeedForward,
    LayerNorm,
    MaskBias,
    PairBias,
    States,
    gelu,
)
from mixmatch_jax.models.towers.base import QKV, HubConfig, run_stage
from mixmatch_jax.models.towers.blip import BlipPictureTower
from mixmatch_jax.ops import Dropout, next_power_of_two


@dataclasses.dataclass(frozen=True)
class BlipConfig(CrossModalConfig):
    """Answers run from the token `start_id` to `end_id`."""

    max_positions: int
    start_id: int
    end_id: int


class BlipLayer(nnx.Module):
    """BERT's layer, with attention to a context between its two blocks."""

    def __init__(self, config: BlipConfig) -> None:
        sizes = config.sizes
        self.attention = Attention(sizes, config.epsilon)
        self.cross = Attention(sizes, config.epsilon)
        self.feed_forward = FeedForward(sizes, config.epsilon)

    def __call__(
        self, states: States, bias: PairBias, context: States, context_bias: MaskBias
    ) -> States:
        own, off = self.attention, Dropout(0, None)
        states = own.norm(states + own.attend(states, own.memory(states), bias, off))
        states = self.cross(states, context.astype(states.dtype), context_bias, off)
        return self.feed_forward(states, off)


class _Embeddings(nnx.Module):
    def __init__(self, config: BlipConfig, dtype: str) -> None:
        width, self.dtype = config.sizes.width, dtype
        self.words = Embedding(config.vocab_size, width, padded=False)
        self.positions = Embedding(config.max_positions, width, padded=False)
        self.norm = LayerNorm(width, config.epsilon)

    def __call__(
        self, ids: Int[Array, "*batch length"], positions: Int[Array, " length"]
    ) -> States:
        return self.norm(self.words(ids) + self.positions(positions)).astype(self.dtype)


class _Stack(nnx.Module):
    """The question encoder, or the answer decoder. Only their attention masks differ."""

    def __init__(self, config: BlipConfig, dtype: str) -> None:
        self.embeddings = _Embeddings(config, dtype)
        self.layers = nnx.List(BlipLayer(config) for _ in range(config.num_layers))

    def __call__(
        self, ids: np.ndarray, positions: np.ndarray, *attention: Any, depth: int | None = None
    ) -> States:
        states = run_stage(_Embeddings.__call__, self.embeddings, ids, positions)
        for layer in list(self.layers)[:depth]:
            states = run_stage(BlipLayer.__call__, layer, states, *attention)
        return states


class _Head(nnx.Module):
    def __init__(self, config: BlipConfig) -> None:
        width = config.sizes.width
        self.transform = Dense(width, width, width=width)
        self.norm = LayerNorm(width, config.epsilon)
        self.output = Dense(width, config.vocab_size, width=width)

    def __call__(
        self, states: States, tokens: Int[Array, " tokens"]
    ) -> Float[Array, "*batch length tokens"]:
        """The log-probability that each of these tokens comes next."""
        logits = self.output(self.norm(gelu(self.transform(states))).astype(jnp.float32))
        return logits[..., tokens] - jax.nn.logsumexp(logits, -1, keepdims=True)


def _stack_key_map(ours: str, theirs: str) -> dict[str, str]:
    layer = {
        "feed_forward/expand": "intermediate.dense",
        "feed_forward/output": "output.dense",
        "feed_forward/norm": "output.LayerNorm",
    }
    for block, name in (("attention", "attention"), ("cross", "crossattention")):
        layer |= {f"{block}/{part}": f"{name}.self.{part}" for part in QKV}
        layer[f"{block}/output"] = f"{name}.output.dense"
        layer[f"{block}/norm"] = f"{name}.output.LayerNorm"
    return {
        f"{ours}/embeddings/words": f"{theirs}.embeddings.word_embeddings",
        f"{ours}/embeddings/positions": f"{theirs}.embeddings.position_embeddings",
        f"{ours}/embeddings/norm": f"{theirs}.embeddings.LayerNorm",
        **{f"{ours}/layers/#/{a}": f"{theirs}.encoder.layer.#.{b}" for a, b in layer.items()},
    }


class Blip(CrossModal):
    """A context is the question's states. Several pictures are read as one, in no order."""

    model_types = ("blip",)
    prefixes = ()
    picture_tower = BlipPictureTower
    key_map: ClassVar[dict[str, str]] = {
        **{f"pictures/{a}": f"vision_model.{b}" for a, b in BlipPictureTower.key_map.items()},
        **_stack_key_map("encoder", "text_encoder"),
        **_stack_key_map("decoder", "text_decoder.bert"),
        "head/transform": "text_decoder.cls.predictions.transform.dense",
        "head/norm": "text_decoder.cls.predictions.transform.LayerNorm",
        "head/output": "text_decoder.cls.predictions.decoder",
    }
    defaults: ClassVar[HubConfig] = {
        "num_attention_heads": 8,
        "vocab_size": 30_524,
        "max_position_embeddings": 512,
        "bos_token_id": 30_522,
        "sep_token_id": 102,
    }
    supported: ClassVar[dict[str, tuple]] = {"hidden_act": ("gelu",)}
    wordings: ClassVar[dict[str, str]] = {
        "question": "{sentence}",
        "yes or no": "{sentence}",
        "statement": "{sentence}?",
    }

    def __init__(self, config: BlipConfig, dtype: str) -> None:
        self.start_id, self.end_id = config.start_id, config.end_id
        self.max_positions = config.max_positions
        self.pictures = BlipPictureTower(config.picture, dtype)
        self.encoder = _Stack(config, dtype)
        self.decoder = _Stack(config, dtype)
        self.head = _Head(config)

    @staticmethod
    def subjects(pictures: tuple[str, ...], question: str) -> list[Subject]:
        return [Subject(pictures, question)]

    def contexts(
        self,
        tokenizer: Tokenizer,
        tokens: Context,
        questions: Sequence[str],
        depth: int | None = None,
    ) -> Iterator[Context]:
        """Questions are packed side by side, so that they share the pictures' keys and values.

        With a `depth`, the states are those after so many layers.
        """
        # BLIP was trained with the token [ENC] in place of [CLS], which transformers leaves there.
        rows = [[self.start_id + 1, *self._ids(tokenizer, each)] for each in questions]
        passes = np.cumsum(list(map(len, rows))) // PACKED_TOKENS
        for number in np.unique(passes):
            pack = [rows[place] for place in np.flatnonzero(passes == number)]
            size = bucket(sum(map(len, pack)))
            cells = [(n, *pair) for n, row in enumerate(pack, 1) for pair in enumerate(row)]
            owners, positions, ids = np.array(cells + [(0, 0, 0)] * (size - len(cells)), np.int32).T
            bias = bias_of(owners[:, None] == owners)
            states = self.encoder(ids, positions, bias, tokens, np.zeros(1, "f"), depth=depth)
            yield from (np.asarray(states, np.float32)[owners == n + 1] for n in range(len(pack)))

    def spellings(self, tokenizer: Tokenizer, answer: str) -> list[Tokens]:
        return [self._ids(tokenizer, answer)]

    def _ids(self, tokenizer: Tokenizer, text: str) -> list[int]:
        ids = tokenizer.encode(text, add_special_tokens=False).ids
        return [*ids[: self.max_positions - 2], self.end_id]

    def answer(
        self,
        tokenizer: Tokenizer,
        questions: Sequence[str],
        contexts: Sequence[Sequence[Context]],
        answers: Answers,
    ) -> Iterator[Answered]:
        """The states are the first of the question encoder, and the first of the decoder."""
        tree = Tree()
        for prefix in answers.prefixes:  # each adds one node
            tree.add([self.start_id, *prefix])
        ids, positions, bias = (each[(slice(len(tree)),) * each.ndim] for each in tree.packed())
        # Batches are powers of two, which need no padding and few compilations.
        most, left = max(1, PACKED_TOKENS // len(tree)), [own for (own,) in contexts]
        while left:
            size = next_power_of_two(min(most, len(left)) + 1) // 2
            batch, left = left[:size], left[size:]
            lengths = np.array(list(map(len, batch)))
            real = np.arange(next_power_of_two(int(lengths.max()), minimum=16)) < lengths[:, None]
            padded = np.zeros((*real.shape, batch[0].shape[1]), np.float32)
            padded[real] = np.concatenate(batch)
            states = self.decoder(np.tile(ids, (size, 1)), positions, bias, padded, bias_of(real))
            of_tokens = np.asarray(run_stage(_Head.__call__, self.head, states, answers.tokens))
            firsts = np.stack([padded[:, 0], np.asarray(states, np.float32)[:, 0]], 1)
            yield from map(Answered, firsts, map(answers.log_probabilities, of_tokens))

    @staticmethod
    def operations(config: CrossModalConfig) -> tuple[float, float]:
        width, tokens = config.sizes.width, 1 + config.picture.patches_per_side**2
        of_picture = 4 * tokens * width**2
        of_token = 2 * width * (6 * width + 2 * config.sizes.mlp_width + 2 * tokens)
        return config.num_layers * of_picture, config.num_layers * of_token

    @classmethod
    def read_config(cls, settings: HubConfig, processor: HubConfig) -> BlipConfig:
        kinds = settings.get("architectures") or ["BlipForQuestionAnswering"]
        require(
            "BlipForQuestionAnswering" in kinds,
            f"The checkpoint is a {kinds[0]}, which cannot answer questions; use one such as "
            "Salesforce/blip-vqa-base.",
        )
        own = cls.own_settings(settings)
        return BlipConfig(
            **cls.common_fields(settings, processor, own["layer_norm_eps"]),
            max_positions=own["max_position_embeddings"],
            start_id=own["bos_token_id"],
            end_id=own["sep_token_id"],
        )

    @classmethod
    def adapt_tensors(cls, tensors: Tensors, config: BlipConfig) -> Tensors:
        """Also restores the tied weights of the head."""
        head = "text_decoder.cls.predictions"
        tied = {
            f"{head}.decoder.weight": "text_decoder.bert.embeddings.word_embeddings.weight",
            f"{head}.decoder.bias": f"{head}.bias",
        }
        restored = {a: tensors[b] for a, b in tied.items() if a not in tensors}
        return BlipPictureTower.adapt_tensors(tensors, config.picture) | restored
