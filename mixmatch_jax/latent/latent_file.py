"""Fitted latents, kept so that no sentence is fitted twice."""

import dataclasses
from typing import NamedTuple

import numpy as np
from etils import epath
from jaxtyping import Float

from mixmatch_jax import folders
from mixmatch_jax.errors import require

FORMAT_VERSION = 1


class Latent(NamedTuple):
    """`reached` is false if the steps ran out before each of the sentence's tokens led."""

    vector: Float[np.ndarray, " latent"]
    steps: int
    reached: bool


@dataclasses.dataclass(frozen=True)
class LatentFile:
    """JSON. A latent means nothing to another model, or behind another projection."""

    path: epath.Path
    model_fingerprint: int
    latent_size: int | None

    def read(self) -> dict[str, Latent]:
        if not self.path.exists():
            return {}
        content = folders.read_manifest(self.path, FORMAT_VERSION)
        require("latents" in content, f"{self.path} holds no latents; name another --latents file.")
        require(
            content["model"] == self.model_fingerprint,
            f"The latents in {self.path} belong to another model; name another --latents file.",
        )
        require(
            content["latent_size"] == self.latent_size,
            f"The latents in {self.path} have a --latent_size of {content['latent_size']}; "
            "use that, or name another --latents file.",
        )
        return {
            sentence: Latent(**fields | {"vector": np.array(fields["vector"], np.float32)})
            for sentence, fields in content["latents"].items()
        }

    def add(self, latents: dict[str, Latent]) -> None:
        """Reads the file anew, in case another process has added to it."""
        content = {
            "format_version": FORMAT_VERSION,
            "model": self.model_fingerprint,
            "latent_size": self.latent_size,
            "latents": {
                sentence: latent._replace(vector=latent.vector.tolist())._asdict()
                for sentence, latent in (self.read() | latents).items()
            },
        }
        folders.write_json(self.path, content, indent=None)
