"""Fine-tunes BLIP's top cross-modal layers, for questions and statements. See docs/training.md.

    mixmatch-jax prepare --format=table --source=mine.csv --output=data/mine \\
        --extractor=Salesforce/blip-vqa-base
    mixmatch-jax train --config=blip --config.data.path=data/mine --workdir=runs/mine

It trains on the labelled rows only. --config.method=NAME runs any method with the same settings.
"""

from mixmatch_jax import Architecture, TrainConfig


def get_config() -> TrainConfig:
    return TrainConfig(
        model=Architecture(backbone="blip", cross_layers=4),
        method="supervised",
        epochs=3,
        batch_size=16,
    )
