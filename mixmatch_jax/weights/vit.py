"""Until the callers have moved."""

from mixmatch_jax.data.encoders import DEFAULT_VIT  # noqa: F401
from mixmatch_jax.weights.towers import tower_from as vit_from  # noqa: F401
