"""What users stored with release 0.1.0, and the names that its docs and configs show."""

import json
import runpy
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mixmatch_jax
from mixmatch_jax.data.prepare import prepare
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.inference.evaluation import evaluate
from mixmatch_jax.inference.prediction import predict_table
from mixmatch_jax.latent.interpolation import interpolate
from mixmatch_jax.study.run import study
from tests.released import first_release, interface, releases
from tests.released.releases import found, holds

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return releases.stored(first_release, tmp_path_factory)


def test_a_converted_model_predicts_the_same_on_features_and_on_their_store(stored, tmp_path):
    model, wanted = stored / "converted", found(stored)["converted"]
    rows = predict_table(model, stored / "corpus_dev.csv", Options(features=stored / "corpus"))
    assert_allclose([list(row.probabilities.values()) for row in rows], wanted, atol=1e-5)
    evaluate(model, stored / "features_store", output=tmp_path / "dev.csv")
    classes = np.array(list(rows[0].probabilities))[np.argmax(wanted, 1)]
    lines = [f"{row.id},{name}" for row, name in zip(rows, classes, strict=True)]
    assert (tmp_path / "dev.csv").read_text().splitlines() == lines


@pytest.mark.parametrize(("vit", "store"), first_release.VIT_STORES.items())
def test_a_table_prepared_today_has_the_same_rows_and_suits_a_model(stored, tmp_path, vit, store):
    prepare("table", stored / "table.csv", tmp_path, Options(extractor=str(stored / vit), grid=2))
    assert holds(releases.examples(tmp_path), releases.examples(stored / store))
    for each in (stored / store, tmp_path):
        accuracy = evaluate(stored / "finished", each)["accuracy"]
        assert accuracy == pytest.approx(found(stored)["result"]["dev"]["accuracy"])


def test_a_finished_run_returns_its_result_and_predicts_the_same(stored):
    folder = stored / "finished"
    before = releases.logs(folder)
    result = mixmatch_jax.train(first_release.run_config(stored), folder)
    assert holds(result, found(stored)["result"])
    assert releases.logs(folder) == before
    predicted = first_release.table_probabilities(folder, stored)
    assert_allclose(predicted, found(stored)["table"], atol=1e-5)


def test_an_interrupted_run_ends_as_it_would_have(stored, tmp_path):
    folder = shutil.copytree(stored / "interrupted", tmp_path / "run")
    before = releases.logs(folder)
    assert list(map(len, before.values())) == [first_release.INTERRUPTED_AT]
    labeled = json.loads((folder / "label_split.json").read_text())["labeled"]
    result = mixmatch_jax.train(first_release.run_config(stored), folder)
    assert json.loads((folder / "label_split.json").read_text())["labeled"] == labeled
    assert result["labeled"] == len(labeled)
    releases.assert_resumed(folder, before, stored / "finished")
    predicted = first_release.table_probabilities(folder, stored)
    assert_allclose(predicted, found(stored)["table"], atol=1e-3)


def test_fine_tuning_gpt2_goes_on_with_the_defaults_that_it_had(stored, tmp_path):
    config, wanted = first_release.text_config(stored), found(stored)["gpt2"]
    assert mixmatch_jax.finetune_gpt2(config, stored / "tuned_gpt2") == wanted
    folder = shutil.copytree(stored / "interrupted_gpt2", tmp_path / "run")
    assert not (folder / "result.json").exists()
    assert mixmatch_jax.finetune_gpt2(config, folder) == pytest.approx(wanted, rel=1e-4)


def test_a_study_returns_its_results_without_training(stored):
    before = releases.logs(stored / "study")
    results = study(first_release.study_config(stored), stored / "study")
    assert holds(results, found(stored)["study"])
    assert before and releases.logs(stored / "study") == before


def test_saved_latents_decode_the_same_without_being_fitted_again(stored, tmp_path):
    content, wanted = json.loads((stored / "latents.json").read_text()), found(stored)
    for latent in content["latents"].values():
        latent["steps"] = 12345  # fitting again would report its own count
    wanted["interpolation"]["pairs"][0]["steps"] = [12345, 12345]
    (latents := tmp_path / "latents.json").write_text(json.dumps(content))
    result = interpolate([first_release.PAIR], stored / "gpt2", latents=latents)
    assert holds(result, wanted["interpolation"])


def test_every_name_in_the_docs_and_configs_imports_and_keeps_its_arguments(stored):
    names = found(stored)["names"]
    assert len(names) > 20
    for name, arguments in names.items():
        interface.assert_takes(name, arguments)


def test_every_config_is_still_valid(stored):
    paths = sorted(stored.glob("code/configs/*.py"))
    assert len(paths) == 8
    for path in paths:
        runpy.run_path(path)["get_config"]().validate()
