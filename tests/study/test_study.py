import dataclasses
import json
from unittest import mock

import numpy as np
import pytest
from etils import epath
from scipy import stats

from mixmatch_jax.cli.config_flag import load_config
from mixmatch_jax.config import DataConfig, OptimizerConfig
from mixmatch_jax.data.prepare import prepare
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.store import open_store
from mixmatch_jax.errors import UserError
from mixmatch_jax.runtime import folders
from mixmatch_jax.study import checks, run
from mixmatch_jax.study.config import Arm, StudyConfig
from mixmatch_jax.study.grid import Grid
from mixmatch_jax.study.summary import Cell, paired_difference, summarize
from mixmatch_jax.training.records import predictions
from tests import tiny


def test_with_equal_seeds_the_interval_is_students_over_groups():
    rng = np.random.default_rng(0)
    correct, baseline = (np.tile(rng.random(80) < rate, (3, 1)) for rate in (0.8, 0.6))
    by_group = [rows[0].reshape(20, 4).mean(1) for rows in (correct, baseline)]
    _, interval = paired_difference(correct, baseline, [str(i // 4) for i in range(80)])
    assert interval == pytest.approx(tuple(stats.ttest_rel(*by_group).confidence_interval()))


def test_with_equal_groups_the_interval_is_students_over_seeds():
    correct = np.tile(np.arange(4) < [[1], [2], [4]], 5)
    mean, interval = paired_difference(
        correct, np.zeros_like(correct), [str(i // 4) for i in range(20)]
    )
    assert mean == pytest.approx(7 / 12)
    assert interval == pytest.approx(
        tuple(stats.ttest_1samp([0.25, 0.5, 1], 0).confidence_interval())
    )


def test_the_baseline_is_the_best_on_dev_without_unlabelled_data():
    def cell(name, fraction, unlabeled, dev, right):
        return Cell(name, fraction, unlabeled, [dev] * 2, np.tile(np.arange(10) < right, (2, 1)))

    cells = [
        cell("untouched", 0, False, 0.7, 5),
        cell("labelled", 0.1, False, 0.6, 4),
        cell("method", 0.1, True, 0.9, 6),
        cell("labelled", 0.5, False, 0.8, 7),
        cell("best on test", 0.5, False, 0.75, 8),
    ]
    rows = summarize(cells, cell("all", 1, False, 0.9, 9), list("aabbccddee"))
    assert [row["baseline"] for row in rows[:5]] == ["untouched"] * 3 + ["labelled"] * 2
    assert (rows[2]["difference"], rows[2]["gap_closed"]) == pytest.approx((0.1, 0.25))


RATES = ({"optimizer.learning_rate": 0.0}, {})
ARMS = (
    Arm("labelled only", {"method": "supervised"}, RATES),
    Arm("FixMatch", {"method": "fixmatch"}, RATES),
)


@pytest.mark.parametrize(
    ("arms", "message"),
    [
        ((ARMS[0], Arm("other", candidates=({},))), "same tuning budget"),
        ((Arm("longer", {"steps": 9}),), "all arms must share"),
        ((Arm("typo", {"mehtod": "mixup"}),), "no setting mehtod; did you mean method"),
        (ARMS[1:], "is a baseline"),
        (ARMS[:1] * 2, "same name"),
        (ARMS[0], "tuple of `Arm`"),
        ((Arm("one", candidates={"dropout": 0.2}),), "tuple of dicts"),
        ((Arm("one", fractions=0.1),), "tuple of numbers"),
    ],
)
def test_an_unfair_or_malformed_study_is_refused(arms, message):
    with pytest.raises(UserError, match=message):
        StudyConfig(arms=arms).validate()


@pytest.mark.slow
def test_a_study_chooses_on_dev_resumes_and_scores_test_once(tmp_path, monkeypatch):
    source = tiny.write_corpus(
        tmp_path / "source", *tiny.corpus({"train": 20, "dev": 8, "test1": 8})
    )
    prepare("nlvr2", source, tmp_path / "store", Options(features=source))
    config = StudyConfig(
        arms=ARMS,
        fractions=(0.5,),
        num_seeds=2,
        test_split="test1",
        steps=60,
        batch_size=8,
        model=tiny.ARCHITECTURE,
        data=DataConfig(str(tmp_path / "store")),
        optimizer=OptimizerConfig(3e-3),
    )
    workdir = tmp_path / "study"
    with pytest.raises(UserError, match="not a study's"):
        run.study(config, source)
    workdir.mkdir(exist_ok=True)
    checks.checked_inputs(
        Grid(config, epath.Path(workdir), open_store(tmp_path / "store"))
    ).record()
    with folders.exclusive(epath.Path(workdir / "runs/fixmatch/0.5")):
        assert run.study(config, workdir) is None
    assert not list(workdir.rglob("predictions_*"))
    results = run.study(config, workdir)
    assert [row["chosen"] for row in results["rows"]] == [{}] * 3
    assert all(row["test"] > 0.8 for row in results["rows"])
    assert results["rows"][1]["guess_accuracy"] > 0.9
    assert len(list(workdir.rglob("predictions_*"))) == 6
    assert (workdir / "results.png").read_bytes().startswith(b"\x89PNG")
    assert "| 50% | FixMatch |" in (workdir / "results.md").read_text()

    def labeled(arm, seed):
        path = workdir / f"runs/{arm}/0.5/candidate1_seed{seed}/label_split.json"
        return json.loads(path.read_text())["labeled"]

    assert labeled("fixmatch", 0) == labeled("labelled_only", 0) != labeled("labelled_only", 1)
    monkeypatch.setattr(predictions, "predict_examples", None)
    assert run.study(config, workdir) == results
    with pytest.raises(UserError, match="another config: steps"):
        run.study(dataclasses.replace(config, steps=61), workdir)


def test_the_test_split_chooses_neither_the_candidate_nor_the_checkpoint(tmp_path):
    """Test's labels are all wrong, so the better a model is on dev, the worse it is on test."""
    data = tiny.edited(tiny.clusters(), "test", lambda each: {"label": (each.label + 1) % 3})
    arms = (Arm("labelled only", candidates=RATES),)
    config = tiny.linear(StudyConfig, arms=arms, fractions=(1,), num_seeds=2, ceiling=None)
    config.eval_every = 1
    with mock.patch.object(run, "load_dataset", return_value=data):
        [row] = run.study(config, tmp_path)["rows"]
    assert (row["chosen"], row["dev"], row["test"]) == ({}, 1, 0)


@pytest.mark.slow
def test_the_shipped_study_runs_on_a_partly_labelled_table_without_a_test_split(tmp_path):
    data = tiny.clusters(rows={"train": 90, "dev": 12})
    data = tiny.edited(data, "train", lambda each: {"label": None} if int(each.id) % 2 else {})
    config = load_config("table_study", StudyConfig)
    config.model = tiny.linear().model
    config.steps, config.num_seeds = 20, 2
    config.arms = tuple(dataclasses.replace(a, candidates=({},)) for a in config.arms[1:3])
    config.optimizer.learning_rate = 0.02
    with mock.patch.object(run, "load_dataset", return_value=data):
        results = run.study(config, tmp_path)
    assert [row["fraction"] for row in results["rows"]] == [1, 1]
    assert all(row["test"] > 0.8 and row.get("gap_closed") is None for row in results["rows"])
    folder = tmp_path / "runs/full_mixmatch_views/1/candidate0_seed0"
    result, trained, tested = (
        json.loads((folder / f"{name}.json").read_text())
        for name in ("result", "label_split", "predictions_test")
    )
    assert result["unlabeled"] > 20 and 0 < len(tested) == results["examples"] < 20
    assert not set(trained["labeled"]) & set(tested) and len(trained["labeled"]) + len(tested) == 45


def test_a_test_split_of_one_group_is_refused(tmp_path):
    data = tiny.clusters(group=lambda index: "shop", rows={"train": 60, "dev": 9, "test": 9})
    with pytest.raises(UserError, match="test are all in one group"):
        Grid(StudyConfig(arms=ARMS), folders.as_path(tmp_path), data)
