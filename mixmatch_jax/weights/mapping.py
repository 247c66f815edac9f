"""What the conversion of every family shares: looking names up, and checking tensors."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from mixmatch_jax.batch import AnyArray
from mixmatch_jax.errors import require, some_of
from mixmatch_jax.models.blueprint import Weights
from mixmatch_jax.weights.pytorch_files import Tensors

logger = logging.getLogger(__name__)

_STRIP = 16


def name_in(modules: Mapping[str, str], ours: str) -> str:
    """PyTorch's name of a weight, from a table of modules in which "#" is a layer's index."""
    module, _, leaf = ours.rpartition("/")
    index = "".join(re.findall(r"\d+", module))
    theirs = modules[re.sub(r"\d+", "#", module)].replace("#", index)
    return f"{theirs}.{'bias' if leaf == 'bias' else 'weight'}"


def swap_layout(ours: str, array: AnyArray) -> AnyArray:
    """Converts in either direction: PyTorch keeps a linear layer as (outputs, inputs)."""
    return array.T if ours.endswith("/kernel") else array


def mapped_weights(
    tensors: Tensors,
    shapes: Mapping[str, tuple[int, ...]],
    name_of: Callable[[str], str],
    source: object,
    *,
    quiet: bool = False,
) -> Weights:
    """A weight for each of `shapes`. Unless `quiet`, logs the tensors that are left over."""
    weights: Weights = {}
    problems = []
    for ours, shape in shapes.items():
        theirs = name_of(ours)
        if theirs not in tensors:
            problems.append(f"{theirs} is missing")
        elif (array := swap_layout(ours, tensors[theirs])).shape != shape:
            wanted = swap_layout(ours, np.empty(shape)).shape
            problems.append(f"{theirs} has shape {tensors[theirs].shape} instead of {wanted}")
        elif not np.isfinite(array).all():
            problems.append(f"{theirs} holds NaN or infinity")
        else:
            weights[ours] = _stored_by_row(array)
    require(not problems, f"{source} cannot be converted: {some_of(problems)}. Use a whole copy.")
    if not quiet:
        report("Left out", tensors.keys() - set(map(name_of, weights)))
    return weights


def _stored_by_row(array: AnyArray) -> np.ndarray:
    """Copies a transposed matrix in strips that fit the processor's cache, which is far faster."""
    if array.ndim != 2 or np.asarray(array).flags.c_contiguous:
        return np.ascontiguousarray(array)
    copy = np.empty(array.shape, array.dtype)
    for start in range(0, array.shape[1], _STRIP):
        copy[:, start : start + _STRIP] = array[:, start : start + _STRIP]
    return copy


def report(heading: str, names: Iterable[str]) -> None:
    """Lists tensors by layer or module, which keeps hundreds of them readable."""
    parts = {
        re.sub(r"([./]\d+)[./].*|[./](weight|bias|kernel|scale|table)$", r"\1", name)
        for name in names
    }
    if parts:
        logger.info(f"{heading}: {', '.join(sorted(parts))}.")
