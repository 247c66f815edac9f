"""Reading DETR from a Hugging Face checkpoint, without PyTorch or timm."""

import dataclasses
import functools
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mixmatch_jax.digests import checksum
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.models.blueprint import Blueprint, Tensors, Weights
from mixmatch_jax.models.config import LayerSizes
from mixmatch_jax.models.detr import Detr, DetrConfig
from mixmatch_jax.models.towers.base import HubConfig, require_settings
from mixmatch_jax.models.towers.picture import with_defaults
from mixmatch_jax.weights.hub import Repository
from mixmatch_jax.weights.mapping import mapped_weights, name_in
from mixmatch_jax.weights.pytorch_files import read_tensors
from mixmatch_jax.weights.saved_model import SavedModel
from mixmatch_jax.weights.towers import image_processor

_TIMM_DEPTHS = {"resnet50": (3, 4, 6, 3), "resnet101": (3, 4, 23, 3)}
_RESNET: HubConfig = {"embedding_size": 64, "hidden_sizes": (256, 512, 1024, 2048)}
_SUPPORTED = {
    "activation_function": ("relu",),
    "position_embedding_type": ("sine",),
    "dilation": (False, None),
    "num_channels": (3,),
}
_SUPPORTED_BACKBONE = {
    "model_type": ("resnet", "timm_backbone"),
    "backbone": (*_TIMM_DEPTHS, None),
    "output_stride": (None, 32),
    "layer_type": ("bottleneck",),
    "hidden_act": ("relu",),
    "downsample_in_first_stage": (False,),
    "downsample_in_bottleneck": (False,),
}
_PROCESSOR: HubConfig = {
    "size": 800,
    "max_size": 1333,
    "image_mean": (0.485, 0.456, 0.406),
    "image_std": (0.229, 0.224, 0.225),
    "rescale_factor": 1 / 255,
    "resample": 2,
}

_BLOCK_PARTS = ("reduce", "spatial", "expand")
_ATTENTION = {"query": ".q_proj", "key": ".k_proj", "value": ".v_proj", "output": ".out_proj"}
_LAYER = {
    **{
        f"{ours}/{part}": theirs + suffix
        for ours, theirs in (("attention", "self_attn"), ("cross_attention", "encoder_attn"))
        for part, suffix in (_ATTENTION | {"norm": "_layer_norm"}).items()
    },
    "feed_forward/expand": "fc1",
    "feed_forward/output": "fc2",
    "feed_forward/norm": "final_layer_norm",
}
_KEY_MAP = {
    # `_backbone_tensors` gives the convolutions these names.
    "backbone/stem/convolution": "stem",
    **{f"backbone/blocks/#/{part}": f"blocks.#.{part}" for part in (*_BLOCK_PARTS, "shortcut")},
    "projection": "model.input_projection",
    "queries": "model.query_position_embeddings",
    **{
        f"{stack}/#/{ours}": f"model.{stack}.layers.#.{theirs}"
        for stack in ("encoder", "decoder")
        for ours, theirs in _LAYER.items()
    },
    "heads/norm": "model.decoder.layernorm",
    "heads/classes": "class_labels_classifier",
    "heads/boxes/#": "bbox_predictor.layers.#",
}


class SavedDetector(NamedTuple):
    """A loaded detector. `checksums` are those of its weights and of its config."""

    config: DetrConfig
    weights: Weights
    repository: Repository
    checksums: tuple[int, int]


def is_detr(repository: Repository) -> bool:
    settings = repository.read_json("config.json")
    return isinstance(settings, dict) and settings.get("model_type") == "detr"


def load_detr(repository: Repository) -> SavedDetector:
    """Reads a `DetrForObjectDetection`, whose ResNet may have timm's names or transformers'."""
    require(is_detr(repository), f"{repository.name} is no detector; name a DETR.")
    settings = repository.read_json("config.json")
    try:
        config = _config(settings, image_processor(repository))
        tensors = read_tensors(repository.weight_files())
        tensors |= _backbone_tensors(tensors, config)
        tensors["model.input_projection.weight"] = _flat(tensors["model.input_projection.weight"])
    except KeyError as error:
        raise UserError(
            f"{repository.name} lacks {error}; use a complete DETR checkpoint for object detection."
        ) from error
    shapes, name_of = Blueprint(Detr(config)).shapes, functools.partial(name_in, _KEY_MAP)
    weights = mapped_weights(tensors, shapes, name_of, repository.name, quiet=True)
    fingerprint = SavedModel(config, weights, None).fingerprint()  # type: ignore[type-var]
    preprocessing = checksum(json.dumps(dataclasses.asdict(config)))
    return SavedDetector(config, weights, repository, (fingerprint, preprocessing))


def _config(settings: HubConfig, processor: HubConfig) -> DetrConfig:
    backbone: HubConfig = settings.get("backbone_config") or {"backbone": settings.get("backbone")}
    processor = with_defaults(processor, _PROCESSOR)
    require_settings(settings, _SUPPORTED)
    require_settings(backbone, _SUPPORTED_BACKBONE)
    require_settings(processor, dict.fromkeys(("do_resize", "do_rescale", "do_normalize"), (True,)))
    resnet, size = _RESNET | backbone, processor["size"]
    if not isinstance(size, dict):
        size = {"shortest_edge": size, "longest_edge": processor["max_size"]}
    require(
        size.get("shortest_edge") and size.get("longest_edge"),
        f"The checkpoint's image size is {size}; give it a shortest_edge and a longest_edge.",
    )

    def sizes(stack: str) -> LayerSizes:
        heads, mlp_width = settings[f"{stack}_attention_heads"], settings[f"{stack}_ffn_dim"]
        return LayerSizes(settings["d_model"], heads, mlp_width)

    return DetrConfig(
        stem_width=resnet["embedding_size"],
        stage_widths=tuple(resnet["hidden_sizes"]),
        stage_depths=tuple(resnet.get("depths") or _TIMM_DEPTHS[resnet["backbone"] or "resnet50"]),
        encoder=sizes("encoder"),
        encoder_layers=settings["encoder_layers"],
        decoder=sizes("decoder"),
        decoder_layers=settings["decoder_layers"],
        num_queries=settings["num_queries"],
        classes=tuple(settings["id2label"][key] for key in sorted(settings["id2label"], key=int)),
        shortest_edge=size["shortest_edge"],
        longest_edge=size["longest_edge"],
        mean=tuple(np.broadcast_to(processor["image_mean"], 3).tolist()),
        std=tuple(np.broadcast_to(processor["image_std"], 3).tolist()),
        rescale=processor["rescale_factor"],
        resample=processor["resample"],
    )


def _backbone_tensors(tensors: Tensors, config: DetrConfig) -> Tensors:
    """The ResNet's convolutions as linear layers, with their batch normalisation folded in."""
    prefix = re.compile(r"^model\.backbone\.(conv_encoder\.)?model\.")
    bare = {prefix.sub("", name): array for name, array in tensors.items()}
    folded = {}
    for ours, convolution, norm in _convolutions(config, in_timm="conv1.weight" in bare):
        if ours.endswith("shortcut") and f"{convolution}.weight" not in bare:
            continue
        scale = bare[f"{norm}.weight"] / np.sqrt(bare[f"{norm}.running_var"] + 1e-5)
        folded[f"{ours}.weight"] = _flat(bare[f"{convolution}.weight"]) * scale[:, None]
        folded[f"{ours}.bias"] = bare[f"{norm}.bias"] - bare[f"{norm}.running_mean"] * scale
    return folded


def _convolutions(config: DetrConfig, *, in_timm: bool) -> Iterator[tuple[str, str, str]]:
    """For each convolution: our name, the checkpoint's name, and that of its batch norm."""

    def named(ours: str, timm: str, transformers: str) -> tuple[str, str, str]:
        if in_timm:
            return ours, timm, timm.replace("conv", "bn").replace("downsample.0", "downsample.1")
        return ours, f"{transformers}.convolution", f"{transformers}.normalization"

    yield named("stem", "conv1", "embedder.embedder")
    places = [(stage, n) for stage, depth in enumerate(config.stage_depths) for n in range(depth)]
    for index, (stage, block) in enumerate(places):
        timm, own = f"layer{stage + 1}.{block}", f"encoder.stages.{stage}.layers.{block}"
        for step, part in enumerate(_BLOCK_PARTS):
            yield named(f"blocks.{index}.{part}", f"{timm}.conv{step + 1}", f"{own}.layer.{step}")
        yield named(f"blocks.{index}.shortcut", f"{timm}.downsample.0", f"{own}.shortcut")


def _flat(kernel: np.ndarray) -> np.ndarray:
    """Flattens a kernel of (outputs, inputs, rows, columns) in `FeatureMap.windows`'s order."""
    return np.moveaxis(kernel, 1, -1).reshape(len(kernel), -1)
