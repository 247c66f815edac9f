"""Semi-supervised methods and their baselines."""

from dataclasses import dataclass, field, fields

from mixmatch_jax.errors import require
from mixmatch_jax.methods.agreement import MeanTeacher, PiModel
from mixmatch_jax.methods.base import Method
from mixmatch_jax.methods.freematch import FreeMatch
from mixmatch_jax.methods.group_match import GroupMatch
from mixmatch_jax.methods.mixmatch import FullMixMatch, MixMatch
from mixmatch_jax.methods.mixup import Mixup
from mixmatch_jax.methods.self_training import BatchSelfTraining, IterativeSelfTraining
from mixmatch_jax.methods.softmatch import SoftMatch
from mixmatch_jax.methods.supervised import Supervised
from mixmatch_jax.methods.thresholded import FixMatch, PseudoLabel, Uda


@dataclass(slots=True)
class Methods:
    """Every method's hyperparameters, under its name. A field here registers a method."""

    supervised: Supervised = field(default_factory=Supervised)
    batch_self_training: BatchSelfTraining = field(default_factory=BatchSelfTraining)
    iterative_self_training: IterativeSelfTraining = field(default_factory=IterativeSelfTraining)
    mixup: Mixup = field(default_factory=Mixup)
    mixmatch: MixMatch = field(default_factory=MixMatch)
    full_mixmatch: FullMixMatch = field(default_factory=FullMixMatch)
    pi_model: PiModel = field(default_factory=PiModel)
    mean_teacher: MeanTeacher = field(default_factory=MeanTeacher)
    pseudo_label: PseudoLabel = field(default_factory=PseudoLabel)
    uda: Uda = field(default_factory=Uda)
    fixmatch: FixMatch = field(default_factory=FixMatch)
    freematch: FreeMatch = field(default_factory=FreeMatch)
    softmatch: SoftMatch = field(default_factory=SoftMatch)
    group_match: GroupMatch = field(default_factory=GroupMatch)

    def __getitem__(self, name: str) -> Method:
        require(name in NAMES, f"There is no method {name!r}; choose from {', '.join(NAMES)}.")
        return getattr(self, name)


NAMES = tuple(method.name for method in fields(Methods))
