"""Infers the config of an LXMERT, VisualBERT or BERT checkpoint from its tensors."""

import dataclasses
import re
import statistics
from typing import Any

from mixmatch_jax.errors import UserError, require
from mixmatch_jax.models.blueprint import Tensors
from mixmatch_jax.models.config import Architecture, ModelConfig
from mixmatch_jax.models.extractor import UNTRAINED, Extractor
from mixmatch_jax.models.towers.base import require_settings
from mixmatch_jax.task import NLVR2_TASK, Task
from mixmatch_jax.weights.forms import (
    FORMS,
    HEAD_PREFIX,
    LXMERT_FORM,
    VISUAL_BERT_FORM,
    PytorchForm,
)

FASTER_RCNN_FEATURES = 2048
BACKBONE_TYPES = ("bert", *(form.identity["model_type"] for form in FORMS.values()))
_HEAD_WIDTH = 64
_REQUIRED_SETTINGS = {
    "model_type": BACKBONE_TYPES,
    "hidden_act": ("gelu",),
    "layer_norm_eps": (1e-12,),
    "position_embedding_type": ("absolute",),
    "bypass_transformer": (False,),
}


def is_bert(tensors: Tensors, settings: dict[str, Any]) -> bool:
    """Whether the checkpoint is a plain BERT, with no visual layers."""
    visual = any(re.search(r"\.(visn_fc|[rx]_layers|visual_\w+)\.", name) for name in tensors)
    return not visual and settings.get("model_type", "bert") == "bert"


def infer_config(tensors: Tensors, settings: dict[str, Any], num_heads: int | None) -> ModelConfig:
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
    if is_bert(tensors, settings):
        return ModelConfig(architecture, vocab_size, FASTER_RCNN_FEATURES, extractor=UNTRAINED)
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


def _form(tensors: Tensors, settings: dict[str, Any]) -> PytorchForm:
    """VisualBERT if the tensors or the config show it. LXMERT's own files have no config."""
    named = settings.get("model_type") == VISUAL_BERT_FORM.identity["model_type"]
    return VISUAL_BERT_FORM if named or VISUAL_BERT_FORM.projection in tensors else LXMERT_FORM


def _task(tensors: Tensors, width: int) -> Task | None:
    """NLVR2's task if the checkpoint has the original code's head for it, and otherwise None.

    The heads for VQA and GQA have the same names, but read one pooled vector instead of two.
    """
    first = tensors.get(f"{HEAD_PREFIX}0.weight")
    last = tensors.get(f"{HEAD_PREFIX}3.weight")
    answers_questions = (
        first is not None and last is not None and first.shape[-1:] == (width,) and len(last) > 2
    )
    if answers_questions or not any(name.startswith(HEAD_PREFIX) for name in tensors):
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
