"""Region features from an object detector, and the choice between a detector and a tower."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping

import jax
import numpy as np
import scipy.special
from jaxtyping import Float

from mixmatch_jax.data.dataset import NO_CLASS, ImageFeatures
from mixmatch_jax.data.encoders import PictureEncoder, decode_picture, with_precision
from mixmatch_jax.data.features.cache import Uncached, VectorCache, cached
from mixmatch_jax.data.media.augmentation import Augmented
from mixmatch_jax.data.media.pictures import Picture
from mixmatch_jax.errors import require
from mixmatch_jax.models.blueprint import Blueprint
from mixmatch_jax.models.detr import Detections, Detr
from mixmatch_jax.models.extractor import POOLED, Extractor
from mixmatch_jax.runtime import folders
from mixmatch_jax.runtime.precision import float_precision
from mixmatch_jax.runtime.prefetch import prefetch
from mixmatch_jax.weights.detr import is_detr, load_detr
from mixmatch_jax.weights.hub import Repository
from mixmatch_jax.weights.recorded import read_as_recorded
from mixmatch_jax.weights.saved_model import is_model_folder

DEFAULT_OBJECTS = 36

Pictures = Mapping[str, Picture | Augmented]
Ranking = Float[np.ndarray, "1+queries width+5"]
"""A picture's detections as one array, which is how the cache stores them.

The first row is the whole picture, and the objects follow, the most confident first. A row holds
the vector, the four values of the box, and the class.
"""


def picture_encoder(
    source: str | Extractor,
    grid: int | None = None,
    precision: str = "float32",
    objects: int | None = None,
) -> "PictureEncoder | Detector":
    """Loads `source` as a detector if it is one, and otherwise as a picture tower.

    `grid` applies only to a tower, and `objects` only to a detector.
    """
    if _is_detector(source):
        require(grid is None, f"{source} is a detector; give it --objects in place of --grid.")
        return Detector(source, objects, precision)
    require(objects is None, f"{source} is no detector; give it --grid in place of --objects.")
    return PictureEncoder(source, grid, precision)


def _is_detector(source: str | Extractor) -> bool:
    if isinstance(source, Extractor):
        return bool(source.objects)
    # A converted tower is ruled out first, since it is not in Hugging Face's layout.
    return not is_model_folder(folders.as_path(source)) and is_detr(Repository.named(source))


class Detector:
    """Encodes a picture with DETR, as one region for the whole picture and one for each object.

    The objects are sorted by confidence, highest first.

    Args:
        source: a detector's Hub id or folder, or the `Extractor` that a model recorded. A recorded
            detector must be unchanged, and brings its own number of objects.
        objects: how many objects to keep. Unset, it is 36, or the number of the detector's queries
            if that is smaller.
        precision: the number type to compute in, or "auto".
    """

    def __init__(
        self, source: str | Extractor, objects: int | None = None, precision: str = "float32"
    ) -> None:
        recorded = source if isinstance(source, Extractor) else None
        self.config, weights, origin, checksums = read_as_recorded(source, load_detr)
        num_queries = self.config.num_queries
        objects = recorded.objects if recorded else objects
        objects = min(DEFAULT_OBJECTS, num_queries) if objects is None else objects
        require(
            1 <= objects <= num_queries,
            f"--objects is {objects}; use 1 to {num_queries} with this detector.",
        )
        loaded = Extractor(
            origin.name, POOLED, *checksums, origin.revision, whole_picture=True, objects=objects
        )
        precision = float_precision(precision)  # convolutions have no int8 form here
        self.extractor = with_precision(loaded, precision, self.config.stage_widths[-1], recorded)
        self.width, self.num_regions = self.config.encoder.width, 1 + objects
        self.object_classes = self.config.classes
        self._model = Blueprint(Detr(self.config, self.extractor.precision)).bind(weights)

    def __call__(self, picture: Picture | Augmented) -> Detections:
        """The raw outputs of all queries for one picture, in DETR's own order."""
        return self._model(self.config.canvas(decode_picture(picture)))

    def images(
        self, pictures: Pictures, cache: VectorCache | None = None, *, quiet: bool = False
    ) -> Iterator[ImageFeatures]:
        """Yields each picture's regions, with its key as their id, in no fixed order.

        A key must be a hash of the picture's file, since the cache stores the regions under it.
        """
        # The cache holds all queries, so that another number of objects costs no new detection.
        all_queries = dataclasses.replace(self.extractor, objects=self.config.num_queries)
        label = None if quiet else "pictures"
        rankings = cached(
            all_queries, pictures, self._rankings, self.width + 5, cache, progress_label=label
        )
        for key, ranking in rankings:
            features, boxes, classes = np.hsplit(ranking[: self.num_regions], [-5, -1])
            yield ImageFeatures(key, features.copy(), boxes.copy(), classes[:, 0].astype(np.int32))

    def _rankings(self, pictures: Uncached[Picture | Augmented]) -> Iterator[tuple[str, Ranking]]:
        keys = (key for [key] in pictures.batches(pictures, 1))
        canvases = prefetch(
            lambda key: (key, self.config.canvas(decode_picture(pictures[key]))), keys
        )
        with contextlib.closing(canvases):
            for key, canvas in canvases:
                yield key, _ranking(jax.device_get(self._model(canvas)))


def _ranking(detections: Detections) -> Ranking:
    """Sorts the queries by the probability of their likeliest object class.

    A query whose likeliest class is "no object", which is the last logit, gets `NO_CLASS`.
    """
    probabilities = scipy.special.softmax(detections.logits, axis=-1)
    order = np.argsort(-probabilities[:, :-1].max(-1), kind="stable")
    likeliest = probabilities.argmax(-1)
    classes = np.where(likeliest == probabilities.shape[1] - 1, NO_CLASS, likeliest)
    centers, sides = np.split(detections.boxes, 2, axis=-1)
    corners = np.hstack([centers - sides / 2, centers + sides / 2]).clip(0, 1)
    objects = np.column_stack([detections.vectors, corners, classes])[order]
    return np.vstack([[*detections.picture, 0, 0, 1, 1, NO_CLASS], objects]).astype(np.float32)
