"""The settings of `interpolate`."""

import dataclasses

from mixmatch_jax.errors import require

_RANGES = {
    "points": (2, 1001),
    "beams": (1, 64),
    "max_steps": (1, 100_000),
    "learning_rate": (1e-6, 10),
    "margin": (0.01, 20),
    "temperature": (0.01, 10),
}


@dataclasses.dataclass(frozen=True)
class Settings:
    """How latents are fitted and decoded.

    Attributes:
        points: values of λ from 0 to 1, evenly spaced.
        beams: 1 decodes greedily.
        latent_size: a latent smaller than the model's width, behind a fixed random projection.
        margin: a fit ends once each token's logit leads by this much. The default is just enough
            that rounding cannot change what is decoded. More makes an end outlast more mixing.
        temperature: divides the logits in the loss. A low one spends the steps on the tokens
            that do not lead yet, and 1 suits a wide margin.
        max_steps: after these, a sentence counts as not recovered.
    """

    points: int = 6
    beams: int = 1
    latent_size: int | None = None
    learning_rate: float = 0.06
    margin: float = 0.05
    temperature: float = 0.3
    max_steps: int = 400
    precision: str = "float32"

    def validate(self) -> None:
        for name, (least, most) in _RANGES.items():
            value = getattr(self, name)
            require(least <= value <= most, f"--{name} is {value}; use {least} to {most:,}.")
