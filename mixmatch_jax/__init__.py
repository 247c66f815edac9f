"""Semi-supervised learning for vision-and-language models, in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mixmatch_jax.config import DataConfig as DataConfig
    from mixmatch_jax.config import OptimizerConfig as OptimizerConfig
    from mixmatch_jax.config import TrainConfig as TrainConfig
    from mixmatch_jax.errors import BadRows as BadRows
    from mixmatch_jax.errors import UserError as UserError
    from mixmatch_jax.few_labels.session import Session as Session
    from mixmatch_jax.few_labels.session import fit as fit
    from mixmatch_jax.few_labels.session import suggest as suggest
    from mixmatch_jax.inference.classifier import Classifier as Classifier
    from mixmatch_jax.inference.classifier import load as load
    from mixmatch_jax.methods.base import Method as Method
    from mixmatch_jax.methods.base import Outcome as Outcome
    from mixmatch_jax.models.config import Architecture as Architecture
    from mixmatch_jax.models.own_backbones import register_backbone as register_backbone
    from mixmatch_jax.study.config import Arm as Arm
    from mixmatch_jax.study.config import StudyConfig as StudyConfig
    from mixmatch_jax.training.finetuning import train as train

# The module of each public name. It is imported on first use, since JAX takes seconds to load.
_MODULES = {
    "Architecture": "models.config",
    "Arm": "study.config",
    "BadRows": "errors",
    "Classifier": "inference.classifier",
    "DataConfig": "config",
    "Method": "methods.base",
    "OptimizerConfig": "config",
    "Outcome": "methods.base",
    "Session": "few_labels.session",
    "StudyConfig": "study.config",
    "TrainConfig": "config",
    "UserError": "errors",
    "fit": "few_labels.session",
    "load": "inference.classifier",
    "register_backbone": "models.own_backbones",
    "suggest": "few_labels.session",
    "train": "training.finetuning",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
