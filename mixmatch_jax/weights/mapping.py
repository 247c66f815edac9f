"""Applies a key map to a checkpoint, for any family of models.

A key map gives PyTorch's name for each of our modules, with "#" in place of a layer's index.
"""

import logging
import re
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from mixmatch_jax.batch import AnyArray
from mixmatch_jax.errors import require, some_of
from mixmatch_jax.models.blueprint import Tensors, Weights

logger = logging.getLogger(__name__)

_STRIP_COLUMNS = 16


def name_in(modules: Mapping[str, str], ours: str) -> str:
    """PyTorch's name for one of our weights, according to the key map `modules`."""
    module, _, leaf = ours.rpartition("/")
    index = "".join(re.findall(r"\d+", module))
    theirs = modules[re.sub(r"\d+", "#", module)].replace("#", index)
    return f"{theirs}.{'bias' if leaf == 'bias' else 'weight'}"


def swap_layout(ours: str, array: AnyArray) -> AnyArray:
    """Converts an array between PyTorch's layout and ours, in either direction.

    PyTorch stores a linear layer as (outputs, inputs), and we store its transpose.
    """
    return array.T if ours.endswith("/kernel") else array


def mapped_weights(
    tensors: Tensors,
    shapes: Mapping[str, tuple[int, ...]],
    name_of: Callable[[str], str],
    source: object,
    *,
    quiet: bool = False,
) -> Weights:
    """Takes each weight in `shapes` from the tensor that `name_of` names.

    Missing, misshapen and non-finite tensors are reported together in one error about `source`.
    Unless `quiet`, the tensors that are not used are logged.

    It empties `tensors`, so that each copy can take the memory of the one before it. Getting new
    memory from the system takes longer than the copying.
    """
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
            weights[ours] = array
    require(
        not problems,
        f"{source} cannot be converted: {some_of(problems)}. Use a complete, undamaged checkpoint.",
    )
    if not quiet:
        log_names("Left out", tensors.keys() - set(map(name_of, weights)))
    tensors.clear()
    for name in weights:
        weights[name] = _row_major(weights[name])
    return weights


def _row_major(array: AnyArray) -> np.ndarray:
    """A row-major copy. Copying a transposed matrix in cache-sized strips is far faster."""
    if array.ndim != 2 or np.asarray(array).flags.c_contiguous:
        return np.ascontiguousarray(array)
    copy = np.empty(array.shape, array.dtype)
    for start in range(0, array.shape[1], _STRIP_COLUMNS):
        copy[:, start : start + _STRIP_COLUMNS] = array[:, start : start + _STRIP_COLUMNS]
    return copy


def log_names(heading: str, names: Iterable[str]) -> None:
    """Logs weights' names, shortened to their layer or module so that the list stays readable."""
    parts = {
        re.sub(r"([./]\d+)[./].*|[./](weight|bias|kernel|scale|table)$", r"\1", name)
        for name in names
    }
    if parts:
        logger.info(f"{heading}: {', '.join(sorted(parts))}.")
