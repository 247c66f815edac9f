"""Pre-trains a small LXMERT on generated statements about NLVR-like scenes.

    mixmatch-jax pretrain --config=nlvr_pretrain --workdir=runs/nlvr_pretrain

Expect about 96% on generated statements and 91% on NLVR dev, with no NLVR label.
--config=nlvr_pretrain:single_stream and nlvr_pretrain:contrastive are variants of the same cost,
which score about 91% and 87% on NLVR dev.
"""

from mixmatch_jax import DataConfig, OptimizerConfig, PretrainConfig

# The same total cost: XLA counts 2.10, 1.61 and 3.40 GFLOP in one step of each.
STEPS = {"lxmert": 7000, "single_stream": 9100, "contrastive": 4300}


def get_config(variant: str = "lxmert") -> PretrainConfig:
    config = PretrainConfig(
        grammar="nlvr",
        steps=STEPS[variant],
        batch_size=48,
        data=DataConfig("data/nlvr"),
        optimizer=OptimizerConfig(learning_rate=1e-3),
        contrastive_weight=0.2 if variant == "contrastive" else 0.0,
    )
    config.model.backbone = "single_stream" if variant == "single_stream" else "lxmert"
    return config
