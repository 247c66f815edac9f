"""Sentences to token ids."""

import collections
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")


class Tokens(NamedTuple):
    """Rows of ids padded with 0, and how many sentences were cut to fit."""

    ids: Int[np.ndarray, "sentences tokens"]
    lengths: Int[np.ndarray, " sentences"]
    num_cut: int

    def padded(
        self, rows: Int[np.ndarray, " batch"] | slice, length: int
    ) -> tuple[Int[np.ndarray, "batch length"], Bool[np.ndarray, "batch length"]]:
        """The ids and the mask of these rows, at a length that none of them exceeds."""
        ids = self.ids[rows, :length]
        ids = np.pad(ids, [(0, 0), (0, length - ids.shape[1])])
        return ids, np.arange(length) < self.lengths[rows, None]


def tokenize(
    tokenizer: Tokenizer, sentences: Sequence[str], max_tokens: int | None = None
) -> Tokens:
    """`max_tokens` counts [CLS] and [SEP]. A cut sentence keeps both, as in the original."""
    rows = [tokenizer.encode(sentence).ids for sentence in sentences]
    lengths = np.array([len(row) for row in rows])
    limit = min(lengths.max(), max_tokens or lengths.max())
    ids = np.zeros((len(rows), limit), np.int32)
    for target, row in zip(ids, rows, strict=True):
        target[: len(row)] = row if len(row) <= limit else [*row[: limit - 1], row[-1]]
    return Tokens(ids, np.minimum(lengths, limit), int((lengths > limit).sum()))


def word_tokenizer(sentences: Iterable[str], min_count: int = 2) -> Tokenizer:
    """An uncased BERT-style tokenizer of whole words, for models that start from scratch.

    Rarer words become [UNK], which so gets an embedding of its own trained.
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
