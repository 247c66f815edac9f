"""Ready-made region features, in one NumPy .npz file per image."""

import zipfile
import zlib

import numpy as np
from etils import epath

from mixmatch_jax.data.dataset import Image
from mixmatch_jax.data.readers.regions import checked_image

MAX_BYTES = 16 * 2**20

# The second names are those that bottom-up-attention.pytorch writes.
_NAMES = {"x": "features", "bbox": "boxes", "image_w": "width", "image_h": "height"}


def read_npz(image_id: str, path: epath.Path) -> Image:
    """Raises ValueError with the cause."""
    arrays = _arrays(path)
    if not {"features", "boxes"} <= arrays.keys():
        raise ValueError("it lacks the array `features` or `boxes`")
    features, boxes = arrays["features"], arrays["boxes"]
    if features.ndim != 2 or boxes.shape != (len(features), 4):
        raise ValueError(
            f"its features have shape {features.shape} and its boxes {boxes.shape}; "
            "expected (regions, features) and (regions, 4)"
        )
    has_size = {"width", "height"} <= arrays.keys()
    size = (arrays["width"].item(), arrays["height"].item()) if has_size else None
    return checked_image(image_id, features, boxes, size)


def _arrays(path: epath.Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MAX_BYTES:
                raise OverflowError
            return {
                _NAMES.get(name, name): np.ascontiguousarray(archive[name], np.float32)
                for name in archive
                if name in _NAMES or name in _NAMES.values()
            }
    except (OverflowError, MemoryError):
        raise ValueError(f"its arrays are larger than {MAX_BYTES >> 20} MiB") from None
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error):
        raise ValueError("it is damaged, or not an .npz file of numbers") from None
