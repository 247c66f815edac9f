"""Choosing the number type to compute in."""

import re
from pathlib import Path

import jax

from mixmatch_jax.errors import require

PRECISIONS = ("auto", "float32", "bfloat16")
ENCODER_PRECISIONS = (*PRECISIONS, "int8")
"""A frozen encoder's layers can also multiply in int8. Everything else is then in bfloat16."""

# On a CPU, narrower models spend too little of their time in matrix products to repay the casts.
_CPU_BFLOAT16_WIDTH = 512


def compute_dtype(precision: str, width: int) -> str:
    """The dtype for a `precision` setting, in a model whose hidden size is `width`.

    "auto" is bfloat16 where the hardware has native support for it, and float32 elsewhere.
    """
    require(precision in PRECISIONS, f"precision is {precision!r}; use {' or '.join(PRECISIONS)}.")
    if precision != "auto":
        return precision
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        native = width >= _CPU_BFLOAT16_WIDTH and _cpu_supports_bfloat16()
    else:  # every TPU supports it, and NVIDIA's GPUs do from compute capability 8 on
        native = not re.match(r"[1-7]\.", str(getattr(device, "compute_capability", "")))
    return "bfloat16" if native else "float32"


def encoder_precision(precision: str, width: int, at_least: str) -> str:
    """The same for a frozen encoder. "auto" is the fastest that is as exact as `at_least`."""
    choices = ", ".join(ENCODER_PRECISIONS)
    require(precision in ENCODER_PRECISIONS, f"precision is {precision!r}; choose from {choices}.")
    if precision != "auto":
        return precision
    if at_least == "float32" or compute_dtype(precision, width) == "float32":
        return "float32"
    # Every CPU with bfloat16 has int8 products too, which XLA uses from JAX 0.12 on.
    int8_is_faster = jax.default_backend() == "cpu" and jax.__version_info__ >= (0, 12)
    return "int8" if at_least == "int8" and int8_is_faster else "bfloat16"


def float_precision(precision: str) -> str:
    """The precision of all but the int8 products."""
    return "bfloat16" if precision == "int8" else precision


def default_precision() -> str:
    """That of `prepare` and `embed`. No other has been measured for them on an accelerator."""
    return "auto" if jax.default_backend() == "cpu" else "float32"


def on_gpu() -> bool:
    """Whether JAX computes on a GPU, where layers round differently and move less memory."""
    return jax.default_backend() == "gpu"


def _cpu_supports_bfloat16() -> bool:
    features = Path("/proc/cpuinfo")
    return features.exists() and "avx512_bf16" in features.read_text()
