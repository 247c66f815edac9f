"""Which text towers can read some sentences, and warnings of those that cannot."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np
from tokenizers import Tokenizer

from mixmatch_jax.data.batching.tokenization import (
    is_in_another_script,
    sample_of,
    unknown_word_fraction,
)
from mixmatch_jax.data.encoders import DEFAULT_TEXT_TOWERS, TextEncoder
from mixmatch_jax.errors import require

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

logger = logging.getLogger(__name__)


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


def warn_of_truncation(sentences: Sequence[str], encoder: TextEncoder) -> None:
    name, limit = encoder.extractor.name, encoder.config.max_tokens
    cut = np.mean([len(encoder.token_ids(each)) == limit for each in sample_of(sentences)])
    if cut >= 0.01:
        logger.warning(f"{name} reads {limit} tokens, which cuts {cut:.0%} of the sentences.")
