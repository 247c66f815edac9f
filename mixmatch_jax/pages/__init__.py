"""HTML for self-contained reports and for the servers' pages. Templates escape all values."""

import base64
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import jinja2
from etils import epath

from mixmatch_jax.data.media.pictures import open_picture, split_location

_THUMBNAIL = (480, 320)


class Outline(NamedTuple):
    """A box to draw, with its caption. `box` is x1, y1, x2, y2, as fractions of the picture."""

    box: Sequence[float]
    name: str = ""


class Thumbnail(NamedTuple):
    base64: str
    size: tuple[int, int]


class Figure(NamedTuple):
    """A picture with its boxes. Precomputed features have no file, so only boxes are drawn."""

    file: epath.Path | None
    outlines: Sequence[Outline] = ()

    @property
    def name(self) -> str:
        """The file's name, without a frame's time or any other fragment."""
        return split_location(self.file)[0].name if self.file else ""

    def thumbnail(self) -> Thumbnail | None:
        """A small JPEG of the picture, if it has a file that can still be read."""
        if self.file is None:
            return None
        try:
            picture = open_picture(self.file, at_least=max(_THUMBNAIL))
        except ValueError:
            return None
        picture.thumbnail(_THUMBNAIL)
        content = io.BytesIO()
        picture.save(content, "JPEG", quality=90)
        return Thumbnail(base64.b64encode(content.getvalue()).decode(), picture.size)


class Card(NamedTuple):
    """A row whose prediction and label disagree."""

    id: str
    sentence: str
    figures: Sequence[Figure]
    label: str
    prediction: str
    confidence: float


def percent(fraction: float | None, decimals: int = 0) -> str:
    return "–" if fraction is None else f"{fraction:.{decimals}%}"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__name__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters.update(percent=percent, thousands="{:,}".format)


def render(template: str, /, **values: Any) -> str:
    """Fills in one of the files in `templates/`. A whole page needs a `title`."""
    return _TEMPLATES.get_template(template).render(values)
