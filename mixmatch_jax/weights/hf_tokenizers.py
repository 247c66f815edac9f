"""Tokenizers in Hugging Face's folder layout."""

import os
import tempfile

from etils import epath
from tokenizers import Tokenizer

from mixmatch_jax.errors import UserError, require

BERT_UNCASED = "google-bert/bert-base-uncased"
BERT_VOCAB_SIZE = 30_522


def has_tokenizer(folder: epath.Path) -> bool:
    return any((folder / name).exists() for name in ("tokenizer.json", "vocab.txt"))


def read_tokenizer(source: epath.PathLike) -> Tokenizer:
    """A WordPiece tokenizer from a folder or a Hub id, with no padding or cutting of its own."""
    from transformers import BertTokenizer  # slow to import, and only conversion needs it

    try:
        tokenizer = BertTokenizer.from_pretrained(os.path.expanduser(source)).backend_tokenizer
    except (OSError, ValueError) as error:
        raise UserError(
            f"No tokenizer could be read from {source} ({type(error).__name__}); "
            "give --tokenizer a folder with a vocab.txt or tokenizer.json."
        ) from error
    # transformers makes up a vocabulary of special tokens where it finds no files.
    require(
        tokenizer.get_vocab_size() > len(tokenizer.get_added_tokens_decoder()),
        f"{source} holds no vocabulary; give --tokenizer a folder with a vocab.txt.",
    )
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def write_tokenizer(tokenizer: Tokenizer, folder: epath.Path) -> None:
    from transformers import BertTokenizer

    wrapped = BertTokenizer(
        vocab=tokenizer.get_vocab(),
        do_lower_case=tokenizer.normalizer.lowercase,
        strip_accents=tokenizer.normalizer.strip_accents,
        tokenize_chinese_chars=tokenizer.normalizer.handle_chinese_chars,
    )
    with tempfile.TemporaryDirectory() as scratch:
        wrapped.save_pretrained(scratch)
        for file in epath.Path(scratch).iterdir():
            file.copy(folder / file.name)
