"""Rows with a video or several pictures, from a table to a model's answers."""

import base64
import io
import json
import re
import runpy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import mixmatch_jax
from mixmatch_jax.cli.main import run
from mixmatch_jax.data.features.rows import Rows
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.data.media.pictures import CheckedPicture, open_picture
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.readers.table_corpus import read_table_corpus
from mixmatch_jax.data.tables.opening import open_table
from mixmatch_jax.data.tables.parsing import read_entries
from mixmatch_jax.data.tables.picture_cells import cell_from_names, names_in
from mixmatch_jax.errors import UserError
from tests import photos
from tests.clips import gray_frames, write_clip, write_sound
from tests.processes import ROOT


@pytest.mark.parametrize(
    "cell",
    [
        "a, b.JPG;c;d.mp4",
        "a, b.JPG , c;d.mp4,",
        "a, b.JPG||c;d.mp4",
        "a, b.JPG\nc;d.mp4",
        "['a, b.JPG', 'c;d.mp4']",
        ["a, b.JPG", None, "c;d.mp4"],
    ],
)
def test_ways_to_name_two_files(cell):
    [entry] = read_entries(pd.DataFrame({"image": [cell]}), Options()).entries
    assert entry.files == ["a, b.JPG", "c;d.mp4"]


@pytest.mark.parametrize("names", [["[1] a.png"], ["a.png", "b.png"], ["7", "8; 9"], [""]])
def test_names_come_back_from_their_cell(names):
    assert names_in(cell_from_names(names)) == names


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sets")
    write_clip(folder / "clip.mp4", gray_frames(12))
    for level in (50, 150, 200):
        Image.new("RGB", (48, 32), (level,) * 3).save(folder / f"{level}.png")
    return folder


CELLS = ["clip.mp4", "200.png; 50.png", "150.png", None, "150.png; clip.mp4"]


def test_a_store_has_each_rows_pictures_in_order(folder, vit):
    frame = pd.DataFrame({"sentence": "A dog.", "video": CELLS, "split": "dev"})
    options = Options(images=folder, extractor=str(vit[1]), grid=2, frames=3)
    corpus = read_table_corpus(frame, options, folder / "cache")

    def level(id):
        return (
            round(np.mean(open_picture(CheckedPicture(id, corpus.pictures[id]))), -1)
            if id
            else None
        )

    assert (corpus.task.num_images, corpus.task.ordered, corpus.columns.frames) == (4, False, 3)
    assert [list(map(level, each.images)) for each in corpus.splits["dev"]] == [
        [20, 60, 100, None],
        [200, 50, None, None],
        [150, None, None, None],
        [None] * 4,
        [150, 20, 60, 100],
    ]
    groups = [each.group for each in corpus.splits["dev"]]
    assert groups[0] == groups[2] == groups[4] != groups[1]


def test_sets_are_pooled_by_their_mean(folder, siglip):
    def vectors(cells):
        frame, options = pd.DataFrame({"sentence": "A", "image": cells}), Options(images=folder)
        table, towers = open_table(frame, options), Towers(cache=None)
        rows = Rows.of_table(table)
        [block] = towers.vectors(rows, towers.linear_model(table, siglip, []))
        return block

    alone = vectors(["50.png", "150.png", "200.png"])
    wanted = [alone[[0, 2]].mean(0), 0 * alone[0], alone[1], alone.mean(0)]
    pooled = vectors(["200.png|50.png", None, "150.png", "50.png|150.png|200.png"])
    assert_allclose(pooled, wanted, atol=1e-5)


def test_bad_videos_are_listed_with_the_bad_pictures(folder, tmp_path):
    (tmp_path / "cut.mp4").write_bytes((folder / "clip.mp4").read_bytes()[:500])
    write_sound(tmp_path / "song.mp4")
    cells = ["cut.mp4", f"{folder / 'clip.mp4'}; gone.png", "song.mp4", "a.png;" * 65]
    frame, options = pd.DataFrame({"image": cells}), Options(images=tmp_path)
    for check in (
        lambda: read_table_corpus(frame, options, None),
        lambda: open_table(frame, options),
    ):
        with pytest.raises(UserError) as error:
            check()
        for part in (
            r"row 1: cut.mp4\] the video is damaged",
            r"row 2: gone.png.*\] there is no such file",
            r"row 3: song.mp4\] the file has no video",
            r"row 4\] the row names more than 64 files",
        ):
            error.match(part)


def test_a_fitted_model_remembers_its_frames(tmp_path, siglip, capsys):
    rows = [["video", "label"]]
    for index, name in enumerate(["red", "green"] * 5):
        frames = [np.asarray(photos.picture(photos.COLORS[name], index + n)) for n in range(4)]
        rows.append([write_clip(tmp_path / f"{index}.mp4", frames).name, name])
    table, saved = photos.write_csv(tmp_path / "table.csv", rows), tmp_path / "model"
    mixmatch_jax.fit(table, saved, extractor=siglip, frames=2)
    model = mixmatch_jax.load(saved)
    assert (model.task.num_images, model.task.ordered) == (2, False)
    assert model.predict(images=[tmp_path / "0.mp4", tmp_path / "1.mp4"]) == ["red", "green"]

    # Of its 12 frames, those at a quarter and at three quarters are green, and the others red.
    names = ["green" if index in (3, 9) else "red" for index in range(12)]
    frames = [np.full((24, 40, 3), photos.COLORS[name], np.uint8) for name in names]
    clip = write_clip(tmp_path / "new.mp4", frames)
    assert model.predict(images=[clip, clip.read_bytes()]) == ["green"] * 2
    with pytest.raises(UserError, match=r"row 1\] the video is damaged"):
        model.predict(images=[clip, clip.read_bytes()[:500]])
    new = photos.write_csv(tmp_path / "new.csv", [rows[0], [clip.name, "red"]])
    common = [f"--model={saved}", f"--table={new}"]
    for flags, wanted in (([], "green"), (["--frames=12"], "red")):
        assert run(["predict", *common, *flags]) == 0
        assert f"new.mp4,{wanted}," in capsys.readouterr().out

    assert run(["embed", *common, f"--output={tmp_path}/vectors.npz"]) == 0
    assert_allclose(np.load(tmp_path / "vectors.npz")["vectors"], model.embed(images=clip), 0, 1e-5)
    assert run(["evaluate", *common, f"--mistakes={tmp_path}/page.html"]) == 0
    shown = re.search(r'base64,([^"]+)', (tmp_path / "page.html").read_text())[1]
    color = np.mean(Image.open(io.BytesIO(base64.b64decode(shown))), (0, 1))
    assert_allclose(color, photos.COLORS["green"], atol=10)


@pytest.mark.slow
def test_only_the_model_with_time_learns_the_order(tmp_path, siglip, capsys):
    example = runpy.run_path(ROOT / "examples/growing_clips.py")
    table = example["main"](tmp_path / "clips", {"train": 40, "dev": 5, "test": 20})

    def accuracy(model):
        capsys.readouterr()
        assert run(["evaluate", f"--model={model}", f"--table={table}", "--json"]) == 0
        return json.loads(capsys.readouterr().out)["accuracy"]

    reading = [f"--extractor={siglip}", "--frames=4"]
    assert run(["fit", f"--table={table}", f"--output={tmp_path}/pooled", *reading]) == 0
    assert 0.4 <= accuracy(tmp_path / "pooled") <= 0.6
    store = tmp_path / "store"
    assert (
        run(["prepare", "--format=table", f"--source={table}", f"--output={store}", *reading]) == 0
    )
    settings = [f"--config={ROOT}/examples/clips_config.py", f"--config.data.path={store}"]
    assert run(["train", *settings, f"--workdir={tmp_path}/run"]) == 0
    assert accuracy(tmp_path / "run") >= 0.9
