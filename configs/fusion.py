"""Fusion over frozen towers' tokens, for questions about parts of a picture. See docs/training.md.

    mixmatch-jax prepare --format=table --source=mine.csv --output=data/mine \\
        --extractor=google/siglip-base-patch16-224 --grid=4 --views=2
    mixmatch-jax train --config=fusion --config.data.path=data/mine --workdir=runs/mine

On the rooms table of docs/results.md, with all labels, expect about 47% on test. The head that it
starts from scores 44%.
"""

from mixmatch_jax import Architecture, OptimizerConfig, TrainConfig


def get_config() -> TrainConfig:
    return TrainConfig(
        model=Architecture(
            backbone="two_towers",
            fusion="lxmert",
            width=64,
            num_heads=4,
            mlp_width=128,
            language_layers=0,
            object_layers=0,
            cross_layers=1,
        ),
        method="supervised",
        dropout=0.2,
        steps=600,
        batch_size=32,
        eval_every=25,
        optimizer=OptimizerConfig(learning_rate=5e-4),
    )
