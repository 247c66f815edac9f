"""Fitted latents, kept so that no sentence is fitted twice."""

import dataclasses
import json
from typing import Any, NamedTuple

import numpy as np
from etils import epath
from jaxtyping import Float

from mixmatch_jax.errors import UserError, require
from mixmatch_jax.runtime import folders, outputs

FORMAT_VERSION = 1
LATENTS = outputs.json_kind("latents", "format_version", "latents")


class Latent(NamedTuple):
    """`reached` is false if the steps ran out before each of the sentence's tokens led."""

    vector: Float[np.ndarray, " latent"]
    steps: int
    reached: bool


@dataclasses.dataclass(frozen=True)
class LatentFile:
    """JSON. `space` holds the settings without which its latents mean nothing."""

    path: epath.Path
    space: dict[str, Any]

    def read(self) -> dict[str, Latent]:
        if not self.path.exists() or not folders.size(self.path):
            return {}
        content = folders.read_manifest(self.path, FORMAT_VERSION)
        try:
            for name, value in self.space.items():
                require(
                    content[name] == value,
                    f"The latents in {self.path} were fitted with another --{name}; "
                    "use that, or name another --latents file.",
                )
            return {
                sentence: Latent(np.array(fields["vector"], np.float32), fields["steps"], True)
                for sentence, fields in content["latents"].items()
            }
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"{self.path} is not a whole file of latents; name another.") from error

    def add(self, latents: dict[str, Latent]) -> None:
        """Keeps those that were reached, and any that another process has added meanwhile."""
        entries = {
            sentence: {"vector": latent.vector.tolist(), "steps": latent.steps}
            for sentence, latent in (self.read() | latents).items()
            if latent.reached
        }
        content = {"format_version": FORMAT_VERSION, **self.space, "latents": entries}
        with outputs.writing(self.path, LATENTS) as file:
            file.write(json.dumps(content).encode())
