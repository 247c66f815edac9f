"""The base of all picture towers: preprocessing, the stack of layers, and the grid of regions."""

import abc
import dataclasses
import functools
import math
import re
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8
from PIL import Image

from mixmatch_jax.batch import AnyArray
from mixmatch_jax.errors import require
from mixmatch_jax.models.config import FamilyConfig, LayerSizes
from mixmatch_jax.models.layers import Dense, States
from mixmatch_jax.models.towers.base import (
    Encoded,
    HubConfig,
    Tower,
    pre_norm_layers,
    require_settings,
    run_stage,
    transformer_fields,
)

Pixels = UInt8[AnyArray, "*batch size size 3"]

_MAX_ASPECT_RATIO = 50

_SQUARE: HubConfig = {"size": 224, "do_center_crop": False, "image_mean": 0.5, "image_std": 0.5}
_CROPPED: HubConfig = {"do_center_crop": True, "crop_size": 224, "resample": 3}
_CLIP: HubConfig = {
    "size": 224,
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
PROCESSORS: dict[str, HubConfig] = {
    "ViT": _SQUARE | {"resample": 2},
    "Siglip": _SQUARE | {"resample": 3},
    "DeiT": _SQUARE | _CROPPED | {"size": 256},
    "CLIP": _CLIP | _CROPPED,
    "Bit": _CLIP | _CROPPED,
}
"""transformers' defaults for each class of image processor."""


@dataclasses.dataclass(frozen=True)
class PictureConfig(FamilyConfig):
    """A picture tower's sizes and preprocessing.

    Attributes:
        image_size: the side, in pixels, of the square that the tower reads.
        mean: with `std`, normalises red, green and blue after `rescale` has multiplied them.
        resample: Pillow's number for the resampling filter.
        resize: the side to scale to before the centre is cropped. Unset, `image_size`.
        keeps_shape: whether the aspect ratio is kept, so that `resize` is for the shorter side.
        projection_width: the pooled vector's length, if it differs from the layers' width.
    """

    family: ClassVar[str] = "a ViT"

    sizes: LayerSizes
    num_layers: int
    image_size: int
    patch_size: int
    epsilon: float
    mean: list[float]
    std: list[float]
    model_type: str = "vit"
    activation: str = "gelu"
    rescale: float = 1 / 255
    resample: int = Image.Resampling.BILINEAR.value
    resize: int | None = None
    keeps_shape: bool = False
    projection_width: int | None = None

    @property
    def patches_per_side(self) -> int:
        return self.image_size // self.patch_size

    @property
    def operations(self) -> int:
        """The floating-point operations for one picture."""
        return self.num_layers * self.sizes.operations(self.patches_per_side**2)

    def pixels(self, picture: Image.Image) -> Pixels:
        """The picture, resized and cropped as the checkpoint's image processor does it."""
        side = self.resize or self.image_size
        size = side, side
        if self.keeps_shape:
            short = min(picture.size)
            # Scaling up a long thin strip would take gigabytes, and only its centre is kept.
            picture = _center(picture, _MAX_ASPECT_RATIO * short)
            size = int(side * picture.width / short), int(side * picture.height / short)
        return np.asarray(_center(picture.resize(size, self.resample), self.image_size))


def _center(picture: Image.Image, side: int) -> Image.Image:
    width, height = (min(side, each) for each in picture.size)
    left, top = (picture.width - width) // 2, (picture.height - height) // 2
    return picture.crop((left, top, left + width, top + height))


class PictureTower(Tower):
    """A vision transformer. A family defines `embed`, `finish` and its key map."""

    processor_defaults: ClassVar[HubConfig]
    """The defaults for an image processor that does not name one of `PROCESSORS`."""
    section = "vision_config"
    embedding_parts = ("patches", "positions", "first", "first_norm")
    default_grid: ClassVar[int | None] = 0
    """`prepare`'s grid if none is given. 0 keeps only the pooled vector, and None every patch."""
    grid_has_whole_picture: ClassVar[bool] = True
    """Whether the pooled vector is stored as an extra region before the grid's cells."""
    takes_any_size: ClassVar[bool] = False
    """Whether the position embeddings can be resized to another picture size."""

    def __init__(self, config: PictureConfig, dtype: str) -> None:
        width = config.sizes.width
        self.dtype, self.side, self.patch_size = dtype, config.patches_per_side, config.patch_size
        self.rescale, self.mean, self.std = config.rescale, tuple(config.mean), tuple(config.std)
        self.patches = Dense(3 * config.patch_size**2, width, width=width)
        self.layers = pre_norm_layers(config, dtype)

    def __call__(self, pixels: Pixels) -> Encoded:
        states = run_stage(type(self).embed, self, pixels)
        for layer in self.layers:
            states = run_stage(self.apply_layer, layer, states, np.zeros((1, 1), np.float32))
        return run_stage(type(self).finish, self, states)

    @abc.abstractmethod
    def embed(self, pixels: Pixels) -> States:
        """The first layer's input: the embedded patches, with their positions."""

    @abc.abstractmethod
    def finish(self, states: States) -> Encoded:
        """The pooled vector and the token vectors, from the last layer's output."""

    def embedded_patches(self, pixels: Pixels) -> Float[Array, "batch patches width"]:
        """Normalises the pixels and projects each patch, as the checkpoint's convolution does."""
        batch, side, size = len(pixels), self.side, self.patch_size
        whole = jnp.asarray(pixels)[:, : side * size, : side * size]
        values = (whole * self.rescale - jnp.array(self.mean)) / jnp.array(self.std)
        patches = values.reshape(batch, side, size, side, size, 3).transpose(0, 1, 3, 5, 2, 4)
        embedded = self.patches(patches.reshape(batch, side**2, -1).astype(self.dtype))
        return embedded.astype(jnp.float32)

    @classmethod
    def read_config(cls, settings: HubConfig, processor: HubConfig) -> PictureConfig:
        """Builds the config from the contents of config.json and preprocessor_config.json."""
        settings = cls.own_settings(settings)
        processor = with_defaults(processor, cls.processor_defaults)
        require_settings(settings, {"num_channels": (3,)})
        require_settings(processor, {"do_resize": (True,)})
        size, crops = processor["size"], processor.get("do_center_crop", False)
        keeps_shape = "shortest_edge" in size if isinstance(size, dict) else crops
        resize = _side(size)
        image_size = _side(processor["crop_size"]) if crops else resize
        require(
            image_size <= resize and (crops or not keeps_shape),
            "The checkpoint's image processor pads pictures or does not make them square; give it "
            "a square size, or a crop that is no larger than its size.",
        )
        require(
            cls.takes_any_size or image_size == settings.get("image_size", 224),
            f"The checkpoint's image processor gives pictures of size {image_size}, and its model "
            f"takes {settings.get('image_size', 224)}; save the processor that belongs to it.",
        )
        normalizes = processor.get("do_normalize", True)
        rescales = processor.get("do_rescale", True)
        return PictureConfig(
            **transformer_fields(settings),
            model_type=cls.model_types[0],
            image_size=image_size,
            patch_size=settings["patch_size"],
            mean=np.broadcast_to(processor["image_mean"] if normalizes else 0.0, 3).tolist(),
            std=np.broadcast_to(processor["image_std"] if normalizes else 1.0, 3).tolist(),
            rescale=processor.get("rescale_factor", 1 / 255) if rescales else 1.0,
            resample=processor["resample"],
            resize=None if resize == image_size else resize,
            keeps_shape=keeps_shape,
        )


def with_defaults(processor: HubConfig, defaults: HubConfig) -> HubConfig:
    """An image processor's settings, in which null stands for the default too."""
    return defaults | {name: value for name, value in processor.items() if value is not None}


def with_class_defaults(processor: HubConfig) -> HubConfig:
    """An image processor's settings, completed as its own class does, whatever the model is."""
    named = processor.get("image_processor_type") or processor.get("feature_extractor_type") or ""
    kind = re.sub("(ImageProcessor|FeatureExtractor).*", "", named)
    if kind not in PROCESSORS:
        return processor
    processor = with_defaults(processor, PROCESSORS[kind])
    if isinstance(size := processor["size"], int):
        processor["size"] = {"shortest_edge" if kind in ("CLIP", "Bit") else "height": size}
    return processor


def _side(size: int | dict[str, int | None]) -> int:
    sides = {side for side in size.values() if side} if isinstance(size, dict) else {size}
    require(len(sides) == 1, f"The checkpoint's image size is {size}; only squares can be used.")
    return sides.pop()


@functools.partial(jax.jit, static_argnums=1)
def grid_regions(
    tokens: Float[Array, "batch tokens width"], grid: int
) -> Float[Array, "batch regions width"]:
    """Averages the patches' tokens over each cell of a `grid` × `grid` grid, row by row.

    A patch that straddles cells is weighted by its area in each.
    """
    side = math.isqrt(tokens.shape[1])
    patches = tokens[:, -(side**2) :].reshape(len(tokens), side, side, -1)
    overlaps = np.eye(side).repeat(grid, axis=0).reshape(grid, side, -1).mean(1)
    cells = jnp.einsum("ry,cx,byxw->brcw", overlaps, overlaps, patches, precision="highest")
    return cells.reshape(len(tokens), grid**2, -1)


@functools.partial(jax.jit, static_argnums=(1, 2))
def regions_of(
    encoded: Encoded, grid: int, whole_picture: bool
) -> Float[Array, "batch regions width"]:
    """A picture's regions: its pooled vector, its grid's cells, or both.

    If their lengths differ, the shorter vectors are padded with zeros.
    """
    parts = []
    if whole_picture or not grid:
        parts.append(encoded.pooled[:, None])
    if grid:
        parts.append(grid_regions(encoded.tokens, grid))
    width = max(part.shape[-1] for part in parts)
    return jnp.hstack([jnp.pad(x, ((0, 0), (0, 0), (0, width - x.shape[-1]))) for x in parts])


def grid_boxes(grid: int, whole_picture: bool = False) -> Float[np.ndarray, "regions 4"]:
    """The boxes of the regions that `regions_of` gives, as fractions of the picture's size."""
    corners = [(column, row, column + 1, row + 1) for row, column in np.ndindex(grid, grid)]
    if whole_picture:
        corners.insert(0, (0, 0, grid, grid))
    return np.array(corners, np.float32) / grid
