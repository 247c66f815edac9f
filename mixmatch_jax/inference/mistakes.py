"""One self-contained HTML page of a model's most confident mistakes."""

import base64
import io
from html import escape

import numpy as np
from etils import epath
from jaxtyping import Float

from mixmatch_jax.data.dataset import Dataset, Example
from mixmatch_jax.data.pictures import open_picture

MOST_MISTAKES = 100
_THUMBNAIL = (480, 320)
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Mistakes</title>
<style>
  :root { color-scheme: light dark; font: 16px/1.4 system-ui, sans-serif }
  body { max-width: 75rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
  main { display: grid; gap: 1rem;
         grid-template-columns: repeat(auto-fill, minmax(min(22rem, 100%), 1fr)) }
  article { border: 1px solid #8886; border-radius: .5rem; padding: 0 1rem }
  h2 { font-size: 1.05rem }
  figure { display: flex; gap: .5rem; align-items: start; margin: 0 }
  figure > * { flex: 1; min-width: 0; max-height: 20rem; object-fit: contain }
  small { opacity: .7 }
</style>
"""


def mistakes_page(
    dataset: Dataset, split: str, probabilities: Float[np.ndarray, "examples classes"]
) -> str:
    pairs = zip(dataset.split(split), probabilities, strict=True)
    scored = [(example, each) for example, each in pairs if example.label is not None]
    wrong = [(example, each) for example, each in scored if each.argmax() != example.label]
    wrong.sort(key=lambda mistake: -mistake[1].max())
    cards = [_card(dataset, *mistake) for mistake in wrong[:MOST_MISTAKES]]
    summary = f"{len(wrong):,} of {len(scored):,} labelled examples are wrong."
    if wrong:
        summary += f" Here are {len(cards):,}, the most confident first."
    title = f"<h1>Mistakes on {escape(split)}</h1>\n<p>{summary}</p>"
    return "\n".join([_HEAD, title, "<main>", *cards, "</main>\n</html>\n"])


def _card(dataset: Dataset, example: Example, probabilities: Float[np.ndarray, " classes"]) -> str:
    assert example.label is not None
    predicted, label = (dataset.task.classes[i] for i in (probabilities.argmax(), example.label))
    files = [epath.Path(dataset.pictures[id]) for id in example.images if id in dataset.pictures]
    names = [file.name for file in files] or example.images
    return f"""<article>
<h2 dir="auto">{escape(example.sentence)}</h2>
<figure>{"".join(map(_picture, files))}</figure>
<p>Predicted <b>{escape(predicted)}</b> ({probabilities.max():.1%}),
labelled <b>{escape(label)}</b><br>
<small>{escape(example.id)} · {escape(", ".join(names))}</small></p>
</article>"""


def _picture(file: epath.Path) -> str:
    try:
        picture = open_picture(file)
    except ValueError:
        return f"<small>{escape(file.name)} is no longer where it was prepared from.</small>"
    picture.thumbnail(_THUMBNAIL)
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=90)
    encoded = base64.b64encode(content.getvalue()).decode()
    return f'<img alt="{escape(file.name)}" src="data:image/jpeg;base64,{encoded}">'
