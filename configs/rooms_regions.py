"""`fusion.py` with the settings that compare a detector's regions with a grid, on the rooms table.

    mixmatch-jax train --config=rooms_regions --config.data.path=data/rooms --workdir=runs/rooms

Expect about 46% on test with SigLIP's 4 × 4 grid, and 43% with DETR's objects (docs/results.md).
"""

from mixmatch_jax import TrainConfig
from mixmatch_jax.configs import fusion


def get_config() -> TrainConfig:
    config = fusion.get_config()
    config.eval_every = 50
    config.optimizer.learning_rate = 1e-3
    config.data.max_tokens = 16
    config.views.enabled = False
    return config
