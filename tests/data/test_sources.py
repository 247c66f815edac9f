"""Tables as folders, as Parquet with pictures, and with URLs, which are all on loopback."""

import collections
import functools
import http.server
import json
import logging
import shutil
import subprocess
import sys
import threading
import time

import pandas as pd
import pyarrow.parquet
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import mixmatch_jax
from mixmatch_jax.data.media import copies, stills
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.tables.opening import open_table
from mixmatch_jax.errors import BadRows, UserError
from mixmatch_jax.runtime.progress import progress_bar
from tests import photos, processes

CLASSES = list(photos.COLORS)


@pytest.fixture
def site(tmp_path):
    """The address at which `tmp_path` is served, and how often each path was asked for."""
    asked = collections.Counter()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            asked[self.path] += 1
            if self.path not in ("/slow.png", "/endless.png"):
                return super().do_GET()
            self.send_response(200)
            self.end_headers()
            for _ in range(60):
                self.wfile.write(bytes(1 if "slow" in self.path else 2**20))
                time.sleep(0.05 * ("slow" in self.path))

        def log_message(self, *_):
            pass

    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def write_as_datasets_does(frame, path):
    rows = [
        {
            "sentence": row.sentence,
            "image": {"bytes": row.image.read_bytes(), "path": row.image.name},
            "label": CLASSES.index(row.label) if row.label in CLASSES else -1,
        }
        for row in frame.itertuples()
    ]
    features = {"image": {"_type": "Image"}, "label": {"names": CLASSES, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows, metadata=metadata), path)
    return path


def test_one_table_in_every_form_gives_the_same_probabilities(site, siglip, text_tower, tmp_path):
    (address, asked), csv = site, photos.color_table(tmp_path, 24)
    frame = pd.read_csv(csv)
    linked = frame.assign(image=address + "/" + frame.image + "?v=1,2")
    linked.to_csv(tmp_path / "urls.csv", index=False)
    frame = frame.assign(image=[tmp_path / name for name in frame.image])
    shards = [
        write_as_datasets_does(
            frame[12 * n : 12 * n + 12], tmp_path / f"data/train-0000{n}-of-00002.parquet"
        )
        for n in range(2)
    ]
    frames = [
        linked,
        *(frame.assign(image=frame.image.map(f)) for f in (Image.open, type(csv).read_bytes)),
    ]
    files = [tmp_path / "urls.csv", tmp_path / "data", tmp_path / "data/train-*.parquet", shards]
    towers = {"extractor": siglip, "text_towers": [text_tower]}
    model = mixmatch_jax.fit(csv, **towers)
    wanted = model.predict_proba(frame)
    for table in (*files, *frames):
        assert_allclose(mixmatch_jax.fit(table, **towers).predict_proba(frame), wanted, atol=1e-5)
        found = [
            list(row.probabilities.values()) for row in mixmatch_jax.predict_table(model, table)
        ]
        assert_allclose(found, wanted, atol=1e-5)
    for table in (*frames, pd.read_parquet(tmp_path / "data")):
        assert_allclose(model.predict_proba(table), wanted, atol=1e-5)
    assert list(asked.values()) == [1] * 24


def test_the_test_shards_of_a_folder_stay_test(tmp_path):
    frame = pd.read_csv(photos.color_table(tmp_path, 4))
    frame = frame.assign(image=[tmp_path / name for name in frame.image])
    for name in ("train", "test", "validation"):
        write_as_datasets_does(frame, tmp_path / f"data/{name}-00000-of-00001.parquet")
    entries = open_table(tmp_path / "data", Options()).entries
    assert [each.split for each in entries] == ["test"] * 4 + ["train"] * 4 + ["dev"] * 4
    assert [each.label for each in entries[:4]] == [None, "green", "=blue", "red"]


def test_the_sample_of_class_labels(shared):
    table = open_table(shared / "faults/class_label.parquet", Options())
    assert table.classes == ("green", "red") and table.entries[0].label == "red"


@pytest.mark.parametrize(
    "files",
    [
        {"bus/a.png": "bus train", "train/old/b.PNG": "train train", "c.png": "None train"},
        {
            "train/cat/a.png": "cat train",
            "test/cat/b.png": "cat test",
            "unlabeled/c.png": "None train",
        },
    ],
)
def test_a_folder_of_class_folders(tmp_path, files):
    for seed, name in enumerate([*files, "bus/.hidden.png", "__MACOSX/a.png"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        photos.picture(seed=seed).save(tmp_path / name)
    (tmp_path / "Thumbs.db").touch()
    entries = open_table(tmp_path, Options()).entries
    assert {each.id: f"{each.label} {each.split}" for each in entries} == files
    (tmp_path / "empty").mkdir()
    with pytest.raises(UserError, match="holds no pictures"):
        open_table(tmp_path / "empty", Options())


def test_a_dead_link_is_a_bad_picture(site, tmp_path, monkeypatch):
    monkeypatch.setattr(copies, "SECONDS_TO_FETCH", 1)
    monkeypatch.setattr(stills, "MAX_BYTES", 2**20)
    photos.picture().save(tmp_path / "good.png")
    (tmp_path / "page.png").write_text("Log in first")
    causes = {"gone": "error 404", "slow": "takes over", "endless": "larger", "page": "no picture"}
    table = pd.DataFrame({"image": [f"{site[0]}/{name}.png" for name in (*causes, "good")]})
    with pytest.raises(BadRows) as error:
        open_table(table, Options())
    for problem, cause in zip(error.value.problems, causes.values(), strict=True):
        assert cause in problem.problem
    shutil.copy(tmp_path / "good.png", tmp_path / "page.png")
    assert len(open_table(table, Options(drop_missing=True)).usable) == 2


def test_python_shows_a_bar_only_where_it_logs(messages):
    assert not progress_bar([], "rows", 0, delay=9).disable
    logging.getLogger("mixmatch_jax").setLevel(logging.NOTSET)
    assert progress_bar([], "rows", 0).disable


@pytest.mark.slow
def test_two_dask_workers_give_what_one_process_does(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(fitted)
    command = [sys.executable, processes.ROOT / "examples/score_on_dask.py", "model", "table.csv"]
    command += [tmp_path / "p.parquet", "--rows_per_task=7"]
    subprocess.run(command, env=processes.environment(), check=True)
    found, wanted = (
        pd.read_parquet(tmp_path / "p.parquet"),
        mixmatch_jax.predict_table("model", "table.csv"),
    )
    assert list(found.prediction) == [each.prediction for each in wanted]
    assert_allclose(found.confidence, [each.confidence for each in wanted], atol=1e-5)


@pytest.mark.parametrize(
    "names",
    [
        {"shop_train.parquet": "train", "shop_test.parquet": "test", "unsupervised.pq": "train"},
        {"split=train/0.parquet": "train", "split=eval/0.parquet": "test"},
        {"dev/part-0.parquet": "train", "dev/part-1.parquet": "train"},
    ],
)
def test_the_splits_that_shards_names_say(tmp_path, names):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        pd.DataFrame({"sentence": [name]}).to_parquet(tmp_path / name)
    assert {e.sentence: e.split for e in open_table(tmp_path, Options()).entries} == names
    if "test" in names.values():
        pd.DataFrame({"sentence": ["a"]}).to_parquet(tmp_path / "held.parquet")
        with pytest.raises(UserError, match=r"but not those of held\.parquet"):
            open_table(tmp_path, Options())


def test_an_index_that_pandas_stored_as_a_range_is_a_column(tmp_path):
    pd.DataFrame({"sentence": list("abc")}, pd.RangeIndex(7, 10, name="id")).to_parquet(
        tmp_path / "t.pq"
    )
    assert [each.id for each in open_table(tmp_path / "t.pq", Options()).entries] == list("789")


def test_splits_beside_another_folder_are_not_taken_for_classes(tmp_path):
    for name in ("training_set/cat", "test_set/cat", "new"):
        (tmp_path / name).mkdir(parents=True)
        photos.picture().save(tmp_path / name / "a.png")
    with pytest.raises(UserError, match=r"splits beside other folders \(new\)"):
        open_table(tmp_path, Options())
    shutil.rmtree(tmp_path / "new")
    found = {(each.label, each.split) for each in open_table(tmp_path, Options()).entries}
    assert found == {("cat", "train"), ("cat", "test")}


def test_a_signed_url_is_sent_as_it_stands(site, tmp_path):
    photos.picture().save(tmp_path / "a é.jpg,w_1", "PNG")
    open_table(pd.DataFrame({"image": [f"{site[0]}/a é.jpg,w_1?key=K%2F10%3A00"]}), Options())
    assert list(site[1]) == ["/a%20%C3%A9.jpg,w_1?key=K%2F10%3A00"]
