"""The whole method in a few minutes, on generated data and with no download."""

from etils import epath

from mixmatch_jax import folders
from mixmatch_jax.config import OptimizerConfig, PretrainConfig, TrainConfig
from mixmatch_jax.data.generated.pairs import generated_pairs
from mixmatch_jax.pretraining.run import pretrain
from mixmatch_jax.training.finetuning import train
