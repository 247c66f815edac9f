"""A run is refused if its starting model has seen labels that it withholds or is scored on."""

import dataclasses
import shutil
from unittest import mock

import pytest

from mixmatch_jax.config import DataConfig
from mixmatch_jax.errors import UserError
from mixmatch_jax.study import run as studies
from mixmatch_jax.study.config import Arm, StudyConfig
from mixmatch_jax.training import finetuning
from mixmatch_jax.training.finetuning import train
from mixmatch_jax.training.records import seen_labels
from tests import tiny

DATA = tiny.clusters(rows={"train": 60, "dev": 12})
OTHER_FEATURES = dataclasses.replace(
    DATA, images=DATA.images._replace(features=-DATA.images.features)
)
OTHER_DATA = tiny.edited(OTHER_FEATURES, "train", lambda each: {"label": (each.label + 1) % 3})


class Accepted(Exception):
    """Raised in place of training, once a run has passed its checks."""


def config(start, **data):
    return tiny.linear(init_from=str(start), data=DataConfig(**data))


def assert_accepted(settings, folder, data=DATA):
    stopping = mock.patch.object(finetuning, "Round", side_effect=Accepted)
    with stopping, pytest.raises(Accepted):
        train(settings, folder, data)


@pytest.fixture(scope="module")
def half(tmp_path_factory):
    """A run on 30 of the 60 train labels."""
    folder = tmp_path_factory.mktemp("half")
    train(tiny.linear(data=DataConfig(labeled_count=30)), folder, DATA)
    return folder


@pytest.fixture(params=["today", "0.1.0"])
def start(request, half, tmp_path):
    folder = shutil.copytree(half, tmp_path / "start")
    if request.param == "0.1.0":
        (folder / "seen_labels.json").unlink()
        (folder / "data.json").unlink()
    return folder


@pytest.mark.parametrize("data", [DATA, OTHER_FEATURES])
def test_a_start_with_more_labels_or_another_draw_is_refused(start, tmp_path, data):
    with pytest.raises(UserError, match="trained on the labels of 24 withheld rows"):
        train(config(start, labeled_count=6), tmp_path / "run", data)
    with pytest.raises(UserError, match="withheld rows"):
        train(config(start, labeled_count=30, split_seed=1), tmp_path / "run", data)


def test_the_same_labels_more_labels_and_other_data_are_accepted(start, tmp_path):
    assert_accepted(config(start, labeled_count=30), tmp_path / "run")
    assert_accepted(config(start), tmp_path / "run")
    assert_accepted(config(start, labeled_count=6), tmp_path / "run", OTHER_DATA)


def test_rows_are_recognised_in_another_split_and_under_other_ids(half, tmp_path):
    swapped = dataclasses.replace(
        DATA, splits={"train": DATA.split("dev"), "dev": DATA.split("train")}
    )
    renumbered = tiny.edited(swapped, "dev", lambda each: {"id": f"new {each.id}"})
    with pytest.raises(UserError, match="the labels of 30 dev rows"):
        train(config(half), tmp_path, renumbered)


def test_a_run_on_other_data_passes_on_what_its_own_start_had_seen(half, tmp_path):
    train(config(half), tmp_path / "between", OTHER_DATA)
    with pytest.raises(UserError, match="24 withheld rows"):
        train(config(tmp_path / "between", labeled_count=6), tmp_path / "run", DATA)


@pytest.mark.parametrize("method", ["supervised", "batch_self_training"])
def test_a_run_that_began_without_the_check_resumes(half, tmp_path, method):
    settings = dataclasses.replace(config(half, labeled_count=6), method=method)
    settings.checkpoint_every = 5
    with mock.patch.object(seen_labels, "require_no_leak"):
        tiny.interrupted(settings, tmp_path, DATA)
    assert train(settings, tmp_path, DATA)["steps"] == 20


@pytest.mark.parametrize(("fraction", "kind"), [(0.1, "withheld"), (1, "test")])
def test_a_study_is_refused_before_its_first_run(start, tmp_path, fraction, kind):
    """The data has no test split, so the study takes one from rows that the start trained on."""
    arms = (Arm("new"), Arm("continued", {"init_from": str(start)}))
    settings = tiny.linear(StudyConfig, arms=arms, fractions=(fraction,), num_seeds=2)
    in_memory = mock.patch.object(studies, "load_dataset", return_value=DATA)
    with in_memory, pytest.raises(UserError, match=rf"the labels of \d+ {kind} rows"):
        studies.study(settings, tmp_path / "study")
    assert not (tmp_path / "study").exists()
