"""The flag for review, on generated clusters and by hand."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mixmatch_jax
from mixmatch_jax.cli.main import run
from mixmatch_jax.heads.blocks import FeatureSpace
from mixmatch_jax.heads.review import acceptance_curve
from mixmatch_jax.models.two_towers import CENTER
from tests.few_labels.clusters import clusters, probabilities, task_of


def accepted_and_right(learned, table, target, classes=4):
    chances = probabilities(learned.weights, table.blocks, task_of(classes))
    features = FeatureSpace(table.blocks, learned.weights[CENTER])[np.arange(len(chances))]
    flags = learned.review.flags(task_of(classes), chances, features, target)
    return ~flags, chances.argmax(1) == table.truth


def test_the_curve_by_hand():
    table = np.array([-1, 0.6, 0.9, 0.9])
    confidence, credit = np.repeat([0.6, 0.9], 10), np.array([0] * 6 + [1] * 14)
    # All twenty labels earn 14 where 15 were expected, and the surer ten earn 10 for 9.
    low, high = 0.8 - 1 / 30, 0.9 + 1 / 20
    wanted = [
        [0, 0.75, low - (low * (1 - low) / 30) ** 0.5],
        [0.9, 0.5, high - (high * 0.05 / 20) ** 0.5],
    ]
    assert_allclose(acceptance_curve(table, confidence, credit, np.ones(20)), wanted)
    sure = np.ones(10)  # ten right answers make the next one 11/12 likely, by Laplace's rule
    assert_allclose(acceptance_curve(sure, sure, sure, sure), [[0, 1, 11 / 12]])


@pytest.mark.parametrize("target", [0.8, 0.9])
def test_accepted_rows_reach_the_target_that_all_rows_miss(target):
    results = []
    for seed in range(4):
        train, test = clusters(seed, apart=(0.2, 0.2))
        accepted, right = accepted_and_right(train.learn(120), test, target)
        results.append([right.mean(), accepted.mean(), right[accepted].mean()])
    overall, share, accuracy = np.mean(results, 0)
    assert overall < 0.8 and share > 0.1 and target - 0.02 < accuracy < target + 0.08


@pytest.mark.parametrize("labels", [0, 6, 120])
def test_nothing_is_accepted_without_evidence(labels):
    train, test = clusters(apart=(0, 0), name_noise=1)
    assert not accepted_and_right(train.learn(labels), test, 0.95)[0].any()


def test_rows_of_an_unknown_class_are_flagged_whatever_the_target():
    train, test = clusters(apart=(0.8, 0.8))
    learned = train.rows(train.truth < 3).learn(60, classes=3)
    accepted, _ = accepted_and_right(learned, test, 0, classes=3)
    assert accepted[test.truth < 3].mean() > 0.8 and accepted[test.truth == 3].mean() < 0.02


def test_classes_with_one_label_lower_the_figures_unless_all_are_listed():
    train, _ = clusters(apart=(1, 1), name_noise=0)
    labels = np.where(np.arange(600) < 2, train.truth, -1)
    labels[np.flatnonzero(train.truth >= 2)[:18]] = train.truth[train.truth >= 2][:18]
    labels[[4, 5]] = 0, 1
    assert train.learn(labels, listed=False).accuracy == train.learn(labels).accuracy
    labels[[4, 5]] = -1
    listed, unlisted = (train.learn(labels, listed=each) for each in (True, False))
    assert unlisted.accuracy == pytest.approx(listed.accuracy * 0.95, abs=1e-3)
    assert unlisted.interval[0] == pytest.approx(listed.interval[0] * 0.9)
    assert_allclose(unlisted.review.curve[:, 2], listed.review.curve[:, 2] * 0.95)


def test_predict_writes_both_columns_last_and_may_replace_its_output(fitted, tmp_path, capsys):
    command = ["predict", f"--model={fitted}/model", f"--table={fitted}/table.csv"]
    for suffix, read in (
        ("csv", pd.read_csv),
        ("xlsx", pd.read_excel),
        ("parquet", pd.read_parquet),
    ):
        for _ in range(2):
            assert run([*command, "--drop_missing", f"--output={tmp_path}/p.{suffix}"]) == 0
        table = read(tmp_path / f"p.{suffix}")
        assert list(table)[-3:] == ["problem", "confidence", "review"]
        assert_allclose(table.confidence, table.filter(like="p(").max(axis=1))
        assert table.review.dtype == bool and not table.review.any()  # it knows these rows
    assert run([*command, "--target_accuracy=95"]) == 1
    assert "from 0 to 1" in capsys.readouterr().err
    assert "share of the rows that is accepted" in (fitted / "model/report.html").read_text()


def test_a_model_without_the_record_goes_by_its_confidence(fitted, tmp_path, capsys):
    shutil.copytree(fitted / "model", tmp_path / "model")
    (tmp_path / "model/review.safetensors").unlink()
    [answer] = mixmatch_jax.load(tmp_path / "model").answers("a", fitted / "0.png")
    command = ["predict", f"--model={tmp_path}/model", "--sentence=a", f"--images={fitted}/0.png"]
    for change, review in ((-1e-4, False), (1e-4, True)):
        assert run([*command, f"--target_accuracy={min(1, answer.confidence + change)}"]) == 0
        assert json.loads(capsys.readouterr().out)["review"] is review
