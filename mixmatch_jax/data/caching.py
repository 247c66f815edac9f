"""Encoding only the items that the cache lacks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

import numpy as np
from jaxtyping import Float
from tqdm.auto import tqdm

from mixmatch_jax.data.vector_cache import VectorCache
from mixmatch_jax.errors import require
from mixmatch_jax.models.extractor import Extractor

_FEWEST_FOR_A_BAR = 32

Item = TypeVar("Item")
Features = Float[np.ndarray, "regions width"]


def cached(
    extractor: Extractor,
    items: Mapping[str, Item],
    compute: Callable[[Mapping[str, Item]], Iterable[tuple[str, Features]]],
    width: int,
    cache: VectorCache | None,
    *,
    noun: str | None,
) -> Iterator[tuple[str, Features]]:
    """Each item's features under its key, in no fixed order. `noun` titles a progress bar."""
    new = {}
    for key, item in items.items():
        if cache and (values := cache.read(extractor, key)) is not None:
            yield key, values.reshape(-1, width)
        else:
            new[key] = item
    computed = compute(new)
    if len(new) > _FEWEST_FOR_A_BAR and noun:
        title = f"{noun}, {extractor.name.rpartition('/')[2]}"
        computed = tqdm(computed, title, len(new), unit="", delay=2, mininterval=1)
    for key, features in computed:
        require(
            np.isfinite(features).all(),
            f"{extractor.name} gave values that are not finite; check its weights.",
        )
        if cache:
            cache.write(extractor, key, features)
        yield key, features
    if cache:
        cache.trim()
