"""Encoding whole rows as pooled vectors, with a picture tower and some text towers."""

import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from etils import epath
from jaxtyping import Float
from tokenizers import Tokenizer

from mixmatch_jax.data.caching import mean_vectors
from mixmatch_jax.data.encoders import (
    DEFAULT_PICTURE_TOWER,
    DEFAULT_TEXT_TOWERS,
    PictureEncoder,
    TextEncoder,
)
from mixmatch_jax.data.rows import Rows
from mixmatch_jax.data.tokenization import is_in_another_script, sample_of, unknown_word_fraction
from mixmatch_jax.data.vector_cache import VectorCache
from mixmatch_jax.errors import require
from mixmatch_jax.models.extractor import POOLED

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class RowEncoder:
    """The frozen towers that `fit`, `suggest` and `embed` run over a table's rows."""

    pictures: PictureEncoder | None
    texts: Sequence[TextEncoder]

    @classmethod
    def for_rows(
        cls,
        rows: Rows,
        extractor: epath.PathLike | None = None,
        text_towers: Sequence[epath.PathLike] | None = None,
        precision: str = "auto",
    ) -> Self:
        """Loads only the towers that these rows need, and checks that they can read the sentences.

        `extractor` names the picture tower. Where it or `text_towers` is unset, the defaults apply,
        and the default text towers depend on the sentences' script.
        """
        if isinstance(text_towers, str | os.PathLike):
            text_towers = [text_towers]
        sentences = list(filter(None, rows.sentences))
        names = default_text_towers(sentences) if text_towers is None else text_towers
        texts = [TextEncoder(os.fspath(name), precision) for name in names if sentences]
        tokenizers = {encoder.extractor.name: encoder.tokenizer for encoder in texts}
        require_known_language(sentences, tokenizers, f"--text_towers={MULTILINGUAL}")
        _warn_of_truncation(sentences, texts)
        pictures = None
        if any(map(any, rows.images)):
            source = os.fspath(extractor or DEFAULT_PICTURE_TOWER)
            pictures = PictureEncoder(source, POOLED, precision)
        require(pictures or texts, "The table has no pictures, so --text_towers must name a tower.")
        return cls(pictures, texts)

    def blocks(
        self, rows: Rows, cache: VectorCache | None = None
    ) -> list[Float[np.ndarray, "rows width"]]:
        """Encodes the rows as one matrix for each column of pictures, then one for each text tower.

        A missing picture or sentence gets zeros. Where rows hold sets of pictures, the pictures
        give a single matrix, with the mean of each row's set.
        """
        blocks = []
        if self.pictures:
            keys = [key for images in rows.images for key in images]
            encoded = self.pictures.encoded(rows.used_pictures(), cache)
            vectors = mean_vectors(keys, encoded, self.pictures.width)
            if rows.are_sets:
                starts = np.cumsum([0, *map(len, rows.images[:-1])])
                counts = np.array([[max(1, sum(map(bool, images)))] for images in rows.images], "f")
                blocks = [np.add.reduceat(vectors, starts) / counts]
            else:
                blocks = list(vectors.reshape(len(rows), -1, self.pictures.width).swapaxes(0, 1))
        return blocks + [encoder.vectors(rows.sentences, cache) for encoder in self.texts]


def default_text_towers(sentences: Sequence[str]) -> Sequence[str]:
    """The English towers, the multilingual one, or all of them for a mixture of scripts.

    The script decides, since the English towers have single letters of many that they cannot read.
    """
    sample = sample_of(sentences)
    share = sum(map(is_in_another_script, sample)) / max(1, len(sample))
    if share < 0.1:
        return DEFAULT_TEXT_TOWERS
    mixed = share <= 0.9
    logger.info(
        f"{share:.0%} of the sentences are not in Latin letters, so the multilingual text tower "
        f"{MULTILINGUAL} is used {'beside' if mixed else 'in place of'} the English ones."
    )
    return (*DEFAULT_TEXT_TOWERS, MULTILINGUAL) if mixed else (MULTILINGUAL,)


def warn_of_unreadable(sentences: Sequence[str], tokenizers: Mapping[str, Tokenizer]) -> None:
    """Warns of the sentences that none of a model's tokenizers, given by name, can read."""

    def reads(name: str, sentence: str) -> bool:
        if name in DEFAULT_TEXT_TOWERS and is_in_another_script(sentence):
            return False
        return unknown_word_fraction(tokenizers[name], [sentence]) <= 0.5

    unreadable = [each for each in sentences if not any(reads(name, each) for name in tokenizers)]
    if tokenizers and unreadable:
        logger.warning(
            f"Most words are unknown to the model in {len(unreadable):,} of {len(sentences):,} "
            f"sentences, such as {unreadable[0][:50]!r}, so do not trust its answers for those; "
            f"a multilingual text tower, such as {MULTILINGUAL}, reads more languages."
        )


def require_known_language(
    sentences: Sequence[str], tokenizers: Mapping[str, Tokenizer], remedy: str
) -> None:
    """Refuses sentences in a language that none of the tokenizers knows.

    That is so if over half of the words are unknown to each. One that misses 1% or more gets a
    warning. `remedy` is the flag that the error suggests.
    """
    fractions = {
        name: unknown_word_fraction(tokenizer, sentences) for name, tokenizer in tokenizers.items()
    }
    reports = {
        name: f"{fraction:.0%} of the words are unknown to {name}"
        for name, fraction in fractions.items()
    }
    require(
        min(fractions.values(), default=0) <= 0.5,
        f"{', and '.join(reports.values())}; use a model that knows their language, as with "
        f"{remedy}.",
    )
    for name, fraction in fractions.items():
        if fraction >= 0.01:
            logger.warning(f"{reports[name]}.")


def _warn_of_truncation(sentences: Sequence[str], encoders: Sequence[TextEncoder]) -> None:
    sample = sample_of(sentences)
    for encoder in encoders:
        name, limit = encoder.extractor.name, encoder.config.max_tokens
        cut = np.mean([len(encoder.token_ids(each)) == limit for each in sample])
        if cut >= 0.01:
            logger.warning(f"{name} reads {limit} tokens, which cuts {cut:.0%} of the sentences.")
