"""Local copies of the pictures that a table holds in its cells, or names by their URLs."""

import contextlib
import functools
import io
import os
import re
import string
import time
import urllib.parse
from collections.abc import Collection
from pathlib import Path
from typing import Any

import fsspec
from etils import epath
from PIL import Image

from mixmatch_jax.data.media import stills, videos
from mixmatch_jax.data.media.pictures import content_digest
from mixmatch_jax.errors import UserError
from mixmatch_jax.runtime import folders
from mixmatch_jax.runtime.prefetch import prefetch
from mixmatch_jax.runtime.progress import progress_bar

SECONDS_TO_FETCH, _AT_ONCE = 60, 16
_DAY = 24 * 3600
_FETCH_AGAIN_AFTER, _DELETE_AFTER = 7 * _DAY, 30 * _DAY
_OWN_NAME = re.compile(r"[0-9a-f]{32}\.\w+")
_VIDEO_SUFFIXES = {"mov": "mp4", "matroska": "mkv", "avi": "avi"}
_MODES_OF_PNG = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def is_url(name: str) -> bool:
    return bool(re.match(r"(?i)(https?|gs)://", name))


class Copies:
    """A folder of such copies, from which those are deleted that nothing has used for a month.

    Args:
        cache: the folder that it lies in. Unset, or in a bucket, the user's cache folder.
    """

    def __init__(self, cache: epath.PathLike | None = None) -> None:
        own = cache and not folders.is_remote(cache) and folders.as_path(cache) / ".pictures"
        self._path = Path(own or folders.user_cache("pictures"))

    def of_cell(self, value: Any) -> Any:
        """A cell with a file's path in place of each picture that it holds."""
        if isinstance(value, dict) and "bytes" in value:  # as Hugging Face's datasets writes one
            value = value["bytes"] or value.get("path")
        if isinstance(value, Image.Image):
            value = _as_png(value)
        if isinstance(value, bytes | bytearray):
            return self._of_content(bytes(value)) if value else None
        is_list = isinstance(value, list | tuple) or getattr(value, "dtype", None) == "O"
        return list(map(self.of_cell, value)) if is_list else value

    def of_urls(self, urls: Collection[str]) -> tuple[dict[str, epath.Path], dict[str, str]]:
        """The copy of each URL, and the cause for each that has none."""
        results = prefetch(self._fetched, urls, threads=_AT_ONCE, ahead=1024)
        bar = progress_bar(results, "fetch", len(urls), unit=" files", delay=2)
        found = dict(zip(urls, bar, strict=True))
        causes = {url: each for url, each in found.items() if isinstance(each, str)}
        return {url: epath.Path(each) for url, each in found.items() if url not in causes}, causes

    def _of_content(self, content: bytes) -> str:
        path = self._folder / f"{content_digest(content)}.{_suffix(content)}"
        if path.exists() and path.stat().st_size == len(content):
            path.touch()
        else:
            with folders.replacing(epath.Path(path)) as draft:
                draft.write_bytes(content)
        return str(path)

    def _fetched(self, url: str) -> Path | str:
        path = self._folder / f"{content_digest(url.encode())}.fetched"
        if path.exists() and time.time() - path.stat().st_mtime < _FETCH_AGAIN_AFTER:
            return path
        protocol, _, rest = url.partition(":")
        if protocol.lower() != "gs":  # what is escaped stays so, as a signature may cover it
            rest = urllib.parse.quote(rest, safe=string.punctuation.replace('"', ""))
        try:
            store = fsspec.filesystem(protocol.lower(), **_settings(protocol.lower()))
        except ImportError as error:
            raise UserError("Pictures at gs:// need gcsfs; run pip install gcsfs.") from error
        try:
            with folders.replacing(epath.Path(path)) as draft:
                limits = {"callback": _SizeLimit(), "timeout": SECONDS_TO_FETCH}
                store.get_file(f"{protocol.lower()}:{rest}", os.fspath(draft), **limits)
                if not _suffix(draft.read_bytes(), ""):  # an error page must not be kept
                    raise _Refused("what it gives is no picture or video")
        except Exception as error:  # each protocol's client has errors of its own
            return f"it cannot be fetched, as {_cause(error)}"
        return path

    @functools.cached_property
    def _folder(self) -> Path:
        self._path.mkdir(0o700, parents=True, exist_ok=True)
        for path in self._path.iterdir():
            with contextlib.suppress(FileNotFoundError):  # another process may be at it too
                is_old = time.time() - path.stat().st_mtime > _DELETE_AFTER
                if is_old and _OWN_NAME.fullmatch(path.name):
                    path.unlink()
        return self._path


class _Refused(Exception):
    pass


class _SizeLimit(fsspec.callbacks.Callback):
    def call(self, *_: Any, **__: Any) -> None:
        if max(self.size or 0, self.value) > stills.MAX_BYTES:
            raise _Refused(f"it is larger than {stills.MAX_BYTES >> 20} MiB")


def _settings(protocol: str) -> dict[str, Any]:
    """As other programs do, it goes through the proxy that the environment names."""
    return {} if protocol == "gs" else {"client_kwargs": {"trust_env": True}, "encoded": True}


def _cause(error: Exception) -> str:
    if isinstance(error, _Refused):
        return str(error)
    if isinstance(error, TimeoutError):
        return f"it takes over {SECONDS_TO_FETCH} seconds"
    if status := 404 if isinstance(error, FileNotFoundError) else getattr(error, "status", None):
        return f"the server answers with error {status}"
    return f"the transfer fails ({getattr(error, 'strerror', None) or type(error).__name__})"


def _suffix(content: bytes, otherwise: str = "bin") -> str:
    """So that a person can open the copy."""
    if video := videos.format_of(content):
        return _VIDEO_SUFFIXES[video]
    with contextlib.suppress(ValueError), stills.opening(content) as opened:
        return {"MPO": "jpeg", "HEIF": "heic"}.get(str(opened.format), str(opened.format).lower())
    return otherwise


def _as_png(picture: Image.Image) -> bytes:
    """Without loss. A picture that cannot be read gives bytes that no later step can read."""
    content = io.BytesIO()
    try:
        with stills.opening(picture):
            upright = stills.upright(picture)
        upright = upright if upright.mode in _MODES_OF_PNG else stills.decode(upright)
    except ValueError:
        return b"\0"
    upright.save(content, "PNG", compress_level=1)
    return content.getvalue()
