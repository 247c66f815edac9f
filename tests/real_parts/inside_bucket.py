"""gcsfs, Orbax's TensorStore and ArrayRecord against an emulator of Google Cloud Storage."""

import http.server
import os
import sys
import threading

import fsspec
import jax
import numpy as np
import pandas as pd
import pytest
from etils import epath

from mixmatch_jax.data import store as stores
from mixmatch_jax.data.features.cache import VectorCache
from mixmatch_jax.data.features.records import ImageRecords
from mixmatch_jax.data.prepare import prepare
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.tables.opening import open_table
from mixmatch_jax.errors import UserError
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.runtime import folders
from mixmatch_jax.training.finetuning import train
from mixmatch_jax.training.metrics_log import read_rows
from mixmatch_jax.weights.saved_model import load_model, save_model
from tests import photos, processes
from tests.pod.runs import assert_identical
from tests.pod.stateful_config import get_config
from tests.real_parts import daemons, held_config

BUCKET = epath.Path("gs://bucket")


@pytest.fixture(scope="module", autouse=True)
def _emulator(tmp_path_factory):
    assert os.environ.items() >= daemons.EMULATED_BUCKET.items(), "run test_real_parts.py instead"
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--in-memory"]
    command += ["--host=127.0.0.1", f"--port={daemons.EMULATOR_PORT}", "--default-bucket=bucket"]
    log = tmp_path_factory.mktemp("emulator") / "log"
    with daemons.serving(command, daemons.EMULATOR_PORT, log):
        yield


@pytest.fixture(scope="module")
def remote_store(store):
    source = store.with_name("source")
    prepare("nlvr2", source, BUCKET / "store", Options(features=source))
    return BUCKET / "store"


@pytest.fixture(scope="module")
def unbroken(store, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken")
    train(get_config(store), workdir)
    return workdir


def test_a_tables_pictures_in_the_bucket(tmp_path):
    photos.picture().save(tmp_path / "a.png")
    (BUCKET / "a b.png").write_bytes((tmp_path / "a.png").read_bytes())
    table = pd.DataFrame({"image": [tmp_path / "a.png", f"{BUCKET}/a b.png", f"{BUCKET}/gone.png"]})
    local, fetched, gone = open_table(table, Options(drop_missing=True)).entries
    assert fetched.image_ids == local.image_ids and "404" in gone.gap


def make_folder_as_the_console_does(folder):
    fsspec.filesystem("gcs").pipe_file(f"{folder}/", b"")


@pytest.mark.parametrize("in_memory_bytes", [0, 10**9])
def test_a_store_is_written_and_read(store, remote_store, monkeypatch, in_memory_bytes):
    monkeypatch.setattr(stores, "_IN_MEMORY_BYTES", in_memory_bytes)
    local, remote = stores.open_store(store), stores.open_store(remote_store)
    assert remote.fingerprint() == local.fingerprint()
    rows = np.array([[229, 0], [7, 100]])
    jax.tree.map(np.testing.assert_array_equal, remote.images.read(rows), local.images.read(rows))


def test_a_shard_that_is_missing_or_cut_short_is_reported_so(store):
    [shard] = store.rglob("*.array_record-*")
    (BUCKET / "short").write_bytes(shard.read_bytes()[:5000])
    for name in ("absent", "short"):
        with pytest.raises(UserError, match="missing or damaged"):
            ImageRecords([BUCKET / name], 3, 6).read(np.array([0]))


def test_a_refusal_is_not_taken_for_damage(monkeypatch):
    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403, "no access to this object (or it may not exist)")

    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("CLOUD_STORAGE_EMULATOR_ENDPOINT", address)
        with pytest.raises(UserError, match=r"(?s)cannot be read .*no access to this object"):
            ImageRecords([BUCKET / "shard"], 3, 6).read(np.array([0]))
        server.shutdown()


def test_a_folder_from_the_console_counts_as_empty():
    make_folder_as_the_console_does(folder := BUCKET / "made")
    assert folder.is_dir() and folders.contents(folder) == []
    (folder / "made").write_text("A user's file.")
    assert folders.contents(folder) == [folder / "made"]


def test_a_model_is_saved_and_loaded(unbroken):
    make_folder_as_the_console_does(BUCKET / "model")
    save_model(model := load_model(unbroken), BUCKET / "model")
    jax.tree.map(np.testing.assert_array_equal, load_model(BUCKET / "model").weights, model.weights)


def test_a_cache_of_vectors():
    cache, tower = VectorCache(BUCKET / "cache"), Extractor("tower", 0, 1)
    assert cache.read(tower, "key") is None
    cache.write(tower, "key", np.ones(2))
    assert cache.read(tower, "key").tolist() == [1, 1]


def test_a_killed_run_is_taken_over_and_ends_like_an_unbroken_one(
    remote_store, unbroken, tmp_path, messages
):
    make_folder_as_the_console_does(workdir := BUCKET / "run")
    flags = [f"--config={held_config.__file__}:{remote_store}", f"--workdir={workdir}"]
    with processes.started("mixmatch_jax", ["train", *flags], logs=tmp_path) as [process]:

        def has_saved():
            assert process.poll() is None, (tmp_path / "host-0.log").read_text()[-3000:]
            return (workdir / "checkpoints/10/commit_success.txt").exists()

        processes.wait_until(has_saved, 900, pause=1)
        with pytest.raises(folders.FolderBusy):
            train(get_config(str(remote_store)), workdir)
    assert (workdir / ".lock").exists() and len(read_rows(workdir)) >= 10
    train(get_config(str(remote_store)), workdir)
    assert any("Resuming at step 10 " in line for line in messages)
    assert not (workdir / ".lock").exists()
    assert [path.name for path in folders.contents(workdir / "checkpoints")] == ["50", "60"]
    assert_identical(workdir, unbroken)
