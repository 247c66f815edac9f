"""Beam search with a key-value cache. One beam is greedy decoding."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from mixmatch_jax.models.gpt2 import Cache, Gpt2

_SPARE_CANDIDATES = 24  # which take the place of those that are refused

Refuses = Callable[[Int[Array, "batch candidates length"]], Bool[Array, "batch candidates"]]


class _Search(NamedTuple):
    """The state of the search. Each text's beams are sorted with the best first."""

    position: Int[Array, ""]
    ids: Int[Array, "batch beams length"]
    scores: Float[Array, "batch beams"]
    lengths: Int[Array, "batch beams"]
    ended: Bool[Array, "batch beams"]
    cache: Cache


def beam_search(
    model: Gpt2,
    steering: Float[Array, "batch width"],
    limits: Int[Array, " batch"],
    refuses: Refuses | None = None,
    *,
    length: int,
    beams: int = 1,
) -> Int[Array, "batch length"]:
    """The best text found under each steering vector, padded with end-of-text tokens.

    Beams are ranked by their mean log-probability per token, since the sum would favour the empty
    text. Text i is cut after `limits[i]` tokens, which must be at most `length`. A candidate
    that `refuses` marks is kept only if there is no other.
    """
    batch, end = len(steering), model.end_of_text
    rows = jnp.arange(batch)[:, None]
    steering = jnp.repeat(steering, beams, axis=0)

    def extend(search: _Search) -> _Search:
        position, last = search.position, search.ids[..., search.position].ravel()
        logits, cache = model.next_logits(last, position, steering, search.cache)
        vocab_size = logits.shape[-1]
        # A beam that has ended can only continue with end-of-text, at no cost.
        gains = jnp.where(
            search.ended[..., None],
            jnp.where(jnp.arange(vocab_size) == end, 0, -jnp.inf),
            jax.nn.log_softmax(logits).reshape(batch, beams, -1),
        )
        scores, lengths = search.scores[..., None] + gains, search.lengths + ~search.ended
        count = min(beams + _SPARE_CANDIDATES, beams * vocab_size) if refuses else beams
        _, best = jax.lax.top_k((scores / lengths[..., None]).reshape(batch, -1), count)
        parents, tokens = jnp.divmod(best, vocab_size)
        ids = search.ids[rows, parents].at[..., position + 1].set(tokens)
        if refuses:
            kept = jnp.argsort(refuses(ids), stable=True)[:, :beams]
            parents, tokens, ids = parents[rows, kept], tokens[rows, kept], ids[rows, kept]
        if beams > 1:
            cache = jax.tree.map(lambda array: array[(beams * rows + parents).ravel()], cache)
        ended = (tokens == end) | (position + 1 >= limits[:, None])
        scores, lengths = scores[rows, parents, tokens], lengths[rows, parents]
        return _Search(position + 1, ids, scores, lengths, ended, cache)

    start = _Search(
        position=jnp.zeros((), int),
        ids=jnp.full((batch, beams, length + 1), end),
        scores=jnp.full((batch, beams), -jnp.inf).at[:, 0].set(0),
        lengths=jnp.zeros((batch, beams), int),
        ended=jnp.zeros((batch, beams), bool),
        cache=model.empty_cache(batch * beams, length),
    )
    return jax.lax.while_loop(lambda search: ~search.ended.all(), extend, start).ids[:, 0, 1:]
