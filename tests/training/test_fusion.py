"""Fusion and fine-tuning from pixels, from a table to predictions on raw rows."""

import dataclasses
import shutil
import signal
import zipfile

import numpy as np
import pytest

import mixmatch_jax
from mixmatch_jax.config import DataConfig, OptimizerConfig, ViewsConfig
from mixmatch_jax.data.prepare import prepare
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.store import open_store
from mixmatch_jax.errors import UserError
from mixmatch_jax.inference.predictor import predict_examples
from mixmatch_jax.methods import Methods, Supervised
from mixmatch_jax.models.config import Architecture
from mixmatch_jax.training.finetuning import train
from mixmatch_jax.weights.checkpoints import Checkpoints
from mixmatch_jax.weights.saved_model import load_model
from mixmatch_jax.weights.to_pytorch import to_pytorch
from mixmatch_jax.weights.towers import load_picture_tower
from tests import photos, processes, tiny

FUSION = Architecture(16, 2, 24, 0, 0, 1, backbone="two_towers", fusion="lxmert")
COLOURS = dict(zip(("red", "green"), photos.COLORS.values(), strict=False))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """The answer needs both the word and the picture, so no sum of the two can give it."""
    folder, rows = tmp_path_factory.mktemp("pairs"), [["sentence", "image", "label", "split"]]
    for index in range(32):
        shown = list(COLOURS)[index % 2]
        photos.picture(COLOURS[shown], index).save(folder / f"{index}.png")
        for asked in COLOURS:
            answer, split = "cat" if asked == shown else "dog", "train" if index < 24 else "dev"
            rows.append([f"is the photo {asked}", f"{index}.png", answer, split])
    return photos.write_csv(folder / "table.csv", rows)


@pytest.fixture(scope="module")
def data(table, siglip):
    options = Options(extractor=str(siglip), grid=2, views=1)
    prepare("table", table, table.parent / "store", options)
    return open_store(table.parent / "store")


def config(text_tower, model=FUSION, rate=0.0, **settings):
    optimizer = OptimizerConfig(rate)
    return tiny.linear(model=model, text_towers=str(text_tower), optimizer=optimizer, **settings)


def on_raw_rows(model, data, examples):
    sentences = [example.sentence for example in examples]
    return model.predict_proba(sentences, [data.pictures[each.images[0]] for each in examples])


def test_it_starts_with_the_answers_of_fit(table, siglip, text_tower, tmp_path):
    header, *rows = (line.split(",") for line in table.read_text().splitlines())
    # With the answer in the picture alone, a linear head has something to learn.
    rows = [[*row[:2], ("cat", "dog")[at // 2 % 2], row[3]] for at, row in enumerate(rows)]
    table = photos.write_csv(table.with_name("linear.csv"), [header, *rows])
    prepare("table", table, tmp_path / "store", Options(extractor=str(siglip), grid=2))
    data, lines = open_store(tmp_path / "store"), table.read_text().splitlines()
    (train_only := table.with_name("train.csv")).write_text("\n".join(lines[:49]))
    towers = {"extractor": siglip, "text_towers": [text_tower], "precision": "float32"}
    fitted = mixmatch_jax.fit(train_only, tmp_path / "fit", **towers)
    wanted = on_raw_rows(fitted, data, data.split("dev"))
    assert wanted.std() > 1e-3
    on_grid = predict_examples(load_model(tmp_path / "fit"), data, data.split("dev"))
    np.testing.assert_allclose(on_grid, wanted, atol=1e-4)  # as a study scores its starting model
    for name, start in {"new head": None, "from fit": str(tmp_path / "fit")}.items():
        result = train(config(text_tower, steps=1, init_from=start), tmp_path / name, data)
        found = predict_examples(load_model(tmp_path / name), data, data.split("dev"))
        np.testing.assert_allclose(found, wanted, atol=1e-4)
        assert result["best_step"] == 0
    with pytest.raises(UserError, match="no model like two_towers"):
        to_pytorch(load_model(tmp_path / "new head"), tmp_path / "exported")

    leaky = config(text_tower, init_from=str(tmp_path / "fit"), data=DataConfig(labeled_count=24))
    with pytest.raises(UserError, match="the labels of 24 withheld rows"):
        train(leaky, tmp_path / "withheld", data)
    splits = {"train": data.split("train")[:40], "dev": data.split("train")[40:]}
    leaky.data = DataConfig()
    with pytest.raises(UserError, match="the labels of 8 dev rows"):
        train(leaky, tmp_path / "dev", dataclasses.replace(data, splits=splits))


@pytest.mark.slow
@pytest.mark.parametrize("fusion", ["lxmert", "single_stream"])
def test_it_relates_words_to_pictures_and_serves_raw_rows(data, text_tower, tmp_path, fusion):
    model = dataclasses.replace(FUSION, fusion=fusion)
    settings = config(text_tower, model, rate=0.003, steps=300, dropout=0.0, log_every=100)
    assert train(settings, tmp_path, data)["dev"]["accuracy"] == 1
    stored = predict_examples(load_model(tmp_path), data, data.split("dev"))
    served = mixmatch_jax.load(tmp_path)
    np.testing.assert_allclose(on_raw_rows(served, data, data.split("dev")), stored, atol=1e-4)
    assert np.isfinite(served.predict_proba(["red", None], [None, photos.picture()])).all()


@pytest.mark.slow
def test_only_the_top_layers_are_tuned_and_the_model_needs_no_tower(
    table, data, siglip, text_tower, tmp_path
):
    own = shutil.copytree(text_tower, tmp_path / "text")
    model = dataclasses.replace(FUSION, tuned_picture_layers=1, tuned_text_layers=-1)
    without_dev = dataclasses.replace(data, splits={"train": data.split("train")})
    train(config(own, model, rate=0.01, steps=3), tmp_path / "run", without_dev)
    saved, before = load_model(tmp_path / "run"), load_picture_tower(str(siglip)).model.weights
    moved = {n: np.abs(saved.weights[f"towers/picture/{n}"] - before[n]).max() for n in before}
    assert moved["layers/0/feed_forward/expand/kernel"] == moved["patches/kernel"] == 0
    assert 1e-4 < moved["layers/1/feed_forward/expand/kernel"] < 0.01  # at the towers' own rate

    shutil.rmtree(own)
    served, dev = mixmatch_jax.load(tmp_path / "run"), data.split("dev")
    stored = predict_examples(saved, data, dev)
    np.testing.assert_allclose(on_raw_rows(served, data, dev), stored, atol=1e-4)
    assert np.isfinite(served.predict_proba(["red", None], [None, photos.picture()])).all()


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"tuned_text_layers": 3}, "has 2; use at most that"),
        ({"tuned_picture_layers": 1}, "not prepared from picture files"),
        ({"fusion": "concat"}, "use lxmert or single_stream"),
        ({"backbone": "lxmert"}, "model.fusion is 'lxmert', which has no effect"),
    ],
)
def test_what_cannot_be_built_is_refused(text_tower, tmp_path, sizes, message):
    data = tiny.clusters(sentence=lambda index: "red")
    with pytest.raises(UserError, match=message):
        train(config(text_tower, dataclasses.replace(FUSION, **sizes)), tmp_path, data)


def test_settings_for_views_that_a_run_would_not_have_are_refused(tmp_path):
    with pytest.raises(UserError, match="no effect, as supervised reads no strong view"):
        train(tiny.linear(views=ViewsConfig(word_dropout=0.2)), tmp_path / "a", tiny.clusters())
    strong = tiny.linear(methods=Methods(supervised=Supervised(strong_views=True)))
    with pytest.raises(UserError, match="the run has no views"):
        train(strong, tmp_path / "b", tiny.clusters())


def test_an_anchor_is_a_labelled_only_run_and_steers_the_guesses(tmp_path):
    """A new head knows nothing, so only the anchor can make its first guesses right."""
    data = DataConfig(labeled_count=12)
    settings = tiny.linear(method="iterative_self_training", data=data, steps=40, log_every=1)
    settings.methods.iterative_self_training.anchor = 5.0
    result = train(settings, tmp_path, tiny.clusters())
    assert result["first_round"]["method"] == "supervised"
    assert tiny.metrics(tmp_path)[0]["guess_accuracy"] > 0.8


@pytest.mark.exhaustive
def test_tuned_towers_train_alike_on_one_device_and_sharded_over_two_hosts(
    data, text_tower, tmp_path
):
    settings = {"data.path": data.name, "text_towers": text_tower, "method": "fixmatch"}
    settings |= {f"model.tuned_{side}_layers": 1 for side in ("picture", "text")}
    settings |= {"steps": 6, "batch_size": 4, "log_every": 1, "methods.fixmatch.threshold": 0}
    command = ["train", "--config=fusion", *(f"--config.{k}={v}" for k, v in settings.items())]
    processes.finish("mixmatch_jax", [*command, f"--workdir={tmp_path}/one"], logs=tmp_path)
    sharded = [*command, "--config.shard_state", f"--workdir={tmp_path}/two"]
    processes.finish("mixmatch_jax", sharded, logs=tmp_path, hosts=2, devices=2)
    one, two = ([row["loss"] for row in tiny.metrics(tmp_path / name)] for name in ("one", "two"))
    assert len(one) == 6 and one == pytest.approx(two, abs=1e-4)


@pytest.mark.exhaustive
def test_real_towers_are_tuned_from_pixels_and_a_killed_run_resumes_exactly(shared, tmp_path):
    with zipfile.ZipFile(shared / "data/tables/rooms.zip") as rooms:
        rooms.extractall(tmp_path)
    header, *rows = (tmp_path / "rooms/table.csv").read_text().splitlines()
    some = [row for row in rows if ",train," in row and len(row) < 100][:120]
    (tmp_path / "rooms/some.csv").write_text("\n".join([header, *some]))
    options = Options(extractor="facebook/dinov2-small", grid=4)
    prepare("table", tmp_path / "rooms/some.csv", tmp_path / "store", options)
    settings = {
        "data.path": tmp_path / "store",
        "data.labeled_fraction": 0.5,
        "text_towers": "sentence-transformers/all-MiniLM-L6-v2",
        "model.tuned_picture_layers": 2,
        "model.tuned_text_layers": 2,
        "method": "full_mixmatch",
        "methods.full_mixmatch.views": 1,
        "steps": 50,
        "batch_size": 1,
        "unlabeled_batch_size": 1,
        "log_every": 1,
        "checkpoint_every": 20,
    }
    command = ["train", "--config=fusion", *(f"--config.{k}={v}" for k, v in settings.items())]
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    processes.finish("mixmatch_jax", [*command, f"--workdir={whole}"], logs=tmp_path)
    with processes.started("mixmatch_jax", [*command, f"--workdir={killed}"], logs=tmp_path) as (
        p,
    ):
        processes.wait_until(lambda: processes.logged_steps(killed) > 30, seconds=1200)
        p.send_signal(signal.SIGKILL)
    assert not (killed / "result.json").exists()
    processes.finish("mixmatch_jax", [*command, f"--workdir={killed}"], logs=tmp_path)
    assert "Resuming at step" in (tmp_path / "host-0.log").read_text()

    def last_weights(run):
        with Checkpoints(run / "checkpoints") as checkpoints:
            return checkpoints.load(50)["weights"]

    first, second = last_weights(whole), last_weights(killed)
    np.testing.assert_equal(first, second)
    name, start = "layers/11/attention/query/kernel", load_picture_tower(options.extractor)
    assert (first[f"towers/picture/{name}"] != start.model.weights[name]).any()
