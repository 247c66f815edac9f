"""What defines a model."""

import dataclasses

from mixmatch_jax.errors import require
from mixmatch_jax.task import Task


@dataclasses.dataclass(slots=True)
class Architecture:
    """The sizes that a user chooses. The defaults are the published LXMERT's."""

    width: int = 768
    num_heads: int = 12
    mlp_width: int = 3072
    language_layers: int = 9
    object_layers: int = 5
    cross_layers: int = 5
    max_positions: int = 512

    def validate(self) -> None:
        for name, size in dataclasses.asdict(self).items():
            least = 0 if name in ("language_layers", "object_layers") else 1
            require(size >= least, f"The model's {name} is {size}; use {least} or more.")
        require(
            self.width % self.num_heads == 0,
            f"A width of {self.width} does not divide into {self.num_heads} heads; "
            "change num_heads.",
        )


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    """Everything that fixes the shapes of the weights. Without a task there is no head."""

    architecture: Architecture
    vocab_size: int
    feature_size: int
    task: Task | None = None


@dataclasses.dataclass(frozen=True)
class Compute:
    """How a model runs. None of it changes the weights, which are always float32."""

    dtype: str = "float32"
    dropout: float = 0.1
    rematerialize: bool = False
