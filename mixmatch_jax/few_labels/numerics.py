"""Numerical settings and helpers for the small linear systems of `fit` and `suggest`."""

import contextlib
from collections.abc import Iterator

import jax
import numpy as np
import scipy.linalg  # noqa: F401  JAX solves with SciPy's BLAS, which must be loaded to be limited.
import threadpoolctl
from jaxtyping import Float
from scipy import special

from mixmatch_jax.task import SINGLE, Task


@contextlib.contextmanager
def small_solves() -> Iterator[None]:
    """Computes in full float32 even on accelerators, and limits BLAS, but not XLA, to one thread.

    BLAS threads spin while they wait for each other, which on a busy machine costs far more than
    these small matrices do.
    """
    with jax.default_matmul_precision("highest"), threadpoolctl.threadpool_limits(1, "blas"):
        yield


def to_probabilities(
    task: Task, logits: Float[np.ndarray, "rows classes"]
) -> Float[np.ndarray, "rows classes"]:
    """`task.probabilities` in NumPy, which spares a compilation for each new number of rows."""
    return special.softmax(logits, -1) if task.kind == SINGLE else special.expit(logits)
