"""Writing a study's `results.json`, `.md` and `.png`, without replacing a user's own files."""

import re
import struct
from typing import Any

from etils import epath

from mixmatch_jax.errors import require
from mixmatch_jax.runtime import folders
from mixmatch_jax.study.report import HEADER, PLOT_PIXELS, as_page, as_plot, title_of

FORMAT_VERSION = 1

_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", *PLOT_PIXELS)
# What each file looks like as a study writes it. Anything else may be a user's work.
_AS_WRITTEN = {
    "results.json": rb'\{\s*"format_version": \d+,\s*"split": (?s:.*)"rows": (?s:.*)',
    "results.md": rb".* seeds(, generated data)?\n\n"
    + re.escape(HEADER.encode())
    + rb"\n(\|.*\|\n)+(\n(- Warning for .*\n)+)?",
    "results.png": re.escape(_PNG_START) + rb"(?s:.*)Matplotlib(?s:.*)",
}


def require_replaceable(folder: epath.Path) -> None:
    for name, pattern in _AS_WRITTEN.items():
        path = folder / name
        require(
            not path.exists() or (path.is_file() and re.fullmatch(pattern, path.read_bytes())),
            f"{path} was edited, or is not a study's, and the results would replace it; move it.",
        )


def write(results: dict[str, Any], folder: epath.Path) -> None:
    """Writes the plot last, so that the numbers are saved even if drawing it fails."""
    require_replaceable(folder)
    folders.write_json(folder / "results.json", results)
    folders.write_text(folder / "results.md", as_page(results))
    with folders.replacing(folder / "results.png") as draft:
        draft.write_bytes(as_plot(results["rows"], title_of(results)))
