"""Choosing the dtype of the arithmetic."""

import re

import jax


def compute_dtype(precision: str) -> str:
    """Resolves "auto": bfloat16 on accelerators that multiply in it, and float32 elsewhere."""
    if precision != "auto":
        return precision
    device = jax.local_devices()[0]
    before_ampere = re.match(r"[1-7]\.", str(getattr(device, "compute_capability", "")))
    return "float32" if device.platform == "cpu" or before_ampere else "bfloat16"
