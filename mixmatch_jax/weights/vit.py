"""Hugging Face's ViT to ours."""

import functools

from etils import epath

from mixmatch_jax.errors import require
from mixmatch_jax.models.config import LayerSizes
from mixmatch_jax.models.vit import Vit, VitConfig
from mixmatch_jax.runtime import folders
from mixmatch_jax.weights.mapping import mapped_weights, name_in, require_settings
from mixmatch_jax.weights.pytorch_files import Checkpoint, Tensors, read_checkpoint
from mixmatch_jax.weights.saved_model import SavedModel, is_model_folder, load_model

DEFAULT_VIT = "google/vit-base-patch16-224"

_SUPPORTED = {"model_type": ("vit",), "hidden_act": ("gelu",), "num_channels": (3,)}
_SUPPORTED_PREPROCESSING = {
    "do_normalize": (True,),
    "do_rescale": (True,),
    "do_center_crop": (False, None),
    "resample": (2,),  # bilinear
}
_LAYER = "encoder.layer.#"
_MODULES = {
    "patches": "embeddings.patch_embeddings.projection",
    "first": "embeddings.cls_token",
    "positions": "embeddings.position_embeddings",
    "layers/#/attention/norm": f"{_LAYER}.layernorm_before",
    "layers/#/attention/query": f"{_LAYER}.attention.attention.query",
    "layers/#/attention/key": f"{_LAYER}.attention.attention.key",
    "layers/#/attention/value": f"{_LAYER}.attention.attention.value",
    "layers/#/attention/output": f"{_LAYER}.attention.output.dense",
    "layers/#/feed_forward/norm": f"{_LAYER}.layernorm_after",
    "layers/#/feed_forward/expand": f"{_LAYER}.intermediate.dense",
    "layers/#/feed_forward/output": f"{_LAYER}.output.dense",
    "norm": "layernorm",
}


def load_vit(source: epath.PathLike) -> SavedModel[VitConfig]:
    """From a model folder of ours, a Hugging Face folder or a Hub id."""
    if is_model_folder(folders.as_path(source)):
        return load_model(source, VitConfig)
    return vit_from(read_checkpoint(source))


def vit_from(checkpoint: Checkpoint) -> SavedModel[VitConfig]:
    settings, folder = checkpoint.described()
    require_settings(settings, _SUPPORTED)
    path = folder / "preprocessor_config.json"
    require(path.exists(), f"{path} is missing; save the ViT's image processor beside it.")
    preprocessing = folders.read_json(path)
    require_settings(preprocessing, _SUPPORTED_PREPROCESSING)
    config = VitConfig(
        sizes=LayerSizes(
            settings["hidden_size"], settings["num_attention_heads"], settings["intermediate_size"]
        ),
        num_layers=settings["num_hidden_layers"],
        image_size=settings["image_size"],
        patch_size=settings["patch_size"],
        epsilon=settings["layer_norm_eps"],
        mean=preprocessing["image_mean"],
        std=preprocessing["image_std"],
    )
    name_of = functools.partial(name_in, _MODULES)
    tensors = _as_matrices(checkpoint.tensors)
    weights = mapped_weights(tensors, Vit.blueprint(config).shapes, name_of, folder)
    return SavedModel(config, weights, tokenizer=None)


def _as_matrices(tensors: Tensors) -> Tensors:
    """A convolution whose stride is its size is a linear layer on each patch."""
    plain = {}
    for name, array in tensors.items():
        name = name.removeprefix("vit.")
        if array.ndim == 3:
            plain[f"{name}.weight"] = array[0]
        else:
            plain[name] = array.reshape(len(array), -1) if array.ndim == 4 else array
    return plain
