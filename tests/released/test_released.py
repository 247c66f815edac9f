"""What users stored with release 0.1.0, and the names that its docs and configs show."""

import ast
import inspect
import io
import json
import pkgutil
import re
import runpy
import shutil
import subprocess
import sys
import tarfile

import numpy as np
import pytest
import torch
import transformers
from etils import epath
from filelock import FileLock
from numpy.testing import assert_allclose

from mixmatch_jax.data import store
from mixmatch_jax.data.prepare import prepare
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.readers.nlvr2 import read_nlvr2
from mixmatch_jax.inference.batched import predict_examples
from mixmatch_jax.inference.prediction import predict_table
from mixmatch_jax.latent import interpolation
from mixmatch_jax.study.run import study
from mixmatch_jax.training.finetuning import train
from mixmatch_jax.weights.saved_model import load_model
from tests import photos, processes, pytorch_models, tiny
from tests.released import first_release

pytestmark = pytest.mark.slow

COMMIT = "6f993c9"


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    archive = subprocess.run(["git", "archive", COMMIT], cwd=processes.ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy has no git history back to {COMMIT}")
    folder = tmp_path_factory.mktemp("checkout")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def stored(checkout, tmp_path_factory, worker_id):
    """Written once, even where several workers share these tests."""
    own = tmp_path_factory.getbasetemp()
    folder = (own if worker_id == "master" else own.parent) / "released"
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            write_inputs(folder)
            script = [sys.executable, first_release.__file__, folder]
            environment = processes.environment() | {"PYTHONPATH": str(checkout)}
            ran = subprocess.run(script, env=environment, capture_output=True, text=True)
            assert ran.returncode == 0, ran.stderr[-3000:]
            assert found(folder)["package"].startswith(str(checkout))
    return folder


def write_inputs(folder):
    folder.mkdir()
    pytorch_models.small_vit(folder / "vit")
    pytorch_models.small_gpt2(folder / "gpt2")
    tiny.write_corpus(folder / "corpus", *tiny.corpus({"train": 2, "dev": 2}))
    rows = [["sentence", "image", "label", "split"]]
    for index in range(60):
        color, split = list(photos.COLORS)[index % 3], ("dev", "test", *["train"] * 3)[index % 5]
        photos.picture(photos.COLORS[color], index).save(folder / f"{index}.png")
        rows.append(["Which colour is it?", f"{index}.png", color * (index % 7 > 0), split])
    photos.write_csv(folder / "table.csv", rows)

    encoder = pytorch_models.small_lxmert(l_layers=1, x_layers=1).state_dict()
    tensors = {f"lxrt_encoder.model.bert.{name}": each for name, each in encoder.items()}
    head = [
        torch.nn.Linear(48, 48),
        torch.nn.GELU(),
        torch.nn.LayerNorm(48),
        torch.nn.Linear(48, 2),
    ]
    torch.save(
        tensors | torch.nn.Sequential(*head).state_dict(prefix="logit_fc."), folder / "BEST.pth"
    )
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "dog", "two", "sit", "##s"]
    tokenizer = transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)})
    tokenizer.save_pretrained(folder / "tokenizer")


def found(folder):
    """What that release itself computed."""
    return json.loads((folder / "found.json").read_text())


def holds(new, old):
    """Whether a result has all that the old one had. It may have gained fields."""
    if isinstance(old, dict):
        return all(name in new and holds(new[name], value) for name, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == (pytest.approx(old, rel=1e-4) if isinstance(old, float) else old)


def features_by_row(dataset):
    examples = [each for name in sorted(dataset.splits) for each in dataset.split(name)]
    rows = [[dataset.image_rows[image] for image in each.images] for each in examples]
    return dataset.images.read(np.array(rows)).features


def table_probabilities(model, folder):
    return [list(row.probabilities.values()) for row in predict_table(model, folder / "table.csv")]


def test_a_converted_model_predicts_the_same_on_a_store(stored):
    dataset = store.open_store(stored / "features_store")
    predicted = predict_examples(load_model(stored / "converted"), dataset, dataset.split("dev"))
    assert_allclose(predicted, found(stored)["converted"], atol=1e-5)


def test_a_store_has_the_fingerprint_of_the_same_data_prepared_today(stored, tmp_path, monkeypatch):
    source, new = epath.Path(stored / "corpus"), epath.Path(tmp_path / "new")
    corpus = read_nlvr2(source, Options(features=source), new)
    images = [image._replace(classes=None) for image in corpus.images]  # that release kept none
    new.mkdir(exist_ok=True)
    store.write_store(corpus._replace(images=images), new)
    wanted = store.open_store(new).fingerprint()
    assert store.open_store(stored / "features_store").fingerprint() == wanted
    monkeypatch.setattr(store, "_IN_MEMORY_BYTES", 0)
    large = shutil.copytree(stored / "features_store", tmp_path / "large")
    assert store.open_store(large).fingerprint() == wanted
    monkeypatch.setattr(store, "read_digests", None)  # it is read only once
    assert store.open_store(large).fingerprint() == wanted


@pytest.mark.parametrize(
    ("vit", "name"), [("vit", "pictures_store"), ("converted_vit", "converted_vit_store")]
)
def test_a_vit_gives_the_same_features(stored, tmp_path, vit, name):
    prepare("table", stored / "table.csv", tmp_path, Options(extractor=str(stored / vit), grid=2))
    old, new = store.open_store(stored / name), store.open_store(tmp_path)
    assert old.extractor.matches(new.extractor)
    assert old.fingerprint()["splits"] == new.fingerprint()["splits"]
    assert_allclose(features_by_row(new), features_by_row(old), atol=1e-5)


def test_a_finished_run_returns_its_result_and_predicts_the_same(stored):
    metrics = tiny.metrics(stored / "finished")
    result = train(first_release.run_config(stored), stored / "finished")
    assert holds(result, found(stored)["result"])
    assert tiny.metrics(stored / "finished") == metrics
    wanted = [list(row.values()) for row in found(stored)["table"]]
    assert_allclose(table_probabilities(stored / "finished", stored), wanted, atol=1e-5)


def test_an_interrupted_run_ends_as_it_would_have(stored):
    folder = stored / "interrupted"
    before = tiny.metrics(folder)
    assert found(stored)["interrupted"] and len(before) == first_release.INTERRUPTED_AT
    labeled = json.loads((folder / "label_split.json").read_text())["labeled"]
    result = train(first_release.run_config(stored), folder)
    assert json.loads((folder / "label_split.json").read_text())["labeled"] == labeled
    assert result["labeled"] == len(labeled)
    after, unbroken = tiny.metrics(folder), tiny.metrics(stored / "finished")
    assert after[: len(before)] == before
    assert_allclose(*([row["loss"] for row in rows] for rows in (after, unbroken)), atol=1e-3)
    wanted = [list(row.values()) for row in found(stored)["table"]]
    assert_allclose(table_probabilities(folder, stored), wanted, atol=1e-3)


def test_a_study_returns_its_results_without_training(stored):
    def metrics():
        return {path: path.read_text() for path in (stored / "study").rglob("metrics.jsonl")}

    before = metrics()
    results = study(first_release.study_config(stored), stored / "study")
    assert holds(json.loads(json.dumps(results)), found(stored)["study"])
    assert before and metrics() == before


def test_saved_latents_decode_the_same_without_being_fitted_again(stored, monkeypatch):
    monkeypatch.setattr(interpolation, "compiled_descent", None)
    latents = stored / "latents.json"
    result = interpolation.interpolate([first_release.PAIR], stored / "gpt2", latents=latents)
    assert holds(result, found(stored)["interpolation"])


def shown_names(checkout):
    pages = [checkout / "README.md", *checkout.glob("docs/*.md"), *checkout.glob("configs/*.py")]
    text = "\n".join(page.read_text() for page in pages)
    for module, names in re.findall(r"(?m)^from (mixmatch_jax\S*) import (.+)", text):
        yield from (f"{module}.{name}" for name in names.split(", "))
    for name, other in re.findall(r"`(mixmatch_jax\.[\w.]+)`(?:, `([\w.]+)`)?", text):
        yield name
        if other:  # a function of the same module, or one named from the package
            yield f"{'mixmatch_jax' if '.' in other else name.rpartition('.')[0]}.{other}"
    for function, module in re.findall(r"`(\w+)\(\)` from `(mixmatch_jax[\w.]+)`", text):
        yield f"{module}.{function}"


def test_every_name_in_the_docs_and_configs_imports_and_keeps_its_arguments(checkout):
    names = set(shown_names(checkout))
    assert len(names) > 20
    for name in names:
        today = pkgutil.resolve_name(name)
        if inspect.isfunction(today):
            module, _, function = name.rpartition(".")
            source = (checkout / f"{module.replace('.', '/')}.py").read_text()
            [old] = [n.args for n in ast.parse(source).body if getattr(n, "name", "") == function]
            positional = [each.arg for each in old.args]
            keywords = dict.fromkeys(each.arg for each in old.kwonlyargs)
            inspect.signature(today).bind(*positional, **keywords)
            inspect.signature(today).bind(**dict.fromkeys(positional), **keywords)


def test_every_config_is_still_valid(checkout):
    paths = sorted(checkout.glob("configs/*.py"))
    assert len(paths) == 8
    for path in paths:
        runpy.run_path(path)["get_config"]().validate()
