"""`fit` and `suggest` with cross-modal models, on small random ones."""

import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mixmatch_jax
from mixmatch_jax.cli.main import run
from mixmatch_jax.data.features.cross_modal import CrossModalEncoder
from mixmatch_jax.data.features.rows import Rows
from mixmatch_jax.data.store import open_store
from mixmatch_jax.errors import UserError
from mixmatch_jax.few_labels import session, trial
from mixmatch_jax.inference.predictor import predict_examples
from mixmatch_jax.models.config import Question
from mixmatch_jax.models.towers.picture import PictureTower
from mixmatch_jax.weights import hub
from mixmatch_jax.weights.saved_model import load_model
from tests import photos

WORDS = ["red", "green", "blue", "dog", "cat", "cow", "grass", "two", "photo", "sits"]
PICTURES, ROWS = 30, 300


@pytest.fixture(scope="module")
def table(tmp_path_factory, smolvlm):
    """Questions whose labels are what the small SmolVLM thinks, which no other model can tell."""
    folder, random = tmp_path_factory.mktemp("asked"), np.random.default_rng(0)
    files = {str(folder / f"{each}.png"): folder / f"{each}.png" for each in range(PICTURES)}
    for seed, file in enumerate(files):
        photos.picture(random.integers(30, 220, 3), seed).save(file)
    sentences = [f"is it {' '.join(random.choice(WORDS, 4))}?" for _ in range(ROWS)]
    images = list(files) * (ROWS // PICTURES)
    rows = Rows(sentences, sentences, [(each,) for each in images], files)
    question = Question("{sentence}\nAnswer yes or no.", ("no", "yes"))
    no, yes = CrossModalEncoder(str(smolvlm)).read(rows, question)[:, -2:].T
    odds = pd.Series(yes - no)
    labels = np.where(odds > odds.mean(), "yes", "no")
    return pd.DataFrame({"sentence": sentences, "image": images, "label": labels})


def with_labels(table, count):
    return table.assign(label=table.label[:count])


def accuracy(model, table):
    return np.mean(model.predict(table) == table.label)


def asked_of(model):
    return {spec.record.short_name for spec in model.config.sources if spec.question}


@pytest.fixture
def towers(siglip, text_tower, blip, smolvlm, monkeypatch):
    monkeypatch.setattr(trial, "DEFAULT_CROSS_MODAL", (str(blip), str(smolvlm)))
    return {"extractor": siglip, "text_towers": [text_tower]}


@pytest.mark.slow
def test_without_labels_a_model_gives_its_own_answers(table, towers, smolvlm):
    rows = with_labels(table, 0)
    model = mixmatch_jax.fit(rows, classes=["no", "yes"], cross_modal=smolvlm, **towers)
    odds = np.diff(np.log(model.predict_proba(table)))[:, 0]
    assert odds[table.label == "yes"].min() > odds[table.label == "no"].max()
    assert asked_of(mixmatch_jax.fit(rows, classes=["no", "yes"], **towers)) == {"blip", "smolvlm"}


@pytest.mark.slow
def test_auto_keeps_only_the_model_that_earns_its_cost(table, towers, messages, tmp_path):
    model = mixmatch_jax.fit(with_labels(table, 200), cache=tmp_path, **towers)
    assert asked_of(model) == {"smolvlm"} and accuracy(model, table[200:]) > 0.85
    assert "holds questions about pictures, so the model asks smolvlm" in model.summary
    assert "blip would not repay the time" in model.summary
    estimates = [each.partition(" will take about")[0] for each in messages if "will take" in each]
    assert estimates[1:] == [
        "Encoding 200 rows with blip, smolvlm",
        "Encoding 100 rows with smolvlm",
    ]
    messages.clear()
    mixmatch_jax.fit(with_labels(table, 200), cache=tmp_path, **towers)
    assert not [each for each in messages if "will take" in each]


def test_a_table_of_categories_loads_no_model(table, towers, monkeypatch):
    monkeypatch.setattr(CrossModalEncoder, "__init__", None)
    titles = table.assign(sentence=table.sentence.str[6:-1], label=["cat", "dog"] * (ROWS // 2))
    assert not asked_of(mixmatch_jax.fit(titles, **towers))
    assert len(mixmatch_jax.suggest(with_labels(titles, 0), 3, **towers)) == 3
    assert not asked_of(mixmatch_jax.fit(table, cross_modal="none", **towers))


def test_auto_goes_on_without_a_download_and_a_named_model_does_not(table, towers, monkeypatch):
    def offline(name, *_):
        raise hub.DownloadError(f"{name} cannot be reached.")

    monkeypatch.setattr(hub, "_download", offline)
    monkeypatch.setattr(trial, "DEFAULT_CROSS_MODAL", ["some/model"])
    assert "some/model would have been tried" in mixmatch_jax.fit(table, **towers).summary
    with pytest.raises(UserError, match="cannot be reached"):
        mixmatch_jax.fit(table, cross_modal="some/model", **towers)


def test_described_classes_are_scored_by_their_words(table, towers, smolvlm):
    settings = towers | {"cross_modal": smolvlm}
    plain = mixmatch_jax.fit(with_labels(table, 0), classes=["no", "yes"], **settings)
    coded = mixmatch_jax.fit(with_labels(table, 0), classes={"A": "yes", "B": "no"}, **settings)
    assert_allclose(coded.predict_proba(table), plain.predict_proba(table)[:, ::-1], atol=1e-5)


def test_a_new_class_encodes_no_picture(table, towers, blip, smolvlm, monkeypatch):
    opened = mixmatch_jax.Session(table[:40], cross_modal=[blip, smolvlm], prompt="{}", **towers)
    opened.fit()
    opened.label({1: "cow"})
    monkeypatch.setattr(PictureTower, "__call__", None)
    assert opened.fit().config.sources[1].question.answers == ("cow", "no", "yes")


def test_only_some_unlabelled_rows_are_read(
    table, towers, smolvlm, monkeypatch, messages, tmp_path
):
    towers |= {"cache": tmp_path}
    monkeypatch.setattr(session, "_PICTURES", 5)
    opened = mixmatch_jax.Session(
        with_labels(table, 2), cross_modal=smolvlm, classes=["no", "yes"], **towers
    )
    opened.fit(use_unlabeled=False)
    assert messages[-1].startswith("Encoding 2 rows with smolvlm")
    assert 48 <= opened.fit().saved.records["fit.json"]["unlabeled"] <= 50
    assert len(set(opened.suggest(200)) - {"1", "2"}) == 200


@pytest.mark.parametrize("flags", [{"label_separator": ";"}, {"soft_labels": True}])
def test_several_labels_and_soft_answers(table, towers, smolvlm, flags):
    cells = table.label if "label_separator" in flags else table.label.map(lambda x: [x] * 3)
    rows = with_labels(table.assign(label=cells), 100)
    model = mixmatch_jax.fit(rows, cross_modal=smolvlm, **flags, **towers)
    chosen = np.array(model.classes)[model.predict_proba(table[100:]).argmax(1)]
    assert np.mean(chosen == table.label[100:]) > 0.8


def test_a_prompt_asks_about_pictures_without_sentences(table, towers):
    rows = table[:PICTURES].drop(columns="sentence")
    model = mixmatch_jax.fit(with_labels(rows, 10), prompt="is it red?", **towers)
    assert asked_of(model) == {"blip", "smolvlm"} and not model.reads_text
    assert len(model.predict(images=list(rows.image))) == PICTURES


def test_a_student_does_not_need_its_teacher(table, towers, blip, smolvlm, tmp_path):
    teacher = shutil.copytree(smolvlm, tmp_path / "large")
    mixmatch_jax.fit(with_labels(table, 60), tmp_path / "a", teacher=teacher, **towers)
    between = mixmatch_jax.fit(
        with_labels(table, 0), classes=["no", "yes"], teacher=teacher, cross_modal=blip, **towers
    )
    assert asked_of(between) == {"blip"} and "a teacher's guesses for 300 rows" in between.summary
    shutil.rmtree(teacher)
    student = mixmatch_jax.load(tmp_path / "a")
    assert not asked_of(student) and len(student.predict(table)) == ROWS
    assert "names were not used" not in student.summary
    assert student.summary.count("scores about") == student.summary.count("seconds for a row") == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cross_modal": "auto,x"}, "mixes models with auto or none"),
        ({"teacher": "auto"}, "has no auto"),
        ({"teacher": "x", "use_unlabeled": False}, "give only one"),
        ({"cross_modal": "x", "image_columns": []}, "would read pictures"),
        ({"cross_modal": "none", "prompt": "why?"}, "--prompt is for"),
    ],
)
def test_settings_that_cannot_work_are_refused(table, towers, settings, message):
    rows = table.drop(columns="image") if settings.pop("image_columns", None) == [] else table
    with pytest.raises(UserError, match=message):
        mixmatch_jax.fit(rows, **towers | settings)


@pytest.mark.slow
def test_every_command_takes_such_a_model(table, towers, smolvlm, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(smolvlm, "here")
    is_dev = table.index % PICTURES < 5
    table.assign(split=np.where(is_dev, "dev", "train")).to_csv("all.csv")
    with_labels(table[~is_dev], 100).to_csv("t.csv")
    flags = [f"--extractor={towers['extractor']}", f"--text_towers={towers['text_towers'][0]}"]
    asking = ["--cross_modal=here", "--prompt={sentence}\nAnswer yes or no."]
    assert run(["suggest", "--table=t.csv", "--count=4", "--output=first.csv", *flags]) == 0
    assert run(["fit", "--table=t.csv", "--output=model", *flags, *asking]) == 0
    wanted = mixmatch_jax.load("model").predict_proba(table)
    capsys.readouterr()
    assert run(["suggest", "--table=t.csv", "--model=model", "--count=4", "--output=a.csv"]) == 0
    assert (
        f"--cross_modal={tmp_path}/here" in (command := capsys.readouterr().out)
        and "--prompt=" in command
    )

    assert run(["prepare", "--format=table", "--source=all.csv", "--output=store", flags[0]]) == 0
    train = ["train", "--config.data.path=store", "--config.steps=4", "--config.batch_size=8"]
    train += ["--config.model.backbone=two_towers", "--config.method=supervised"]
    for name, start in (("new", "text_towers=here"), ("further", "init_from=model")):
        assert run([*train, f"--config.{start}", f"--workdir={name}"]) == 0
        model, store = mixmatch_jax.load(name), open_store("store")
        stored = predict_examples(load_model(name), store, store.split("dev"))
        assert asked_of(model) == {"here"}
        assert_allclose(model.predict_proba(table[is_dev]), stored, atol=1e-4)

    shutil.move("here", "there")
    with pytest.raises(UserError, match="say where it is now with --cross_modal"):
        mixmatch_jax.load("model")
    moved = ["--model=model", "--table=all.csv", "--cross_modal=there"]
    assert run(["predict", *moved, "--output=p.csv"]) == 0
    assert list(pd.read_csv("p.csv").prediction) == [["no", "yes"][i] for i in wanted.argmax(1)]
    assert run(["evaluate", *moved, "--split=dev"]) == run(["embed", *moved, "--output=v.npz"]) == 0
    assert np.load("v.npz")["vectors"].shape == (ROWS, 12 + 2 * 16 + 2 + 12)


def test_a_teacher_is_skipped_once_every_row_has_a_label(table, towers):
    model = mixmatch_jax.fit(table, teacher="never/loaded", **towers)
    assert not asked_of(model) and "no teacher was needed" in model.summary


def test_a_session_goes_on_as_its_model_was_fitted(table, towers, blip, tmp_path):
    rows, settings = with_labels(table, 30), {"cross_modal": blip, "prompt": "{} which?"}
    first = mixmatch_jax.fit(rows, tmp_path / "asks", **settings, **towers)
    assert mixmatch_jax.Session(rows, model=tmp_path / "asks").fit().config == first.config
    mixmatch_jax.fit(rows, tmp_path / "plain", cross_modal="none", **towers)
    assert len(mixmatch_jax.suggest(rows, 2, model=tmp_path / "plain", **settings)) == 2


def test_no_single_label_decides_which_classes_are_scored(table, towers, blip):
    classes = [f"thing {number}" for number in range(300, 0, -1)]
    labels = ["thing 1"] * 3 + ["thing 2"] * 2 + ["thing 3"] * 5
    rows = table[:20].assign(
        label=labels + [None] * 10, split=["train"] * 5 + ["dev"] * 5 + ["train"] * 10
    )
    opened = mixmatch_jax.Session(rows, classes=classes, cross_modal=blip, **towers)
    assert set(opened.candidates()[1].question.classes) == {"thing 1", *classes[:255]}
