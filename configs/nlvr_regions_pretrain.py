"""A short `nlvr_pretrain.py` with one object layer, to compare the region encoders.

    mixmatch-jax pretrain --config=nlvr_regions_pretrain:gat --workdir=runs/nlvr_gat

The name after the colon is transformer, mean, gcn, gat or local. Expect 71% to 73% on NLVR dev
with any of them (docs/results.md).
"""

from mixmatch_jax import DataConfig, OptimizerConfig, PretrainConfig


def get_config(region_encoder: str = "transformer") -> PretrainConfig:
    config = PretrainConfig(
        grammar="nlvr",
        steps=1500,
        eval_every=1500,
        batch_size=48,
        data=DataConfig("data/nlvr"),
        optimizer=OptimizerConfig(learning_rate=1e-3),
    )
    config.model.object_layers = 1
    config.model.region_encoder = region_encoder
    if region_encoder in ("mean", "gcn", "gat"):
        config.model.neighbors = 2  # a box of NLVR holds at most 8 objects
    return config
