"""Semi-supervised methods and their baselines.

"The paper" is Krishna and Suman, "Semi-Supervised Learning for Vision-and-Language Tasks using
MixMatch". A guess is MixMatch's word for a pseudo-label. docs/how-it-works.md gives each loss.
"""

import copy
import re
from dataclasses import dataclass, field, fields, make_dataclass

from mixmatch_jax.errors import require
from mixmatch_jax.methods.adamatch import AdaMatch
from mixmatch_jax.methods.agreement import MeanTeacher, PiModel
from mixmatch_jax.methods.base import Method
from mixmatch_jax.methods.comatch import CoMatch
from mixmatch_jax.methods.defixmatch import DeFixMatch
from mixmatch_jax.methods.flexmatch import FlexMatch
from mixmatch_jax.methods.freematch import FreeMatch
from mixmatch_jax.methods.group_match import GroupMatch
from mixmatch_jax.methods.mixmatch import FullMixMatch, MixMatch
from mixmatch_jax.methods.mixup import Mixup
from mixmatch_jax.methods.self_training import BatchSelfTraining, IterativeSelfTraining
from mixmatch_jax.methods.simmatch import SimMatch
from mixmatch_jax.methods.softmatch import SoftMatch
from mixmatch_jax.methods.supervised import Supervised
from mixmatch_jax.methods.thresholded import FixMatch, PseudoLabel, Uda
from mixmatch_jax.methods.vat import Vat


@dataclass(slots=True)
class Methods:
    """Every method's hyperparameters, under its name. Adding a field here registers a method."""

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
    adamatch: AdaMatch = field(default_factory=AdaMatch)
    flexmatch: FlexMatch = field(default_factory=FlexMatch)
    defixmatch: DeFixMatch = field(default_factory=DeFixMatch)
    vat: Vat = field(default_factory=Vat)
    comatch: CoMatch = field(default_factory=CoMatch)
    simmatch: SimMatch = field(default_factory=SimMatch)

    def __getitem__(self, name: str) -> Method:
        names = [each.name for each in fields(self)]
        require(name in names, f"There is no method {name!r}; choose from {', '.join(names)}.")
        return getattr(self, name)

    def including(self, method: Method) -> "Methods":
        """A copy with `method` under its name. A user's own method gets a new field."""
        name, kind = name_of(method), type(self)
        if not hasattr(self, name):
            new_field = name, type(method), field(default_factory=lambda: copy.deepcopy(method))
            kind = make_dataclass("Methods", [new_field], bases=(kind,), slots=True)
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        values[name] = copy.deepcopy(method)
        return kind(**values)


NAMES = tuple(method.name for method in fields(Methods))


def name_of(method: Method) -> str:
    """A built-in method's name, or the name of a user's class in snake case."""
    kind = type(method)
    if built_in := [each.name for each in fields(Methods) if each.type is kind]:
        return built_in[0]
    require(
        "__dataclass_fields__" in vars(kind),
        f"Decorate {kind.__name__} with @dataclass, so that a run can record its hyperparameters.",
    )
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", kind.__name__).lower()
    require(name not in NAMES, f"The method {name!r} is built in; rename {kind.__name__}.")
    return name
