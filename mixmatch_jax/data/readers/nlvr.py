"""Reading NLVR (Suhr et al. 2017), from its structured scenes or from its PNG pictures.

A scene has three boxes of shapes. In the structured form, each box is an image and each shape a
region. As a picture, the whole scene is one image.
"""

import functools
from collections.abc import Callable
from typing import Any

from etils import epath

from mixmatch_jax.data.dataset import Example
from mixmatch_jax.data.readers import annotations
from mixmatch_jax.data.readers.corpus import Corpus, Options, Splits
from mixmatch_jax.data.readers.image_lookup import corpus_with_named_images
from mixmatch_jax.data.readers.nlvr_scenes import (
    COLORS,
    MAX_OBJECTS,
    SHAPES,
    SIDE,
    SIZES,
    Scenes,
    Shape,
)
from mixmatch_jax.errors import require
from mixmatch_jax.models.extractor import SCENES
from mixmatch_jax.task import TRUTH_VALUES, Task

_SPLITS = {name: name for name in ("train", "dev", "test", "hidden")}
_TASK = Task(TRUTH_VALUES, num_images=3, ordered=False)

Box = tuple[Shape, ...]


def read_nlvr(source: epath.Path, options: Options, cache: epath.Path) -> Corpus:
    require(
        options.features is None,
        "NLVR's features come from its scenes or from --images; leave out --features.",
    )
    if options.images:  # of a scene's six pictures, one per order of its boxes, the first is used
        splits = _read_splits(source, lambda split, id, row: (f"{split}-{id}-0",))
        return corpus_with_named_images(Task(TRUTH_VALUES, 1, ordered=True), splits, options, cache)
    require(not options.extractor, "--extractor needs --images; add it, or leave out --extractor.")
    options.require_no_tower("without --images, NLVR's features come from its scenes")
    ids: dict[Box, str] = {}

    def boxes_of(split: str, id: str, row: annotations.JsonRow) -> tuple[str, ...]:
        boxes = [_box(objects) for objects in row["structured_rep"]]
        if len(boxes) != _TASK.num_images:
            raise ValueError(f"the scene has {len(boxes)} boxes, where NLVR has three")
        return tuple(ids.setdefault(box, f"box-{len(ids)}") for box in boxes)

    splits = _read_splits(source, boxes_of)
    return Corpus(_TASK, splits, Scenes.of(list(ids)).regions().unpadded(ids.values()), SCENES)


def _read_splits(
    source: epath.Path, images_of: Callable[[str, str, annotations.JsonRow], tuple[str, ...]]
) -> Splits:
    """`images_of` names an example's images, given its split, its id and its row."""

    def example(split: str, row: annotations.JsonRow) -> Example:
        group, index = annotations.identifier_parts(row, "group-index")
        images = images_of(split, id := f"{group}-{index}", row)
        sentence, label = annotations.sentence_text(row["sentence"]), annotations.truth_label(row)
        return Example(id, sentence, images, label, group=group, statement=group)

    return {
        name: annotations.read_examples(path, functools.partial(example, name))
        for name, path in annotations.split_files(source, _SPLITS).items()
    }


def _box(objects: list[dict[str, Any]]) -> Box:
    """Parses a box's objects, and sorts them so that equal boxes are stored only once."""
    if not 1 <= len(objects) <= MAX_OBJECTS:
        raise ValueError(f"a box has {len(objects)} objects, where 1 to {MAX_OBJECTS} are allowed")
    return tuple(sorted(map(_shape, objects)))


def _shape(entry: dict[str, Any]) -> Shape:
    color = str(entry["color"]).strip().lower().replace("#0099ff", "blue")
    shape = str(entry["type"]).strip().lower()
    x, y, size = (float(entry[name]) for name in ("x_loc", "y_loc", "size"))
    for value, known in ((color, COLORS), (shape, SHAPES), (size, SIZES)):
        if value not in known:
            raise ValueError(f"an object is {value!r}, where NLVR has only {known}")
    if not (0 <= x <= SIDE - size and 0 <= y <= SIDE - size):
        raise ValueError(f"an object at ({x:g}, {y:g}) reaches outside its box")
    return Shape(round(x), round(y), round(size), COLORS.index(color), SHAPES.index(shape))
