"""Tokenizing sentences, measuring unknown words, and building a vocabulary from scratch."""

import collections
import functools
import itertools
import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_SAMPLED_SENTENCES = 5000
_CHINESE = "\u3400-\u9fff"
_WORD = re.compile(rf"[{_CHINESE}]|[^\s{_CHINESE}]+")


class Tokens(NamedTuple):
    """Many sentences' token ids in one flat array, so that one long sentence pads no other.

    Attributes:
        joined: all the ids, sentence after sentence.
        starts: where each sentence begins in `joined`.
        lengths: each sentence's number of tokens.
        cut: whether each sentence was truncated.
    """

    joined: Int[np.ndarray, " tokens"]
    starts: Int[np.ndarray, " sentences"]
    lengths: Int[np.ndarray, " sentences"]
    cut: Bool[np.ndarray, " sentences"]

    @property
    def ids(self) -> Int[np.ndarray, "sentences tokens"]:
        """The ids of all sentences, padded with 0 to the longest."""
        return self.padded(slice(None), self.lengths.max())[0]

    def padded(
        self, rows: Int[np.ndarray, " batch"] | slice, length: int
    ) -> tuple[Int[np.ndarray, "batch length"], Bool[np.ndarray, "batch length"]]:
        """These rows' ids padded with 0 to `length`, and their mask. No row may be longer."""
        mask = np.arange(length) < self.lengths[rows, None]
        ids = np.zeros(mask.shape, np.int32)
        ids[mask] = self.joined[(self.starts[rows, None] + np.arange(length))[mask]]
        return ids, mask


def tokenize(
    tokenizer: Tokenizer, sentences: Sequence[str], max_tokens: int | None = None
) -> Tokens:
    """Tokenizes sentences, and truncates each to `max_tokens` if that is set.

    The limit counts [CLS] and [SEP]. A truncated sentence keeps both, as in LXMERT's own code.
    """
    rows = [tokenizer.encode(sentence).ids for sentence in sentences]
    cut = np.array([bool(max_tokens and len(row) > max_tokens) for row in rows], bool)
    for row in itertools.compress(rows, cut):
        del row[(max_tokens or 0) - 1 : -1]
    lengths = np.array([len(row) for row in rows], int)
    joined = np.fromiter(itertools.chain.from_iterable(rows), np.int32)
    return Tokens(joined, np.cumsum(lengths) - lengths, lengths, cut)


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


def word_tokenizer(sentences: Iterable[str], min_count: int = 2) -> Tokenizer:
    """Builds an uncased BERT-style tokenizer of whole words, for models that start from scratch.

    Words seen fewer than `min_count` times become [UNK], so that its embedding is trained too.
    """
    normalizer = normalizers.BertNormalizer(lowercase=True)
    splitter = pre_tokenizers.BertPreTokenizer()
    counts = collections.Counter(
        word
        for sentence in sentences
        for word, _ in splitter.pre_tokenize_str(normalizer.normalize_str(sentence))
    )
    words = sorted(word for word, count in counts.items() if count >= min_count)
    vocabulary = {token: index for index, token in enumerate([*SPECIAL_TOKENS, *words])}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = splitter
    tokenizer.post_processor = processors.BertProcessing(
        ("[SEP]", vocabulary["[SEP]"]), ("[CLS]", vocabulary["[CLS]"])
    )
    tokenizer.add_special_tokens(list(SPECIAL_TOKENS))
    return tokenizer
