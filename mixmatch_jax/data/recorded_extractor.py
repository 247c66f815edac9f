"""Loading a tower or detector again from the `Extractor` that a model or a store recorded."""

from mixmatch_jax.errors import require
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.runtime.precision import compute_dtype


def extractor_dtype(precision: str, width: int, recorded: Extractor | None) -> str:
    """The number type to compute in. "auto" is never less exact than the recorded features."""
    if precision == "auto" and recorded and recorded.precision == "float32":
        return "float32"
    return compute_dtype(precision, width)


def require_unchanged(loaded: Extractor, recorded: Extractor | None) -> None:
    """Refuses a tower whose weights or preprocessing differ from those that were recorded."""
    require(
        not recorded or recorded.matches(loaded),
        f"The model was trained on features from {recorded}, and that tower is now {loaded}; "
        "restore it, or train again.",
    )
