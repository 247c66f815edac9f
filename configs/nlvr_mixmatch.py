"""The paper's MixMatch on NLVR with a tenth of the labels, after `nlvr_pretrain.py`.

    mixmatch-jax train --config=configs/nlvr_mixmatch.py --workdir=runs/nlvr_mixmatch

Expect about 91% on dev. Add --config.method=supervised for the labelled-only baseline.
"""

from mixmatch_jax.config import DataConfig, OptimizerConfig, TrainConfig


def get_config() -> TrainConfig:
    return TrainConfig(
        method="mixmatch",
        init_from="runs/nlvr_pretrain",
        data=DataConfig("data/nlvr", labeled_fraction=0.1),
        steps=300,
        batch_size=16,
        unlabeled_batch_size=32,
        # Replay, a gentle rate and no dropout keep it from forgetting its pre-training.
        replay_batch_size=16,
        dropout=0.0,
        optimizer=OptimizerConfig(learning_rate=1e-4, warmup=0.3, average_decay=0.99),
    )
