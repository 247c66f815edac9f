from mixmatch_jax.config import PretrainConfig


def get_config() -> PretrainConfig:
    config = PretrainConfig(grammar="nlvr", steps=10_000, batch_size=48)
    config.data.path = "data/nlvr"
    config.optimizer.learning_rate = 1e-3
    return config
