"""Finding the reading of a checkpoint that a model, a store or a run recorded."""

import dataclasses
import fnmatch
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from etils import epath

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
        for reading in (repository, _AsReadByRelease02(**vars(repository))):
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
class _AsReadByRelease02(Repository):
    """A checkpoint as release 0.2.0 saw it, so that its models keep the features they learned.

    That release overlooked some files and settings, and merged every file that looked like weights.
    """

    def read_json(self, name: str) -> Any:
        content, settings = super().read_json(name), super().read_json("config.json") or {}
        is_bert = settings.get("model_type") in ("bert", "roberta", "xlm-roberta")
        if content is None or name in ("modules.json", "sentence_bert_config.json"):
            return content
        if name == "config.json":
            return {"pad_token_id": 0} | content if is_bert else content
        if name == "tokenizer_config.json":
            known = "model_max_length" if is_bert else "do_lower_case"
            return {key: value for key, value in content.items() if key == known}
        if name == "processor_config.json" and content.get("image_processor"):
            return {"image_processor": _untyped(content["image_processor"])}
        if name == "preprocessor_config.json":
            return _untyped(content)
        return content if name.endswith("/config.json") else None

    def weight_files(self) -> list[epath.Path]:
        self.fetch("model*.safetensors")
        contents = sorted(folders.contents(self.folder))
        for pattern in ("model*.safetensors", "pytorch_model*.bin"):
            if files := [file for file in contents if fnmatch.fnmatchcase(file.name, pattern)]:
                return files
        return super().weight_files()


def _untyped(processor: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in processor.items() if not key.endswith("_type")}
