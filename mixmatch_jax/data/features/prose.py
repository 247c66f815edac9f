"""Preparing a cell's text for a tower: HTML as its text, and long text in pieces."""

import html.parser
import math
import re

from tokenizers import Tokenizer

_BLOCKS = "p|div|br|hr|li|[uod]l|d[td]|h[1-6]|t[rdh]|table|section|article|blockquote|body|html"
_INLINE = "a|b|i|u|em|strong|span|font|su[bp]|small|code|script|style"
# A tag that prose would not hold by accident, or an entity.
_MARKUP = re.compile(
    rf"(?i)</({_BLOCKS}|{_INLINE})>|<(br|p|li) ?/?>|<img\s[^<>]*=|&(\w{{2,8}}|#\w{{1,7}});"
)
_SLACK = 2  # a piece's first word may take more tokens alone


class _Text(html.parser.HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []

    def handle_starttag(self, tag: str, attrs: object = None) -> None:
        if re.fullmatch(_BLOCKS, tag):
            self.parts.append(" ")

    handle_endtag = handle_starttag

    def handle_data(self, data: str) -> None:
        if self.cdata_elem not in ("script", "style"):
            self.parts.append(data)


def without_markup(text: str) -> str:
    """What a browser would show of HTML. Any other text stays as it is."""
    if not (markup := [match[0] for match in _MARKUP.finditer(text)]):
        return text
    if all(each.startswith("&") for each in markup):
        return html.unescape(text).replace("\xa0", " ").strip()
    parser = _Text()
    parser.feed(text)
    parser.close()
    return " ".join("".join(parser.parts).split())


def pieces(text: str, tokenizer: Tokenizer, room: int) -> list[str]:
    """Cuts a text into the fewest pieces of at most about `room` tokens, between words if it can.

    The tokenizer must not truncate.
    """
    starts = [start for start, _ in tokenizer.encode(text, add_special_tokens=False).offsets]
    if len(starts) <= room:
        return [text]
    count = math.ceil(len(starts) / max(1, room - 2 * _SLACK))
    cuts = []
    for token in (len(starts) * piece // count for piece in range(1, count)):
        nearby = starts[max(1, token - _SLACK) : token + 1][::-1]
        at_word = (at for at in nearby if text[at - 1 : at + 1] != text[at - 1 : at + 1].strip())
        cuts.append(next(at_word, starts[token]))
    parts = (text[start:end].strip() for start, end in zip([0, *cuts], [*cuts, None], strict=True))
    return list(filter(None, parts))
