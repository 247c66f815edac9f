"""What users stored with release 0.2.0, and the names, configs and flags that it shows."""

import inspect
import pkgutil
import re
import runpy
import shutil
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import mixmatch_jax
from mixmatch_jax.inference.evaluation import evaluate_table
from mixmatch_jax.inference.prediction import predict_table
from mixmatch_jax.study.run import study
from tests import photos
from tests.released import interface, releases
from tests.released import second_release as release
from tests.released.releases import found, holds

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return releases.stored(release, tmp_path_factory)


def assert_answers(folder, table, wanted, atol=1e-4):
    """From Python and from a table, which reach the towers by different ways."""
    model = mixmatch_jax.load(folder, precision="float32")
    answers = release.answers(model, table)
    assert answers["classes"] == wanted["classes"]
    assert model.summary == wanted.get("summary")
    assert_allclose(answers["vectors"], wanted["vectors"], atol=atol)
    assert_allclose(answers["probabilities"], wanted["probabilities"], atol=atol)
    rows = [list(row.probabilities.values()) for row in predict_table(model, table)]
    assert_allclose(rows, wanted["probabilities"], atol=atol)


def write_rows(path, rows):
    return photos.write_csv(path, [rows[0].keys(), *(row.values() for row in rows)])


@pytest.mark.parametrize("name", release.FITS)
def test_a_fitted_model_answers_the_same_and_knows_the_rows_it_was_trained_on(stored, name):
    model, table = stored / "fits" / name, stored / f"{name}.csv"
    assert_answers(model, table, found(stored)["fits"][name])
    taught = [row for row in release.read_rows(table) if row["label"] and row.get("split") != "dev"]
    assert evaluate_table(model, table, "all", precision="float32")["trained_on"] == len(taught)


@pytest.mark.parametrize("name", release.REREAD_FITS)
def test_a_model_keeps_reading_towers_and_pictures_as_it_was_trained(stored, name):
    release.fit(stored, name)  # fills the cache with today's vectors of the same rows
    table = stored / f"{release.REREAD_FITS[name][0]}.csv"
    assert_answers(stored / "fits" / name, table, found(stored)["fits"][name])


def test_fit_replaces_a_fitted_model(stored, tmp_path):
    folder = shutil.copytree(stored / "fits/shop", tmp_path / "model")
    release.fit(stored, "tags", folder)
    assert list(mixmatch_jax.load(folder).classes) == found(stored)["fits"]["tags"]["classes"]


def test_a_run_starts_from_a_fitted_model_only_if_it_withholds_none_of_its_labels(stored, tmp_path):
    config = release.run_config(stored, "fusion")
    config.init_from, config.data.labeled_count = str(stored / "fits/shop"), 9
    with pytest.raises(mixmatch_jax.UserError, match="18 withheld rows"):
        mixmatch_jax.train(config, tmp_path / "leaky")
    config.data.labeled_count = None
    assert mixmatch_jax.train(config, tmp_path / "fair")["labeled"] == 27


def test_converted_models_compute_the_same(stored):
    for name, outputs in release.converted_outputs(stored).items():
        assert_allclose(outputs, found(stored)["converted"][name], atol=1e-5)


@pytest.mark.parametrize("name", release.SUGGESTIONS)
def test_filled_in_suggestions_label_the_rows_that_they_show(stored, name):
    suggested = release.read_rows(stored / f"suggestions/{name}.csv")
    assert len(suggested) == release.SUGGESTED
    table, labels = stored / f"{name}.csv", {}
    classes = sorted({row["label"] for row in release.read_rows(table)} - {""})
    for index, row in enumerate(suggested):
        labels[row["sentence"], Path(row["image"]).name] = row["label"] = classes[index % 2]
    by_hand = [
        row | {"label": labels.get((row["sentence"], row["image"]), row["label"])}
        for row in release.read_rows(table)
    ]
    filled = write_rows(stored / f"suggestions/{name}_filled.csv", suggested)
    settings = release.SUGGESTIONS[name] | release.towers(stored)
    joined, wanted = (
        release.answers(mixmatch_jax.fit(tables, **settings), table)["probabilities"]
        for tables in ([table, filled], write_rows(stored / f"{name}_by_hand.csv", by_hand))
    )
    assert_allclose(joined, wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("write", "file"),
    [
        (release.predict, "predictions/shop.csv"),
        (release.predict, "predictions/tags.csv"),
        (release.suggest, "suggestions/shop.csv"),
    ],
)
def test_an_untouched_output_is_overwritten(stored, tmp_path, write, file):
    old = shutil.copy(stored / file, tmp_path / "old.csv")
    for output in (old, tmp_path / "new.csv"):
        write(stored, Path(file).stem, output)
    assert old.read_bytes() == (tmp_path / "new.csv").read_bytes()


@pytest.mark.parametrize(("name", "store"), release.RUNS.items())
def test_a_finished_run_returns_its_result_and_scores_the_same(stored, tmp_path, name, store):
    folder = shutil.copytree(stored / "finished" / name, tmp_path / "run")
    before = releases.logs(folder)
    result = mixmatch_jax.train(release.run_config(stored, name), folder)
    assert holds(result, found(stored)["runs"][name])
    assert releases.logs(folder) == before
    scored = release.on_store(folder, stored / "stores" / store, tmp_path / "dev.csv")
    assert holds(scored, found(stored)["on_stores"][name])


def test_a_fusion_run_answers_the_same_on_raw_rows(stored):
    assert found(stored)["runs"]["fusion"]["best_step"] > 0
    assert_answers(stored / "finished/fusion", stored / "shop.csv", found(stored)["fusion"])


@pytest.mark.parametrize(("name", "store"), release.RUNS.items())
def test_data_prepared_today_has_the_same_splits_and_fingerprint(stored, tmp_path, name, store):
    new = tmp_path / "store"
    release.prepare_store(stored, store, new)
    old = releases.examples(stored / "stores" / store)
    assert releases.examples(new).keys() == old.keys() >= {"train", "dev"}
    assert holds(releases.examples(new), old)
    # A finished run refuses data of another fingerprint, so point one at the new store.
    folder = shutil.copytree(stored / "finished" / name, tmp_path / "run")
    config, record = release.run_config(stored, name), folder / "config.json"
    record.write_text(record.read_text().replace(config.data.path, str(new)))
    config.data.path = str(new)
    assert holds(mixmatch_jax.train(config, folder), found(stored)["runs"][name])


@pytest.mark.parametrize("name", release.INTERRUPTED)
def test_an_interrupted_run_ends_as_it_would_have(stored, tmp_path, name):
    folder = shutil.copytree(stored / "interrupted" / name, tmp_path / "run")
    before = releases.logs(folder)
    assert list(map(len, before.values())) == [release.INTERRUPTED_AT]
    result = mixmatch_jax.train(release.run_config(stored, name), folder)
    releases.assert_resumed(folder, before, stored / "finished" / name)
    wanted = found(stored)["runs"][name]
    assert holds(result, {key: wanted[key] for key in ("steps", "best_step", "labeled", "dev")})
    if name == "fusion":
        assert_answers(folder, stored / "shop.csv", found(stored)["fusion"], atol=1e-3)


@pytest.mark.parametrize("state", ["finished", "interrupted"])
def test_a_study_gives_the_same_results_and_trains_only_what_is_missing(stored, tmp_path, state):
    folder = shutil.copytree(stored / state / "study", tmp_path / "study")
    before = releases.logs(folder)
    results, wanted = study(release.study_config(stored), folder), found(stored)["study"]
    for row in wanted["rows"]:
        del row["warnings"]  # their wording may change
    assert holds(results, {key: wanted[key] for key in ("examples", "seeds", "rows")})
    if state == "finished":
        assert len(before) == 3 and releases.logs(folder) == before
    else:
        assert sorted(map(len, before.values())) == [release.INTERRUPTED_AT, release.STEPS]
        releases.assert_resumed(folder, before, stored / "finished/study")


def test_every_name_that_is_shown_imports_and_keeps_its_arguments(stored):
    names = found(stored)["names"]
    assert len(names) > 80
    for name, arguments in names.items():
        interface.assert_takes(name, arguments)


def test_every_module_that_is_shown_is_a_real_one(stored):
    """It is neither an alias, nor a file that only passes on another module's names."""
    paths = {path for name in found(stored)["names"] for path in (name, name.rpartition(".")[0])}
    for path in paths:
        old = stored / "code" / path.replace(".", "/")
        if old.name.islower() and (old.is_dir() or old.with_suffix(".py").exists()):
            module = pkgutil.resolve_name(path)
            assert inspect.ismodule(module) and module.__name__ == path
            homes = {getattr(each, "__module__", None) for each in vars(module).values()}
            assert path in homes or hasattr(module, "__path__"), path


def test_every_config_is_still_valid(stored):
    paths = [*stored.glob("code/configs/*.py"), stored / "code/examples/clips_config.py"]
    assert len(paths) == 15
    for path in paths:
        runpy.run_path(path)["get_config"]().validate()


def restored_by_upgrade_step(command, flag):
    """A default may change only if the changelog says how to get the old one back."""
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text("utf-8")
    step = rf"(?m)^\| `{command}` .*--{re.escape(flag)}=([\w.-]+)"
    return [each if each[0].isalpha() else str(float(each)) for each in re.findall(step, changelog)]


def test_every_command_keeps_its_flags_with_their_defaults_and_choices(stored):
    commands = found(stored)["flags"]
    assert len(commands) == 13 and commands["fit"]["seed"]["default"] == "(default: 0)"
    for command, old_flags in commands.items():
        flags = interface.flags(command)
        assert old_flags and not old_flags.keys() - flags.keys(), command
        for name, new in flags.items():
            old = old_flags.get(name)
            if not old:
                assert new["default"] != "(required)", (command, name)
            elif old["default"] != "(required)":
                if new["default"] != old["default"]:
                    was = old["default"].removeprefix("(default: ").removesuffix(")")
                    assert restored_by_upgrade_step(command, name) == [was], name
                assert not new["choices"] or set(new["choices"]) >= set(old["choices"])
