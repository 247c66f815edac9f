"""A teacher's guesses as the anchor of a run's own."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mixmatch_jax
from mixmatch_jax import Arm, StudyConfig
from mixmatch_jax.config.overrides import overridden
from mixmatch_jax.data.store import open_store
from mixmatch_jax.errors import UserError
from mixmatch_jax.inference.predictor import predict_examples
from mixmatch_jax.study.run import study
from mixmatch_jax.training.finetuning import label_split, train
from mixmatch_jax.training.finetuning_job import Round
from mixmatch_jax.weights.saved_model import load_model
from tests.training.test_blip import config, on_raw_rows, stores

__all__ = ["stores"]  # a fixture


def taught(store, teacher, **settings):
    anchored = {"method": "mixmatch", "methods__mixmatch__anchor": 3.0, "teacher": str(teacher)}
    return config(store, **{"data__labeled_fraction": 0.5} | anchored | settings)


def guesses_in(folder, examples):
    saved = json.loads((folder / "teacher.json").read_text())
    assert len(saved) == len(examples)
    return np.array([saved[each.id] for each in examples])


@pytest.fixture(scope="module")
def saved_teacher(stores, tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    train(config(stores[1], data__labeled_fraction=0.5), folder)
    return folder


def test_a_saved_teachers_guesses_reach_each_batch_and_outlive_it(
    stores, saved_teacher, tmp_path, monkeypatch
):
    teacher, data = shutil.copytree(saved_teacher, tmp_path / "teacher"), open_store(stores[1])
    run, jobs, job = taught(stores[1], teacher), [], Round.job
    monkeypatch.setattr(Round, "job", lambda self: jobs.append(job(self)) or jobs[-1])
    result = train(run, tmp_path / "run")

    unlabeled, truth = (
        label_split(run, data).unlabeled,
        {e.id: e.label for e in data.split("train")},
    )
    wanted = predict_examples(load_model(teacher), data, unlabeled)
    assert_allclose(guesses_in(tmp_path / "run", unlabeled), wanted, atol=1e-6)
    right = wanted.argmax(1) == [truth[each.id] for each in unlabeled]
    assert result["teacher"] == {"guess_accuracy": pytest.approx(right.mean())}
    [batches] = [each.batches for each in jobs]  # one round, since the teacher is the anchor
    assert_allclose(np.exp(batches(1, 0, 1).anchor), wanted[batches.unlabeled.rows(1)], atol=1e-5)

    shutil.rmtree(teacher)
    (tmp_path / "run/result.json").unlink()
    assert train(run, tmp_path / "run") == result


def test_a_teachers_classes_are_matched_by_name(stores, saved_teacher, tmp_path):
    manifest = shutil.copytree(saved_teacher, tmp_path / "teacher") / "model.json"
    content, data = json.loads(manifest.read_text()), open_store(stores[1])
    content["task"]["classes"].reverse()
    manifest.write_text(json.dumps(content))
    train(run := taught(stores[1], manifest.parent), tmp_path / "run")
    unlabeled = label_split(run, data).unlabeled
    wanted = predict_examples(load_model(saved_teacher), data, unlabeled)[:, ::-1]
    assert_allclose(guesses_in(tmp_path / "run", unlabeled), wanted, atol=1e-6)


def test_a_fitted_teacher_is_fit_on_the_runs_labels_alone(stores, blip, smolvlm, tmp_path):
    run, data = taught(stores[1], f"{blip}, {smolvlm}"), open_store(stores[1])
    train(run, tmp_path / "run")
    split = label_split(run, data)
    rows = {
        "sentence": [each.sentence for each in split.labeled],
        "image": [str(data.pictures[each.images[0]]) for each in split.labeled],
        "label": [data.task.text(each.label) for each in split.labeled],
    }
    pytest.importorskip("pandas").DataFrame(rows).to_csv(tmp_path / "labeled.csv", index=False)
    sources = {"extractor": blip, "text_towers": [], "cross_modal": [blip, smolvlm]}
    fitted = mixmatch_jax.fit(
        tmp_path / "labeled.csv", tmp_path / "fit", precision="float32", **sources
    )
    wanted = on_raw_rows(fitted, data, split.unlabeled)
    assert_allclose(guesses_in(tmp_path / "run", split.unlabeled), wanted, atol=1e-2)


def test_a_teacher_that_has_seen_withheld_labels_is_refused(stores, saved_teacher, tmp_path):
    with pytest.raises(UserError, match=r"withheld rows of this run.*Set teacher to"):
        train(taught(stores[1], saved_teacher, data__labeled_fraction=0.25), tmp_path)


def test_a_student_has_seen_its_teachers_labels(stores, saved_teacher, tmp_path):
    """The student's own data lacks those rows, so only the teacher's record can tell."""
    data, run = open_store(stores[1]), taught(stores[1], saved_teacher)
    withheld = {each.id for each in label_split(run, data).unlabeled}
    others = [each for each in data.split("train") if each.id in withheld]
    train(run, tmp_path / "student", dataclasses.replace(data, splits={"train": others}))
    (tmp_path / "ids.txt").write_text("\n".join(withheld))
    later = config(
        stores[1], init_from=str(tmp_path / "student"), data__labeled_ids=str(tmp_path / "ids.txt")
    )
    with pytest.raises(UserError, match="labels of 24 withheld rows"):
        train(later, tmp_path / "later")


def test_a_teacher_that_would_go_unheard_is_refused(stores, saved_teacher, tmp_path):
    for method in ("mixmatch", "supervised"):
        with pytest.raises(UserError, match=r"teacher is .* no effect"):
            train(config(stores[1], teacher=str(saved_teacher), method=method), tmp_path)


def study_of(store, teacher):
    shared = config(store, optimizer__learning_rate=0.0)
    student = {"method": "mixmatch", "methods.mixmatch.anchor": 3.0, "teacher": str(teacher)}
    arms = Arm("alone"), Arm("student", student)
    run = StudyConfig(model=shared.model, method="supervised", steps=1, batch_size=8, arms=arms)
    run.fractions, run.num_seeds, run.ceiling = (0.5,), 2, None
    return overridden(run, {"data.path": str(store), "optimizer.learning_rate": 0.0})


def test_a_study_refuses_an_unusable_teacher_before_it_trains(stores, tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        study(study_of(stores[1], tmp_path / "gone"), tmp_path / "study")
    assert not (tmp_path / "study/runs").exists()


@pytest.mark.slow
def test_a_study_refuses_a_teacher_that_has_changed(stores, saved_teacher, tmp_path):
    model = dataclasses.replace(load_model(saved_teacher), records={})  # it has seen no labels
    mixmatch_jax.save_model(model, teacher := tmp_path / "teacher")
    study(run := study_of(stores[1], teacher), tmp_path / "study")
    shutil.rmtree(teacher)
    model.weights["head/bias"] = model.weights["head/bias"] + 1
    mixmatch_jax.save_model(model, teacher)
    with pytest.raises(UserError, match="a teacher's model has changed"):
        study(run, tmp_path / "study")


def test_a_study_scores_the_teacher_beside_its_student(stores, blip, tmp_path):
    rows = study(study_of(stores[1], blip), tmp_path)["rows"]
    assert [row["name"] for row in rows] == ["alone", "student", "teacher of student"]
    assert rows[2]["test"] == rows[0]["test"]  # both are the head on frozen BLIP


def test_a_teacher_that_scales_16_bit_pictures_otherwise_is_refused(
    stores, saved_teacher, tmp_path
):
    manifest = shutil.copytree(saved_teacher, tmp_path / "teacher") / "model.json"
    content, data = json.loads(manifest.read_text()), open_store(stores[1])
    manifest.write_text(json.dumps(content | {"columns": content["columns"] | {"bits": 12}}))
    scans = dataclasses.replace(data, columns=data.columns | {"bits": 16})
    with pytest.raises(UserError, match="16-bit pictures as 12 bits"):
        train(taught(stores[1], manifest.parent), tmp_path / "run", scans)
