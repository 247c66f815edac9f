"""The best way that we know to train on a tenth of NLVR's labels. Run `nlvr_pretrain.py` first.

    mixmatch-jax train --config=nlvr_best --workdir=runs/nlvr_best

Expect about 91.5% on dev. It uses no unlabelled data, as no semi-supervised method was better by
more than noise (docs/results.md). --config.method=NAME runs any of them with the same settings.
"""

from mixmatch_jax import DataConfig, OptimizerConfig, TrainConfig


def get_config() -> TrainConfig:
    return TrainConfig(
        method="supervised",
        init_from="runs/nlvr_pretrain",
        data=DataConfig("data/nlvr", labeled_fraction=0.1),
        steps=300,
        batch_size=16,
        unlabeled_batch_size=32,
        # Replay, a low rate and no dropout keep it from forgetting its pre-training.
        replay_batch_size=16,
        dropout=0.0,
        optimizer=OptimizerConfig(learning_rate=1e-4, warmup=0.3, average_decay=0.99),
    )
