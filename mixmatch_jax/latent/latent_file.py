"""A cache of fitted latents in a JSON file, so that no sentence is fitted twice."""

import dataclasses
import json
from typing import Any, NamedTuple

import numpy as np
from etils import epath
from jaxtyping import Float

from mixmatch_jax import migrations
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.runtime import folders, outputs

LATENTS = outputs.json_kind("latents", "format_version", "latents")


class Latent(NamedTuple):
    """A sentence's fitted vector, and how many optimizer steps it took.

    `reached` is false if the steps ran out before all of the sentence's tokens reached the margin.
    """

    vector: Float[np.ndarray, " latent"]
    steps: int
    reached: bool


@dataclasses.dataclass(frozen=True)
class LatentFile:
    """The file of latents at `path`.

    `fitted_with` holds the settings that the latents depend on. A file that records other values is
    refused.
    """

    path: epath.Path
    fitted_with: dict[str, Any]

    def _content(self) -> dict[str, Any] | None:
        is_new = not self.path.exists() or not folders.size(self.path)
        return None if is_new else folders.read_manifest(self.path, "latents")

    @property
    def guarded(self) -> bool:
        """Whether mixtures are kept from looping. A file that does not say so decodes as it did."""
        content = self._content()
        return content is None or bool(content.get("guarded"))

    def read(self) -> dict[str, Latent]:
        if (content := self._content()) is None:
            return {}
        try:
            for name, value in self.fitted_with.items():
                require(
                    content[name] == value,
                    f"The latents in {self.path} were fitted with another --{name}; "
                    "use the same one, or name another --latents file.",
                )
            return {
                sentence: Latent(np.array(fields["vector"], np.float32), fields["steps"], True)
                for sentence, fields in content["latents"].items()
            }
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"{self.path} is damaged; delete it, or name another --latents file."
            ) from error

    def add(self, latents: dict[str, Latent]) -> None:
        """Saves the latents that reached their margin, keeping any that another process added."""
        entries = {
            sentence: {"vector": latent.vector.tolist(), "steps": latent.steps}
            for sentence, latent in (self.read() | latents).items()
            if latent.reached
        }
        content = migrations.header("latents") | self.fitted_with
        content |= {"guarded": self.guarded, "latents": entries}
        with outputs.writing(self.path, LATENTS) as file:
            file.write(json.dumps(content).encode())
