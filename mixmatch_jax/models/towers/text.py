"""The base of all text towers: tokenizing, padding, and the stack of layers."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Array, Bool, Int
from tokenizers import Tokenizer

from mixmatch_jax.batch import AnyArray
from mixmatch_jax.errors import require
from mixmatch_jax.models.config import FamilyConfig, LayerSizes
from mixmatch_jax.models.layers import States
from mixmatch_jax.models.towers.base import (
    Encoded,
    HubConfig,
    Tower,
    run_stage,
    transformer_fields,
)
from mixmatch_jax.ops import next_power_of_two

Ids = Int[AnyArray, "batch tokens"]
Mask = Bool[AnyArray, "batch tokens"]
ReadJson = Callable[[str], Any]
"""Gives the content of a file in the checkpoint's folder, which is empty if the file is absent."""

SENTENCE_SETTINGS = "config_sentence_transformers.json"
_SHORTEST_BUCKET = 16


@dataclasses.dataclass(frozen=True)
class TextConfig(FamilyConfig):
    """A text tower's sizes and preprocessing.

    Attributes:
        max_tokens: the length at which sentences are truncated.
        end_id: for CLIP, the id of the token that is pooled. Unset, the sentence's highest id.
        fixed_length: whether every sentence must be padded to `max_tokens`.
        pooling: "mean", "max" or "cls" for BERT's family. The other families pool in one way only.
        normalize: whether the pooled vector is scaled to length 1.
        lowercase: whether sentences are lower-cased before the tokenizer sees them.
        projection_width: the pooled vector's length, if it differs from the layers' width.
        prompt: the text that goes before every sentence.
        unpooled_tokens: how many leading tokens the pooling leaves out, as they are the prompt's.
        cuts_start: whether a sentence that is too long loses its start, in place of its end.
    """

    family: ClassVar[str] = "a text tower"

    sizes: LayerSizes
    num_layers: int
    epsilon: float
    activation: str
    model_type: str
    vocab_size: int
    max_positions: int
    max_tokens: int
    pad_id: int
    end_id: int | None = None
    num_segments: int = 0
    fixed_length: bool = False
    pooling: str | None = None
    normalize: bool = False
    lowercase: bool = False
    projection_width: int | None = None
    prompt: str = ""
    unpooled_tokens: int = 0
    cuts_start: bool = False

    def token_ids(self, tokenizer: Tokenizer, sentence: str) -> list[int]:
        """A sentence's ids. The tower's tokenizer is set up to truncate at `max_tokens`."""
        text = self.prompt + sentence
        return tokenizer.encode(text.lower() if self.lowercase else text).ids

    def bucket(self, length: int) -> int:
        """The length to pad to. There are few, since each one costs a compilation."""
        if self.fixed_length:
            return self.max_tokens
        return min(self.max_tokens, next_power_of_two(length, minimum=_SHORTEST_BUCKET))

    def padded(self, rows: Sequence[Sequence[int]]) -> tuple[Ids, Mask]:
        lengths = np.array([len(row) for row in rows])
        mask = np.arange(self.bucket(int(lengths.max()))) < lengths[:, None]
        ids = np.full(mask.shape, self.pad_id, np.int32)
        ids[mask] = np.concatenate(rows)
        return ids, mask


class TextTower(Tower):
    """A text transformer. A family defines `embed`, `finish` and its key map."""

    section = "text_config"
    embedding_parts: ClassVar[tuple[str, ...]] = ("words", "positions")
    layers: Any

    def __call__(self, ids: Ids, mask: Mask) -> Encoded:
        states, bias = run_stage(type(self).embed, self, ids, mask)
        for layer in self.layers:
            states = run_stage(self.apply_layer, layer, states, bias)
        return run_stage(type(self).finish, self, states, ids, mask)

    @abc.abstractmethod
    def embed(self, ids: Ids, mask: Mask) -> tuple[States, Array]:
        """The first layer's input, and the bias that masks attention in every layer."""

    @abc.abstractmethod
    def finish(self, states: States, ids: Ids, mask: Mask) -> Encoded:
        """The pooled vector and the token vectors, from the last layer's output."""

    @classmethod
    def read_config(cls, settings: HubConfig, read: ReadJson, tokenizer: Tokenizer) -> TextConfig:
        """Builds the config from config.json, and any other files that the family reads."""
        own, tokenizing = cls.own_settings(settings), read("tokenizer_config.json")
        limits = own["max_position_embeddings"], tokenizing.get("model_max_length")
        return TextConfig(
            **transformer_fields(own),
            model_type=settings["model_type"],
            vocab_size=own["vocab_size"],
            max_positions=own["max_position_embeddings"],
            max_tokens=int(min(filter(None, limits))),
            pad_id=own["pad_token_id"] or 0,
            prompt=_default_prompt(read(SENTENCE_SETTINGS)),
            cuts_start=tokenizing.get("truncation_side") == "left",
        )

    @classmethod
    def sentencepiece_tokenizer(cls, spiece: bytes, read: ReadJson) -> Tokenizer | None:
        """The tokenizer built from spiece.model, or None if the family uses tokenizer.json."""
        return None


def _default_prompt(settings: HubConfig) -> str:
    """The prompt that sentence-transformers puts before a sentence unless it is given another."""
    name, prompts = settings.get("default_prompt_name"), settings.get("prompts") or {}
    require(
        not name or name in prompts,
        f"The checkpoint's default_prompt_name is {name!r}, which is not among its prompts; "
        f"correct its {SENTENCE_SETTINGS}.",
    )
    return prompts.get(name) or ""
