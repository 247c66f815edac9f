"""The checks that every image's regions pass, wherever they come from."""

import numpy as np
from jaxtyping import Float

from mixmatch_jax.data.dataset import Image

MAX_REGIONS = 256
_CLIPPED_PIXELS = 2


def checked_image(
    image_id: str,
    features: Float[np.ndarray, "regions feature"],
    pixel_boxes: Float[np.ndarray, "regions 4"],
    width: float,
    height: float,
) -> Image:
    """Normalises the boxes, clipping those just over an edge. Raises ValueError with the cause."""
    if not 1 <= len(features) <= MAX_REGIONS:
        raise ValueError(f"it has {len(features)} regions, where 1 to {MAX_REGIONS} are allowed")
    if not features.size:
        raise ValueError("its features are empty")
    if not (np.isfinite(features).all() and np.isfinite(pixel_boxes).all()):
        raise ValueError("its features or boxes hold NaN or infinity")
    if not 1 <= min(width, height) <= max(width, height) < 2**31:
        raise ValueError(f"{width:g}×{height:g} is no image size")
    extent = np.array([width, height, width, height], np.float32)
    clipped = np.clip(pixel_boxes, 0, extent)
    if np.abs(clipped - pixel_boxes).max() > _CLIPPED_PIXELS:
        raise ValueError("a box lies outside its image; its width and height may be swapped")
    if (clipped[:, 2:] < clipped[:, :2]).any():
        raise ValueError("a box ends before it starts; give x1, y1, x2, y2, not width and height")
    return Image(image_id, features, clipped / extent)
