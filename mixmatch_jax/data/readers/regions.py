"""The checks that every image's regions pass, wherever they come from."""

import numpy as np
from jaxtyping import Float

from mixmatch_jax.data.dataset import Image

MAX_REGIONS = 256
_CLIPPED_PIXELS = 2
_LARGEST_SHARE = 2  # no set of boxes in pixels is this small


def checked_image(
    image_id: str,
    features: Float[np.ndarray, "regions feature"],
    boxes: Float[np.ndarray, "regions 4"],
    size: tuple[float, float] | None,
) -> Image:
    """Boxes are shares of the sides, or pixels of an image whose width and height are `size`.

    Those just over an edge are clipped. Raises ValueError with the cause.
    """
    if not 1 <= len(features) <= MAX_REGIONS:
        raise ValueError(f"it has {len(features)} regions, where 1 to {MAX_REGIONS} are allowed")
    if not features.size:
        raise ValueError("its features are empty")
    if not (np.isfinite(features).all() and np.isfinite(boxes).all()):
        raise ValueError("its features or boxes hold NaN or infinity")
    if (boxes <= _LARGEST_SHARE).all():
        boxes, size = 200 * boxes, (200, 200)  # so that up to 1% over is clipped
    if size is None:
        raise ValueError("its boxes are in pixels; add its `width` and `height`")
    width, height = size
    if not 1 <= min(width, height) <= max(width, height) < 2**31:
        raise ValueError(f"{width:g}×{height:g} is no image size")
    extent = np.array([width, height, width, height], np.float32)
    clipped = np.clip(boxes, 0, extent)
    if np.abs(clipped - boxes).max() > _CLIPPED_PIXELS:
        raise ValueError("a box lies outside its image; its width and height may be swapped")
    if (clipped[:, 2:] < clipped[:, :2]).any():
        raise ValueError("a box ends before it starts; give x1, y1, x2, y2, not width and height")
    return Image(image_id, features, clipped / extent)
