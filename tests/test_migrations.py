"""Old formats and stored hashes. The wanted values are those of release 0.2.0."""

import hashlib
import re
import zlib

import pytest

from mixmatch_jax import digests, migrations
from mixmatch_jax.data.dataset import Example
from mixmatch_jax.datasets import load_dataset
from mixmatch_jax.errors import UserError
from mixmatch_jax.models.extractor import Extractor
from tests.processes import ROOT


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


def test_a_studys_checksum_of_its_examples():
    text = (
        "[('dev', []), ('train', [Example(id='1', sentence=\"It's\", images=('a',), label=0, "
        "group='g', statement='s')])]"
    )
    splits = {"train": [Example("1", "It's", ("a",), 0, "g", "s")], "dev": []}
    assert migrations.splits_checksum(splits) == zlib.crc32(text.encode())
    assert {type(split) for split in load_dataset(None).splits.values()} == {list}


def test_digests_are_sha256_and_crc32_of_the_joined_parts():
    assert digests.digest(["é", 1]) == hashlib.sha256(b'["\\u00e9", 1]').hexdigest()[:16]
    parts, joined = ("é", b"a", memoryview(b"bc")), "éabc".encode()
    assert digests.digest_of_bytes(*parts) == hashlib.sha256(joined).hexdigest()
    assert digests.checksum(*parts) == zlib.crc32(joined)
    assert digests.checksum(*parts[1:], after=digests.checksum("é")) == zlib.crc32(joined)


@pytest.mark.parametrize("kind", migrations.VERSIONS)
def test_a_newer_format_is_refused(kind):
    migrations.upgraded(kind, migrations.header(kind), "file")
    with pytest.raises(UserError, match="upgrade mixmatch_jax"):
        migrations.upgraded(kind, {"format_version": migrations.VERSIONS[kind] + 1}, "file")


def files_with(pattern):
    paths = (ROOT / "mixmatch_jax").rglob("*.py")
    return {path.name for path in paths if re.search(pattern, path.read_text())}


def test_one_source_file_knows_of_old_formats():
    names_a_release = r"\b0\.\d+\.0\b|(?i:release[\s_]*\d|(first|earlier|later)[\s_]+release)"
    uses_a_version = r"(?i:format\s+version\s+\d)|FORMAT_VERSION|(\[|get\(|pop\().format_version"
    assert files_with(names_a_release) == files_with(uses_a_version) == {"migrations.py"}


def test_one_source_file_computes_hashes():
    assert files_with("hashlib|crc32") == {"digests.py"}
