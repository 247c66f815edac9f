"""The checks behind each config's `validate`. Each raises `UserError` for the first bad setting."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mixmatch_jax.config.unused_settings import require_unset
from mixmatch_jax.errors import require
from mixmatch_jax.runtime.precision import PRECISIONS
from mixmatch_jax.settings import at_least, below_one, check_types

if TYPE_CHECKING:
    from mixmatch_jax.config import (
        DataConfig,
        OptimizerConfig,
        PairedConfig,
        PretrainConfig,
        RunConfig,
        TrainConfig,
    )

ASK_FOR_AN_OBJECTIVE = (
    "Say what to pre-train on: --config.objective=masked or contrastive trains on the pairs in "
    "data.path, and counting trains on generated shapes and takes only its vocabulary from there."
)


def check_run(config: RunConfig) -> None:
    check_types(config)
    require(0 <= config.seed < 2**32, f"seed is {config.seed}; use 0 to {2**32 - 1}.")
    at_least(1, config, "steps", "batch_size", "log_every", "eval_every", "checkpoint_every")
    below_one(config, "dropout")
    require(
        config.precision in PRECISIONS,
        f"precision is {config.precision!r}; choose from {', '.join(PRECISIONS)}.",
    )
    _check_optimizer(config.optimizer)
    require_unset(config, config.unused())


def check_paired(config: PairedConfig) -> None:
    check_run(config)
    config.model.validate()
    # Masked pre-training reads the regions' output, and `init_from` decides the layers itself.
    if not (config.begun or config.init_from or getattr(config, "objective", None) == "masked"):
        config.model.require_co_attention_has_effect()
    _check_data(config.data)


def check_training(config: TrainConfig) -> None:
    check_paired(config)
    require(config.epochs is None or config.epochs > 0, "epochs must be above 0.")
    at_least(1, config, "unlabeled_batch_size")
    at_least(0, config, "replay_batch_size")
    below_one(config.views, "word_dropout", prefix="views.")
    method = config.chosen_method
    method.validate()
    require(
        config.average_decay or not getattr(method, "averaged_guesses", False),
        f"{config.method} guesses labels with a moving average of the weights; set "
        "optimizer.average_decay above 0.",
    )
    require(
        not method.uses_groups or config.optimizer.microbatches == 1,
        f"Microbatches would divide the groups that {config.method} needs; leave "
        "optimizer.microbatches at 1, and use rematerialize to save memory.",
    )


def check_pretraining(config: PretrainConfig) -> None:
    check_paired(config)
    chose_grammar = config.grammar != type(config)().grammar
    require(config.objective or not config.data.path or chose_grammar, ASK_FOR_AN_OBJECTIVE)
    at_least(0, config, "contrastive_weight", "visual_words")
    require(config.temperature >= 0.001, "temperature must be 0.001 or more.")
    if config.contrastive_weight or config.objective == "contrastive":
        require(
            config.optimizer.microbatches == 1 and config.batch_size > 1,
            "The contrastive loss compares a whole batch; give it a batch_size of 2 or more, "
            "and use rematerialize in place of microbatches.",
        )


def _check_data(data: DataConfig) -> None:
    require(
        data.labeled_fraction is None or 0 < data.labeled_fraction <= 1,
        f"data.labeled_fraction is {data.labeled_fraction}; use a fraction above 0 and up to 1, "
        "or data.labeled_count for a number of labels.",
    )
    at_least(1, data, "labeled_count", prefix="data.")
    at_least(3, data, "max_tokens", prefix="data.")


def _check_optimizer(optimizer: OptimizerConfig) -> None:
    at_least(0, optimizer, "learning_rate", "weight_decay", "tower_rate", prefix="optimizer.")
    at_least(1, optimizer, "microbatches", prefix="optimizer.")
    below_one(optimizer, "warmup", "average_decay", prefix="optimizer.")
    require(0 < optimizer.layer_decay <= 1, "optimizer.layer_decay must be above 0 and at most 1.")
    require(optimizer.clip_norm > 0, "optimizer.clip_norm must be above 0.")
    given = optimizer.transformation
    require(
        given is None or optimizer.has_own_rate or callable(given),
        f"optimizer.transformation is {given!r}; use an Optax transformation, "
        "or a function that makes one from a learning-rate schedule.",
    )
