"""A frozen GPT-2 on one device, for scoring sentences and decoding them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int
from tokenizers import Tokenizer

from mixmatch_jax.batch import PADDING, Packed
from mixmatch_jax.data.batching.packing import Ids, assign_to_rows, packed_row
from mixmatch_jax.latent.decoding import beam_search
from mixmatch_jax.latent.measure import loops
from mixmatch_jax.models.blueprint import Weights
from mixmatch_jax.models.config import Compute
from mixmatch_jax.models.gpt2 import Gpt2, Gpt2Config
from mixmatch_jax.runtime.progress import progress_bar
from mixmatch_jax.runtime.sharding import Sharding
from mixmatch_jax.weights.saved_model import SavedModel

ROW_LENGTH = 256
_DECODED_AT_ONCE = 64


class Decoded(NamedTuple):
    """A decoded text. `cut` is true if it reached its length limit before end-of-text."""

    text: str
    cut: bool


class Surprisal(NamedTuple):
    """A text's summed negative log-likelihood and its length, both without end-of-text."""

    nats: float
    tokens: int


def perplexity(surprisals: Sequence[Surprisal]) -> float | None:
    tokens = sum(each.tokens for each in surprisals)
    return math.exp(sum(each.nats for each in surprisals) / tokens) if tokens else None


def framed_ids(model: SavedModel[Gpt2Config], sentences: Sequence[str]) -> list[Ids]:
    """Each sentence's token ids, with an end-of-text token before and after them."""
    tokenizer, end = model.required_tokenizer(), model.config.end_of_text
    tokenizer.encode_special_tokens = True  # so that "<|endoftext|>" in a sentence is only text
    encodings = tokenizer.encode_batch(list(sentences), add_special_tokens=False)
    return [[end, *encoding.ids, end] for encoding in encodings]


class LanguageModel:
    """GPT-2 for inference. It moves the weights to the device, so they are held only once."""

    def __init__(self, model: SavedModel[Gpt2Config], dtype: str = "float32") -> None:
        self.saved, self.config = model, model.config
        self.tokenizer: Tokenizer = model.required_tokenizer()
        self.sharding = Sharding(devices=jax.local_devices()[:1])
        self.weights = self.sharding.move(model.weights)
        self.blueprint = Gpt2.blueprint(model.config, Compute(dtype, dropout=0))
        self._token_losses = self.sharding.jit(self._losses)
        self._search = self.sharding.jit(self._searched, static_argnums=(4, 5))
        self._bags = self.sharding.jit(self._bags_of_words)

    def surprisals(self, sentences: Sequence[str]) -> list[Surprisal]:
        texts = [ids[:-1] for ids in framed_ids(self.saved, sentences)]
        counts = np.array([len(ids) - 1 for ids in texts])
        length = min(ROW_LENGTH, self.config.max_positions)
        losses = [np.zeros(1)]
        packed = assign_to_rows(texts, length)
        for row in progress_bar(packed, "score", unit=" rows", leave=False, delay=5):
            text = packed_row(row, length)
            each = np.asarray(self._token_losses(self.weights, text), float)
            losses.append(each[text.sentences != PADDING])
        totals = np.diff(np.concatenate(losses).cumsum()[[0, *counts.cumsum()]])
        return list(map(Surprisal, totals.tolist(), counts.tolist()))

    def origin(self, ids: Ids) -> Float[np.ndarray, " width"]:
        """What a text's latent is added to: its bag of words, if the model is steered."""
        if not self.config.steered:
            return np.zeros(self.config.sizes.width, np.float32)
        return np.asarray(self._bags(self.weights, packed_row([ids], ROW_LENGTH)))[0]

    def decode(
        self,
        steering: Float[np.ndarray, "texts width"],
        limits: Int[np.ndarray, " texts"],
        guarded: Bool[np.ndarray, " texts"],
        beams: int = 1,
    ) -> list[Decoded]:
        """The text generated with each steering vector added to all input embeddings.

        Text i is cut after `limits[i]` tokens, and is kept from looping if `guarded[i]`.
        """
        limits = np.minimum(limits, self.config.max_positions)
        length = 16 * math.ceil(limits.max() / 16)  # rounded up, so that few shapes are compiled
        size = min(len(limits), max(1, _DECODED_AT_ONCE // beams))
        by_limit = np.argsort(limits, kind="stable")
        decoded = {}
        batches = np.pad(by_limit, (0, -len(limits) % size), "edge").reshape(-1, size)
        for rows in progress_bar(batches, "decode", unit=" batches", leave=False, delay=5):
            each = steering[rows], limits[rows], guarded[rows]
            written = self._search(self.weights, *each, length, beams)
            for row, ids in zip(rows, written.tolist(), strict=True):
                count = [*ids, self.config.end_of_text].index(self.config.end_of_text)
                text = self.tokenizer.decode(ids[:count])
                decoded[row] = Decoded(text, cut=count == int(limits[row]))
        return [decoded[row] for row in range(len(limits))]

    def _bags_of_words(self, weights: Weights, text: Packed) -> Float[Array, "tokens width"]:
        return self.blueprint.bind(weights).bags_of_words(text)

    def _losses(self, weights: Weights, text: Packed) -> Float[Array, " tokens"]:
        logits = self.blueprint.bind(weights)(text)
        return optax.softmax_cross_entropy_with_integer_labels(logits, text.targets)

    def _searched(
        self,
        weights: Weights,
        steering: Float[Array, "batch width"],
        limits: Int[Array, " batch"],
        guarded: Bool[Array, " batch"],
        length: int,
        beams: int,
    ) -> Int[Array, "batch length"]:
        model = self.blueprint.bind(weights)

        def refuses(ids: Array) -> Array:
            shape = jax.ShapeDtypeStruct(ids.shape[:-1], bool)
            return jax.pure_callback(self._loop, shape, ids) & guarded[:, None]

        return beam_search(model, steering, limits, refuses, length=length, beams=beams)

    def _loop(self, ids: Int[Array, "*texts length"]) -> Bool[np.ndarray, "*texts"]:
        """Runs on the host, since a loop is one of words, however they are split into tokens."""
        rows, end = np.asarray(ids).reshape(-1, ids.shape[-1]), self.config.end_of_text
        texts = (self.tokenizer.decode(row[row != end].tolist()) for row in rows)
        return np.reshape(list(map(loops, texts)), ids.shape[:-1])
