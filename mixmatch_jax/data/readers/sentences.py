"""Reading sentences without images, for GPT-2."""

from etils import epath

from mixmatch_jax.data.readers.annotations import sentence_text
from mixmatch_jax.data.readers.text_files import read_text
from mixmatch_jax.data.tables.cells import Record, normalized_text
from mixmatch_jax.data.tables.formats import TABLE_SUFFIXES, read_table
from mixmatch_jax.errors import Problems, require


def read_sentences(path: epath.Path) -> list[str]:
    """The distinct sentences of a table or annotation file, or distinct lines of a text file."""
    if path.suffix.lower() in TABLE_SUFFIXES:
        table = read_table(path, "sentence")
        column = "sent" if "sent" in table.columns else "sentence"
        sentences = [sentence for (sentence,) in _sentence_columns(path, table.rows, column)]
    else:
        sentences = [line.strip() for line in read_text(path).split("\n") if line.strip()]
    require(sentences, f"{path} holds no text; give one sentence on each line.")
    return list(dict.fromkeys(sentences))


def read_pairs(path: epath.Path) -> list[tuple[str, str]]:
    """Reads pairs of sentences from a table with the columns `start` and `end`."""
    rows = read_table(path, "start", "end").rows
    return [
        (normalized_text(start), normalized_text(end))
        for start, end in _sentence_columns(path, rows, "start", "end")
    ]


def _sentence_columns(path: epath.Path, rows: list[Record], *names: str) -> list[list[str]]:
    for name in names:
        require(
            any(name in row.cells for row in rows),
            f"{path} has no text in a column {name!r}; add that column, or correct its name.",
        )
    sentences, problems = [], Problems()
    for row in rows:
        with problems.noting(row.place, row.position):
            sentences.append([sentence_text(row.text(name)) for name in names])
    problems.require_none(path)
    return sentences
