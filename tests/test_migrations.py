"""The texts that stored fingerprints rest on. The wanted values are those of release 0.2.0."""

from mixmatch_jax import migrations
from mixmatch_jax.data.dataset import Example
from mixmatch_jax.models.extractor import Extractor


def test_a_rows_digest():
    assert migrations.row_digest("Two dogs' café", ["a", ""]) == "cd5475bba47f0dd9"


def test_a_label_splits_fingerprint():
    labeled = [
        Example("1", "It's", ("a",), 0, "g", "s"),
        Example("2", "", (), ((1, 0.3),), "g", "t"),
    ]
    unlabeled = [Example("3", "é", ("a", "b"), None, "h", "u")]
    assert migrations.split_fingerprint(labeled, unlabeled)[:16] == "bbf0d4efe0e772be"


def test_the_origin_of_features():
    extractors = [
        None,
        Extractor("faster-rcnn"),
        Extractor("/data/npz"),
        Extractor("vit", 7, 1),
        Extractor("siglip", 0, 1, 2, "main", "bfloat16"),
        Extractor("detr", 0, 1, 2, objects=36),
    ]
    assert list(map(migrations.features_origin, extractors)) == [
        "none",
        "'faster-rcnn'",
        "a folder of .npz files",
        "a tower in float32 (weights 00000001, grid 7)",
        "a tower in bfloat16 (weights 00000001, preprocessing 00000002, pooled)",
        "a tower in float32 (weights 00000001, preprocessing 00000002, 36 objects)",
    ]
