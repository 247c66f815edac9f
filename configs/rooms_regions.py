"""`fusion.py`, set to compare a detector's regions with a grid on rooms (docs/results.md).

mixmatch-jax train --config=rooms_regions --config.data.path=data/rooms --workdir=runs/rooms
"""

from mixmatch_jax.config import TrainConfig
from mixmatch_jax.configs import fusion


def get_config() -> TrainConfig:
    config = fusion.get_config()
    config.steps, config.eval_every, config.dropout = 600, 50, 0.2
    config.optimizer.learning_rate = 1e-3
    config.data.max_tokens = 16
    config.views.enabled = False
    return config
