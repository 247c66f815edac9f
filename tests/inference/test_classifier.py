"""`mixmatch_jax.load`, and the commands that are thin over it."""

import csv
import io
import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn import metrics

import mixmatch_jax
from mixmatch_jax.cli.main import run
from mixmatch_jax.errors import UserError
from mixmatch_jax.inference import classifier
from mixmatch_jax.inference.evaluation import evaluate_table
from mixmatch_jax.inference.prediction import predict_table
from tests import photos, processes

SENTENCE = "<b>Which</b> colour is it?"


@pytest.fixture(scope="module")
def model(fitted):
    return mixmatch_jax.load(fitted / "model")


def read_csv(path):
    with open(path, encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_every_form_of_a_picture_gives_the_same_answer(model, fitted):
    path = fitted / "4.png"
    forms = [path, str(path), path.read_bytes(), Image.open(path), [path], (Image.open(path),)]
    probabilities = model.predict_proba(pd.Series([SENTENCE] * 6, range(6, 0, -1)), forms)
    assert_allclose(probabilities, np.tile(model.predict_proba(SENTENCE, path), (6, 1)), atol=1e-4)
    assert model.classes == ("=blue", "green", "red")
    files = [fitted / f"{index}.png" for index in range(3)]
    assert model.predict([SENTENCE] * 3, files) == ["red", "green", "=blue"]
    assert model.predict([], []) == []


def test_a_row_may_lack_its_sentence_or_its_picture(model, fitted):
    vectors = model.embed([SENTENCE, np.nan, SENTENCE], [fitted / "0.png"] * 2 + [None])
    assert_allclose(vectors[1], vectors[0] * (np.arange(24) < 12), atol=1e-5)
    assert_allclose(vectors[2], vectors[0] * (np.arange(24) >= 12), atol=1e-5)
    assert model.predict(images=fitted / "0.png") == ["red"]


@pytest.mark.parametrize(
    ("sentences", "images", "message"),
    [
        (["a", "b"], ["0.png"], "2 sentences and images for 1 rows"),
        (["a"], [["0.png", "1.png"]], r"takes 1 image\(s\) with a sentence, and got 2"),
        (["a", None], ["0.png", None], r"\[row 1\] it has no sentence and no picture"),
        (["a"], [3], "a picture is a int"),
        ([3], ["0.png"], "not text"),
        (["a"], [b"junk"], "damaged"),
        (["a"], ["absent.png"], "no such file"),
        (["a" * 100_001], ["0.png"], "longer than 100,000"),
    ],
)
def test_bad_input_is_named(model, fitted, monkeypatch, sentences, images, message):
    monkeypatch.chdir(fitted)
    with pytest.raises(UserError, match=message):
        model.predict(sentences, images)


def test_threads_get_their_own_answers_from_few_compilations(fitted):
    model = mixmatch_jax.load(fitted / "model")
    calls = [
        (["dog " * (count + row) for row in range(count)], [fitted / f"{count}.png"] * count)
        for count in range(1, 40, 2)
    ]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda call: model.predict_proba(*call), calls))
    for call, found in zip(calls, together, strict=True):
        assert_array_equal(found, model.predict_proba(*call))
    assert model.predictor.forward._cache_size() == 2


def test_loading_and_predicting_write_no_file(fitted, tmp_path):
    def files():
        return {path: path.stat().st_mtime_ns for path in fitted.rglob("*")}

    code = (
        "import sys, mixmatch_jax; assert not {'jax', 'numpy'} & set(sys.modules);"
        f"print(mixmatch_jax.load('{fitted}/model').predict('a', '{fitted}/0.png'));"
        "assert not {'torch', 'transformers', 'tensorflow_datasets'} & set(sys.modules)"
    )
    places = dict.fromkeys(["HOME", "TMPDIR", "XDG_CACHE_HOME", "HF_HOME"], str(tmp_path))
    environment, before = processes.environment() | places | {"HF_HUB_OFFLINE": "1"}, files()
    del environment["JAX_COMPILATION_CACHE_DIR"]
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, cwd=tmp_path)
    assert printed == b"['red']\n"
    assert files() == before and not list(tmp_path.iterdir())


def test_a_tower_that_has_moved_is_named_and_can_be_found(siglip, fitted, tmp_path):
    tower = shutil.copytree(siglip, tmp_path / "tower")
    table = photos.color_table(tmp_path, 12)
    before = mixmatch_jax.fit(table, tmp_path / "model", extractor=tower, text_towers=[tower])
    tower.rename(tmp_path / "moved")
    with pytest.raises(UserError, match=r"model was trained on .*/tower.*gone.*--extractor"):
        mixmatch_jax.load(tmp_path / "model")
    after = mixmatch_jax.load(tmp_path / "model", extractor=tmp_path / "moved")
    row = "a dog", fitted / "0.png"
    assert_array_equal(after.predict_proba(*row), before.predict_proba(*row))


def test_predict_remembers_the_columns_and_streams_the_rows(model, fitted, monkeypatch):
    whole = predict_table(model, fitted / "table.csv")
    assert [row.prediction for row in whole] == ["red", "green", "=blue"] * 20
    sizes, chunk = [], classifier.Classifier.outputs_of
    monkeypatch.setattr(classifier, "_MAX_ROWS_PER_CHUNK", 25)
    monkeypatch.setattr(
        classifier.Classifier,
        "outputs_of",
        lambda self, rows: sizes.append(len(rows)) or chunk(self, rows),
    )
    parts = predict_table(model, fitted / "table.csv")
    assert sizes == [25, 25, 10]
    assert_allclose(
        *([list(r.probabilities.values()) for r in e] for e in (parts, whole)), atol=1e-4
    )


def test_drop_missing_leaves_a_bad_row_blank_with_its_reason(fitted, tmp_path, capsys):
    (tmp_path / "bad.png").write_text("<html>")
    names = [fitted / "0.png", "bad.png", "gone.png", "", fitted / "1.png"]
    table = photos.write_csv(tmp_path / "t.csv", [["title", "photo"], *(["a", n] for n in names)])
    command = ["predict", f"--model={fitted}/model", f"--table={table}"]
    assert run(command) == 1
    assert "[line 3: bad.png] the file is damaged" in capsys.readouterr().err
    assert run([*command, "--drop_missing"]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [row["prediction"] for row in rows] == ["red", "", "", "", "green"]
    assert [row["problem"][:12] for row in rows[:3]] == ["", "the file is ", "there is no "]
    assert rows[1]["p(red)"] == ""


@pytest.mark.parametrize(
    "flags",
    [
        ["predict", "--output"],
        ["evaluate", "--output"],
        ["evaluate", "--mistakes"],
        ["embed", "--output"],
        ["suggest", "--count=2", "--output"],
    ],
)
def test_an_output_replaces_only_an_earlier_one_of_its_kind(fitted, tmp_path, flags):
    def write(path):
        sources = [f"--model={fitted}/model", f"--table={fitted}/table.csv"]
        return run([*flags[:-1], *sources, f"{flags[-1]}={path}"])

    (tmp_path / "link").symlink_to(fitted / "table.csv")
    (tmp_path / "labels.csv").write_text("id,label\n1,red\n")
    (tmp_path / "new.csv").write_text("id,title,photo,colour\n1,a,0.png,\n")
    np.savez(tmp_path / "mine.npz", id=[1], vectors=[[2]])
    (tmp_path / "damaged.npz").write_bytes(
        (tmp_path / "mine.npz").read_bytes().replace(b"PK\x01\x02", b"junk")
    )
    ours = [fitted / name for name in ("0.png", "model/model.json", "model/report.html")]
    for path in [*tmp_path.iterdir(), *ours]:
        before = path.read_bytes()
        assert write(path) == 1 and path.read_bytes() == before
    assert write(tmp_path / "out") == write(tmp_path / "out") == 0


def test_evaluate_agrees_with_scikit_learn_and_counts_a_new_class_as_wrong(
    fitted, tmp_path, capsys
):
    labels = ["red", "green", "=blue", "green", "green", "mauve", "red", ""]
    rows = [[SENTENCE, fitted / f"{i}.png", label, "test"] for i, label in enumerate(labels)]
    header, train = ["title", "photo", "colour", "split"], ["a", "unread.png", "red", "train"]
    table = photos.write_csv(tmp_path / "test.csv", [header, *rows, train])
    assert run(["evaluate", f"--model={fitted}/model", f"--table={table}"]) == 0
    printed = capsys.readouterr()
    scores, predicted = json.loads(printed.out), (["red", "green", "=blue"] * 3)[:7]
    assert scores["accuracy"] == metrics.accuracy_score(labels[:7], predicted)
    assert scores["macro_f1"] == pytest.approx(
        metrics.f1_score(labels[:7], predicted, average="macro")
    )
    assert scores["interval"] == pytest.approx([0.3589, 0.9178], abs=1e-4)  # Wilson's for 5 of 7
    assert (scores["unknown_classes"], scores["trained_on"]) == (["mauve"], 6)
    assert (
        "Accuracy  71.4% (95% interval 35.9% to 91.8%), on 7 labelled rows of test" in printed.err
    )


def test_a_table_without_the_models_pictures_is_refused(fitted):
    with pytest.raises(UserError, match="no image column"):
        evaluate_table(fitted / "model", pd.DataFrame({"title": ["a"], "colour": ["red"]}))


def test_embed_writes_the_towers_vectors_or_the_models(model, fitted, siglip, tmp_path):
    table = photos.write_csv(
        tmp_path / "t.csv", [["id", "image"], *([f"r{i}", fitted / f"{i}.png"] for i in range(3))]
    )
    command = ["embed", f"--table={table}", f"--output={tmp_path}/v.npz"]
    assert run([*command, f"--extractor={siglip}"]) == 0
    pictures = [Image.open(fitted / f"{index}.png") for index in range(3)]
    inputs = transformers.SiglipImageProcessorPil.from_pretrained(siglip)(
        pictures, return_tensors="pt"
    )
    with torch.no_grad():
        wanted = transformers.SiglipModel.from_pretrained(siglip).get_image_features(**inputs)
    with np.load(tmp_path / "v.npz") as found:
        assert found["id"].tolist() == ["r0", "r1", "r2"]
        assert_allclose(found["vectors"], wanted.pooler_output, atol=1e-4)
    assert run([*command, f"--model={fitted}/model", "--sentence_column="]) == 0
    with np.load(tmp_path / "v.npz") as found:
        assert_allclose(found["vectors"], model.embed(images=pictures), atol=1e-4)


def test_predict_prints_utf8_in_any_locale_and_a_sigterm_leaves_nothing(fitted, tmp_path):
    shutil.copy(fitted / "0.png", tmp_path / "café.png")
    rows = [["title", "photo"], *[["crème 狗", "café.png"]] * 20_000]
    table, scratch = photos.write_csv(tmp_path / "t.csv", rows), tmp_path / "scratch"
    scratch.mkdir()
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "TMPDIR": str(scratch)}
    command = ["-m", "mixmatch_jax", "predict", f"--model={fitted}/model", f"--table={table}"]
    with subprocess.Popen(
        [sys.executable, *command], env=processes.environment() | locale, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        assert process.stdout.readline().decode().startswith("1,crème 狗,café.png,")
        process.terminate()  # it is waiting for the full pipe to be read
        process.stdout.read()
    assert process.returncode == 128 + signal.SIGTERM and not os.listdir(scratch)
