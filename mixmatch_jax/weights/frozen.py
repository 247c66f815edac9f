"""A frozen model's weights, rounded for inference, and a cache that spares converting them."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy
from etils import epath

from mixmatch_jax.digests import checksum, digest
from mixmatch_jax.models.blueprint import Weights
from mixmatch_jax.models.int8 import Int8Kernel
from mixmatch_jax.runtime import folders
from mixmatch_jax.runtime.precision import float_precision
from mixmatch_jax.weights.hub import Repository

Arrays = dict[str, np.ndarray]
_SCALES = "/scales"
_FORMAT = 1
"""Raise it after any change to how weights are converted or rounded."""


class FrozenWeights:
    """A checkpoint's weights, which are read only if the cache lacks what is wanted of them.

    Args:
        read: gives them in float32.
        cache: a folder for this checkpoint alone. Unset, nothing is kept.
        stamp: changes with the checkpoint's files, which outdates what is kept.
    """

    def __init__(
        self, read: Callable[[], Weights], cache: Path | None = None, stamp: str = ""
    ) -> None:
        self.exact, self._cache, self._stamp = functools.cache(read), cache, stamp

    @classmethod
    def of(cls, repository: Repository, read: Callable[[], Weights], how: Any) -> "FrozenWeights":
        """`how` is a JSON value that tells apart the ways to read one checkpoint.

        Only a Hub commit is cached. A user's own folders may change often, and fill the disk.
        """
        if not repository.revision:
            return cls(read)
        folder = folders.user_cache("weights") / digest([repository.name, repository.revision, how])
        return cls(read, folder, digest([_FORMAT, *map(folders.stamp, repository.weight_files())]))

    def fingerprint(self, name: str, compute: Callable[[Weights], int]) -> int:
        """A number that is computed from the exact weights, and kept under this name."""
        return int(self._kept(name, lambda: {name: np.array([compute(self.exact())])})[name][0])

    def rounded(self, precision: str) -> dict[str, Any]:
        """The weights with their matrices rounded once, so that no product has to do it.

        It uses up the exact ones, to save memory.
        """
        if precision == "float32":
            return self.exact()
        arrays: dict[str, Any] = self._kept(precision, lambda: _rounded(self.exact(), precision))
        for name in [name for name in arrays if name + _SCALES in arrays]:
            arrays[name] = Int8Kernel(arrays[name], arrays.pop(name + _SCALES))
        return arrays

    def _kept(self, name: str, compute: Callable[[], Arrays]) -> Arrays:
        """A missing, outdated or damaged file is made again, if the cache can be written."""
        if not self._cache:
            return compute()
        path, unusable = self._cache / f"{name}.safetensors", (OSError, safetensors.SafetensorError)
        with contextlib.suppress(*unusable), safetensors.safe_open(path, "numpy") as file:
            arrays = {key: file.get_tensor(key) for key in sorted(file.keys())}
            if file.metadata() == self._metadata(arrays):
                return arrays
        arrays = compute()
        with contextlib.suppress(*unusable):
            path.parent.mkdir(parents=True, exist_ok=True)
            with folders.replacing(epath.Path(path)) as draft:
                safetensors.numpy.save_file(arrays, draft, self._metadata(arrays))
        return arrays

    def _metadata(self, arrays: Arrays) -> dict[str, str]:
        parts = (part for name in sorted(arrays) for part in (name, arrays[name].view("B").data))
        return {"checksum": str(checksum(self._stamp, *parts))}


def _rounded(weights: dict[str, Any], precision: str) -> Arrays:
    for name in [name for name in weights if name.endswith("/kernel")]:
        if precision == "int8" and "layers/" in name:
            kernel = Int8Kernel.of(weights[name])
            weights[name], weights[name + _SCALES] = map(np.asarray, (kernel.values, kernel.scales))
        else:
            weights[name] = weights[name].astype(jnp.dtype(float_precision(precision)))
    return weights
