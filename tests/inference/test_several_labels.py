"""Several labels per row and soft answers, from their scores to whole commands."""

import dataclasses
import itertools
import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import mixmatch_jax
from mixmatch_jax.cli.main import run
from mixmatch_jax.data.batching.label_split import split_labels
from mixmatch_jax.data.dataset import Example
from mixmatch_jax.errors import UserError
from mixmatch_jax.inference import evaluation
from mixmatch_jax.inference.prediction import Prediction, prediction_rows
from mixmatch_jax.scores.metrics import mean_average_precision
from mixmatch_jax.scores.report import in_words
from mixmatch_jax.task import Task, label_from_json, vqa_score
from mixmatch_jax.training.finetuning import train
from tests import photos, tiny

SEVERAL, SOFT = (Task(tuple("abc"), 1, True, kind, "|") for kind in ("multiple", "soft"))


def test_vqas_score_is_the_mean_over_leaving_one_annotator_out():
    for votes in range(11):
        subsets = itertools.combinations([1] * votes + [0] * (10 - votes), 9)
        assert vqa_score(votes) == pytest.approx(np.mean([min(1, sum(s) / 3) for s in subsets]))
    assert [vqa_score(votes) for votes in range(5)] == [0, 0.3, 0.6, 0.9, 1]


def test_targets_decisions_and_credit_by_hand():
    chances = np.array([[0.2, 0.4, 0.1], [0.9, 0.1, 0.6]])
    answers = [((0, 1.0), (1, 0.3)), ()]
    np.testing.assert_allclose(SOFT.targets(answers), [[1, 0.3, 0], [0, 0, 0]])
    assert SOFT.credit(answers, SOFT.decide(chances)).tolist() == [0.3, 0]

    decisions = SEVERAL.decide(chances)
    assert list(map(SEVERAL.text, decisions)) == ["none", "a|c"]
    assert SEVERAL.credit([(), ((0, 1.0), (1, 1.0))], decisions).tolist() == [1, 1 / 3]
    assert SEVERAL.confidence(chances) == pytest.approx([0.8 * 0.6 * 0.9, 1.5 / 2.1])
    assert list(map(label_from_json, json.loads(json.dumps([*decisions, 2])))) == [*decisions, 2]
    np.testing.assert_allclose(SEVERAL.probabilities(SEVERAL.logits(chances)), chances, rtol=1e-6)


def test_a_new_head_of_thousands_of_sigmoids_expects_about_as_many_answers_as_rows_have():
    task = dataclasses.replace(SOFT, classes=tuple(map(str, range(3129))))
    expected = task.probabilities(
        task.prior_logits([((0, 1.0), (row, 0.5)) for row in range(1, 41)])
    )
    assert expected.sum() == pytest.approx(1.5, rel=0.01) and expected[0] > 0.9


def test_a_draw_of_labels_holds_every_class_of_a_set():
    labels = [((0, 1.0),)] * 30 + [(), ((0, 1.0), (2, 1.0))]
    examples = [Example(str(i), "", (), label, str(i), "") for i, label in enumerate(labels)]
    assert examples[-1] in split_labels(examples, seed=0, count=2).labeled


def test_average_precision_with_ties_is_scikit_learns():
    random = np.random.default_rng(0)
    truth, chances = random.random((40, 4)) < [0.5, 0.2, 0.1, 0], random.random((40, 4)).round(1)
    expected = metrics.average_precision_score(truth[:, :3], chances[:, :3])
    assert mean_average_precision(truth, chances) == pytest.approx(expected)


def test_thousands_of_answers_get_one_column():
    task = dataclasses.replace(SOFT, classes=tuple(map(str, range(3129))))
    row = Prediction("1", "How many?", (), "7", dict.fromkeys(task.classes, 0.0) | {"7": 0.5})
    assert list(prediction_rows([row._replace(confidence=0.5)], task)) == [
        ["id", "sentence", "prediction", "p(prediction)", "confidence", "review"],
        ["1", "How many?", "7", 0.5, 0.5, True],
    ]


def relabeled(kind, label_of):
    data = tiny.clusters(rows={"train": 90, "dev": 30})
    for split in data.splits:
        data = tiny.edited(data, split, lambda each: {"label": label_of(each.label)})
    return dataclasses.replace(data, task=dataclasses.replace(data.task, kind=kind))


@pytest.mark.parametrize(
    ("kind", "method", "labels"),
    [
        ("multiple", "batch_self_training", [((0, 1.0), (1, 1.0)), ((1, 1.0), (2, 1.0)), ()]),
        ("soft", "mixmatch", [((0, 0.9), (1, 0.3)), ((1, 0.9),), ((0, 0.3), (2, 0.9))]),
    ],
)
def test_train_and_evaluate(tmp_path, monkeypatch, kind, method, labels):
    data, config = relabeled(kind, labels.__getitem__), tiny.linear(method=method, steps=40)
    config.data.labeled_fraction = 0.5
    best = 1 if kind == "multiple" else 0.9
    result = train(config, tmp_path / "run", data)
    assert best - 0.1 < result["dev"]["accuracy"] <= best + 1e-9
    assert (result | tiny.metrics(tmp_path / "run")[-1])["guess_accuracy"] > best - 0.15

    monkeypatch.setattr(evaluation, "load_dataset", lambda _: data)
    scores = evaluation.evaluate(tmp_path / "run", None, mistakes=tmp_path / "mistakes.html")
    assert scores["accuracy"] == result["dev"]["accuracy"]
    assert ("as in VQA" in in_words(scores)) == (kind == "soft")
    with pytest.raises(UserError, match="SoftMatch cannot learn"):
        train(tiny.linear(method="softmatch"), tmp_path / "refused", data)


@pytest.fixture
def colors(tmp_path, monkeypatch):
    """Red, green and blue pictures in turn."""
    monkeypatch.chdir(tmp_path)
    return pd.read_csv(photos.color_table(tmp_path))


def test_several_labels_from_fit_to_evaluate(colors, siglip, text_tower, capsys):
    truth = ["red|warm", "green", "none"] * 20
    colors.assign(label=truth[:12] + [None] * 48).to_csv("few.csv", index=False)
    colors.assign(id=range(1, 61), label=truth)[12:18].to_csv("more.csv", index=False)
    towers = [f"--extractor={siglip}", f"--text_towers={text_tower}"]
    tables = ["--table=few.csv", "--table=more.csv"]
    assert run(["fit", *tables, "--label_separator=|", "--output=model", *towers]) == 0
    assert "3 classes from 18 labelled rows, 42 unlabelled" in capsys.readouterr().out
    assert run(["predict", "--model=model", "--table=few.csv", "--output=p.csv"]) == 0
    assert list(pd.read_csv("p.csv").prediction) == truth

    model = mixmatch_jax.load("model")
    inputs = list(colors.sentence), list(colors.image)
    assert model.predict(*inputs)[:3] == [["red", "warm"], ["green"], []]
    assert min(map(int, mixmatch_jax.suggest("few.csv", 48, model=model))) == 13

    # Against other labels, of which one is a class that the model lacks.
    other = ["red", "green|warm", "none", "red|warm", "cold|green", "red"] * 10
    colors.assign(label=other).to_csv("other.csv", index=False)
    for _ in range(2):  # the second replaces the files of the first
        scores = evaluation.evaluate_table("model", "other.csv", output="o.csv", mistakes="m.html")
    true = np.array([[name in cell for name in (*model.classes, "cold")] for cell in other])
    chances = np.pad(model.predict_proba(*inputs), [(0, 0), (0, 1)])
    expected = {
        "accuracy": metrics.jaccard_score(true, chances > 0.5, average="samples", zero_division=1),
        "exact_match": metrics.accuracy_score(true, chances > 0.5),
        "micro_f1": metrics.f1_score(true, chances > 0.5, average="micro"),
        "macro_f1": metrics.f1_score(true, chances > 0.5, average="macro"),
        "mean_average_precision": metrics.average_precision_score(true, chances),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert "Exact match  33.3%" in in_words(scores) and scores["unknown_classes"] == ["cold"]


def test_soft_answers_from_fit_to_evaluate(colors, siglip, text_tower):
    cells = [
        "red," * 8 + "pink,rose",
        "green," * 3 + ",".join(f"shade {letter}" for letter in "abcdefg"),
        "blue," * 9 + "green",
    ]
    model = mixmatch_jax.fit(
        colors.assign(label=cells * 6 + [None] * 42),
        "model",
        classes=["red", "green", "blue", "pink"],
        label_separator=",",
        soft_labels=True,
        extractor=siglip,
        text_towers=[text_tower],
    )
    assert model.classes == ("blue", "green", "pink", "red")
    inputs = list(colors.sentence[-3:]), list(colors.image[-3:])
    assert model.predict(*inputs) == ["red", "green", "blue"]
    assert model.predict_proba(*inputs)[0] == pytest.approx([0, 0, 0.3, 1], abs=0.15)
    scores = evaluation.evaluate_table("model", colors.assign(label=cells * 20))
    assert scores["accuracy"] == pytest.approx((1 + 0.9 + 1) / 3)


@pytest.mark.slow
def test_vqas_number_of_answers_gives_a_short_page_and_report(text_tower, tmp_path):
    answers = ["dog", "cat", "cow", *(f"answer {number}" for number in range(3126))]
    sentences = answers[:3] * 40
    cells = [{name: 1, answers[3 + row]: 0.3} for row, name in enumerate(sentences)]
    table = pd.DataFrame({"sentence": sentences, "label": cells, "group": range(120)})
    settings = {"classes": answers, "soft_labels": True, "text_towers": [text_tower]}
    model = mixmatch_jax.fit(table, tmp_path, **settings)
    assert len(model.classes) == 3129 and model.predict(["cow", "dog"]) == ["cow", "dog"]
    assert (tmp_path / "report.html").stat().st_size < 50_000
    scores = evaluation.evaluate_table(tmp_path, table)
    assert scores["accuracy"] == 1 and len(in_words(scores) + model.summary) < 1000
