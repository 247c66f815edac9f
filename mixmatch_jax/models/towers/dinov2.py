"""DINOv2 (Oquab et al. 2024): a ViT with LayerScale, and position embeddings for any size."""

import math
from typing import ClassVar

import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from mixmatch_jax.models.blueprint import Tensors, weight
from mixmatch_jax.models.layers import Dense
from mixmatch_jax.models.towers.base import HubConfig, layer_key_map
from mixmatch_jax.models.towers.picture import PictureConfig
from mixmatch_jax.models.towers.vit import ATTENTION, ClassTokenTower, VitTower

_POSITIONS = "embeddings.position_embeddings.weight"
_GAINS = {
    "layers/#/attention/output/gain": "encoder.layer.#.layer_scale1",
    "layers/#/feed_forward/output/gain": "encoder.layer.#.layer_scale2",
}


class _ScaledDense(Dense):
    """A residual branch's last linear layer, followed by LayerScale.

    The gain is not folded into the kernel, so that fine-tuning has the same gradients as PyTorch.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, width=outputs)
        self.gain = nnx.Dict(scale=weight(outputs, mean=1.0))

    def __call__(self, inputs: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        return super().__call__(inputs) * self.gain["scale"][...]


class Dinov2Tower(ClassTokenTower):
    model_types = ("dinov2",)
    prefixes = ("dinov2.",)
    key_map: ClassVar[dict[str, str]] = (
        VitTower.key_map
        | _GAINS
        | layer_key_map("encoder.layer", "norm1", *ATTENTION, "norm2", "mlp.fc1", "mlp.fc2")
    )
    defaults: ClassVar[HubConfig] = {"patch_size": 14, "layer_norm_eps": 1e-6}
    supported: ClassVar[dict[str, tuple]] = {"use_swiglu_ffn": (False,)}
    processor_defaults: ClassVar[HubConfig] = {
        "size": 256,
        "do_center_crop": True,
        "crop_size": 224,
        "resample": 3,
        "image_mean": [0.485, 0.456, 0.406],
        "image_std": [0.229, 0.224, 0.225],
    }
    takes_any_size = True

    def __init__(self, config: PictureConfig, dtype: str) -> None:
        super().__init__(config, dtype)
        for layer in self.layers:
            for branch in (layer.attention, layer.feed_forward):
                branch.output = _ScaledDense(*branch.output.kernel.shape)

    @classmethod
    def read_config(cls, settings: HubConfig, processor: HubConfig) -> PictureConfig:
        mlp_width = int(cls.own_settings(settings)["hidden_size"] * settings.get("mlp_ratio", 4))
        return super().read_config(settings | {"intermediate_size": mlp_width}, processor)

    @classmethod
    def adapt_tensors(cls, tensors: Tensors, config: PictureConfig) -> Tensors:
        """Resizes the position embeddings on loading, where PyTorch does so in every call."""
        tensors = {name.replace(".lambda1", ".weight"): each for name, each in tensors.items()}
        first, patches = np.split(tensors[_POSITIONS], [1])
        side = math.isqrt(len(patches))
        resize = _bicubic(side, config.patches_per_side)
        resized = np.einsum(
            "ry,cx,yxw->rcw", resize, resize, patches.reshape(side, side, -1), optimize=True
        )
        tensors[_POSITIONS] = np.vstack([first, *resized]).astype(np.float32)
        return tensors


def _bicubic(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """The matrix of PyTorch's bicubic resizing, whose kernel has a = −0.75 where JAX's has −0.5."""
    centers = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centers).astype(int) + np.arange(-1, 3)
    x, a = np.abs(taps - centers), -0.75
    weights = np.where(x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4))
    return np.einsum("nt,nto->no", weights, np.eye(old)[taps.clip(0, old - 1)])
