"""The base class of picture and text towers, and helpers for reading their checkpoints."""

import abc
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from mixmatch_jax.errors import require
from mixmatch_jax.models.blueprint import Blueprint, Tensors
from mixmatch_jax.models.config import LayerSizes
from mixmatch_jax.models.layers import PreNormLayer, States, gelu, tanh_gelu
from mixmatch_jax.ops import Dropout
from mixmatch_jax.runtime.sharding import compiler_options

HubConfig = dict[str, Any]
"""The content of a Hugging Face JSON file."""
QKV = ("query", "key", "value")


def _quick_gelu(inputs: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    wide = inputs.astype(np.float32)
    return (wide * jax.nn.sigmoid(1.702 * wide)).astype(inputs.dtype)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": gelu,
    "gelu_pytorch_tanh": tanh_gelu,
    "quick_gelu": _quick_gelu,
}


class Encoded(NamedTuple):
    """A tower's output. `tokens` is what transformers calls `last_hidden_state`."""

    pooled: Float[Array, "batch vector"]
    tokens: Float[Array, "batch tokens width"]


class Tower(nnx.Module):
    """A family of encoders: its layers, and how to read them from a Hugging Face checkpoint.

    A tower runs in stages: `embed`, each of its `layers`, and `finish`. The stages are compiled
    separately, so a stack of equal layers costs only one layer's compilation.
    """

    model_types: ClassVar[tuple[str, ...]]
    """The values of `model_type` in the Hugging Face configs of this family."""
    prefixes: ClassVar[tuple[str, ...]]
    """The prefixes that a checkpoint may put before the names in `key_map`."""
    key_map: ClassVar[dict[str, str]]
    """PyTorch's name for each of our modules. "#" stands for a layer's index."""
    embedding_parts: ClassVar[tuple[str, ...]]
    """The names of the modules that come before the first layer."""
    defaults: ClassVar[HubConfig] = {}
    """transformers' defaults for this family's config, where they differ from `_BASE_SIZES`."""
    supported: ClassVar[dict[str, tuple]] = {}
    """The values that are implemented here, for the settings of which only some are."""
    section: ClassVar[str]
    """The key of this tower's settings, in the config of a checkpoint with two towers."""
    shares_space: ClassVar[bool] = False
    """Whether the checkpoint's picture and text vectors were trained to lie in one space."""

    @abc.abstractmethod
    def __init__(self, config: Any, dtype: str) -> None: ...

    @staticmethod
    def apply_layer(layer: Any, states: States, bias: Array) -> States:
        """Applies one of the tower's layers, without dropout."""
        return layer(states, bias, Dropout(0, None))[0]

    @classmethod
    def own_settings(cls, settings: HubConfig) -> HubConfig:
        """This tower's part of config.json, completed with transformers' defaults, and checked."""
        own = _BASE_SIZES | cls.defaults | settings.get(cls.section, settings)
        require_settings(own, {"hidden_act": tuple(ACTIVATIONS)} | cls.supported)
        return own

    @classmethod
    def adapt_tensors(cls, tensors: Tensors, config: Any) -> Tensors:
        """Rewrites the checkpoint's tensors that have no direct counterpart among our weights."""
        return tensors

    @classmethod
    def blueprint(cls, config: Any, dtype: str = "float32") -> Blueprint[Self]:
        return Blueprint(cls(config, dtype))


_BASE_SIZES: HubConfig = {
    "hidden_size": 768,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "layer_norm_eps": 1e-12,
    "hidden_act": "gelu",
}
"""The defaults of BERT-base and ViT-base, for settings that a config leaves out."""


def transformer_fields(settings: HubConfig) -> HubConfig:
    """The fields that `PictureConfig` and `TextConfig` share, from a Hugging Face config."""
    sizes = LayerSizes(
        settings["hidden_size"], settings["num_attention_heads"], settings["intermediate_size"]
    )
    sizes.validate()
    return {
        "sizes": sizes,
        "num_layers": settings["num_hidden_layers"],
        "epsilon": settings["layer_norm_eps"],
        "activation": settings["hidden_act"],
    }


def require_settings(settings: Mapping[str, Any], supported: Mapping[str, tuple]) -> None:
    """Refuses a Hugging Face config with a value that is not implemented here.

    `supported` lists each setting's allowed values. A setting that is absent is accepted.
    """
    for name, values in supported.items():
        require(
            settings.get(name, values[0]) in values,
            f"The checkpoint's {name} is {settings.get(name)!r}; "
            f"only {' or '.join(map(repr, values))} can be used here.",
        )


def pre_norm_layers(config: Any, dtype: str) -> nnx.List[PreNormLayer]:
    return nnx.List(
        PreNormLayer(config.sizes, config.epsilon, ACTIVATIONS[config.activation], dtype)
        for _ in range(config.num_layers)
    )


def layer_key_map(layer: str, *modules: str) -> dict[str, str]:
    """The key map of a stack of layers named `layer`, from PyTorch's names of eight modules.

    They are the attention's norm, query, key, value and output, and the MLP's norm and two layers.
    """
    ours = [f"attention/{part}" for part in ("norm", *QKV, "output")]
    ours += [f"feed_forward/{part}" for part in ("norm", "expand", "output")]
    return {f"layers/#/{a}": f"{layer}.#.{b}" for a, b in zip(ours, modules, strict=True)}


def split_qkv(name: str, fused: np.ndarray) -> Tensors:
    """The thirds of a fused projection, each under `name` with its part in place of "{}"."""
    return dict(zip(map(name.format, QKV), np.array_split(fused, 3), strict=True))


def run_stage(stage: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `stage` under `jit`. Modules are arguments, so equal ones share a compilation."""
    return _compiled(stage)(*arguments)


@functools.cache
def _compiled(stage: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(stage, compiler_options=compiler_options(jax.default_backend()))
