"""A `Session` keeps its vectors, and takes any `Source`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mixmatch_jax
from mixmatch_jax.cli.main import run
from mixmatch_jax.data.features import sources
from mixmatch_jax.data.features.cache import VectorCache
from mixmatch_jax.data.media import pictures
from mixmatch_jax.data.store import open_store
from mixmatch_jax.errors import UserError
from mixmatch_jax.inference.predictor import predict_examples
from mixmatch_jax.models.config import BlockSpec
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.weights.saved_model import load_model
from tests import photos

CHANNELS = ["red", "green"]


@sources.register_source("toy")
class NamedChannel:
    """The brightness of the picture in the colour that its sentence names. Neither tells alone."""

    def __init__(self, source, precision):
        self.spec = BlockSpec(
            "named channel", "pair", 1, Extractor("toy:channel"), normalized=False
        )

    def vectors(self, rows, cache):
        def brightness(sentence, images):
            pixels = np.asarray(pictures.open_picture(rows.pictures[images[0]]))
            return [pixels[..., CHANNELS.index(sentence.split()[-1])].mean() / 100]

        return np.array(list(map(brightness, rows.sentences, rows.images)), np.float32)

    def class_vectors(self, classes, cache):
        return None


@pytest.fixture(scope="module")
def statements(tmp_path_factory):
    """A label is "yes" if the sentence names the picture's colour."""
    folder, rows = tmp_path_factory.mktemp("statements"), []
    for row in range(96):
        shown, named = CHANNELS[row % 2], CHANNELS[row // 2 % 2]
        photos.picture(photos.COLORS[shown], row).save(folder / f"{row}.png")
        split = "dev" if row >= 80 else "train"
        rows.append([f"it is {named}", folder / f"{row}.png", ["no", "yes"][shown == named], split])
    return pd.DataFrame(rows, columns=["sentence", "image", "label", "split"])


def test_a_source_of_both_inputs_passes_every_command(statements, siglip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth = list(statements.label)
    statements.assign(label=statements.label.where(statements.split == "dev")).to_csv("t.csv")
    towers = [f"--extractor={siglip}", "--text_towers=toy:channel"]
    assert run(["suggest", "--table=t.csv", "--count=24", "--output=a.csv", *towers]) == 0
    asked = pd.read_csv("a.csv")
    asked.assign(label=[truth[id - 1] for id in asked.id]).to_csv("a.csv", index=False)
    tables = ["--table=t.csv", "--table=a.csv"]
    assert run(["fit", *tables, "--output=model", *towers]) == 0
    assert run(["suggest", *tables, "--count=4", "--output=b.csv", "--model=model"]) == 0
    assert run(["predict", "--model=model", "--table=t.csv", "--output=p.csv"]) == 0
    assert list(pd.read_csv("p.csv").prediction) == truth
    assert "named channel" in (tmp_path / "model/report.html").read_text()

    statements.to_csv("all.csv")
    assert run(["prepare", "--format=table", "--source=all.csv", "--output=store", towers[0]]) == 0
    train = ["train", "--config.data.path=store", "--config.steps=60", "--config.batch_size=8"]
    train += ["--config.model.backbone=two_towers", "--config.optimizer.learning_rate=0.02"]
    train += ["--config.method=supervised", "--config.model.cross_layers=0", "--config.dropout=0"]
    for name, start in (("new", "text_towers=toy:channel"), ("further", "init_from=model")):
        assert run([*train, f"--config.{start}", f"--workdir={name}"]) == 0
        model, store = mixmatch_jax.load(name), open_store("store")
        assert model.predict(statements) == truth
        stored = predict_examples(load_model(name), store, store.split("dev"))
        assert_allclose(model.predict_proba(statements[80:]), stored, atol=1e-4)


def test_an_unnormalised_block_keeps_its_lengths(statements, siglip):
    model = mixmatch_jax.fit(statements[:80], extractor=siglip, text_towers=["toy:channel"])
    dim, bright = (photos.picture((level, 30, 30)) for level in (100, 200))
    vectors = model.embed(["it is red"] * 2, [dim, bright])
    assert vectors[1, -1] - vectors[0, -1] == pytest.approx(1)


def test_a_second_fit_reads_nothing_and_equals_the_command(
    statements, siglip, text_tower, tmp_path, monkeypatch
):
    towers = {"extractor": siglip, "text_towers": [text_tower]}
    colors = statements.assign(label=CHANNELS * 48, split=None)

    def first(count):
        return colors.assign(label=colors.label[:count])

    wanted = mixmatch_jax.fit(first(20), **towers)
    wanted_next = mixmatch_jax.suggest(first(20), 5, model=wanted)
    session = mixmatch_jax.Session(first(8), **towers)
    session.fit()
    session.label({row + 1: colors.label[row] for row in range(8, 21)})
    session.label({"21": None})
    with monkeypatch.context() as patch:
        patch.setattr(pictures, "_reading", None)
        patch.setattr(VectorCache, "read", None)
        patch.setattr("mixmatch_jax.data.encoders.TowerRunner.__init__", None)
        found = session.fit()
        assert session.suggest(5) == wanted_next
    assert found.summary == wanted.summary
    session.save(tmp_path / "model")
    for model in (found, mixmatch_jax.load(tmp_path / "model")):
        assert_array_equal(model.predict_proba(colors), wanted.predict_proba(colors))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"97": "yes"}, "no train or dev row"),
        ({1: "NA"}, "may mean no"),
        ({1: "Yes"}, "letter case"),
    ],
)
def test_a_bad_label_is_refused_and_changes_nothing(statements, labels, message):
    session = mixmatch_jax.Session(statements)
    before = session.table
    with pytest.raises(UserError, match=message):
        session.label({2: "yes"} | labels)
    assert session.table is before


def test_only_the_rows_within_reach_are_encoded_in_any_order(statements, siglip, tmp_path):
    colors = statements[["image"]].assign(label=CHANNELS * 6 + [None] * 84)
    found = []
    for name, rows in (("a", colors), ("b", colors[::-1])):
        session = mixmatch_jax.Session(rows, extractor=siglip, cache=tmp_path / name)
        session.reach = 30
        found.append(session.fit().predict_proba(colors))
        assert len(session.suggest(5)) == 5
    pictures = max(tmp_path.glob("a/*"), key=lambda folder: len(list(folder.iterdir())))
    assert 30 <= len(list(pictures.iterdir())) <= 42
    assert_allclose(*found, atol=1e-5)
    assert list(found[0].argmax(1)) == [1, 0] * 48


def test_a_run_from_a_prompt_on_pictures_alone_resumes(statements, siglip, blip, tmp_path):
    table = statements[["image", "split"]].assign(label=CHANNELS * 48)
    asking = {"cross_modal": blip, "prompt": "which colour is it?"}
    mixmatch_jax.fit(table, tmp_path / "model", extractor=siglip, **asking)
    mixmatch_jax.prepare(
        "table", table, tmp_path / "store", mixmatch_jax.Options(extractor=str(siglip))
    )
    train = ["train", f"--config.data.path={tmp_path}/store", "--config.method=supervised"]
    train += [
        f"--config.init_from={tmp_path}/model",
        "--config.steps=2",
        f"--workdir={tmp_path}/run",
    ]
    assert run(train) == 0
    (tmp_path / "run/result.json").unlink()
    assert run(train) == 0
