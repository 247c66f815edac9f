"""A small single-stream model that attends across a clip's frames, trained from scratch.

docs/video.md has the commands that use it.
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
