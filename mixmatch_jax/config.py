"""The settings of a run. Config files return these, and `--config.NAME=VALUE` overrides them.

The classes are mutable and their annotations are plain types, as ml_collections needs.
Slots turn a misspelt setting in a config file into an error.
"""

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar

import optax

from mixmatch_jax.errors import require
from mixmatch_jax.methods import Method, Methods, name_of
from mixmatch_jax.models.backbones import require_backbone
from mixmatch_jax.models.config import BUILT_IN_BACKBONES, Architecture
from mixmatch_jax.models.two_towers import TWO_TOWERS
from mixmatch_jax.runtime.precision import PRECISIONS
from mixmatch_jax.settings import Reasons, Settings, at_least, below_one, check_types, flat_settings

DEFAULT_STEPS = 1000
BERT_SIZES = ("width", "num_heads", "mlp_width", "max_positions")
TOWER_OPTIONS = ("fusion", "tuned_picture_layers", "tuned_text_layers")
ASK_FOR_AN_OBJECTIVE = (
    "Say what to pre-train on: --config.objective=masked or contrastive trains on the pairs in "
    "data.path, and counting trains on generated shapes and takes only its words from there."
)

if TYPE_CHECKING:
    MethodChoice = str | Method
else:
    MethodChoice = str  # a flag can only give a name


def small_architecture() -> Architecture:
    return Architecture(
        width=64, num_heads=4, mlp_width=128, language_layers=1, object_layers=0, cross_layers=2
    )


def sizes_of(model: Architecture) -> list[str]:
    """The fields of `model` that its backbone reads."""
    names = [each.name for each in fields(model)]
    if model.backbone != TWO_TOWERS:
        return [name for name in names if name not in TOWER_OPTIONS]
    if model.fusion:
        return [name for name in names if name != "max_positions"]
    return ["backbone", "cross_layers", "mlp_width", *TOWER_OPTIONS]


@dataclass(slots=True)
class DataConfig:
    """Which examples a run sees.

    Attributes:
        path: a folder written by `prepare`. Without one, generated scenes are used.
        labeled_fraction: the share of labels to keep. Unset, all (a tenth of generated data).
        labeled_count: a number of labels to keep, in place of the fraction.
        split_seed: draws the labelled groups. Unset, the run's seed does.
        every_class: draws a group of each class first, so that no class goes without a label.
        max_tokens: cuts longer sentences, counting [CLS] and [SEP]. Unset, nothing is cut.
    """

    path: str | None = None
    labeled_fraction: float | None = None
    labeled_count: int | None = None
    split_seed: int | None = None
    max_tokens: int | None = None
    every_class: bool = True

    def validate(self) -> None:
        require(
            self.labeled_fraction is None or 0 < self.labeled_fraction <= 1,
            f"data.labeled_fraction is {self.labeled_fraction}; use a share above 0 and up to 1, "
            "or data.labeled_count for a number.",
        )
        at_least(1, self, "labeled_count", prefix="data.")
        at_least(3, self, "max_tokens", prefix="data.")


@dataclass(slots=True)
class ViewsConfig:
    """How training examples are augmented.

    Attributes:
        enabled: uses views of the pictures, where the data was prepared with --views or the
            picture tower is fine-tuned.
        word_dropout: the chance that a strong view drops a word. Unset, 0.1 in a run with views of
            the pictures, and else 0.
        change_hue: lets the strong views for a fine-tuned tower change hues.
    """

    enabled: bool = True
    word_dropout: float | None = None
    change_hue: bool = False


@dataclass(slots=True)
class OptimizerConfig:
    """LXMERT's BertAdam, or an optimizer of your own.

    Attributes:
        learning_rate: the peak rate. Unset, the paper's 5e-5 times 768 / width, and for two
            towers 3e-4.
        warmup: the share of the run over which the rate rises from 0. It then falls to 0.
        weight_decay: decoupled, on every weight.
        clip_norm: the limit on the gradient's global norm.
        average_decay: above 0, a moving average of the weights is kept, evaluated and saved.
            Unset, only a method that asks for an average keeps one.
        layer_decay: multiplies the rate once for each layer that lies above a weight.
        tower_rate: multiplies the rate of fine-tuned towers, which need far less than new layers.
        microbatches: accumulates the gradient over this many parts of each batch.
        transformation: replaces BertAdam. It is an Optax transformation, or a function such as
            `optax.lion` that makes one from the run's schedule of learning rates.
    """

    learning_rate: float | None = None
    warmup: float = 0.1
    weight_decay: float = 0.01
    clip_norm: float = 5.0
    average_decay: float | None = None
    layer_decay: float = 1.0
    microbatches: int = 1
    transformation: Any = None
    tower_rate: float = 0.03

    def validate(self) -> None:
        at_least(0, self, "learning_rate", "weight_decay", "tower_rate", prefix="optimizer.")
        at_least(1, self, "microbatches", prefix="optimizer.")
        below_one(self, "warmup", "average_decay", prefix="optimizer.")
        require(0 < self.layer_decay <= 1, "optimizer.layer_decay must be above 0 and at most 1.")
        require(self.clip_norm > 0, "optimizer.clip_norm must be above 0.")
        require(
            self.transformation is None or self.has_own_rate or callable(self.transformation),
            f"optimizer.transformation is {self.transformation!r}; use an Optax transformation, "
            "or a function from a schedule to one.",
        )

    @property
    def has_own_rate(self) -> bool:
        return isinstance(self.transformation, optax.GradientTransformation)

    def unused(self) -> Reasons:
        if self.transformation is None:
            return {}
        names = ["weight_decay", "clip_norm", "layer_decay", "tower_rate"]
        names += ["learning_rate", "warmup"] * self.has_own_rate
        return {f"optimizer.{name}": "optimizer.transformation replaces it" for name in names}


@dataclass(slots=True)
class RunConfig:
    """What every run of the training loop has.

    Attributes:
        steps: the length of the run.
        batch_size: labelled examples per step, over all devices.
        init_from: a converted model or a run's folder. It brings its sizes and tokenizer.
        precision: the number type to compute in: float32, bfloat16, or the faster on this device.
        rematerialize: recomputes each layer in the backward pass, to save memory.
        shard_state: spreads weights and optimizer state over the devices.
        eval_every: steps between scores on dev. Unset, a tenth of the run, and at least 100.
        overridden: the names of the settings that flags or a study's arm have set.
    """

    presets: ClassVar[tuple[str, ...]] = ()
    """Settings that a config may hold ready for another choice, such as another method."""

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
    overridden: frozenset[str] = field(default=frozenset(), kw_only=True, repr=False, compare=False)

    def validate(self) -> None:
        """Raises `UserError` for a setting that is out of range, or that a run would ignore."""
        check_types(self)
        require(0 <= self.seed < 2**32, f"seed is {self.seed}; use 0 to {2**32 - 1}.")
        at_least(1, self, "steps", "batch_size", "log_every", "eval_every", "checkpoint_every")
        below_one(self, "dropout")
        require(
            self.precision in PRECISIONS,
            f"precision is {self.precision!r}; choose from {', '.join(PRECISIONS)}.",
        )
        self.optimizer.validate()
        self.require_effect(self.unused())

    def unused(self) -> Reasons:
        return self.optimizer.unused()

    def require_effect(self, unused: Reasons) -> None:
        settings, defaults = flat_settings(self), flat_settings(type(self)())
        published = flat_settings(Architecture(), "model.")
        for name, reason in unused.items():
            value = None if settings[name] == "" else settings[name]
            default = defaults.get(name)
            unset = name.startswith(self.presets) or value in (
                default,
                published.get(name, default),
            )
            require(
                unset and name not in self.overridden,
                f"{name} is {value!r}, which has no effect, as {reason}; leave it unset.",
            )

    def in_effect(self) -> Settings:
        """The settings as a run records them. Those that it does not use are left out."""
        unused = self.unused()
        settings = {name: each for name, each in flat_settings(self).items() if name not in unused}
        return settings | {"optimizer.average_decay": self.average_decay}

    @property
    def average_decay(self) -> float:
        return self.optimizer.average_decay or 0.0


@dataclass(slots=True)
class PairedConfig(RunConfig):
    """What pre-training and fine-tuning on sentences with images have in common.

    Attributes:
        model: the sizes of a model that starts from scratch.
        from_bert: a Hub id or folder of BERT, to start from in place of `init_from`. It brings
            its widths and tokenizer, and `model` says which layers to build around it.
        new_projection: draws the visual projection anew, for features of another extractor.
    """

    model: Architecture = field(default_factory=small_architecture)
    from_bert: str | None = None
    new_projection: bool = False
    data: DataConfig = field(default_factory=DataConfig)

    def validate(self) -> None:
        RunConfig.validate(self)
        require_backbone(self.model.backbone)
        self.model.validate()
        self.data.validate()

    def unused(self) -> Reasons:
        reasons = RunConfig.unused(self)
        if self.data.labeled_count is not None:
            reasons["data.labeled_fraction"] = "data.labeled_count is set"
        if self.init_from:
            reasons["from_bert"] = "the run starts from init_from"
        elif not self.from_bert:
            reasons["new_projection"] = "the model starts from scratch"
        if self.model.region_encoder == "transformer" and not self.init_from:
            reasons["model.neighbors"] = "the region encoder is a transformer"
        reasons |= self.unused_by(self.model)
        if self.init_from:  # whose towers may be fine-tuned, whatever `model` says
            reasons.pop("optimizer.tower_rate", None)
        return reasons

    def unused_by(self, model: Architecture) -> Reasons:
        tuned = model.tuned_picture_layers or model.tuned_text_layers
        names = [f"model.{each.name}" for each in fields(model) if each.name not in sizes_of(model)]
        if model.backbone == TWO_TOWERS or model.backbone not in BUILT_IN_BACKBONES:
            names += ["from_bert", "new_projection"] + ["rematerialize"] * (
                not (tuned or model.fusion)
            )
        if model.backbone == TWO_TOWERS and not model.fusion:
            names += ["data.max_tokens"]
        reasons = dict.fromkeys(names, f"the backbone is {model.backbone}")
        return reasons | ({} if tuned else {"optimizer.tower_rate": "no tower is fine-tuned"})

    def in_effect(self) -> Settings:
        """Without the sizes that the starting model brings, which `model.json` has."""
        brought = {f"model.{size}" for size in BERT_SIZES if self.from_bert}
        if self.init_from and self.model.backbone != TWO_TOWERS:
            brought = set(flat_settings(self.model, "model."))
        settings = RunConfig.in_effect(self)
        return {name: value for name, value in settings.items() if name not in brought}


@dataclass(slots=True)
class TrainConfig(PairedConfig):
    """Fine-tuning on labelled and unlabelled examples.

    Attributes:
        epochs: passes over the labelled examples, in place of `steps`. With neither, 1,000 steps.
        unlabeled_batch_size: unlabelled examples per step. Unset, as many as labelled ones.
        replay_batch_size: generated statements that join each labelled batch, against forgetting.
        replay_grammar: the grammar that the model was pre-trained on.
        method: which of `methods` to train with, or a `Method`, which then joins them.
        text_towers: for two towers, Hub ids or folders with commas between them. Unset, those of
            `init_from`, or else SigLIP's and MiniLM.
    """

    presets: ClassVar[tuple[str, ...]] = ("methods.", "unlabeled_batch_size")

    epochs: float | None = None
    unlabeled_batch_size: int | None = None
    replay_batch_size: int = 0
    replay_grammar: str = "nlvr"
    method: MethodChoice = "mixmatch"
    methods: Methods = field(default_factory=Methods)
    text_towers: str | None = None
    views: ViewsConfig = field(default_factory=ViewsConfig)

    def register_method(self) -> None:
        """Moves a `Method` from `method` into `methods`, and leaves its name there."""
        if isinstance(self.method, Method):
            self.methods, self.method = self.methods.including(self.method), name_of(self.method)

    @property
    def chosen_method(self) -> Method:
        return self.method if isinstance(self.method, Method) else self.methods[self.method]

    @property
    def average_decay(self) -> float:
        decay = self.optimizer.average_decay
        return self.chosen_method.average_decay if decay is None else decay

    def validate(self) -> None:
        self.register_method()
        PairedConfig.validate(self)
        require(self.epochs is None or self.epochs > 0, "epochs must be above 0.")
        at_least(1, self, "unlabeled_batch_size")
        at_least(0, self, "replay_batch_size")
        below_one(self.views, "word_dropout", prefix="views.")
        method = self.chosen_method
        method.validate()
        require(
            self.average_decay or not getattr(method, "averaged_guesses", False),
            f"{self.method} guesses with averaged weights; set optimizer.average_decay above 0.",
        )
        require(
            not method.uses_groups or self.optimizer.microbatches == 1,
            f"Microbatches would divide the groups that {self.method} needs; use rematerialize.",
        )

    def unused(self) -> Reasons:
        reasons = PairedConfig.unused(self)
        method = self.chosen_method
        names = [
            name
            for name in flat_settings(self.methods, "methods.")
            if not name.startswith(f"methods.{self.method}.")
        ]
        names += ["unlabeled_batch_size"] * (not method.uses_unlabeled)
        reasons |= dict.fromkeys(names, f"the method is {self.method}")
        if self.steps is not None:
            reasons["epochs"] = "steps is set"
        if not self.replay_batch_size:
            reasons["replay_grammar"] = "replay_batch_size is 0"
        if self.init_from:  # which may be two towers, whatever `model` says
            for name in ("text_towers", "views.change_hue"):
                reasons.pop(name, None)
        if not (self.views.enabled and any("strong" in name for name in method.view_names)):
            reason = (
                f"{self.method} reads no strong view" if self.views.enabled else "views are off"
            )
            reasons |= dict.fromkeys(("views.word_dropout", "views.change_hue"), reason)
        return reasons

    def unused_by(self, model: Architecture) -> Reasons:
        name = "replay_batch_size" if model.backbone == TWO_TOWERS else "text_towers"
        reasons = PairedConfig.unused_by(self, model) | {name: f"the backbone is {model.backbone}"}
        if not model.tuned_picture_layers:
            reasons["views.change_hue"] = "stored views are drawn by `prepare`"
        return reasons

    def in_effect(self) -> Settings:
        settings, kind = PairedConfig.in_effect(self), type(self.chosen_method)
        if kind is not type(getattr(Methods(), str(self.method), None)):
            settings[f"methods.{self.method}.class"] = kind.__name__
        return settings


@dataclass(slots=True)
class PretrainConfig(PairedConfig):
    """Pre-training. It reads no label of the data.

    Attributes:
        objective: "counting" trains on generated statements, and takes only its vocabulary from
            the data. "masked" (LXMERT's objectives) and "contrastive" train on the data's pairs.
            Unset, it is "counting", which data that the grammar does not speak of then refuses.
        grammar: which statements "counting" generates.
        contrastive_weight: above 0, adds the contrastive loss on the data's pairs to the objective.
        temperature: divides the cosines in the contrastive loss.
        visual_words: above 0, "masked" predicts which of this many k-means centres a hidden region
            is nearest to, in place of its features.
    """

    presets: ClassVar[tuple[str, ...]] = ("data.path",)

    batch_size: int = 64
    dropout: float = 0.0  # no generated example comes twice
    objective: str | None = None
    grammar: str = "simple"
    contrastive_weight: float = 0.0
    temperature: float = 0.1
    visual_words: int = 0

    def validate(self) -> None:
        PairedConfig.validate(self)
        require(
            self.objective or not self.data.path or self.grammar != PretrainConfig().grammar,
            ASK_FOR_AN_OBJECTIVE,
        )
        at_least(0, self, "contrastive_weight", "visual_words")
        require(self.temperature >= 0.001, "temperature must be 0.001 or more.")
        if self.contrastive_weight or self.objective == "contrastive":
            require(
                self.optimizer.microbatches == 1 and self.batch_size > 1,
                "The contrastive loss compares a whole batch; give it a batch_size of 2 or more, "
                "and use rematerialize in place of microbatches.",
            )

    @property
    def chosen_objective(self) -> str:
        return self.objective or "counting"

    def unused(self) -> Reasons:
        reasons, objective = PairedConfig.unused(self), self.chosen_objective
        for name in ("labeled_fraction", "labeled_count", "split_seed", "every_class"):
            reasons[f"data.{name}"] = "pre-training reads no labels"
        if objective != "counting":
            reasons["grammar"] = f"the objective is {objective}"
        if objective != "masked":
            reasons["visual_words"] = f"the objective is {objective}"
        if objective == "contrastive":
            reasons["contrastive_weight"] = "the objective is that loss alone"
        elif not self.contrastive_weight:
            reasons["temperature"] = "there is no contrastive loss"
            if objective == "counting" and (self.init_from or self.from_bert):
                reasons["data.path"] = "counting reads only its words, and the start has its own"
        return reasons

    def in_effect(self) -> Settings:
        return PairedConfig.in_effect(self) | {"objective": self.chosen_objective}
