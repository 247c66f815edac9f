"""A linear head on frozen picture and text towers, for your own table. See docs/training.md.

    mixmatch-jax prepare --format=table --source=mine.csv --output=data/mine \\
        --extractor=google/siglip-base-patch16-224
    mixmatch-jax train --config=two_towers --config.data.path=data/mine --workdir=runs/mine

It trains on the labelled rows only. --config.method=NAME runs any method with the same settings.
"""

from mixmatch_jax import Architecture, Methods, OptimizerConfig, SoftMatch, TrainConfig


def get_config() -> TrainConfig:
    return TrainConfig(
        # A cross layer is an adapter that mixes picture and text vectors. It needs many labels.
        model=Architecture(backbone="two_towers", cross_layers=0, mlp_width=256),
        method="supervised",
        methods=Methods(softmatch=SoftMatch(warmup=0.2, ramp=0.2)),
        steps=500,
        batch_size=64,
        unlabeled_batch_size=256,
        eval_every=50,
        optimizer=OptimizerConfig(learning_rate=3e-4),
    )
