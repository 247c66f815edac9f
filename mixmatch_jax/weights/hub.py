"""Finds a Hugging Face model's files, in a local folder or on the Hub."""

import dataclasses
import errno
import logging
import os
from collections.abc import Iterator, Sequence
from typing import Any, Self

import huggingface_hub
from etils import epath
from huggingface_hub import errors as hub_errors
from huggingface_hub.utils import disable_progress_bars, filter_repo_objects

from mixmatch_jax.errors import UserError, require
from mixmatch_jax.runtime import folders, staging

logger = logging.getLogger(__name__)

_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_SMALL_FILES = ("*config.json", "*token*.json", "modules.json", "vocab.*", "merges.txt", "spiece.*")
_PROMPTS = "config_sentence_transformers.json"
_OTHER_FORMATS = ("onnx/*", "openvino/*", "coreml/*")
_FILE_SUFFIXES = (".pth", ".pt", ".bin", ".safetensors")
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES)
_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"


class DownloadError(UserError):
    """The Hub did not serve a file, or it could not be saved."""


@dataclasses.dataclass(frozen=True)
class Repository:
    """A Hugging Face model's files on the local disk.

    From the Hub, the configs and the tokenizer are downloaded first and the weights only on
    request, so that an unusable model is refused before the large download.

    Attributes:
        name: a Hub id, or a folder's absolute path.
        folder: where the files are.
        revision: the commit that the Hub served. A local folder has none.
        cached_only: whether to do without the files that the cache lacks.
    """

    name: str
    folder: epath.Path
    revision: str | None = None
    cached_only: bool = False

    @classmethod
    def named(cls, source: epath.PathLike, revision: str | None = None) -> Self:
        """Opens a folder or a Hub id, and fetches the small files that the cache lacks."""
        require(not folders.is_remote(source), f"Copy {source} to a local folder, and name that.")
        name, path = str(source), folders.as_path(source)
        if revision is None and path.exists():
            require(path.is_dir(), f"{path} is a file; name its folder.")
            return cls(str(path), path)
        looks_like_path = name.endswith(_FILE_SUFFIXES) or name.startswith((".", "/", "~"))
        require(
            not looks_like_path and name.count("/") < 2, f"{name} does not exist; check the path."
        )
        with disable_progress_bars():
            try:
                folder = _download(name, revision, (*_SMALL_FILES, _PROMPTS))
            except DownloadError as error:
                folder = _cached_without_prompts(name, revision, error)
        return cls(name, folder, folder.name)

    @classmethod
    def cached(cls, name: str, revision: str | None) -> Self | None:
        """Whatever the cache holds of a Hub commit, which may be only some of its files."""
        if not revision:
            return None
        config = huggingface_hub.try_to_load_from_cache(name, "config.json", revision=revision)
        if not isinstance(config, str):
            return None
        return cls(name, epath.Path(config).parent, revision, cached_only=True)

    @property
    def may_be_partial(self) -> bool:
        """Whether it is a cached copy that could never be compared with the Hub's list of files."""
        try:
            if self.revision:
                huggingface_hub.get_cached_repo_tree(self.name, revision=self.revision)
        except hub_errors.CachedRepoTreeNotFoundError:
            return True
        return False

    def fetch(self, *patterns: str) -> None:
        """Downloads the matching files that the cache lacks. A local folder stays as it is."""
        if self.revision and not self.cached_only:
            _download(self.name, self.revision, patterns)

    def read_json(self, name: str) -> Any:
        """The content of one of the model's JSON files, or None if it has no such file."""
        return folders.read_json(self.folder / name) if (self.folder / name).exists() else None

    def settings(self, name: str) -> Any:
        """The same for an optional file, whose absence means that nothing is set."""
        return self.read_json(name) or {}

    def weight_files(self) -> list[epath.Path]:
        """The files that transformers would read the weights from, downloaded if necessary."""
        chosen = self.settings("config.json").get("transformers_weights")
        names = [chosen.removesuffix(".index.json")] if chosen else _WEIGHTS
        for download in (False, True):
            for name in names:
                index = f"{name}.index.json"
                if download:
                    self.fetch(name, index)
                if (self.folder / name).exists():
                    return [self.folder / name]
                if (self.folder / index).exists():
                    return self._shards(index)
        raise UserError(
            f"{self.name} holds no {' or '.join(names)}, and no index of shards; name a complete "
            "PyTorch checkpoint, or give its weights' file that name."
        )

    def copy_to(self, target: epath.Path) -> None:
        """Copies the files that are read here, and none of the other formats'."""
        weights = self.weight_files()
        wanted = (*_SMALL_FILES, _PROMPTS, "*.index.json", "model*.safetensors")
        files = staging.leaves(folders.contents(self.folder), self.folder)
        names = set(
            filter_repo_objects(
                files, allow_patterns=list(wanted), ignore_patterns=list(_OTHER_FORMATS)
            )
        )
        for name in names | {os.path.relpath(each, self.folder) for each in weights}:
            folders.copy(self.folder / name, target / name)

    def _shards(self, index: str) -> list[epath.Path]:
        names = sorted(set(self.read_json(index).get("weight_map", {}).values()))
        if not all((self.folder / name).exists() for name in names):
            self.fetch(*names)
        missing = [name for name in names if not (self.folder / name).exists()]
        require(
            not missing,
            f"{self.name} holds only some of its shards, and lacks {', '.join(missing)}; name a "
            "complete PyTorch checkpoint.",
        )
        return [self.folder / name for name in names]


def _cached_without_prompts(name: str, revision: str | None, error: DownloadError) -> epath.Path:
    """A cache that lacks only the file of prompts still serves offline."""
    if not isinstance(error.__cause__, hub_errors.IncompleteSnapshotError):
        raise error
    folder = _download(name, revision, _SMALL_FILES)
    logger.warning(
        f"The Hugging Face Hub cannot be reached for the {_PROMPTS} of {name}, so any prompt in it "
        "is not applied; run this once with a connection."
    )
    return folder


def _download(name: str, revision: str | None, patterns: Sequence[str]) -> epath.Path:
    try:
        return epath.Path(
            huggingface_hub.snapshot_download(
                name,
                revision=revision,
                allow_patterns=list(patterns),
                ignore_patterns=list(_OTHER_FORMATS),
            )
        )
    except Exception as error:  # the client passes on those of httpx, of Xet and of the disk
        raise DownloadError(_explanation(name, error)) from error


def _explanation(name: str, error: BaseException) -> str:
    """Why a download failed, and what to do. The client wraps most causes in a general error."""
    hub = "the Hugging Face Hub"
    for cause in _causes(error):
        status = cause.response.status_code if isinstance(cause, hub_errors.HfHubHTTPError) else 0
        if isinstance(cause, hub_errors.GatedRepoError):
            return f"{name} is gated; accept its terms on its page on {hub}, and {_LOG_IN}."
        if isinstance(cause, hub_errors.RevisionNotFoundError):
            return f"The commit of {name} that was recorded is gone from {hub}; train again."
        if status in (401, 403, 404) or isinstance(cause, hub_errors.HFValidationError):
            return (
                f"{name} is not a file or folder, and on {hub} it does not exist or is private; "
                f"check the name or, for a private model, {_LOG_IN}."
            )
        if status == 429:
            return (
                f"{name} was not served, as you have reached the rate limit of {hub}; wait a few "
                f"minutes or, for a higher limit, {_LOG_IN}."
            )
        if status:
            return f"{name} was not served, as {hub} answered with error {status}; try again later."
        if isinstance(cause, hub_errors.OfflineModeIsEnabled):
            return (
                f"{name} is not a file or folder, the cache lacks some or all of it, and "
                "HF_HUB_OFFLINE forbids downloads; check the name, or unset that variable."
            )
        for reason in map(os.strerror, _DISK_ERRORS):  # Xet gives the words without the number
            if reason in str(cause):
                return (
                    f"{name} cannot be saved in {huggingface_hub.constants.HF_HUB_CACHE} "
                    f"({reason}); make room there, or set HF_HUB_CACHE to another folder."
                )
    if isinstance(error, hub_errors.LocalEntryNotFoundError):
        return (
            f"{name} is not a file or folder, the cache lacks some or all of it, and {hub} cannot "
            "be reached; check the name and your connection."
        )
    return (
        f"The download of {name} from {hub} kept breaking off ({type(error).__name__}); check your "
        "connection and run this again, which keeps the files that are complete."
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__
