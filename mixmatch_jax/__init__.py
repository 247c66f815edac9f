"""Semi-supervised learning for vision-and-language models, in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mixmatch_jax.errors import UserError
    from mixmatch_jax.few_labels.fitting import fit
    from mixmatch_jax.few_labels.suggesting import suggest
    from mixmatch_jax.inference.classifier import Classifier
    from mixmatch_jax.inference.loading import load

__all__ = ["Classifier", "UserError", "fit", "load", "suggest"]

# Each is imported when it is first used, since JAX takes seconds to load.
_MODULES = {
    "Classifier": "inference.classifier",
    "UserError": "errors",
    "fit": "few_labels.fitting",
    "load": "inference.loading",
    "suggest": "few_labels.suggesting",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
