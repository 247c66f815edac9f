"""Pages are templates, which escape what they are given."""

import ast
import re
import tomllib

import numpy as np

from mixmatch_jax.data.dataset import Example
from mixmatch_jax.inference.mistakes import MISTAKES, PredictedExamples, mistakes_page
from tests.processes import ROOT

PACKAGE = ROOT / "mixmatch_jax"
TAGS = "!doctype|html|meta|title|style|script|body|main|div|p|a|b|br|h[1-6]|table|tr|td|img|svg"
# A closing tag, a well-known opening one, any with an attribute, or one that is filled in.
# "</s>" is a tokenizer's token.
HTML = re.compile(rf"(?i)</(?!s>)\w+>|<({TAGS})[ >]|<\w+ [\w-]+=|</$")
RELEASED_OPENING = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Mistakes</title>
"""


def html_in(source):
    texts = (node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant))
    return [text for text in texts if isinstance(text, str) and HTML.search(text)]


def test_no_html_stands_in_a_python_file():
    assert html_in('f"<{tag}>{text}</{tag}>"') and html_in('"<p>" + text')
    assert not [(p, text) for p in PACKAGE.rglob("*.py") for text in html_in(p.read_text("utf-8"))]


def test_every_template_is_package_data():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]
    [pattern] = settings["package-data"]["mixmatch_jax.pages"]
    assert set((PACKAGE / "pages").glob(pattern)) == set((PACKAGE / "pages/templates").iterdir())
    [pattern] = settings["package-data"]["mixmatch_jax.web"]
    assert set((PACKAGE / "web").glob(pattern)) == set((PACKAGE / "web/static").iterdir())


def test_a_page_of_mistakes_opens_as_in_earlier_releases_and_escapes_its_text(tmp_path):
    example = Example("<i>", "<i>", ("0",), 0, "", "")
    pictures = {"0": tmp_path / "a&b.png"}
    answers = PredictedExamples([example], ("<i>", "<i>2"), [1], np.full(1, 0.75), pictures)
    page = mistakes_page(answers, "<i>")
    assert page.startswith(RELEASED_OPENING + "<style>") and "<i>" not in page
    assert "1 of 1 labelled examples are wrong. Here are 1, the most confident first." in page
    assert "(75.0%)" in page and "&lt;i&gt; · a&amp;b.png" in page
    assert "a&amp;b.png is no longer where it was read from." in page
    (tmp_path / "page.html").write_bytes(RELEASED_OPENING.encode())
    assert MISTAKES.recognizes(tmp_path / "page.html")
