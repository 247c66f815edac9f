"""Converts a PyTorch checkpoint to a `SavedModel`, inferring its config from its tensors."""

import dataclasses
import functools
import logging
import re
import statistics
from collections.abc import Callable
from typing import Annotated, Any

from etils import epath
from tokenizers import Tokenizer

from mixmatch_jax.errors import UserError, require
from mixmatch_jax.models.blueprint import Tensors
from mixmatch_jax.models.classifier import BACKBONES, EncoderClassifier
from mixmatch_jax.models.config import LXMERT, Architecture, ModelConfig
from mixmatch_jax.models.extractor import UNTRAINED, Extractor
from mixmatch_jax.models.towers import PICTURE_TOWERS
from mixmatch_jax.models.towers.base import require_settings
from mixmatch_jax.settings import AtLeast, OneOf
from mixmatch_jax.task import NLVR2_TASK, Task
from mixmatch_jax.weights import forms, hf_tokenizers
from mixmatch_jax.weights.gpt2 import gpt2_from
from mixmatch_jax.weights.mapping import log_names, mapped_weights
from mixmatch_jax.weights.pytorch_files import Checkpoint, read_checkpoint, require_model_type
from mixmatch_jax.weights.saved_model import SavedModel
from mixmatch_jax.weights.towers import tower_from

logger = logging.getLogger(__name__)

_FASTER_RCNN_FEATURES = 2048
_BACKBONE_TYPES = ("bert", *(form.identity["model_type"] for form in forms.FORMS.values()))
_HEAD_WIDTH = 64
_REQUIRED_SETTINGS = {
    "model_type": _BACKBONE_TYPES,
    "hidden_act": ("gelu",),
    "layer_norm_eps": (1e-12,),
    "position_embedding_type": ("absolute",),
    "bypass_transformer": (False,),
}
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
        one_stack = forms.form_of(self.backbone).one_stack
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
    require_model_type(source, [*_BACKBONE_TYPES, *_ONE_MODALITY])
    checkpoint = read_checkpoint(source)
    if convert := _ONE_MODALITY.get(checkpoint.config.get("model_type", "")):
        require(
            not (num_heads or tokenizer or extractor or around_bert),
            f"{source} is a {checkpoint.config['model_type']} model, whose conversion has no "
            "options; give only --source and --output.",
        )
        return convert(checkpoint)

    tensors = {forms.bare_name(name): array for name, array in checkpoint.tensors.items()}
    require(
        len(tensors) == len(checkpoint.tensors),
        f"{source} holds some tensors twice, under different prefixes; save one model per file.",
    )
    config = _infer_config(tensors, checkpoint.config, num_heads)
    expected: tuple[str, ...] = ("",)  # the prefixes of the weights that the checkpoint must hold
    if _is_bert(tensors, checkpoint.config):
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
    name_of = functools.partial(forms.pytorch_name, config.architecture)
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


def _is_bert(tensors: Tensors, settings: dict[str, Any]) -> bool:
    """Whether the checkpoint is a plain BERT, with no visual layers."""
    visual = any(re.search(r"\.(visn_fc|[rx]_layers|visual_\w+)\.", name) for name in tensors)
    return not visual and settings.get("model_type", "bert") == "bert"


def _infer_config(tensors: Tensors, settings: dict[str, Any], num_heads: int | None) -> ModelConfig:
    """The checkpoint's config. `settings` is its Hugging Face config, which may be empty.

    For BERT, the result has only language layers. A size that many tensors share is taken from the
    majority, so that a later error names the tensor that differs.
    """
    require_settings(settings, _REQUIRED_SETTINGS)
    vocab_size = _size(tensors, "embeddings.word_embeddings.weight", axis=0)
    width = _size(tensors, r".*LayerNorm\.(weight|bias)", axis=0)
    num_heads = settings.get("num_attention_heads") if num_heads is None else num_heads
    require(
        num_heads is not None or width % _HEAD_WIDTH == 0,
        f"The tensors do not show the number of heads, and a width of {width} is not a multiple "
        f"of the usual {_HEAD_WIDTH} per head; pass --num_heads.",
    )
    architecture = Architecture(
        width=width,
        num_heads=width // _HEAD_WIDTH if num_heads is None else num_heads,
        mlp_width=_size(tensors, r".*(intermediate|_inter)\.dense\.(weight|bias)", axis=0),
        max_positions=_size(tensors, "embeddings.position_embeddings.weight", axis=0),
        language_layers=max(_depth(tensors, "layer"), settings.get("l_layers", 0)),
        object_layers=max(_depth(tensors, "r_layers"), settings.get("r_layers", 0)),
        cross_layers=max(_depth(tensors, "x_layers"), settings.get("x_layers", 0)),
    )
    if _is_bert(tensors, settings):
        return ModelConfig(architecture, vocab_size, _FASTER_RCNN_FEATURES, extractor=UNTRAINED)
    form = _form(tensors, settings)
    if form.one_stack:
        architecture = dataclasses.replace(
            architecture,
            backbone=form.backbone,
            box_embeddings=False,
            language_layers=0,
            cross_layers=max(architecture.language_layers, settings.get("num_hidden_layers", 0)),
        )
    return ModelConfig(
        architecture,
        vocab_size,
        feature_size=_size(tensors, form.projection, axis=-1),
        task=_task(tensors, width),
        extractor=Extractor.from_json(settings.get("extractor")) or form.extractor,
    )


def _form(tensors: Tensors, settings: dict[str, Any]) -> forms.PytorchForm:
    """VisualBERT if the tensors or the config show it. LXMERT's own files have no config."""
    visual_bert = forms.VISUAL_BERT_FORM
    named = settings.get("model_type") == visual_bert.identity["model_type"]
    return visual_bert if named or visual_bert.projection in tensors else forms.LXMERT_FORM


def _task(tensors: Tensors, width: int) -> Task | None:
    """NLVR2's task if the checkpoint has the original code's head for it, and otherwise None.

    The heads for VQA and GQA have the same names, but read one pooled vector instead of two.
    """
    first = tensors.get(f"{forms.HEAD_PREFIX}0.weight")
    last = tensors.get(f"{forms.HEAD_PREFIX}3.weight")
    answers_questions = (
        first is not None and last is not None and first.shape[-1:] == (width,) and len(last) > 2
    )
    if answers_questions or not any(name.startswith(forms.HEAD_PREFIX) for name in tensors):
        return None
    return NLVR2_TASK


def _size(tensors: Tensors, pattern: str, axis: int) -> int:
    """The commonest length of `axis` among the tensors whose names match `pattern`."""
    shapes = [array.shape for name, array in tensors.items() if re.fullmatch(pattern, name)]
    if not any(shapes):
        raise UserError(f"The checkpoint lacks {pattern}; is it LXMERT, VisualBERT or BERT?")
    return statistics.mode(shape[axis] for shape in shapes if shape)


def _depth(tensors: Tensors, stack: str) -> int:
    matches = (re.match(rf"encoder\.{stack}\.(\d+)\.", name) for name in tensors)
    return max((int(match[1]) + 1 for match in matches if match), default=0)
