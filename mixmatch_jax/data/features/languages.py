"""Which text towers can read some sentences, and warnings of those that cannot."""

import functools
import json
import logging
import re
import unicodedata
from collections.abc import Mapping, Sequence

from tokenizers import Tokenizer

from mixmatch_jax.data.encoders import DEFAULT_TEXT_TOWERS
from mixmatch_jax.errors import require

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_SAMPLED_SENTENCES = 5000
_CHINESE = "\u3400-\u9fff"
_WORD = re.compile(rf"[{_CHINESE}]|[^\s{_CHINESE}]+")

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


def sample_of(sentences: Sequence[str]) -> Sequence[str]:
    """A few thousand of the sentences, evenly spaced."""
    return sentences[:: 1 + len(sentences) // _SAMPLED_SENTENCES]


def unknown_word_fraction(tokenizer: Tokenizer, sentences: Sequence[str]) -> float:
    """The fraction of words that the tokenizer does not know, in a sample of the sentences.

    A word is unknown if it holds the unknown token, or a character that is spelled as bytes. A
    Chinese character counts as a word, and so do emoji, while punctuation does not.
    """
    words = unknown = 0
    for sentence in sample_of(sentences):
        unread = _unread_places(tokenizer, sentence)
        for word in _WORD.finditer(sentence):
            if any(map(_has_meaning, word[0])):
                words += 1
                unknown += not unread.isdisjoint(range(*word.span()))
    return unknown / max(1, words)


def _unread_places(tokenizer: Tokenizer, sentence: str) -> set[int]:
    """Where the sentence has letters, digits or emoji that the vocabulary lacks."""
    encoding, places = tokenizer.encode(sentence, add_special_tokens=False), set[int]()
    for token, spelling, span in zip(encoding.ids, encoding.tokens, encoding.offsets, strict=True):
        text = sentence[slice(*span)]
        # A capital proves nothing, as a tower may lower-case the text before its tokenizer does.
        in_bytes = (
            not text.isascii()
            and text == text.lower()
            and (spelling.startswith("<0x") or "\ufffd" in tokenizer.decode([token]))
        )
        if in_bytes or token == _unknown_id(tokenizer):
            places.update(place for place in range(*span) if _has_meaning(sentence[place]))
    return places


@functools.lru_cache(maxsize=4)
def _unknown_id(tokenizer: Tokenizer) -> int | None:
    model = json.loads(tokenizer.to_str())["model"]
    return model.get("unk_id", tokenizer.token_to_id(model.get("unk_token") or ""))


def _has_meaning(character: str) -> bool:
    return character.isalnum() or unicodedata.category(character) == "So"  # which holds emoji


def is_in_another_script(sentence: str) -> bool:
    """Whether most of the sentence's letters and emoji are not Latin letters."""
    if sentence.isascii():
        return False
    plain = unicodedata.normalize("NFKC", sentence)
    letters = [each for each in plain if _has_meaning(each) and not each.isdigit()]
    return 2 * sum("LATIN" in unicodedata.name(each, "") for each in letters) < len(letters)
