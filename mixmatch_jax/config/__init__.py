"""The settings of a run. Config files return these, and `--config.NAME=VALUE` overrides them.

A setting that a run would ignore is refused if the user has set it, and is not recorded with the
run. Each reason for ignoring one completes the sentence "It has no effect, as ...".

The classes are mutable and their annotations are plain types, as ml_collections requires.
Slots turn a misspelt setting in a config file into an error.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import optax

from mixmatch_jax.backbones import backbone_of
from mixmatch_jax.backbones.base import OPTIONAL_SETTINGS
from mixmatch_jax.errors import require
from mixmatch_jax.methods import Method, Methods, name_of
from mixmatch_jax.methods.base import Guessing
from mixmatch_jax.models.config import Architecture, small_architecture
from mixmatch_jax.runtime.precision import PRECISIONS
from mixmatch_jax.settings import Reasons, Settings, at_least, below_one, check_types, flat_settings

DEFAULT_STEPS = 1000
BERT_SIZES = ("width", "num_heads", "mlp_width", "max_positions")
"""The fields of `Architecture` that `from_bert` decides."""
ASK_FOR_AN_OBJECTIVE = (
    "Say what to pre-train on: --config.objective=masked or contrastive trains on the pairs in "
    "data.path, and counting trains on generated shapes and takes only its vocabulary from there."
)

_REASONS = {
    "optimizer.tower_rate": "no tower is fine-tuned",
    "views.change_hue": "stored views are drawn by `prepare`",
}
# With `init_from` these depend on the saved model, so they are checked once that is loaded.
_DEPEND_ON_SAVED_MODEL = ("optimizer.tower_rate", "text_towers", "views.change_hue")

if TYPE_CHECKING:
    MethodChoice = str | Method
else:
    MethodChoice = str  # a flag can only give a name


_OF_A_DRAW = ("labeled_fraction", "labeled_count", "split_seed", "every_class")


@dataclass(slots=True)
class DataConfig:
    """Which examples a run sees, and which of them keep their labels.

    Attributes:
        path: a folder written by `prepare`. Unset, generated data is used.
        labeled_fraction: the fraction of the train labels to keep; the rest are withheld. Unset,
            all are kept, or a tenth with generated data.
        labeled_count: the number of labels to keep, in place of the fraction.
        split_seed: the seed for drawing the labels that are kept. Unset, the run's seed.
        max_tokens: cuts longer sentences, counting [CLS] and [SEP]. Unset, nothing is cut.
        every_class: draws a group of each class first, so that no class goes without a label.
        labeled_ids: a file with the id of each train example that keeps its label, one on each
            line, in place of a draw.
    """

    path: str | None = None
    labeled_fraction: float | None = None
    labeled_count: int | None = None
    split_seed: int | None = None
    max_tokens: int | None = None
    every_class: bool = True
    labeled_ids: str | None = None

    def kept_fraction(self, generated: bool) -> float:
        return self.labeled_fraction or (0.1 if generated else 1.0)

    def validate(self) -> None:
        require(
            self.labeled_fraction is None or 0 < self.labeled_fraction <= 1,
            f"data.labeled_fraction is {self.labeled_fraction}; use a fraction above 0 and up to "
            "1, or data.labeled_count for a number of labels.",
        )
        at_least(1, self, "labeled_count", prefix="data.")
        at_least(3, self, "max_tokens", prefix="data.")


@dataclass(slots=True)
class ViewsConfig:
    """How training examples are augmented. A view is a randomly changed copy of an example.

    Attributes:
        enabled: whether to augment at all. Pictures have views only if the data was prepared with
            --views, or the picture tower is fine-tuned.
        word_dropout: the probability that a strong view drops each word. Unset, 0.1 if the run has
            views of the pictures, and 0 otherwise.
        change_hue: lets strong views change hues, when the picture tower is fine-tuned.
    """

    enabled: bool = True
    word_dropout: float | None = None
    change_hue: bool = False


@dataclass(slots=True)
class OptimizerConfig:
    """The optimizer: LXMERT's BertAdam, or an Optax transformation of your own.

    Attributes:
        learning_rate: the peak learning rate. Unset, the paper's 5e-5 times 768 / width, or 3e-4
            for two towers.
        warmup: the fraction of the run over which the rate rises from 0. It then falls to 0.
        weight_decay: decoupled weight decay, applied to every trained weight.
        clip_norm: the limit on the gradient's global norm.
        average_decay: above 0, an exponential moving average of the weights is kept, evaluated and
            saved. Unset, the method's own default applies, which is mostly 0.
        layer_decay: multiplies a weight's learning rate once for each layer above it.
        microbatches: accumulates the gradient over this many parts of each batch.
        transformation: replaces BertAdam. It is an Optax transformation, or a function such as
            `optax.lion` that makes one from the run's learning-rate schedule.
        tower_rate: multiplies the learning rate of fine-tuned towers, which need a far lower one
            than new layers.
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

    @property
    def has_own_rate(self) -> bool:
        """Whether `transformation` is complete, and so takes no schedule from the run."""
        return isinstance(self.transformation, optax.GradientTransformation)

    def validate(self) -> None:
        at_least(0, self, "learning_rate", "weight_decay", "tower_rate", prefix="optimizer.")
        at_least(1, self, "microbatches", prefix="optimizer.")
        below_one(self, "warmup", "average_decay", prefix="optimizer.")
        require(0 < self.layer_decay <= 1, "optimizer.layer_decay must be above 0 and at most 1.")
        require(self.clip_norm > 0, "optimizer.clip_norm must be above 0.")
        require(
            self.transformation is None or self.has_own_rate or callable(self.transformation),
            f"optimizer.transformation is {self.transformation!r}; use an Optax transformation, "
            "or a function that makes one from a learning-rate schedule.",
        )


@dataclass(slots=True)
class RunConfig:
    """The settings that every run of the training loop has.

    Attributes:
        steps: the number of optimizer steps.
        batch_size: labelled examples per step, over all devices.
        init_from: the model folder to start from. It decides the sizes and the tokenizer.
        precision: the number type to compute in: float32, bfloat16, or auto for the faster one.
        rematerialize: recomputes each layer in the backward pass, to save memory.
        shard_state: shards the weights and the optimizer's state over the devices.
        log_every: steps between rows of the metrics log.
        eval_every: steps between evaluations on dev. Unset, a tenth of the run, and at least 100.
        checkpoint_every: steps between checkpoints.
        overridden: the names of the settings that flags or a study's arm have set.
        begun: whether the run's folder has accepted its settings already. Some are then not
            checked again.
    """

    may_be_unused: ClassVar[tuple[str, ...]] = ()
    """Prefixes of settings that a file may set without effect, for flags to bring into use."""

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
    begun: bool = field(default=False, kw_only=True, repr=False, compare=False)

    @property
    def average_decay(self) -> float:
        """The decay of the weights' moving average that the run uses. 0 means no average."""
        return self.optimizer.average_decay or 0.0

    def validate(self) -> None:
        """Raises `UserError` for a setting that is out of range, or that the run would ignore."""
        check_types(self)
        require(0 <= self.seed < 2**32, f"seed is {self.seed}; use 0 to {2**32 - 1}.")
        at_least(1, self, "steps", "batch_size", "log_every", "eval_every", "checkpoint_every")
        below_one(self, "dropout")
        require(
            self.precision in PRECISIONS,
            f"precision is {self.precision!r}; choose from {', '.join(PRECISIONS)}.",
        )
        self.optimizer.validate()
        self.require_unset(self.unused())

    def require_unset(self, unused: Reasons) -> None:
        """Refuses an unused setting that is not at its default, or that a flag or an arm set."""
        settings, defaults = flat_settings(self), flat_settings(type(self)())
        # A file that writes `Architecture(...)` gets that class's defaults without asking for them.
        architecture_defaults = flat_settings(Architecture(), "model.")
        for name, reason in unused.items():
            value = None if settings[name] == "" else settings[name]
            default = defaults.get(name)
            is_default = value in (default, architecture_defaults.get(name, default))
            require(
                (is_default or name.startswith(self.may_be_unused)) and name not in self.overridden,
                f"{name} is {value!r}, which has no effect, as {reason}; leave it unset.",
            )

    def unused(self) -> Reasons:
        """The settings that the run would ignore, each with the reason."""
        if self.optimizer.transformation is None:
            return {}
        names = ["weight_decay", "clip_norm", "layer_decay", "tower_rate"]
        if self.optimizer.has_own_rate:
            names += ["learning_rate", "warmup"]
        return {f"optimizer.{name}": "optimizer.transformation replaces it" for name in names}

    def in_effect(self) -> Settings:
        """The settings that the run uses, as its `config.json` records them."""
        unused = self.unused()
        settings = {name: each for name, each in flat_settings(self).items() if name not in unused}
        return settings | {"optimizer.average_decay": self.average_decay}


@dataclass(slots=True)
class PairedConfig(RunConfig):
    """The settings that pre-training and fine-tuning on sentence-image pairs have in common.

    Attributes:
        model: the backbone and the sizes of a model that does not come from `init_from`.
        from_bert: a Hub id or folder of BERT, to start from in place of `init_from`. It decides
            the widths and the tokenizer, and `model` says which layers to build around it.
        new_projection: reinitialises the visual projection, for features of another extractor.
    """

    model: Architecture = field(default_factory=small_architecture)
    from_bert: str | None = None
    new_projection: bool = False
    data: DataConfig = field(default_factory=DataConfig)

    def validate(self) -> None:
        RunConfig.validate(self)
        self.model.validate()
        # Masked pre-training reads the regions' output, and `init_from` decides the layers itself.
        if not (self.begun or self.init_from or getattr(self, "objective", None) == "masked"):
            self.model.require_co_attention_has_effect()
        self.data.validate()

    def unused(self) -> Reasons:
        reasons = RunConfig.unused(self)
        if self.data.labeled_count is not None:
            reasons["data.labeled_fraction"] = "data.labeled_count is set"
        if self.data.labeled_ids:
            reasons |= {f"data.{name}": "data.labeled_ids is set" for name in _OF_A_DRAW}
        if self.init_from:
            reasons["from_bert"] = "the run starts from init_from"
        elif not self.from_bert:
            reasons["new_projection"] = "the model starts from scratch"
        if self.model.region_encoder == "transformer" and not self.init_from:
            reasons["model.neighbors"] = "the region encoder is a transformer"
        checked_later = _DEPEND_ON_SAVED_MODEL if self.init_from else ()
        by_model = self.unused_by(self.model)
        return reasons | {name: why for name, why in by_model.items() if name not in checked_later}

    def unused_by(self, model: Architecture) -> Reasons:
        """The settings that mean nothing to this model, which may come from `init_from`."""
        names = sorted(OPTIONAL_SETTINGS - backbone_of(model).settings(model))
        reasons = {name: _REASONS.get(name, f"the backbone is {model.backbone}") for name in names}
        # Pre-training lacks some of these settings.
        return {name: why for name, why in reasons.items() if hasattr(self, name.partition(".")[0])}

    def in_effect(self) -> Settings:
        """Leaves out the sizes that the starting model decides, which `model.json` records."""
        decided = {f"model.{size}" for size in BERT_SIZES if self.from_bert}
        if self.init_from and not backbone_of(self.model).can_grow:
            decided = set(flat_settings(self.model, "model."))
        settings = RunConfig.in_effect(self)
        return {name: value for name, value in settings.items() if name not in decided}


@dataclass(slots=True)
class TrainConfig(PairedConfig):
    """The settings of `train`, which fine-tunes a classifier on labelled and unlabelled examples.

    Attributes:
        epochs: passes over the labelled examples, in place of `steps`. With neither, 1,000 steps.
        unlabeled_batch_size: unlabelled examples per step. Unset, as many as labelled ones.
        replay_batch_size: generated statements that are added to each labelled batch, so that the
            model does not forget its pre-training.
        replay_grammar: the grammar of those statements. Use the one from pre-training.
        method: the name of one of `methods`, or a `Method` object, which is then added to them.
        methods: each method's hyperparameters.
        text_towers: for two towers, Hub ids or folders separated by commas. Unset, those of
            `init_from`, or else `fit`'s. For BLIP, any to read besides it.
        teacher: whose guesses are the method's anchor, in place of a labelled-only run's. It is a
            model's folder, or cross-modal models between commas, on which a head is then fitted.
    """

    may_be_unused: ClassVar[tuple[str, ...]] = ("methods.", "unlabeled_batch_size")

    epochs: float | None = None
    unlabeled_batch_size: int | None = None
    replay_batch_size: int = 0
    replay_grammar: str = "nlvr"
    method: MethodChoice = "mixmatch"
    methods: Methods = field(default_factory=Methods)
    text_towers: str | None = None
    teacher: str | None = None
    views: ViewsConfig = field(default_factory=ViewsConfig)

    def register_method(self) -> None:
        """Moves a `Method` object from `method` into `methods`, and leaves its name there."""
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
            f"{self.method} guesses labels with a moving average of the weights; set "
            "optimizer.average_decay above 0.",
        )
        require(
            not method.uses_groups or self.optimizer.microbatches == 1,
            f"Microbatches would divide the groups that {self.method} needs; leave "
            "optimizer.microbatches at 1, and use rematerialize to save memory.",
        )

    def unused(self) -> Reasons:
        reasons, method = PairedConfig.unused(self), self.chosen_method
        names = [
            name
            for name in flat_settings(self.methods, "methods.")
            if not name.startswith(f"methods.{self.method}.")
        ]
        if not method.uses_unlabeled:
            names.append("unlabeled_batch_size")
        reasons |= dict.fromkeys(names, f"the method is {self.method}")
        if self.steps is not None:
            reasons["epochs"] = "steps is set"
        if not method.anchor:
            has_none = f"{self.method} makes no guesses while it trains"
            is_off = f"methods.{self.method}.anchor, the teacher's weight, is 0"
            reasons["teacher"] = is_off if isinstance(method, Guessing) else has_none
        if not self.replay_batch_size:
            reasons["replay_grammar"] = "replay_batch_size is 0"
        of_strong_views = "views.word_dropout", "views.change_hue"
        if not self.views.enabled:
            reasons |= dict.fromkeys(of_strong_views, "views are off")
        elif not any("strong" in name for name in method.view_names):
            reasons |= dict.fromkeys(of_strong_views, f"{self.method} reads no strong view")
        return reasons

    def in_effect(self) -> Settings:
        """Also names the class of a user's own method, so that it cannot change on resuming."""
        settings, kind = PairedConfig.in_effect(self), type(self.chosen_method)
        if kind is not type(getattr(Methods(), str(self.method), None)):
            settings[f"methods.{self.method}.class"] = kind.__name__
        return settings


@dataclass(slots=True)
class PretrainConfig(PairedConfig):
    """The settings of `pretrain`, which reads none of the data's labels.

    Attributes:
        objective: "counting" trains on generated statements, and takes only its vocabulary from
            the data. "masked" (LXMERT's objectives) and "contrastive" train on the data's pairs.
            Unset, it is "counting", provided that the grammar describes the data's kind of image.
        grammar: which statements "counting" generates.
        contrastive_weight: above 0, adds the contrastive loss on the data's pairs to the objective.
        temperature: divides the cosine similarities in the contrastive loss.
        visual_words: above 0, "masked" predicts which of this many k-means centres a hidden region
            is nearest to, in place of its features.
    """

    may_be_unused: ClassVar[tuple[str, ...]] = ("data.path",)

    batch_size: int = 64
    dropout: float = 0.0  # no generated example comes twice, so there is nothing to overfit
    objective: str | None = None
    grammar: str = "simple"
    contrastive_weight: float = 0.0
    temperature: float = 0.1
    visual_words: int = 0

    @property
    def chosen_objective(self) -> str:
        return self.objective or "counting"

    def validate(self) -> None:
        PairedConfig.validate(self)
        chose_grammar = self.grammar != type(self)().grammar
        require(self.objective or not self.data.path or chose_grammar, ASK_FOR_AN_OBJECTIVE)
        at_least(0, self, "contrastive_weight", "visual_words")
        require(self.temperature >= 0.001, "temperature must be 0.001 or more.")
        if self.contrastive_weight or self.objective == "contrastive":
            require(
                self.optimizer.microbatches == 1 and self.batch_size > 1,
                "The contrastive loss compares a whole batch; give it a batch_size of 2 or more, "
                "and use rematerialize in place of microbatches.",
            )

    def unused(self) -> Reasons:
        reasons, objective = PairedConfig.unused(self), self.chosen_objective
        for name in (*_OF_A_DRAW, "labeled_ids"):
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
                reasons["data.path"] = (
                    "counting takes only a vocabulary from it, and the starting model has its own"
                )
        return reasons

    def in_effect(self) -> Settings:
        return PairedConfig.in_effect(self) | {"objective": self.chosen_objective}
