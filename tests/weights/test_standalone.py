"""A folder that holds its towers."""

import shutil

import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import mixmatch_jax
from mixmatch_jax.cli.main import run
from mixmatch_jax.errors import UserError
from tests import photos


def test_it_moves_and_loads_without_its_towers_and_survives_a_refit(
    siglip, text_tower, blip, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name, tower in {"siglip": siglip, "other/siglip": text_tower, "blip": blip}.items():
        shutil.copytree(tower, f"hub/{name}")
    (tmp_path / "hub/siglip/model.onnx").write_text("another format")
    table = pd.read_csv(photos.color_table(tmp_path, 24))
    towers = ["--extractor=hub/siglip", "--text_towers=hub/siglip,hub/other/siglip"]
    command = ["fit", "--table=table.csv", *towers, "--cross_modal=hub/blip"]
    assert run([*command, "--output=plain"]) == run([*command, "--output=a", "--standalone"]) == 0
    plain = mixmatch_jax.load("plain")
    plain.save("b", standalone=True)
    shutil.rmtree("hub")
    shutil.move("a", "moved")
    assert len(list(tmp_path.glob("moved/**/*.safetensors"))) == 4
    assert not list(tmp_path.glob("moved/**/*.onnx"))
    with pytest.raises(UserError, match="that folder is gone"):
        mixmatch_jax.load("plain")

    session = mixmatch_jax.Session(table, model="b", cross_modal="b/towers/1/blip")
    session.fit()
    session.save("b")  # it must keep the towers that it reads from there
    for folder in ("moved", "b"):
        model = mixmatch_jax.load(folder)
        assert_array_equal(model.predict_proba(table), plain.predict_proba(table))
        assert model.answers(table) == plain.answers(table)


def test_a_users_own_folder_of_that_name_is_left_alone(fitted, tmp_path):
    model = mixmatch_jax.load(fitted / "model")
    model.save(tmp_path / "model")
    (tmp_path / "model/towers").mkdir()
    (tmp_path / "model/towers/notes.txt").write_text("mine")
    model.save(tmp_path / "model")
    with pytest.raises(UserError, match="Something else has put towers"):
        model.save(tmp_path / "model", standalone=True)
    assert (tmp_path / "model/towers/notes.txt").read_text() == "mine"


def test_making_a_folder_standalone_keeps_its_report(fitted, tmp_path):
    shutil.copytree(fitted / "model", tmp_path / "model")
    mixmatch_jax.load(tmp_path / "model").save(tmp_path / "model", standalone=True)
    assert (tmp_path / "model/report.html").read_bytes() == (
        fitted / "model/report.html"
    ).read_bytes()
