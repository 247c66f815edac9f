"""Reads and writes tokenizers in Hugging Face's folder layout."""

import tempfile
from typing import Any

from etils import epath
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from mixmatch_jax.errors import UserError, require
from mixmatch_jax.runtime import folders
from mixmatch_jax.weights.hub import Repository
from mixmatch_jax.weights.saved_model import read_tokenizer_file

BERT_UNCASED = "google-bert/bert-base-uncased"
BERT_VOCAB_SIZE = 30_522
_GENERIC_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")
_BERT_NORMALIZER = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def has_tokenizer(folder: epath.Path) -> bool:
    return any((folder / name).exists() for name in ("tokenizer.json", "vocab.txt"))


def read_tokenizer(source: epath.PathLike) -> Tokenizer:
    """Reads a tokenizer from a folder or a Hub id, with padding and truncation turned off."""
    return tokenizer_of(Repository.named(source))


def tokenizer_of(repository: Repository) -> Tokenizer:
    """A checkpoint's tokenizer, with padding and truncation turned off."""
    if (file := repository.folder / "tokenizer.json").exists():
        tokenizer = read_tokenizer_file(file)
        _apply_settings(tokenizer, repository.settings("tokenizer_config.json"))
    else:
        tokenizer = _from_vocabulary(repository.folder, repository.name)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _apply_settings(tokenizer: Tokenizer, settings: dict[str, Any]) -> None:
    """Where the two disagree, transformers lets tokenizer_config.json overrule tokenizer.json."""
    if settings.get("tokenizer_class") in _GENERIC_CLASSES:
        return
    if isinstance(tokenizer.normalizer, normalizers.BertNormalizer):
        for setting in settings.keys() & _BERT_NORMALIZER:
            setattr(tokenizer.normalizer, _BERT_NORMALIZER[setting], settings[setting])
    prefix_space = settings.get("add_prefix_space")
    if isinstance(tokenizer.pre_tokenizer, pre_tokenizers.ByteLevel) and prefix_space is not None:
        tokenizer.pre_tokenizer.add_prefix_space = prefix_space


def _from_vocabulary(folder: epath.Path, source: epath.PathLike) -> Tokenizer:
    """Has transformers build the tokenizer of a folder that lacks a tokenizer.json."""
    import transformers  # slow to import, and only older folders need it

    try:
        if (folder / "vocab.txt").exists() or not (folder / "config.json").exists():
            loaded = transformers.BertTokenizer.from_pretrained(
                str(folder), do_lower_case=_lowercases(folder)
            )
        else:
            loaded = transformers.AutoTokenizer.from_pretrained(
                str(folder), trust_remote_code=False
            )
        tokenizer = loaded.backend_tokenizer
    except (OSError, ValueError, ImportError, AttributeError) as error:
        raise UserError(
            f"No tokenizer could be read from {source} ({type(error).__name__}); "
            "name a folder with a tokenizer.json or a vocab.txt."
        ) from error
    # If it finds no files, transformers returns a tokenizer that has only special tokens.
    require(
        tokenizer.get_vocab_size() > len(tokenizer.get_added_tokens_decoder()),
        f"{source} holds no vocabulary; name a folder with a tokenizer.json or a vocab.txt.",
    )
    return tokenizer


def _lowercases(folder: epath.Path) -> bool:
    """Whether to lower-case text: as the config says, or else if no word has a capital.

    Without a config, transformers would lower-case even for a cased vocabulary.
    """
    config = folder / "tokenizer_config.json"
    if config.exists() and "do_lower_case" in (settings := folders.read_json(config)):
        return settings["do_lower_case"]
    words = (folder / "vocab.txt").read_text().split()
    return not any(word.isascii() and word.isalpha() and word.istitle() for word in words)


def write_tokenizer(tokenizer: Tokenizer, folder: epath.Path) -> None:
    import transformers

    normalizer = tokenizer.normalizer
    has_bert_normalizer = isinstance(normalizer, normalizers.BertNormalizer)
    if has_bert_normalizer and isinstance(tokenizer.model, models.WordPiece):
        wrapped: transformers.PreTrainedTokenizerBase = transformers.BertTokenizer(
            vocab=tokenizer.get_vocab(),
            do_lower_case=normalizer.lowercase,
            strip_accents=normalizer.strip_accents,
            tokenize_chinese_chars=normalizer.handle_chinese_chars,
        )
    else:
        vocabulary = tokenizer.get_vocab()
        padding = next((token for token in ("[PAD]", "<pad>") if token in vocabulary), None)
        wrapped = transformers.PreTrainedTokenizerFast(
            tokenizer_object=tokenizer, pad_token=padding
        )
    with tempfile.TemporaryDirectory() as scratch:
        wrapped.save_pretrained(scratch)
        for file in epath.Path(scratch).iterdir():
            file.copy(folder / file.name)
