"""Tokenizing sentences, and building a vocabulary from scratch."""

import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")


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
