"""Region features from image files, by a ViT."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping

import jax
import numpy as np
from etils import epath
from jaxtyping import Array, Float, UInt8
from PIL.Image import Resampling

from mixmatch_jax.data.dataset import Image
from mixmatch_jax.data.pictures import open_picture
from mixmatch_jax.data.prefetch import prefetch
from mixmatch_jax.data.readers.regions import MAX_REGIONS
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.models.blueprint import Weights
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.models.vit import Vit, grid_boxes
from mixmatch_jax.runtime import folders
from mixmatch_jax.weights.vit import load_vit

DEFAULT_GRID = 7

Pixels = UInt8[np.ndarray, "size size 3"]


class GridFeatures:
    """Each image is squeezed to the ViT's square, and so nothing is cropped away."""

    def __init__(self, source: str, grid: int) -> None:
        saved = load_vit(source)
        most = min(saved.config.patches_per_side, int(MAX_REGIONS**0.5))
        require(1 <= grid <= most, f"--grid is {grid}; use 1 to {most} with this ViT.")
        folder = folders.as_path(source)
        name = str(folder) if folder.exists() else source
        self.extractor = Extractor(name, grid, saved.fingerprint())
        blueprint = Vit.blueprint(saved.config)

        def regions(weights: Weights, pixels: Array) -> Float[Array, "batch regions width"]:
            return blueprint.bind(weights).regions(pixels, grid)

        self._regions, self._weights = jax.jit(regions), jax.device_put(saved.weights)
        self._size, self._boxes = saved.config.image_size, grid_boxes(grid)
        self._batch_size = 4 if jax.default_backend() == "cpu" else 64

    def images(self, pictures: Mapping[str, epath.Path], cache: epath.Path) -> Iterator[Image]:
        """`pictures` is by a hash of the file. A second attempt resumes from `cache`."""
        folder = cache / f"{self.extractor.fingerprint}-{self.extractor.grid}"
        folder.mkdir(parents=True, exist_ok=True)
        new = []
        for digest in pictures:
            try:
                with (folder / digest).open("rb") as file:
                    yield Image(digest, np.load(file), self._boxes)
            except (FileNotFoundError, EOFError, ValueError):
                new.append(digest)
        loading = prefetch(lambda index: self._pixels(pictures[new[index]]), range(len(new)))
        with contextlib.closing(loading):
            for start in range(0, len(new), self._batch_size):
                digests = new[start : start + self._batch_size]
                computed = self._features(list(itertools.islice(loading, len(digests))))
                for digest, features in zip(digests, computed, strict=True):
                    with folders.replacing(folder / digest) as draft, draft.open("wb") as file:
                        np.save(file, features)
                    yield Image(digest, features, self._boxes)

    def _features(self, batch: list[Pixels]) -> Float[np.ndarray, "images regions width"]:
        """Filled up to one shape, so that it compiles once."""
        filled = np.stack(batch + batch[:1] * (self._batch_size - len(batch)))
        return np.asarray(self._regions(self._weights, filled))[: len(batch)]

    def _pixels(self, path: epath.Path) -> Pixels:
        try:
            picture = open_picture(path)
        except ValueError as error:
            raise UserError(f"{path} changed after it was checked: {error}.") from error
        return np.asarray(picture.resize((self._size, self._size), Resampling.BILINEAR))
