"""Working out a checkpoint's sizes from its tensors."""

import re
import statistics
from typing import Any

from mixmatch_jax.errors import UserError, require
from mixmatch_jax.models.config import Architecture, ModelConfig
from mixmatch_jax.task import TRUTH_VALUES, Task
from mixmatch_jax.weights.key_map import HEAD_PREFIX
from mixmatch_jax.weights.pytorch_files import Tensors

FASTER_RCNN_FEATURES = 2048
_HEAD_WIDTH = 64
_LAYER_STACKS = {
    "language_layers": ("layer", "l_layers"),
    "object_layers": ("r_layers", "r_layers"),
    "cross_layers": ("x_layers", "x_layers"),
}
_REQUIRED_SETTINGS = {
    "model_type": ("bert", "lxmert"),
    "hidden_act": ("gelu",),
    "layer_norm_eps": (1e-12,),
    "position_embedding_type": ("absolute",),
}


def is_bert(tensors: Tensors, settings: dict[str, Any]) -> bool:
    """Whether there is no trace of vision."""
    visual = any(re.match(r"encoder\.(visn_fc|[rx]_layers)\.", name) for name in tensors)
    return not visual and settings.get("model_type") != "lxmert"


def infer_config(tensors: Tensors, settings: dict[str, Any], num_heads: int | None) -> ModelConfig:
    """`settings` is a Hugging Face config, or empty. BERT's config has no visual layers.

    A size that many tensors share is taken from most of them, so that an error names the odd one.
    """
    for name, allowed in _REQUIRED_SETTINGS.items():
        require(
            settings.get(name, allowed[0]) in allowed,
            f"The checkpoint's {name} is {settings.get(name)!r}; only BERT and LXMERT convert.",
        )
    vocab_size = _size(tensors, "embeddings.word_embeddings.weight", axis=0)
    width = _size(tensors, r".*LayerNorm\.(weight|bias)", axis=0)
    num_heads = settings.get("num_attention_heads") if num_heads is None else num_heads
    require(
        num_heads is not None or width % _HEAD_WIDTH == 0,
        f"The tensors do not show the number of heads, and a width of {width} is no multiple of "
        f"the usual {_HEAD_WIDTH} per head; pass --num_heads.",
    )
    architecture = Architecture(
        width=width,
        num_heads=width // _HEAD_WIDTH if num_heads is None else num_heads,
        mlp_width=_size(tensors, r".*(intermediate|_inter)\.dense\.(weight|bias)", axis=0),
        max_positions=_size(tensors, "embeddings.position_embeddings.weight", axis=0),
        **{
            ours: max(_depth(tensors, stack), settings.get(setting, 0))
            for ours, (stack, setting) in _LAYER_STACKS.items()
        },
    )
    if is_bert(tensors, settings):
        return ModelConfig(architecture, vocab_size, FASTER_RCNN_FEATURES)
    feature_size = _size(tensors, "encoder.visn_fc.visn_fc.weight", axis=-1)
    return ModelConfig(architecture, vocab_size, feature_size, _task(tensors, width))


def _task(tensors: Tensors, width: int) -> Task | None:
    """NLVR2's head takes two pooled vectors. That of VQA and GQA, of the same name, takes one."""
    first = tensors.get(f"{HEAD_PREFIX}0.weight")
    last = tensors.get(f"{HEAD_PREFIX}3.weight")
    answers_questions = (
        first is not None and last is not None and first.shape[-1:] == (width,) and len(last) > 2
    )
    if answers_questions or not any(name.startswith(HEAD_PREFIX) for name in tensors):
        return None
    return Task(TRUTH_VALUES, num_images=2, ordered=True)


def _size(tensors: Tensors, pattern: str, axis: int) -> int:
    shapes = [array.shape for name, array in tensors.items() if re.fullmatch(pattern, name)]
    if not any(shapes):
        raise UserError(f"The checkpoint lacks {pattern}; is it LXMERT or BERT?")
    return statistics.mode(shape[axis] for shape in shapes if shape)


def _depth(tensors: Tensors, stack: str) -> int:
    matches = (re.match(rf"encoder\.{stack}\.(\d+)\.", name) for name in tensors)
    return max((int(match[1]) + 1 for match in matches if match), default=0)
