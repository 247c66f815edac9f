"""Semi-supervised methods and their baselines."""

from dataclasses import dataclass, field, fields

from mixmatch_jax.errors import require
from mixmatch_jax.methods.base import Method
from mixmatch_jax.methods.mixmatch import MixMatch
from mixmatch_jax.methods.mixup import Mixup
from mixmatch_jax.methods.self_training import BatchSelfTraining, IterativeSelfTraining
from mixmatch_jax.methods.supervised import Supervised


@dataclass(slots=True)
class Methods:
    """Every method's hyperparameters, under its name. A field here registers a method."""

    supervised: Supervised = field(default_factory=Supervised)
    batch_self_training: BatchSelfTraining = field(default_factory=BatchSelfTraining)
    iterative_self_training: IterativeSelfTraining = field(default_factory=IterativeSelfTraining)
    mixup: Mixup = field(default_factory=Mixup)
    mixmatch: MixMatch = field(default_factory=MixMatch)

    def __getitem__(self, name: str) -> Method:
        require(name in NAMES, f"There is no method {name!r}; choose from {', '.join(NAMES)}.")
        return getattr(self, name)


NAMES = tuple(method.name for method in fields(Methods))
