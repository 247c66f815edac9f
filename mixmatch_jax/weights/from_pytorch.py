"""Converts a PyTorch checkpoint to a `SavedModel`."""

import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import Annotated

from etils import epath
from tokenizers import Tokenizer

from mixmatch_jax.errors import require
from mixmatch_jax.models.classifier import BACKBONES, EncoderClassifier
from mixmatch_jax.models.config import LXMERT, Architecture, ModelConfig
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.models.towers import PICTURE_TOWERS
from mixmatch_jax.settings import AtLeast, OneOf
from mixmatch_jax.weights import hf_tokenizers
from mixmatch_jax.weights.forms import bare_name, form_of, pytorch_name
from mixmatch_jax.weights.gpt2 import gpt2_from
from mixmatch_jax.weights.mapping import log_names, mapped_weights
from mixmatch_jax.weights.pytorch_files import Checkpoint, read_checkpoint, require_model_type
from mixmatch_jax.weights.saved_model import SavedModel
from mixmatch_jax.weights.sizes import BACKBONE_TYPES, infer_config, is_bert
from mixmatch_jax.weights.towers import tower_from

logger = logging.getLogger(__name__)

_ONE_MODALITY: dict[str, Callable[[Checkpoint], SavedModel]] = {
    "gpt2": gpt2_from,
    **dict.fromkeys(PICTURE_TOWERS, tower_from),
}
ORIGINAL_MAX_TOKENS = 20
"""The length at which the original LXMERT code truncates, counting [CLS] and [SEP]."""


@dataclasses.dataclass(frozen=True)
class LayersAroundBert:
    """The vision-and-language model to build from a BERT checkpoint.

    BERT's layers initialise the language layers, from the bottom, and in a single stream the cross
    layers after them. The fields that are not listed here are `Architecture`'s.

    Attributes:
        layers: for a BERT source, how many layers read only the words, only the regions, and both.
            Unset, 9,5,5 for lxmert, and for single_stream 0,0,N, where N is the number of
            BERT's layers.
        feature_size: for a BERT source, the length of each region's feature vector. Unset, 2048.
            Training adapts it to the data.
        backbone: for a BERT source, the backbone to build, starting from BERT's weights.
        co_attention: for a BERT source and lxmert, give each direction of cross-attention its own
            weights. This changes a classifier only if it has two or more cross layers.
        box_embeddings: for a BERT source and single_stream, embed each region's box, as UNITER
            does. Turn it off for a model that can be exported as VisualBERT.
    """

    layers: tuple[int, int, int] | None = None
    feature_size: Annotated[int | None, AtLeast(1)] = None
    backbone: Annotated[str, OneOf(BACKBONES)] = LXMERT
    co_attention: bool = False
    box_embeddings: bool = True
    region_encoder: str = "transformer"
    neighbors: int = 8
    across_images: bool = False

    def build(self, bert: ModelConfig) -> tuple[ModelConfig, tuple[str, ...]]:
        """The new model's config, and the prefixes of the weights that come from BERT."""
        published, available = Architecture(), bert.architecture.language_layers
        one_stack = form_of(self.backbone).one_stack
        if self.layers:
            language, objects, cross = self.layers
        elif one_stack:
            language, objects, cross = 0, 0, available
        else:
            language = min(available, published.language_layers)
            objects, cross = published.object_layers, published.cross_layers
        needed, from_bert = language, ["encoder/word_embedder/", "encoder/language/"]
        if one_stack:
            needed += cross
            from_bert.append("encoder/cross/")
        require(
            needed <= available,
            f"The model needs {needed} layers from BERT, which has {available}; use fewer language "
            "layers or, in a single stream, fewer cross layers.",
        )
        architecture = dataclasses.replace(
            bert.architecture,
            language_layers=language,
            object_layers=objects,
            cross_layers=cross,
            backbone=self.backbone,
            co_attention=self.co_attention,
            box_embeddings=self.box_embeddings,
            region_encoder=self.region_encoder,
            neighbors=self.neighbors,
            across_images=self.across_images,
        )
        config = dataclasses.replace(
            bert, architecture=architecture, feature_size=self.feature_size or bert.feature_size
        )
        return config, tuple(from_bert)


def from_pytorch(
    source: epath.PathLike,
    *,
    num_heads: int | None = None,
    tokenizer: epath.PathLike | None = None,
    extractor: str | None = None,
    around_bert: LayersAroundBert | None = None,
) -> SavedModel:
    """Converts a checkpoint, and logs which weights are newly initialised and which are left out.

    Args:
        source: LXMERT, VisualBERT, BERT, GPT-2 or a picture tower, as a file, folder or Hub id.
        num_heads: the number of attention heads. Unset, the config's, or else width / 64.
        tokenizer: a folder or Hub id, for a checkpoint that has no tokenizer of its own.
        extractor: the name of the region features that it was trained on. Unset, those of its
            family's released checkpoints.
        around_bert: for BERT only, the model to build. Unset, LXMERT at its published depth.
    """
    require_model_type(source, [*BACKBONE_TYPES, *_ONE_MODALITY])
    checkpoint = read_checkpoint(source)
    if convert := _ONE_MODALITY.get(checkpoint.config.get("model_type", "")):
        require(
            not (num_heads or tokenizer or extractor or around_bert),
            f"{source} is a {checkpoint.config['model_type']} model, whose conversion has no "
            "options; give only --source and --output.",
        )
        return convert(checkpoint)

    tensors = {bare_name(name): array for name, array in checkpoint.tensors.items()}
    require(
        len(tensors) == len(checkpoint.tensors),
        f"{source} holds some tensors twice, under different prefixes; save one model per file.",
    )
    config = infer_config(tensors, checkpoint.config, num_heads)
    expected: tuple[str, ...] = ("",)  # the prefixes of the weights that the checkpoint must hold
    if is_bert(tensors, checkpoint.config):
        config, expected = (around_bert or LayersAroundBert()).build(config)
        if any(name.startswith("pooler.") for name in tensors):
            expected += ("encoder/pooler/",)
    else:
        require(
            not around_bert,
            f"{source} is not BERT, so its backbone, layers and sizes cannot be "
            "chosen; leave them unset, or name a BERT checkpoint.",
        )
    if extractor:
        config = dataclasses.replace(config, extractor=Extractor(extractor))
    config.architecture.validate()

    blueprint = EncoderClassifier.blueprint(config)
    shapes = {name: shape for name, shape in blueprint.shapes.items() if name.startswith(expected)}
    name_of = functools.partial(pytorch_name, config.architecture)
    weights = mapped_weights(tensors, shapes, name_of, source)
    log_names("Newly initialised", blueprint.shapes.keys() - weights.keys())
    weights = blueprint.initial_weights(seed=0, given=weights)
    logger.info(f"{sum(a.size for a in weights.values()):,} parameters: {config.architecture}.")
    # Only checkpoints of the original LXMERT code come with a head that we keep.
    max_tokens = ORIGINAL_MAX_TOKENS if config.task else None
    if max_tokens:
        logger.info(
            f"The original code cuts sentences at {max_tokens} tokens, so this model does too. "
            "To read more of them, give --max_tokens to `evaluate` or `predict`."
        )
    return SavedModel(
        config, weights, _tokenizer(checkpoint, config.vocab_size, tokenizer), max_tokens
    )


def _tokenizer(
    checkpoint: Checkpoint, vocab_size: int, source: epath.PathLike | None
) -> Tokenizer | None:
    """The tokenizer at `source`, else the checkpoint's own, else BERT's if the sizes agree."""
    if source is None and checkpoint.folder and hf_tokenizers.has_tokenizer(checkpoint.folder):
        source = checkpoint.folder
    if source is None and vocab_size == hf_tokenizers.BERT_VOCAB_SIZE:
        source = hf_tokenizers.BERT_UNCASED
    if source is None:
        logger.warning(
            f"The checkpoint has no tokenizer, and its vocabulary of {vocab_size:,} tokens is not "
            "BERT's. To train or evaluate the model, convert it again with --tokenizer."
        )
        return None
    tokenizer = hf_tokenizers.read_tokenizer(source)
    require(
        tokenizer.get_vocab_size() <= vocab_size,
        f"The tokenizer of {source} has {tokenizer.get_vocab_size():,} tokens and the model "
        f"{vocab_size:,}; give --tokenizer the one that it was trained with.",
    )
    return tokenizer
