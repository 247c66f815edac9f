"""Pre-trains a small LXMERT on generated statements about NLVR-like scenes.

    mixmatch-jax pretrain --config=configs/nlvr_pretrain.py --workdir=runs/nlvr_pretrain

Expect about 96% on generated statements and 91% on NLVR dev, with no NLVR label.
"""

from mixmatch_jax.config import DataConfig, OptimizerConfig, PretrainConfig


def get_config() -> PretrainConfig:
    return PretrainConfig(
        grammar="nlvr",
        steps=7000,
        batch_size=48,
        data=DataConfig("data/nlvr"),
        optimizer=OptimizerConfig(learning_rate=1e-3),
    )
