import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from mixmatch_jax.data.detection import Detector, picture_encoder
from mixmatch_jax.data.features.cache import VectorCache
from mixmatch_jax.errors import UserError
from mixmatch_jax.weights.hub import Repository
from tests import detectors, photos


@pytest.fixture(scope="module")
def detr(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detr")
    return detectors.small_detr(folder), folder


def noise(width, height):
    return Image.fromarray(
        np.random.default_rng(0).integers(256, size=(height, width, 3), dtype="B")
    )


def differences(detector, model, folder, path):
    ours, theirs = detector(path), detectors.detections(model, folder, Image.open(path))
    pairs = {
        "logits": (ours.logits, theirs.logits[0]),
        "boxes": (ours.boxes, theirs.pred_boxes[0]),
        "vectors": (ours.vectors, theirs.last_hidden_state[0]),
        "picture": (ours.picture, theirs.encoder_last_hidden_state[0].mean(0)),
    }
    return {name: float(np.abs(a - b.numpy()).max()) for name, (a, b) in pairs.items()}


@pytest.mark.parametrize("size", [(50, 37), (47, 23)])
def test_a_picture_that_fills_part_of_its_canvas_matches_transformers(detr, size, tmp_path):
    noise(*size).save(tmp_path / "picture.png")
    assert max(differences(Detector(str(detr[1])), *detr, tmp_path / "picture.png").values()) < 1e-4


@pytest.mark.slow
def test_real_detr_matches_transformers_on_two_shapes(shared, tmp_path):
    name = "facebook/detr-resnet-50"
    detector, folder = Detector(name), Path(Repository.named(name).folder)
    with zipfile.ZipFile(shared / "data/tables/rooms.zip") as archive:
        content = archive.read(next(n for n in archive.namelist() if n.endswith("image1304.jpg")))
    (tmp_path / "wide.jpg").write_bytes(content)
    Image.open(io.BytesIO(content)).crop((100, 0, 201, 240)).save(tmp_path / "tall.png")
    model = detectors.real_detr(folder)
    for file in ("wide.jpg", "tall.png"):
        found = differences(detector, model, folder, tmp_path / file)
        print(file, found)
        assert max(found["logits"], found["boxes"]) < 1e-3


def test_pictures_are_scaled_as_transformers_does_onto_five_canvases(detr):
    config = Detector(str(detr[1])).config
    sizes = np.random.default_rng(0).integers(12, 130, (200, 2)).tolist()
    shapes = set()
    for width, height in [*sizes, (30, 30), (91, 29)]:
        pixels, size = config.canvas(Image.new("RGB", (width, height)))
        wanted = transformers.image_transforms.get_size_with_aspect_ratio((height, width), 30, 90)
        assert tuple(size) == wanted
        shapes.add(pixels.shape)
    shapes |= {config.canvas(Image.new("RGB", s)).pixels.shape for s in [(1, 5000), (170, 1)]}
    assert len(shapes) == 5


def test_regions_are_the_whole_picture_and_the_most_confident_objects(detr, tmp_path):
    model, folder = detr
    picture, cache = photos.picture(), VectorCache(tmp_path)
    theirs = detectors.detections(model, folder, picture)
    processor = transformers.DetrImageProcessorPil()
    (wanted,) = processor.post_process_object_detection(theirs, 0, torch.ones(1, 2))
    order = wanted["scores"].argsort(descending=True)
    is_object = theirs.logits[0].argmax(-1) < len(detectors.CLASSES)
    assert 0 < is_object.sum() < 6

    detector = picture_encoder(str(folder), objects=2)
    _, few = detector.images({"other": noise(47, 23), "key": picture}, cache)
    (image,) = picture_encoder(str(folder)).images({"key": b"only the cache knows it"}, cache)
    assert_allclose(image.features[1:], theirs.last_hidden_state[0, order], atol=1e-4)
    assert_allclose(image.features[0], theirs.encoder_last_hidden_state[0].mean(0), atol=1e-4)
    assert_allclose(image.boxes, [[0, 0, 1, 1], *wanted["boxes"][order].clip(0, 1)], atol=1e-4)
    assert_array_equal(image.classes, [-1, *torch.where(is_object, wanted["labels"], -1)[order]])
    for part, whole in zip(few[1:], image[1:], strict=True):
        assert_array_equal(part, whole[:3])
    assert (detector.num_regions, detector.object_classes) == (3, detectors.CLASSES)
    assert picture_encoder(detector.extractor).extractor == detector.extractor


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", {"dilation": True}, "dilation is True"),
        (
            "config.json",
            {"backbone_config": None, "backbone": "resnet18"},
            "backbone is 'resnet18'",
        ),
        ("config.json", {"decoder_layers": 3}, "is missing"),
        ("preprocessor_config.json", {"size": {"height": 8, "width": 8}}, "shortest_edge"),
        ("preprocessor_config.json", {"size": 20}, "trained on features from"),
    ],
)
def test_a_changed_or_unsupported_checkpoint_is_refused(detr, tmp_path, file, change, message):
    folder = shutil.copytree(detr[1], tmp_path / "copy")
    recorded = Detector(str(folder)).extractor
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | change))
    with pytest.raises(UserError, match=message):
        picture_encoder(recorded)


def test_towers_and_detectors_refuse_each_others_settings(detr, vit):
    for folder, settings, message in [
        (detr[1], {"grid": 2}, "--objects in place of --grid"),
        (detr[1], {"objects": 7}, "use 1 to 6"),
        (detr[1], {"objects": 0}, "use 1 to 6"),
        (vit[1], {"objects": 2}, "--grid in place of --objects"),
    ]:
        with pytest.raises(UserError, match=message):
            picture_encoder(str(folder), **settings)
