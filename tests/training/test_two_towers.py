"""Two towers under the one loop, and data that lacks pictures or text."""

import dataclasses
import json

import numpy as np
import pytest

from mixmatch_jax import methods
from mixmatch_jax.config import DataConfig, OptimizerConfig, TrainConfig
from mixmatch_jax.data.encoders import TextEncoder
from mixmatch_jax.data.prepare import prepare
from mixmatch_jax.data.readers.corpus import Columns, Options
from mixmatch_jax.data.store import open_store
from mixmatch_jax.errors import UserError
from mixmatch_jax.inference.predictor import predict_examples
from mixmatch_jax.models.two_towers import CENTER
from mixmatch_jax.training.finetuning import train
from mixmatch_jax.weights.saved_model import load_model
from tests import photos, pytorch_models, tiny

COLOURS = ("red", "green", "blue")

COLUMNS = json.loads(json.dumps(dataclasses.asdict(Columns("title"))))


def with_sentences():
    return tiny.clusters(sentence=lambda index: f"which {COLOURS[index % 3]}")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name not in tiny.QUICK_METHODS))
        for name in methods.NAMES
    ],
)
def test_every_method_learns(tmp_path, name):
    steps = 300 if name == "mean_teacher" else 40  # its teacher lags by a hundred steps
    config = tiny.linear(method=name, data=DataConfig(labeled_count=12), steps=steps)
    config.model.cross_layers, config.model.mlp_width = 1, 4
    assert train(config, tmp_path, tiny.clusters())["dev"]["accuracy"] > 0.9


@pytest.fixture(scope="module")
def run(text_tower, tmp_path_factory):
    folder = tmp_path_factory.mktemp("two_towers")
    config = tiny.linear(text_towers=str(text_tower), data=DataConfig(labeled_count=6))
    train(config, folder, dataclasses.replace(with_sentences(), columns=COLUMNS))
    return folder


def test_the_saved_model_is_linear_in_vectors_centred_on_all_train_rows(run, text_tower):
    def unit(vectors):
        return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)

    data, model = with_sentences(), load_model(run)
    examples = data.split("train")
    sentences = TextEncoder(str(text_tower)).vectors([each.sentence for each in examples])
    blocks = unit(data.images.features[:60, 0]), unit(sentences)
    np.testing.assert_allclose(model.weights[CENTER], np.hstack(blocks).mean(0), atol=1e-5)
    inputs = np.hstack([unit(block - block.mean(0)) for block in blocks])
    odds = np.exp(20 * inputs @ model.weights["head/kernel"] + model.weights["head/bias"])
    found = predict_examples(model, data, examples)
    np.testing.assert_allclose(found, odds / odds.sum(1, keepdims=True), atol=1e-4)
    assert model.config.columns == COLUMNS and model.tokenizer is None


def test_a_run_starts_from_such_a_folder_and_may_add_adapters(run, tmp_path):
    data = with_sentences()
    config = tiny.linear(init_from=str(run), steps=1, optimizer=OptimizerConfig(0.0))
    config.model.cross_layers, config.model.mlp_width = 1, 4
    train(config, tmp_path / "grown", data)
    before, after = load_model(run), load_model(tmp_path / "grown")
    assert "encoder/cross/0/gate" in after.weights
    np.testing.assert_allclose(
        *(predict_examples(model, data, data.split("dev")) for model in (before, after)), atol=1e-6
    )
    with pytest.raises(UserError, match="no effect, as the backbone is two_towers"):
        train(TrainConfig(init_from=str(run), data=DataConfig(max_tokens=9)), tmp_path / "a", data)
    with pytest.raises(UserError, match="text_towers are not those of"):
        train(TrainConfig(init_from=str(run), text_towers=""), tmp_path / "b", data)


def test_a_changed_text_tower_is_refused(tmp_path):
    config = tiny.linear(text_towers=str(tmp_path / "tower"), data=DataConfig(labeled_count=6))
    pytorch_models.small_text_tower(tmp_path / "tower")
    train(config, tmp_path / "run", with_sentences())
    pytorch_models.small_text_tower(tmp_path / "tower", seed=1)
    with pytest.raises(UserError, match="the text tower has changed"):
        train(config, tmp_path / "run", with_sentences())


@pytest.fixture(scope="module", params=["text only", "gaps"])
def incomplete(request, vit, tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("incomplete"), [["label", "split", "sentence", "image"]]
    for index in range(48):
        name, colour = list(photos.COLORS.items())[index % 3]
        photos.picture(colour, index).save(folder / f"{index}.png")
        both = [f"which {COLOURS[index % 3]}", f"{index}.png"]
        if request.param == "gaps" and index % 4 < 2:
            both[index % 4] = ""
        rows.append([name, "train" if index < 36 else "dev", *both])
    options = Options(extractor=str(vit[1]), grid=2)
    if request.param == "text only":
        rows, options = [row[:3] for row in rows], Options()
    prepare("table", photos.write_csv(folder / "table.csv", rows), folder / "store", options)
    return folder / "store"


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["two_towers", "lxmert"])
def test_rows_without_a_picture_or_a_sentence_are_learned(
    incomplete, text_tower, tmp_path, backbone
):
    config = tiny.linear(text_towers=str(text_tower))
    if backbone == "lxmert":
        config = tiny.config(incomplete, method="supervised")
        config.optimizer.learning_rate = 1.5e-3  # at twice this, one seed in 40 fails to learn
    config.steps, config.data, config.log_every = 200, DataConfig(str(incomplete)), 1
    assert train(config, tmp_path)["dev"]["accuracy"] > 0.9
    assert max(row["gradient_norm"] for row in tiny.metrics(tmp_path)) < 1000
    data = open_store(incomplete)
    guesses = predict_examples(load_model(tmp_path), data, data.split("train")).argmax(-1)
    assert np.mean(guesses == [each.label for each in data.split("train")]) > 0.9


def test_a_new_head_starts_from_the_frequencies_of_the_labelled_classes(tmp_path):
    data = tiny.edited(tiny.clusters(), "train", lambda example: {"label": min(1, example.label)})
    train(tiny.linear(steps=1, optimizer=OptimizerConfig(0.0)), tmp_path, data)
    frequencies = np.exp(load_model(tmp_path).weights["head/bias"])
    np.testing.assert_allclose(frequencies, np.array([21, 41, 1]) / 63, rtol=1e-5)
