"""The settings of `interpolate`."""

import dataclasses
from typing import Annotated

from mixmatch_jax.errors import require
from mixmatch_jax.runtime.precision import PRECISIONS
from mixmatch_jax.settings import OneOf

_RANGES = {
    "points": (2, 1001),
    "beams": (1, 64),
    "max_steps": (1, 100_000),
    "learning_rate": (1e-6, 10),
    "margin": (0.01, 20),
    "temperature": (0.01, 10),
}


@dataclasses.dataclass(frozen=True)
class InterpolationSettings:
    """How latents are fitted and decoded.

    Attributes:
        points: how many evenly spaced values of λ to decode, including 0 and 1.
        beams: the width of the beam search. 1 decodes greedily.
        latent_size: the length of a latent vector, which a fixed random matrix projects to the
            model's width. Unset, the latent has the model's width and is not projected.
        learning_rate: Adam's learning rate for fitting the latents.
        margin: fitting stops once each of the sentence's tokens has a logit this far above all
            others. The default is just enough that rounding cannot change what is decoded. With a
            wide margin such as 6, the two sentences survive more mixing.
        temperature: divides the logits in the fitting loss. A low one concentrates the gradient on
            the tokens that are not yet the likeliest. Use 1 with a wide margin.
        max_steps: the most optimizer steps to spend on fitting one sentence's latent: the vector
            from which GPT-2 decodes that sentence.
        precision: the number type to compute in. auto is bfloat16 where the hardware supports it,
            and float32 elsewhere.
    """

    points: int = 6
    beams: int = 1
    latent_size: int | None = None
    learning_rate: float = 0.06
    margin: float = 0.05
    temperature: float = 0.3
    max_steps: int = 400
    precision: Annotated[str, OneOf(PRECISIONS)] = "float32"

    def validate(self) -> None:
        for name, (least, most) in _RANGES.items():
            value = getattr(self, name)
            require(least <= value <= most, f"--{name} is {value}; use {least} to {most:,}.")
