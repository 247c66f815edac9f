"""What a bucket does otherwise than a disk, acted out on a disk. See also tests/real_parts."""

import weakref

import numpy as np
import pytest
from etils import epath

from mixmatch_jax.data.features import records
from mixmatch_jax.data.features.records import ImageRecords
from mixmatch_jax.data.store import open_store
from mixmatch_jax.errors import UserError
from mixmatch_jax.runtime import folders, staging


@pytest.fixture
def shard(store):
    [path] = store.rglob("*.array_record-*")
    return epath.Path(path)


def test_few_of_a_buckets_shards_stay_open(shard, monkeypatch):
    readers = weakref.WeakSet()

    class Counted(records.ArrayRecordReader):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            readers.add(self)

    monkeypatch.setattr(records, "ArrayRecordReader", Counted)
    monkeypatch.setattr(folders, "is_remote", lambda path: True)
    images = ImageRecords([shard] * 230, 3, 6)
    features = images.read(np.arange(230) * records.IMAGES_PER_SHARD).features
    assert (features == features[0]).all()
    assert 0 < len(readers) <= 32


def test_a_small_store_in_a_bucket_is_downloaded_whole(store, monkeypatch):
    wanted, opened, reader = open_store(store).images.features, [], records.ArrayRecordReader

    def noted(path, **options):
        opened.append(path)
        return reader(path, **options)

    monkeypatch.setattr(records, "ArrayRecordReader", noted)
    monkeypatch.setattr(folders, "is_remote", lambda path: True)
    np.testing.assert_array_equal(open_store(store).images.features, wanted)
    [copy] = opened
    assert not epath.Path(copy).exists()


@pytest.mark.parametrize("cause", ["403 Permission denied", "503 Service Unavailable"])
def test_a_shard_out_of_reach_is_not_taken_for_damaged(shard, monkeypatch, cause):
    class Failed:
        def __init__(self, *arguments, **options):
            pass

        def read(self, indices):
            raise RuntimeError(cause)

    images = ImageRecords([shard], 3, 6)
    with monkeypatch.context() as patch, pytest.raises(UserError, match=f"cannot be read .{cause}"):
        patch.setattr(records, "ArrayRecordReader", Failed)
        images.read(np.array([0]))
    assert images.read(np.array([0])).mask.all()


def test_a_folders_own_placeholder_is_not_a_file_in_it(tmp_path, monkeypatch):
    folder = epath.Path(tmp_path)
    listed = type(folder).iterdir
    monkeypatch.setattr(type(folder), "iterdir", lambda path: [path / path.name, *listed(path)])
    monkeypatch.setattr(folders, "is_remote", lambda path: True)
    assert staging.require_free(folder) == []
    (folder / folder.name).write_text("A user's file.")
    assert folders.contents(folder) == [folder / folder.name]
