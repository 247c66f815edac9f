"""The settings of a run. Config files return these, and `--config.NAME=VALUE` overrides them.

The classes are mutable and their annotations are plain types, as ml_collections needs.
Slots turn a misspelt setting in a config file into an error.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

from mixmatch_jax.errors import require
from mixmatch_jax.methods import Methods
from mixmatch_jax.models.config import Architecture

DEFAULT_STEPS = 1000
PRECISIONS = ("auto", "float32", "bfloat16")
_SCALARS = [each for kind in (bool, int, float, str) for each in (kind, kind | None)]


def small_architecture() -> Architecture:
    return Architecture(
        width=64, num_heads=4, mlp_width=128, language_layers=1, object_layers=0, cross_layers=2
    )


@dataclass(slots=True)
class DataConfig:
    """Which examples a run sees.

    Attributes:
        path: a folder written by `prepare`. Without one, generated scenes are used.
        labeled_fraction: the share of labels to keep. Unset, all (a tenth of generated data).
        labeled_count: a number of labels to keep, in place of the fraction.
        split_seed: draws the labelled groups. Unset, the run's seed does.
        max_tokens: cuts longer sentences, counting [CLS] and [SEP]. Unset, nothing is cut.
    """

    path: str | None = None
    labeled_fraction: float | None = None
    labeled_count: int | None = None
    split_seed: int | None = None
    max_tokens: int | None = None

    def validate(self) -> None:
        require(
            self.labeled_fraction is None or 0 < self.labeled_fraction <= 1,
            f"data.labeled_fraction is {self.labeled_fraction}; use a share above 0 and up to 1, "
            "or data.labeled_count for a number.",
        )
        _at_least(1, self, "labeled_count", prefix="data.")
        _at_least(3, self, "max_tokens", prefix="data.")


@dataclass(slots=True)
class OptimizerConfig:
    """LXMERT's BertAdam.

    Attributes:
        learning_rate: the peak rate. Unset, the paper's 5e-5 times 768 / width.
        warmup: the share of the run over which the rate rises from 0. It then falls to 0.
        weight_decay: decoupled, on every weight.
        clip_norm: the limit on the gradient's global norm.
        average_decay: above 0, a moving average of the weights is kept, evaluated and saved.
        layer_decay: multiplies the rate once for each layer that lies above a weight.
        microbatches: accumulates the gradient over this many parts of each batch.
    """

    learning_rate: float | None = None
    warmup: float = 0.1
    weight_decay: float = 0.01
    clip_norm: float = 5.0
    average_decay: float = 0.0
    layer_decay: float = 1.0
    microbatches: int = 1

    def validate(self) -> None:
        _at_least(0, self, "learning_rate", "weight_decay", prefix="optimizer.")
        _at_least(1, self, "microbatches", prefix="optimizer.")
        _below_one(self, "warmup", "average_decay", prefix="optimizer.")
        require(0 < self.layer_decay <= 1, "optimizer.layer_decay must be above 0 and at most 1.")
        require(self.clip_norm > 0, "optimizer.clip_norm must be above 0.")


@dataclass(slots=True)
class RunConfig:
    """What every run of the training loop has.

    Attributes:
        steps: the length of the run.
        batch_size: labelled examples per step, over all devices.
        init_from: a converted model or a run's folder. It brings its sizes and tokenizer.
        precision: of the arithmetic: float32, bfloat16, or the faster of them on this device.
        rematerialize: recomputes each layer in the backward pass, to save memory.
        shard_state: spreads weights and optimizer state over the devices.
        eval_every: steps between scores on dev. Unset, a tenth of the run, and at least 100.
    """

    seed: int = 0
    steps: int | None = None
    batch_size: int = 32
    init_from: str | None = None
    dropout: float = 0.1
    precision: str = "auto"
    rematerialize: bool = False
    shard_state: bool = False
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    log_every: int = 50
    eval_every: int | None = None
    checkpoint_every: int = 1000

    def validate(self) -> None:
        _check_types(self)
        require(0 <= self.seed < 2**32, f"seed is {self.seed}; use 0 to {2**32 - 1}.")
        _at_least(1, self, "steps", "batch_size", "log_every", "eval_every", "checkpoint_every")
        _below_one(self, "dropout")
        require(
            self.precision in PRECISIONS,
            f"precision is {self.precision!r}; choose from {', '.join(PRECISIONS)}.",
        )
        self.optimizer.validate()


@dataclass(slots=True)
class PairedConfig(RunConfig):
    """What pre-training and fine-tuning on sentences with images have in common.

    Attributes:
        model: the sizes of a model that starts from scratch.
        from_bert: a Hub id or folder of BERT, to start from if `init_from` is unset. It brings
            its widths and tokenizer, and `model` says which layers to build around it.
        new_projection: draws the visual projection anew, for features of another extractor.
    """

    model: Architecture = field(default_factory=small_architecture)
    from_bert: str | None = None
    new_projection: bool = False
    data: DataConfig = field(default_factory=DataConfig)

    def validate(self) -> None:
        RunConfig.validate(self)
        self.model.validate()
        self.data.validate()


@dataclass(slots=True)
class TrainConfig(PairedConfig):
    """Fine-tuning on labelled and unlabelled examples.

    Attributes:
        epochs: passes over the labelled examples, unless `steps` is set. Else 1,000 steps.
        unlabeled_batch_size: unlabelled examples per step. Unset, as many as labelled ones.
        replay_batch_size: generated statements that join each labelled batch, against forgetting.
        replay_grammar: the grammar that the model was pre-trained on.
        method: which of `methods` to train with.
    """

    epochs: float | None = None
    unlabeled_batch_size: int | None = None
    replay_batch_size: int = 0
    replay_grammar: str = "nlvr"
    method: str = "mixmatch"
    methods: Methods = field(default_factory=Methods)

    def validate(self) -> None:
        PairedConfig.validate(self)
        require(self.epochs is None or self.epochs > 0, "epochs must be above 0.")
        _at_least(1, self, "unlabeled_batch_size")
        _at_least(0, self, "replay_batch_size")
        method = self.methods[self.method]
        method.validate()
        require(
            not method.uses_groups or self.optimizer.microbatches == 1,
            f"Microbatches would divide the groups that {self.method} needs; use rematerialize.",
        )


@dataclass(slots=True)
class PretrainConfig(PairedConfig):
    """Pre-training. It reads no label of the data.

    Attributes:
        objective: "counting" trains on generated statements, and takes only its vocabulary from
            the data. "masked" (LXMERT's objectives) and "contrastive" train on the data's pairs.
        grammar: "simple" speaks of single images, "nlvr" of three boxes as NLVR does.
        contrastive_weight: above 0, adds the contrastive loss on the data's pairs to the objective.
        temperature: divides the cosines in the contrastive loss.
    """

    batch_size: int = 64
    dropout: float = 0.0  # no generated example comes twice
    objective: str = "counting"
    grammar: str = "simple"
    contrastive_weight: float = 0.0
    temperature: float = 0.1

    def validate(self) -> None:
        PairedConfig.validate(self)
        _at_least(0, self, "contrastive_weight")
        require(self.temperature >= 0.001, "temperature must be 0.001 or more.")
        if self.contrastive_weight or self.objective == "contrastive":
            require(
                self.optimizer.microbatches == 1 and self.batch_size > 1,
                "The contrastive loss compares a whole batch; give it a batch_size of 2 or more, "
                "and use rematerialize in place of microbatches.",
            )


def flat_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Nested settings under the dotted names that flags use."""

    def leaves(prefix: str, branch: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        for name, value in branch.items():
            if isinstance(value, dict):
                yield from leaves(f"{prefix}{name}.", value)
            else:
                yield prefix + name, value

    return dict(leaves("", settings))


def _check_types(config: Any, prefix: str = "") -> None:
    for setting in fields(config):
        name, value = prefix + setting.name, getattr(config, setting.name)
        kind: Any = setting.type
        if is_dataclass(value):
            _check_types(value, f"{name}.")
        elif kind in _SCALARS:
            whole_for_float = isinstance(value, int) and isinstance(0.0, kind)
            expected = getattr(kind, "__name__", kind)
            require(
                isinstance(value, kind) or whole_for_float, f"{name} is {value!r}; use {expected}."
            )
        if isinstance(value, float):
            require(math.isfinite(value), f"{name} is {value}; use a finite number.")


def _at_least(least: int, config: object, *names: str, prefix: str = "") -> None:
    for name in names:
        value = getattr(config, name)
        require(value is None or value >= least, f"{prefix}{name} is {value}; use {least} or more.")


def _below_one(config: object, *names: str, prefix: str = "") -> None:
    for name in names:
        value = getattr(config, name)
        require(0 <= value < 1, f"{prefix}{name} is {value}; use 0 or more, and below 1.")
