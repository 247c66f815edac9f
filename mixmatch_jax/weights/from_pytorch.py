"""PyTorch LXMERT or BERT to a model of ours."""

import dataclasses
import logging
import re
from collections.abc import Iterable

import numpy as np
from etils import epath
from tokenizers import Tokenizer

from mixmatch_jax.errors import require, some_of
from mixmatch_jax.models.blueprint import Weights
from mixmatch_jax.models.classifier import Classifier
from mixmatch_jax.models.config import Architecture, ModelConfig
from mixmatch_jax.weights import hf_tokenizers
from mixmatch_jax.weights.key_map import bare_name, pytorch_name, swap_layout
from mixmatch_jax.weights.pytorch_files import Checkpoint, Tensors, read_checkpoint
from mixmatch_jax.weights.saved_model import SavedModel
from mixmatch_jax.weights.sizes import infer_config, is_bert

logger = logging.getLogger(__name__)

_FROM_BERT = ("encoder/word_embedder/", "encoder/language/")
_POOLER = "encoder/pooler/"


def from_pytorch(
    source: epath.PathLike,
    *,
    num_heads: int | None = None,
    tokenizer: epath.PathLike | None = None,
    layers: tuple[int, int, int] | None = None,
    feature_size: int | None = None,
) -> SavedModel:
    """Reads a checkpoint, and logs what is newly initialised and what is left out.

    Args:
        source: a file, a Hugging Face folder or a Hub id.
        num_heads: where there is no config to say it, and it is not width / 64.
        tokenizer: a folder or Hub id, for a checkpoint that has none of its own.
        layers: for BERT, the language, object and cross layers to build; by default 9, 5 and 5.
        feature_size: for BERT, the number of features per region; by default 2,048.
    """
    checkpoint = read_checkpoint(source)
    tensors = {bare_name(name): array for name, array in checkpoint.tensors.items()}
    require(
        len(tensors) == len(checkpoint.tensors),
        f"{source} holds some tensors twice, under different prefixes; save one model per file.",
    )
    config = infer_config(tensors, checkpoint.config, num_heads)
    expected: tuple[str, ...] = ("",)
    if is_bert(tensors, checkpoint.config):
        config = _around_bert(config, layers, feature_size)
        has_pooler = any(name.startswith("pooler.") for name in tensors)
        expected = _FROM_BERT + (_POOLER,) * has_pooler
    else:
        require(
            layers is None and feature_size is None,
            "--layers and --feature_size apply to BERT; LXMERT's come from its tensors.",
        )
    config.architecture.validate()

    blueprint = Classifier.blueprint(config)
    shapes = {name: shape for name, shape in blueprint.shapes.items() if name.startswith(expected)}
    weights = _mapped(tensors, shapes, str(source))
    report("Left out", tensors.keys() - set(map(pytorch_name, weights)))
    if new := blueprint.shapes.keys() - weights.keys():
        report("Newly initialised", map(pytorch_name, new))
        weights = blueprint.initial_weights(seed=0, given=weights)
    logger.info(f"{sum(array.size for array in weights.values()):,} parameters: {config}.")
    return SavedModel(config, weights, _tokenizer(checkpoint, config.vocab_size, tokenizer))


def _around_bert(
    config: ModelConfig, layers: tuple[int, int, int] | None, feature_size: int | None
) -> ModelConfig:
    """The original keeps BERT's first nine layers and its pooler."""
    published, available = Architecture(), config.architecture.language_layers
    language, objects, cross = layers or (
        min(available, published.language_layers),
        published.object_layers,
        published.cross_layers,
    )
    require(language <= available, f"--layers asks for {language} of BERT's {available} layers.")
    architecture = dataclasses.replace(
        config.architecture, language_layers=language, object_layers=objects, cross_layers=cross
    )
    return ModelConfig(architecture, config.vocab_size, feature_size or config.feature_size)


def _mapped(tensors: Tensors, shapes: dict[str, tuple[int, ...]], source: str) -> Weights:
    weights: Weights = {}
    problems = []
    for ours, shape in shapes.items():
        theirs = pytorch_name(ours)
        if theirs not in tensors:
            problems.append(f"{theirs} is missing")
        elif (array := swap_layout(ours, tensors[theirs])).shape != shape:
            wanted = swap_layout(ours, np.empty(shape)).shape
            problems.append(f"{theirs} has shape {tensors[theirs].shape} instead of {wanted}")
        elif not np.isfinite(array).all():
            problems.append(f"{theirs} holds NaN or infinity")
        else:
            weights[ours] = np.ascontiguousarray(array)
    require(not problems, f"{source} cannot be converted: {some_of(problems)}. Use a whole copy.")
    return weights


def _tokenizer(
    checkpoint: Checkpoint, vocab_size: int, source: epath.PathLike | None
) -> Tokenizer | None:
    if source is None and checkpoint.folder and hf_tokenizers.has_tokenizer(checkpoint.folder):
        source = checkpoint.folder
    if source is None and vocab_size == hf_tokenizers.BERT_VOCAB_SIZE:
        source = hf_tokenizers.BERT_UNCASED
    if source is None:
        logger.warning(
            f"The checkpoint has no tokenizer, and its {vocab_size:,} words are not BERT's. "
            "To train or evaluate with it, convert it with --tokenizer."
        )
        return None
    tokenizer = hf_tokenizers.read_tokenizer(source)
    require(
        tokenizer.get_vocab_size() <= vocab_size,
        f"The tokenizer of {source} has {tokenizer.get_vocab_size():,} tokens and the model "
        f"{vocab_size:,}; give --tokenizer the one that it was trained with.",
    )
    return tokenizer


def report(heading: str, names: Iterable[str]) -> None:
    """Lists tensors by layer or module, which keeps hundreds of them readable."""
    parts = {re.sub(r"(\.\d+)\..*|\.(weight|bias)$", r"\1", name) for name in names}
    if parts:
        logger.info(f"{heading}: {', '.join(sorted(parts))}.")
