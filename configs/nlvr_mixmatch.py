from mixmatch_jax.config import TrainConfig


def get_config() -> TrainConfig:
    config = TrainConfig(method="mixmatch", steps=600, init_from="runs/nlvr_pretrain")
    config.data.path = "data/nlvr"
    config.data.labeled_fraction = 0.1
    config.optimizer.learning_rate = 2e-4
    return config
