"""Which of a config's settings a run would ignore, and why.

A setting that would be ignored is refused if the user has set it, and is not recorded with the run.
Each reason completes the sentence "It has no effect, as ...".
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from mixmatch_jax.backbones import backbone_of
from mixmatch_jax.backbones.base import OPTIONAL_SETTINGS
from mixmatch_jax.errors import require
from mixmatch_jax.models.config import Architecture
from mixmatch_jax.settings import Reasons, flat_settings

if TYPE_CHECKING:
    from mixmatch_jax.config import (
        OptimizerConfig,
        PairedConfig,
        PretrainConfig,
        RunConfig,
        TrainConfig,
    )

_REASONS = {
    "optimizer.tower_rate": "no tower is fine-tuned",
    "views.change_hue": "stored views are drawn by `prepare`",
}
# With `init_from` these depend on the saved model, so they are checked once that is loaded.
_DEPEND_ON_SAVED_MODEL = ("optimizer.tower_rate", "text_towers", "views.change_hue")


def require_unset(config: RunConfig, unused: Reasons) -> None:
    """Refuses an unused setting that differs from its default, or that a flag or an arm has set."""
    settings, defaults = flat_settings(config), flat_settings(type(config)())
    # A file that writes `Architecture(...)` gets that class's defaults without asking for them.
    architecture_defaults = flat_settings(Architecture(), "model.")
    for name, reason in unused.items():
        value = None if settings[name] == "" else settings[name]
        default = defaults.get(name)
        is_default = value in (default, architecture_defaults.get(name, default))
        require(
            (is_default or name.startswith(config.may_be_unused)) and name not in config.overridden,
            f"{name} is {value!r}, which has no effect, as {reason}; leave it unset.",
        )


def of_optimizer(optimizer: OptimizerConfig) -> Reasons:
    if optimizer.transformation is None:
        return {}
    names = ["weight_decay", "clip_norm", "layer_decay", "tower_rate"]
    if optimizer.has_own_rate:
        names += ["learning_rate", "warmup"]
    return {f"optimizer.{name}": "optimizer.transformation replaces it" for name in names}


def with_model(config: PairedConfig, model: Architecture) -> Reasons:
    """The config's settings that mean nothing to this model, which may come from `init_from`."""
    names = sorted(OPTIONAL_SETTINGS - backbone_of(model).settings(model))
    reasons = {name: _REASONS.get(name, f"the backbone is {model.backbone}") for name in names}
    # Pre-training lacks some of these settings.
    return {name: why for name, why in reasons.items() if hasattr(config, name.partition(".")[0])}


def of_paired(config: PairedConfig) -> Reasons:
    reasons = of_optimizer(config.optimizer)
    if config.data.labeled_count is not None:
        reasons["data.labeled_fraction"] = "data.labeled_count is set"
    if config.init_from:
        reasons["from_bert"] = "the run starts from init_from"
    elif not config.from_bert:
        reasons["new_projection"] = "the model starts from scratch"
    if config.model.region_encoder == "transformer" and not config.init_from:
        reasons["model.neighbors"] = "the region encoder is a transformer"
    checked_later = _DEPEND_ON_SAVED_MODEL if config.init_from else ()
    by_model = with_model(config, config.model)
    return reasons | {name: why for name, why in by_model.items() if name not in checked_later}


def of_training(config: TrainConfig) -> Reasons:
    reasons, method = of_paired(config), config.chosen_method
    names = [
        name
        for name in flat_settings(config.methods, "methods.")
        if not name.startswith(f"methods.{config.method}.")
    ]
    if not method.uses_unlabeled:
        names.append("unlabeled_batch_size")
    reasons |= dict.fromkeys(names, f"the method is {config.method}")
    if config.steps is not None:
        reasons["epochs"] = "steps is set"
    if not config.replay_batch_size:
        reasons["replay_grammar"] = "replay_batch_size is 0"
    of_strong_views = "views.word_dropout", "views.change_hue"
    if not config.views.enabled:
        reasons |= dict.fromkeys(of_strong_views, "views are off")
    elif not any("strong" in name for name in method.view_names):
        reasons |= dict.fromkeys(of_strong_views, f"{config.method} reads no strong view")
    return reasons


def of_pretraining(config: PretrainConfig) -> Reasons:
    reasons, objective = of_paired(config), config.chosen_objective
    for name in ("labeled_fraction", "labeled_count", "split_seed", "every_class"):
        reasons[f"data.{name}"] = "pre-training reads no labels"
    if objective != "counting":
        reasons["grammar"] = f"the objective is {objective}"
    if objective != "masked":
        reasons["visual_words"] = f"the objective is {objective}"
    if objective == "contrastive":
        reasons["contrastive_weight"] = "the objective is that loss alone"
    elif not config.contrastive_weight:
        reasons["temperature"] = "there is no contrastive loss"
        if objective == "counting" and (config.init_from or config.from_bert):
            reasons["data.path"] = (
                "counting takes only a vocabulary from it, and the starting model has its own"
            )
    return reasons
