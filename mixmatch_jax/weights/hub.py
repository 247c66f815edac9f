"""A Hugging Face model's files, in a folder or on the Hub."""

import dataclasses
import re
from typing import Self

import huggingface_hub
from etils import epath
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import disable_progress_bars

from mixmatch_jax.errors import UserError, require
from mixmatch_jax.runtime import folders

_WEIGHT_PATTERNS = ("model*.safetensors", "pytorch_model*.bin")
_SMALL_FILES = ("*config.json", "*token*.json", "modules.json", "vocab.*", "merges.txt", "spiece.*")
_OTHER_FORMATS = ("onnx/*", "openvino/*", "coreml/*")
_FILE_SUFFIXES = (".pth", ".pt", ".bin", ".safetensors")


@dataclasses.dataclass(frozen=True)
class Repository:
    """Its small files come first, so that a model can be refused before its weights are fetched.

    Attributes:
        name: a Hub id, or a folder's absolute path.
        revision: the commit that the Hub served. A folder has none.
    """

    name: str
    folder: epath.Path
    revision: str | None = None

    @classmethod
    def named(cls, source: epath.PathLike, revision: str | None = None) -> Self:
        """A revision that has been downloaded before needs no network."""
        require(not folders.is_remote(source), f"Copy {source} to a local folder, and name that.")
        name, path = str(source), folders.as_path(source)
        if revision is None and path.exists():
            require(path.is_dir(), f"{path} is a file; name its folder.")
            return cls(str(path), path)
        looks_like_path = name.endswith(_FILE_SUFFIXES) or name.startswith((".", "/", "~"))
        require(
            not looks_like_path and name.count("/") < 2, f"{name} does not exist; check the path."
        )
        config = revision and huggingface_hub.try_to_load_from_cache(
            name, "config.json", revision=revision
        )
        if isinstance(config, str) and _weight_files(folder := epath.Path(config).parent):
            return cls(name, folder, revision)
        with disable_progress_bars():
            folder = _download(name, revision, _SMALL_FILES)
        return cls(name, folder, folder.name)

    def weight_files(self) -> list[epath.Path]:
        for pattern in _WEIGHT_PATTERNS:
            if self.revision and not _weight_files(self.folder):
                _download(self.name, self.revision, (pattern,))
        files = _weight_files(self.folder)
        require(files, f"{self.name} holds no model.safetensors or pytorch_model.bin.")
        return files


def _weight_files(folder: epath.Path) -> list[epath.Path]:
    """None where an interrupted download has left only some of several."""
    files = next(filter(None, (sorted(folder.glob(pattern)) for pattern in _WEIGHT_PATTERNS)), [])
    counts = [int(count) for file in files for count in re.findall(r"-of-(\d+)", file.name)]
    return files if len(files) >= max(counts, default=0) else []


def _download(name: str, revision: str | None, patterns: tuple[str, ...]) -> epath.Path:
    try:
        return epath.Path(
            huggingface_hub.snapshot_download(
                name,
                revision=revision,
                allow_patterns=list(patterns),
                ignore_patterns=list(_OTHER_FORMATS),
            )
        )
    except (OSError, ValueError, HfHubHTTPError) as error:
        raise UserError(
            f"{name} is not a file or folder, and the Hugging Face Hub did not serve it "
            f"({type(error).__name__}); check the name and your connection."
        ) from error
