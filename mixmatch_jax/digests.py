"""The hashes by which data, code and models are recognised.

Stored records, cache keys, dev splits and draws of labels rest on their values, which must never
change.
"""

import functools
import hashlib
import json
import zlib
from typing import IO, Any, TypeAlias

Content: TypeAlias = bytes | memoryview | str
"""Bytes, or a text that stands for its UTF-8 bytes."""


def digest(value: Any) -> str:
    """A hash of a JSON value, in 16 hexadecimal digits."""
    return digest_of_bytes(json.dumps(value))[:16]


def digest_of_bytes(*parts: Content) -> str:
    """A hash of the parts, one after the other, in 64 hexadecimal digits."""
    return hashlib.sha256(b"".join(map(_bytes, parts))).hexdigest()


def digest_of_file(file: IO[bytes]) -> str:
    """`digest_of_bytes` of a file that may be too large for memory."""
    return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def checksum(*parts: Content, after: int = 0) -> int:
    """A quick 32-bit hash of the parts. `after` is the checksum of any that come before them."""
    return functools.reduce(lambda value, part: zlib.crc32(_bytes(part), value), parts, after)


def _bytes(content: Content) -> bytes | memoryview:
    return content.encode() if isinstance(content, str) else content
