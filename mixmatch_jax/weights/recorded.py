"""Finding the reading of a checkpoint that a model, a store or a run recorded."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from etils import epath

from mixmatch_jax import migrations
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.runtime import folders
from mixmatch_jax.weights.hub import DownloadError, Repository


class Checksummed(Protocol):
    @property
    def checksums(self) -> tuple[int, int]:
        """An `Extractor`'s `fingerprint` and `preprocessing`."""


Loaded = TypeVar("Loaded", bound=Checksummed)


def read_as_recorded(source: str | Extractor, read: Callable[[Repository], Loaded]) -> Loaded:
    """Reads a Hub id or a folder as its files say, or a recorded tower as it was read then.

    A recorded commit needs the network only if the cached files do not give the recorded checksums.
    If no reading gives them, this returns today's, for the caller to refuse.
    """
    if not isinstance(source, Extractor):
        return read(Repository.named(source))

    def matching(repository: Repository) -> Loaded | None:
        for reading in (repository, _AsReadBefore(**vars(repository))):
            try:
                loaded = read(reading)
            except DownloadError:
                raise
            except UserError:
                continue
            weights, preprocessing = loaded.checksums
            if weights == source.fingerprint and source.preprocessing in (None, preprocessing):
                return loaded
        return None

    cached = Repository.cached(source.name, source.revision)
    if cached and (loaded := matching(cached)):
        return loaded
    repository = Repository.named(source.name, source.revision)
    if loaded := matching(repository):
        return loaded
    require(
        not repository.may_be_partial,
        f"The cache may hold only some files of {source.name}, and the Hugging Face Hub cannot be "
        "reached for the others; run this once with a connection.",
    )
    return read(repository)


@dataclasses.dataclass(frozen=True)
class _AsReadBefore(Repository):
    """A checkpoint as it used to be read, so that a model keeps the features that it learned."""

    def read_json(self, name: str) -> Any:
        return migrations.checkpoint_json(name, super().read_json)

    def weight_files(self) -> list[epath.Path]:
        self.fetch("model*.safetensors")
        files = migrations.checkpoint_weights(folders.contents(self.folder))
        return files or super().weight_files()
