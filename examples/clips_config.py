"""A small single-stream model that attends across a clip's frames, trained from scratch.

python examples/growing_clips.py clips
mixmatch-jax prepare --format=table --source=clips/table.csv --output=data/clips \\
    --extractor=facebook/dinov2-small --frames=4
mixmatch-jax train --config=examples/clips_config.py --config.data.path=data/clips \\
    --workdir=runs/clips
mixmatch-jax evaluate --model=runs/clips --table=clips/table.csv
"""

from mixmatch_jax import Architecture, OptimizerConfig, TrainConfig


def get_config() -> TrainConfig:
    return TrainConfig(
        model=Architecture(
            backbone="single_stream",
            across_images=True,
            width=64,
            num_heads=4,
            mlp_width=128,
            language_layers=0,
            object_layers=0,
            cross_layers=2,
        ),
        method="supervised",
        steps=400,
        batch_size=32,
        eval_every=50,
        optimizer=OptimizerConfig(learning_rate=1e-3),
    )
