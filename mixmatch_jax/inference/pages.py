"""Building blocks for self-contained HTML pages, which run no script and load nothing."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

from etils import epath

from mixmatch_jax.data.pictures import open_picture, split_location

_THUMBNAIL = (480, 320)
_BLANK = (320, 320)
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
"""
_STYLE = """<style>
  :root { color-scheme: light dark; font: 16px/1.4 system-ui, sans-serif }
  body { max-width: 75rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
  body > p { max-width: 48rem }
  main { display: grid; gap: 1rem;
         grid-template-columns: repeat(auto-fill, minmax(min(17rem, 100%), 1fr)) }
  article { border: 1px solid #8886; border-radius: .5rem; padding: 0 1rem }
  h3 { font-size: 1.05rem }
  figure { display: flex; gap: .5rem; align-items: start; margin: 0 }
  figure > * { flex: 1; min-width: 0; position: relative }
  figure :is(img, svg) { display: block; width: 100%; max-height: 14rem; object-fit: contain }
  img + svg { position: absolute; inset: 0; height: 100% }
  rect { fill: none; stroke: #f60; stroke-width: 2; vector-effect: non-scaling-stroke }
  rect.frame { fill: #8882; stroke: none }
  text { fill: #fff; stroke: #000; stroke-width: .25em; paint-order: stroke }
  small { opacity: .7 }
  table { border-collapse: collapse; font-variant-numeric: tabular-nums }
  th, td { padding: .2rem .8rem; text-align: right; border-bottom: 1px solid #8884 }
  :is(th, td):first-child { padding-left: 0; text-align: left }
</style>"""


class Outline(NamedTuple):
    """A box to draw, with its caption. `box` is x1, y1, x2, y2, as fractions of the picture."""

    box: Sequence[float]
    name: str = ""


class Figure(NamedTuple):
    """A picture with its boxes. Precomputed features have no file, so only boxes are drawn."""

    file: epath.Path | None
    outlines: Sequence[Outline] = ()


def opening(title: str) -> str:
    """The first lines of a page with this title, by which an earlier page is recognised."""
    return _HEAD.format(title=escape(title))


def page(title: str, *parts: str) -> str:
    return "\n".join([opening(title) + _STYLE, *parts, "</html>\n"])


def element(tag: str, text: str) -> str:
    return f'<{tag} dir="auto">{escape(text)}</{tag}>'


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    return "\n".join(["<table>", line("th", header), *(line("td", r) for r in rows), "</table>"])


def card(
    id: str,
    sentence: str,
    figures: Sequence[Figure],
    label: str,
    prediction: str,
    confidence: float,
) -> str:
    """The HTML for one row whose prediction and label disagree."""
    names = " · ".join([id, *dict.fromkeys(_name(file) for file, _ in figures if file)])
    return f"""<article>
{element("h3", sentence)}
<figure>{"".join(map(_figure, figures))}</figure>
<p>Predicted <b>{escape(prediction)}</b> ({confidence:.1%}),
labelled <b>{escape(label)}</b><br>
<small>{escape(names)}</small></p>
</article>"""


def _name(file: epath.Path) -> str:
    """The file's name, without a frame's time or any other fragment."""
    return split_location(file)[0].name


def _figure(figure: Figure) -> str:
    file, outlines = figure
    if file is None:
        frame = '<rect class="frame" width="100%" height="100%"/>'
        return f"<div>{_drawing(outlines, *_BLANK, frame)}</div>" if outlines else ""
    try:
        picture = open_picture(file)
    except ValueError:
        return element("small", f"{_name(file)} is no longer where it was read from.")
    picture.thumbnail(_THUMBNAIL)
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=90)
    encoded = base64.b64encode(content.getvalue()).decode()
    image = f'<img alt="{escape(_name(file))}" src="data:image/jpeg;base64,{encoded}">'
    return f"<div>{image}{_drawing(outlines, *picture.size) if outlines else ''}</div>"


def _drawing(outlines: Sequence[Outline], width: int, height: int, background: str = "") -> str:
    """An SVG of the boxes. Captions lie on top of boxes, and earlier ones on top of later ones."""
    boxes, names = [], []
    for (left, top, right, bottom), name in reversed(outlines):
        sides = f'width="{right - left:.1%}" height="{bottom - top:.1%}"'
        boxes.append(f'<rect x="{left:.1%}" y="{top:.1%}" {sides}/>')
        if name:
            # Near the right edge, a caption runs leftwards so that it stays inside the picture.
            x, anchor = (left, "start") if left < 2 / 3 else (right, "end")
            place = f'x="{x:.1%}" y="{top:.1%}" dy="1em" text-anchor="{anchor}"'
            names.append(f"<text {place}>{escape(name)}</text>")
    shapes, font_size = "".join([background, *boxes, *names]), max(width, height) / 20
    return f'<svg viewBox="0 0 {width} {height}" font-size="{font_size:.1f}">{shapes}</svg>'
