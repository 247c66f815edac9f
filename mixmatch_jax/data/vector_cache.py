"""Towers' outputs on disk, so that no picture or sentence is encoded twice."""

import functools
import os
import re
import zlib

import numpy as np
import platformdirs
from etils import epath
from jaxtyping import Float

from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.runtime import folders

USER_CACHE_BYTES = 5 * 2**30
_ENTRY = re.compile(r"[0-9a-f]{32}")


class VectorCache:
    """One file per input, named by the input's hash, in a folder for each tower.

    Args:
        folder: unset, the user's cache folder, where `trim` keeps to `USER_CACHE_BYTES`.
        read_only: uses what is there, and changes nothing.
    """

    def __init__(self, folder: epath.PathLike | None = None, *, read_only: bool = False) -> None:
        self._limited, self._read_only = folder is None, read_only
        usual = platformdirs.user_cache_path("mixmatch_jax") / "vectors"
        self.folder = folders.as_path(usual if folder is None else folder)
        self._written = False

    def read(self, extractor: Extractor, key: str) -> Float[np.ndarray, " values"] | None:
        """None for a file that is missing, or is not what was written."""
        path = self._path(extractor, key)
        try:
            content = path.read_bytes()
            if self._limited and not self._read_only:
                os.utime(path)
        except FileNotFoundError:
            return None
        if not content[4:] or content[:4] != _checksum(path, content[4:]):
            return None
        return np.frombuffer(content, "<f4", offset=4)

    def knows(self, key: str) -> bool:
        """Whether any tower has encoded this input."""
        return any((tower / key).exists() for tower in self._towers)

    @functools.cached_property
    def _towers(self) -> list[epath.Path]:
        return [path for path in folders.contents(self.folder) if path.is_dir()]

    def write(self, extractor: Extractor, key: str, values: Float[np.ndarray, "*shape"]) -> None:
        if self._read_only:
            return
        path, body = self._path(extractor, key), values.astype("<f4").tobytes()
        path.parent.mkdir(parents=True, exist_ok=True)
        with folders.replacing(path) as draft:
            draft.write_bytes(_checksum(path, body) + body)
        self._written = True

    def trim(self) -> None:
        """Deletes the entries that have gone unused the longest."""
        if not (self._limited and self._written):
            return
        self._written, entries = False, []
        for parent, _, names in os.walk(self.folder):
            for path in (epath.Path(parent, name) for name in filter(_ENTRY.fullmatch, names)):
                try:
                    status = os.stat(path)
                except FileNotFoundError:  # another process is trimming too
                    continue
                entries.append((status.st_mtime_ns, max(4096, status.st_size), path))
        total = 0
        for _, size, path in sorted(entries, key=lambda entry: -entry[0]):
            if (total := total + size) > USER_CACHE_BYTES:
                path.unlink(missing_ok=True)

    def _path(self, extractor: Extractor, key: str) -> epath.Path:
        tower = f"{extractor.fingerprint:08x}-{extractor.preprocessing or 0:08x}"
        regions = f"{extractor.objects}objects" if extractor.objects else f"{extractor.grid}"
        regions += "+whole" * extractor.whole_picture
        return self.folder / f"{tower}-{regions}-{extractor.precision}/{key}"


def _checksum(path: epath.Path, body: bytes) -> bytes:
    """It covers the name too, so that a file that was copied over another is caught."""
    return zlib.crc32(body, zlib.crc32(f"{path.parent.name}/{path.name}".encode())).to_bytes(4)
