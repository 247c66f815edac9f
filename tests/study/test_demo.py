import json
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import mixmatch_jax
from mixmatch_jax.cli import demo as command
from mixmatch_jax.datasets import load_dataset
from mixmatch_jax.study import demo, demo_table
from tests import processes


def test_the_inputs_are_made_once_and_a_dead_attempt_is_made_again(tmp_path, monkeypatch):
    def interrupted(folder, seed):
        (folder / "config.json").write_text("{")
        raise KeyboardInterrupt

    monkeypatch.setattr(demo_table, "ROWS", {"train": 50, "dev": 4, "test": 6})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(demo, "write_text_tower", interrupted)
        demo.make_inputs(tmp_path)
    monkeypatch.setattr(demo_table, "write_table", interrupted)
    demo.make_inputs(tmp_path)

    assert json.loads((tmp_path / "text_tower/config.json").read_text())["model_type"] == "bert"
    splits = load_dataset(str(tmp_path / "store")).splits
    assert {name: len(rows) for name, rows in splits.items()} == demo_table.ROWS
    full, few = (pd.read_csv(tmp_path / f"table/{name}_labels.csv") for name in ("all", "few"))
    assert few.groupby("split")["label"].count().to_dict() == {"train": 40, "dev": 4, "test": 6}
    assert few.fillna(full).equals(full)


def test_the_arms_differ_only_in_their_method_and_try_the_same_rates(tmp_path):
    config = demo.study_config(tmp_path)
    config.validate()
    assert all(set(arm.settings) == {"method"} for arm in config.all_arms)
    assert all(arm.candidates == config.arms[0].candidates for arm in config.all_arms)


def test_the_report_compares_with_the_studys_baseline_and_shows_a_loss_as_one():
    scores = {
        "supervised": [0.1, 0.1],
        "mixup": [0.6, 0.7],
        "MixMatch": [0.8, 0.65],
        "all labels": [0.9, 1.0],
    }
    comparison = {"baseline": "mixup", "interval": [-0.25, 0.4]}
    rows = [
        {"name": name, "test_by_seed": each, "test": np.mean(each), **comparison}
        for name, each in scores.items()
    ]
    text = " ".join(command.report({"rows": rows, "seeds": [0, 1], "examples": 1000}).split())
    assert "(mixup) 60.0 70.0 65.0" in text
    assert "(MixMatch) 80.0 65.0 72.5" in text
    assert "labels 90.0 100.0 95.0" in text
    assert "rows +20.0 -5.0 +7.5" in text
    assert "-25.0 to +40.0" in text


@pytest.mark.slow
def test_the_demo_gains_on_every_seed_offline_and_its_next_steps_work(tmp_path):
    def run(*arguments):
        settings = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "0", "HF_HUB_OFFLINE": "1"}
        environment = processes.environment() | settings | {"HF_HOME": str(tmp_path / "no_models")}
        program = [sys.executable, "-m", "mixmatch_jax", *arguments]
        return subprocess.check_output(program, cwd=tmp_path, env=environment, text=True)

    printed, folder = run("demo", "--workdir=my demo"), tmp_path / "my demo"
    results = json.loads((folder / "study/results.json").read_text())
    rows = {row["name"]: row for row in results["rows"]}
    mixmatch = rows["MixMatch"]
    for baseline in ("supervised", "mixup"):
        gains = np.subtract(mixmatch["test_by_seed"], rows[baseline]["test_by_seed"])
        assert len(gains) == 3 and gains.min() > 0.1
    assert mixmatch["interval"][0] > 0
    assert mixmatch["labeled_share"] == pytest.approx(40 / 2000)

    finished = {path: path.stat().st_mtime_ns for path in folder.rglob("result.json")}
    assert run("demo", "--workdir=my demo") == printed
    assert finished == {path: path.stat().st_mtime_ns for path in folder.rglob("result.json")}

    lines = printed.replace("\\\n", "").splitlines()
    predict, fit, _ = (shlex.split(line) for line in lines if line.startswith("  mixmatch-jax "))
    run(*predict[1:])
    run(*fit[1:])
    table = pd.read_csv(folder / "table/all_labels.csv")
    test = table[table["split"] == "test"]
    right = pd.read_csv(folder / "predictions.csv")["prediction"][test.index] == test["label"]
    assert right.mean() == pytest.approx(mixmatch["test_by_seed"][0], abs=0.002)
    pictures = [folder / "table" / name for name in test["image"]]
    fitted = mixmatch_jax.load(folder / "fitted").predict(list(test["sentence"]), pictures)
    assert np.mean(fitted == test["label"]) > rows["supervised"]["test"]
