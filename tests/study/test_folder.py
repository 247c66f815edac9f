"""What a study reports, what it refuses, and what it may replace."""

import dataclasses
import json
import shutil
from unittest import mock

import pytest

from mixmatch_jax.errors import UserError
from mixmatch_jax.methods import SoftMatch
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.study import run
from mixmatch_jax.study.config import Arm, StudyConfig
from tests import tiny

DATA = tiny.clusters(group=lambda index: str(index // 4))
CONFIG = tiny.linear(
    StudyConfig,
    arms=(Arm("_plain | $x^$"), Arm("late", {"method": SoftMatch(warmup=0.9)})),
    ceiling=Arm("all $5 # and $6"),
    num_seeds=2,
    eval_every=10,
)


def study(folder, data=DATA, config=CONFIG):
    with mock.patch.object(run, "load_dataset", return_value=data):
        return run.study(config, folder)


@pytest.fixture(scope="module")
def _finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    study(folder)
    return folder


@pytest.fixture
def finished(_finished, tmp_path):
    return shutil.copytree(_finished, tmp_path / "study")


def test_names_stay_text_and_real_fractions_and_warnings_are_reported(finished):
    table = (finished / "results.md").read_text()
    assert r"| 13.3% (for 10%) | \_plain \| \$x^\$ |" in table
    assert r"| 100% | all \$5 \# and \$6 |" in table
    assert "- Warning for late at 10%: Seed 0. The kept model never saw an unlabelled row" in table
    assert json.loads((finished / "results.json").read_text())["rows"][0]["labeled_share"] == 8 / 60
    study(finished)  # its own results may be replaced
    assert (finished / "results.md").read_text() == table


@pytest.mark.parametrize("name", ["results.md", "results.json", "results.png"])
def test_a_users_file_under_the_name_of_a_result_is_kept(finished, name):
    mine = (finished / "results.md").read_text() + "\nMy conclusions.\n"
    (finished / name).write_text(mine)
    with pytest.raises(UserError, match=f"{name} was edited"):
        study(finished)
    assert (finished / name).read_text() == mine


@pytest.mark.parametrize(
    ("data", "change"),
    [
        (dataclasses.replace(DATA, extractor=Extractor("edges")), "extractor changed"),
        (tiny.edited(DATA, "test", lambda example: {"label": 0}), "the labels of test changed"),
    ],
)
def test_other_data_is_refused_by_name(finished, data, change):
    with pytest.raises(UserError, match=change):
        study(finished, data)


@pytest.mark.parametrize(
    ("data", "arm", "message"),
    [
        (
            tiny.edited(DATA, "train", lambda example: {"group": "shop"}),
            Arm("b"),
            r"would use 60 \(100%\)",
        ),
        (DATA, Arm("b", {"init_from": "typo"}), "is not a model"),
    ],
)
def test_a_fault_in_any_arm_is_refused_before_the_first_run(tmp_path, data, arm, message):
    with pytest.raises(UserError, match=message):
        study(tmp_path, data, dataclasses.replace(CONFIG, arms=(Arm("a"), arm)))
    assert not list(tmp_path.iterdir())


def test_a_study_of_version_1_goes_on_with_its_own_draw(finished):
    manifest = json.loads((finished / "study.json").read_text()) | {"format_version": 1}
    (finished / "study.json").write_text(json.dumps(manifest))
    shutil.rmtree(finished / "runs")
    data = json.loads((finished / "data.json").read_text())
    (finished / "data.json").unlink()
    study(finished, config=dataclasses.replace(CONFIG, arms=CONFIG.arms[:1]))
    records = [json.loads(path.read_text()) for path in finished.glob("runs/*/*/*/config.json")]
    assert [record["data"]["every_class"] for record in records] == [False] * 4
    assert json.loads((finished / "data.json").read_text()) == data


ONE_ARM = dataclasses.replace(CONFIG, arms=(Arm("plain"),), ceiling=None, fractions=(0.5,))
WITH_TEST1 = tiny.clusters(rows={"train": 60, "dev": 12, "test1": 9, "test2": 6})


def test_runs_that_predict_one_class_are_named_in_the_results(finished, tmp_path):
    assert "single class" not in (finished / "results.md").read_text()
    blank = DATA.images._replace(features=0 * DATA.images.features + 1)
    study(tmp_path / "blank", dataclasses.replace(DATA, images=blank), ONE_ARM)
    [row] = json.loads((tmp_path / "blank/results.json").read_text())["rows"]
    assert row["single_class"] and row["test"] == pytest.approx(1 / 3)
    assert (tmp_path / "blank/results.md").read_text().count("predicts a single class, 'cl") == 2


def test_the_datas_own_test1_is_used_and_named(tmp_path):
    results = study(tmp_path, WITH_TEST1, ONE_ARM)
    assert (results["split"], results["examples"]) == ("test1", 9)
    assert (tmp_path / "results.md").read_text().startswith("test1: 9 examples")
    assert study(tmp_path, WITH_TEST1, ONE_ARM) == results


def test_a_study_asks_which_of_two_test_splits_to_use(tmp_path):
    data = tiny.clusters(rows={"train": 60, "dev": 12, "test_a": 9, "test_b": 6})
    with pytest.raises(UserError, match="test_a, test_b; choose one with test_split"):
        study(tmp_path, data, ONE_ARM)


def test_an_earlier_study_keeps_the_test_split_that_it_cut_from_train(tmp_path):
    with mock.patch.object(run, "_default_test_split", return_value="test"):
        results = study(tmp_path, WITH_TEST1, ONE_ARM)
    manifest = json.loads((tmp_path / "study.json").read_text())
    del manifest["test_split"]
    manifest["format_version"] = 2
    (tmp_path / "study.json").write_text(json.dumps(manifest))
    assert study(tmp_path, WITH_TEST1, ONE_ARM) == results
    assert (tmp_path / "results.md").read_text().startswith("test (held out from train): ")
