"""The forms that our encoders have in PyTorch, LXMERT and VisualBERT, and their key maps."""

import dataclasses
import re
from typing import Any

from mixmatch_jax.errors import UserError
from mixmatch_jax.models.config import LXMERT, SINGLE_STREAM, Architecture
from mixmatch_jax.models.extractor import FASTER_RCNN, Extractor
from mixmatch_jax.weights.mapping import name_in

HEAD_PREFIX = "logit_fc."
_CROSS = "encoder.x_layers.#"


def _attention(ours: str, theirs: str, heads: str = "self") -> dict[str, str]:
    """The key map of an attention block, whose projections PyTorch keeps in the module `heads`."""
    return {
        **{f"{ours}/{part}": f"{theirs}.{heads}.{part}" for part in ("query", "key", "value")},
        f"{ours}/output": f"{theirs}.output.dense",
        f"{ours}/norm": f"{theirs}.output.LayerNorm",
    }


def _layer(ours: str, theirs: str, side: str = "") -> dict[str, str]:
    """The key map of a layer with BERT's names or, in a cross layer, with those of one `side`."""
    attention, expand = ("self_att", "inter") if side else ("attention", "intermediate")
    return _attention(f"{ours}/attention", f"{theirs}.{side}{attention}") | {
        f"{ours}/feed_forward/expand": f"{theirs}.{side}{expand}.dense",
        f"{ours}/feed_forward/output": f"{theirs}.{side}output.dense",
        f"{ours}/feed_forward/norm": f"{theirs}.{side}output.LayerNorm",
    }


_MODULES = {
    "encoder/word_embedder/words": "embeddings.word_embeddings",
    "encoder/word_embedder/positions": "embeddings.position_embeddings",
    "encoder/word_embedder/segments": "embeddings.token_type_embeddings",
    "encoder/word_embedder/norm": "embeddings.LayerNorm",
    "encoder/region_embedder/features": "encoder.visn_fc.visn_fc",
    "encoder/region_embedder/feature_norm": "encoder.visn_fc.visn_layer_norm",
    "encoder/region_embedder/boxes": "encoder.visn_fc.box_fc",
    "encoder/region_embedder/box_norm": "encoder.visn_fc.box_layer_norm",
    **_layer("encoder/language/#", "encoder.layer.#"),
    **_layer("encoder/objects/#", "encoder.r_layers.#"),
    **_attention("encoder/cross/#/cross_attention", f"{_CROSS}.visual_attention", heads="att"),
    **_layer("encoder/cross/#/language", _CROSS, side="lang_"),
    **_layer("encoder/cross/#/vision", _CROSS, side="visn_"),
    "encoder/pooler": "pooler.dense",
    "head/hidden": f"{HEAD_PREFIX}0",
    "head/norm": f"{HEAD_PREFIX}2",
    "head/output": f"{HEAD_PREFIX}3",
}
_SINGLE_STREAM_MODULES = {
    **_MODULES,
    "encoder/region_embedder/features": "embeddings.visual_projection",
    "encoder/region_embedder/positions": "embeddings.visual_position_embeddings",
    "encoder/region_embedder/segments": "embeddings.visual_token_type_embeddings",
    **_layer("encoder/cross/#", "encoder.layer.#"),
}
_WRAPPERS = re.compile(r"^(?:(?:module|_orig_mod|lxrt_encoder|model|bert|lxmert|visual_bert)\.)*")


@dataclasses.dataclass(frozen=True)
class PytorchForm:
    """A model of transformers that has the weights of one of our backbones.

    Attributes:
        identity: the entries of its config.json that are the same at any size.
        layer_keys: config.json's key for each of `Architecture`'s numbers of layers.
        feature_key: its key for the length of a region's features.
        extractor: the source of the features that its released checkpoints were trained on.
        lacks: the fields of `Architecture` that it has no place for, which must be off or 0.
        one_stack: whether its cross layers are BERT's own, following any language layers.
        has_pth: whether its authors' code has a .pth file that we can write.
    """

    backbone: str
    key_map: dict[str, str]
    identity: dict[str, Any]
    layer_keys: dict[str, str]
    feature_key: str
    extractor: Extractor
    lacks: tuple[str, ...] = ()
    one_stack: bool = False
    has_pth: bool = False

    @property
    def projection(self) -> str:
        """The name of the tensor that reads the regions' features."""
        return name_in(self.key_map, "encoder/region_embedder/features/kernel")


LXMERT_FORM = PytorchForm(
    backbone=LXMERT,
    key_map=_MODULES,
    identity={"model_type": "lxmert", "architectures": ["LxmertModel"]},
    layer_keys={
        "language_layers": "l_layers",
        "object_layers": "r_layers",
        "cross_layers": "x_layers",
    },
    feature_key="visual_feat_dim",
    extractor=FASTER_RCNN,
    has_pth=True,
)
VISUAL_BERT_FORM = PytorchForm(
    backbone=SINGLE_STREAM,
    key_map=_SINGLE_STREAM_MODULES,
    identity={"model_type": "visual_bert", "architectures": ["VisualBertModel"], "pad_token_id": 0},
    layer_keys={"cross_layers": "num_hidden_layers"},
    feature_key="visual_embedding_dim",
    extractor=Extractor("visualbert-detector"),
    lacks=("box_embeddings", "language_layers", "object_layers"),
    one_stack=True,
)
FORMS = {form.backbone: form for form in (LXMERT_FORM, VISUAL_BERT_FORM)}


def form_of(backbone: str) -> PytorchForm:
    if form := FORMS.get(backbone):
        return form
    raise UserError(
        f"PyTorch has no model like {backbone}; only {' and '.join(FORMS)} convert to it."
    )


def pytorch_name(architecture: Architecture, ours: str) -> str:
    """PyTorch's name for a weight, within `LxmertModel`, `VisualBertModel` or `BertModel`.

    The head's weights get the names that they have in the original LXMERT code.
    """
    form = form_of(architecture.backbone)
    before = architecture.language_layers if form.one_stack else 0
    renumbered = re.sub(r"(?<=/cross/)\d+", lambda index: str(before + int(index[0])), ours)
    return name_in(form.key_map, renumbered)


def bare_name(theirs: str) -> str:
    """A tensor's name without wrappers' prefixes, and with gamma and beta as weight and bias."""
    name = _WRAPPERS.sub("", theirs)
    return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))
