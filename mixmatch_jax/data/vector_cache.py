"""A cache of towers' outputs on disk, so that no picture or sentence is encoded twice."""

import functools
import os
import re

import numpy as np
import platformdirs
from etils import epath
from jaxtyping import Float

from mixmatch_jax import digests
from mixmatch_jax.errors import UserError
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.runtime import folders

USER_CACHE_BYTES = 5 * 2**30
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}")


class VectorCache:
    """Keeps each input's features in a file named by the input's hash, in a folder per extractor.

    A file holds a checksum of four bytes, and then the values as flat float32.

    Args:
        folder: where the files go. Unset, it is the user's cache folder, which `trim` keeps within
            `USER_CACHE_BYTES`. A folder that is given has no limit.
        read_only: uses the files that are there, and changes nothing.
    """

    def __init__(self, folder: epath.PathLike | None = None, *, read_only: bool = False) -> None:
        self._is_user_cache, self._read_only = folder is None, read_only
        user_cache = platformdirs.user_cache_path("mixmatch_jax") / "vectors"
        self.folder = folders.as_path(user_cache if folder is None else folder)
        self._written = False

    def read(self, extractor: Extractor, key: str) -> Float[np.ndarray, " values"] | None:
        """The cached values as a flat array, or None if their file is missing or damaged."""
        path = self._path(extractor, key)
        try:
            content = path.read_bytes()
            if self._is_user_cache and not self._read_only:
                os.utime(path)  # so that `trim` sees it as recently used
        except FileNotFoundError:
            return None
        if not content[4:] or content[:4] != _checksum(path, content[4:]):
            return None
        return np.frombuffer(content, "<f4", offset=4)

    def knows(self, key: str) -> bool:
        """Whether any extractor has encoded this input, which shows that it can be decoded."""
        return any((tower / key).exists() for tower in self._extractor_folders)

    @functools.cached_property
    def _extractor_folders(self) -> list[epath.Path]:
        return [path for path in folders.contents(self.folder) if path.is_dir()]

    def write(self, extractor: Extractor, key: str, values: Float[np.ndarray, "*shape"]) -> None:
        if self._read_only:
            return
        path, body = self._path(extractor, key), values.astype("<f4").tobytes()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with folders.replacing(path) as draft:
                draft.write_bytes(_checksum(path, body) + body)
        except OSError as error:
            setting = "XDG_CACHE_HOME or --cache" if self._is_user_cache else "--cache"
            raise UserError(
                f"The cache of vectors in {self.folder} cannot be written "
                f"({error.strerror or error}); make room there, or name another folder with "
                f"{setting}."
            ) from error
        self._written = True

    def trim(self) -> None:
        """Deletes the least recently used files of the user's cache, once it is over its limit."""
        if not (self._is_user_cache and self._written):
            return
        self._written, entries = False, []
        for parent, _, names in os.walk(self.folder):
            for path in (epath.Path(parent, name) for name in filter(_ENTRY_NAME.fullmatch, names)):
                try:
                    status = os.stat(path)
                except FileNotFoundError:  # another process is trimming too
                    continue
                size_on_disk = max(4096, status.st_size)  # a small file still takes a whole block
                entries.append((status.st_mtime_ns, size_on_disk, path))
        total = 0
        for _, size, path in sorted(entries, key=lambda entry: -entry[0]):
            total += size
            if total > USER_CACHE_BYTES:
                path.unlink(missing_ok=True)

    def _path(self, extractor: Extractor, key: str) -> epath.Path:
        tower = f"{extractor.fingerprint:08x}-{extractor.preprocessing or 0:08x}"
        regions = f"{extractor.objects}objects" if extractor.objects else f"{extractor.grid}"
        if extractor.whole_picture:
            regions += "+whole"
        return self.folder / f"{tower}-{regions}-{extractor.precision}/{key}"


def _checksum(path: epath.Path, body: bytes) -> bytes:
    """Covers the file's name and its values, to catch a file that was copied over another."""
    return digests.checksum(f"{path.parent.name}/{path.name}", body).to_bytes(4)
