"""From tables to model folders and back, on small random towers."""

import csv
import json
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mixmatch_jax
from mixmatch_jax.cli.main import run
from mixmatch_jax.config import DataConfig, OptimizerConfig, TrainConfig
from mixmatch_jax.data.encoders import PictureEncoder
from mixmatch_jax.data.prepare import prepare
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.errors import UserError
from mixmatch_jax.few_labels import session
from mixmatch_jax.inference.evaluation import evaluate
from tests import photos

TRUTH = ["red", "green", "=blue"] * 20


@pytest.fixture(scope="module")
def frame(tmp_path_factory):
    """Sixty rows without labels."""
    folder = tmp_path_factory.mktemp("colors")
    table = pd.read_csv(photos.color_table(folder))
    return table.assign(image=[folder / name for name in table.image], label=None)


@pytest.fixture
def towers(siglip, text_tower):
    return {"extractor": siglip, "text_towers": [text_tower]}


def labeled(frame, count=15):
    return frame.assign(label=TRUTH[:count] + [None] * (len(frame) - count))


def fill_in(path, labels):
    with open(path, encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    filled = [row | {"label": labels(row["id"])} for row in rows]
    photos.write_csv(path, [rows[0].keys(), *(row.values() for row in filled)], delimiter=";")
    return [row["id"] for row in rows]


def test_two_rounds_of_suggest_and_fit(frame, siglip, text_tower, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frame.to_csv("table.csv", index=False)
    towers = [f"--extractor={siglip}", f"--text_towers={text_tower}"]
    assert run(["suggest", "--table=table.csv", "--count=9", "--output=a.csv", *towers]) == 0
    first = fill_in("a.csv", lambda id: TRUTH[int(id) - 1])
    assert {TRUTH[int(id) - 1] for id in first} == set(TRUTH)
    assert run(["suggest", "--table=table.csv", "--count=9", "--output=a.csv", *towers]) == 1

    monkeypatch.setattr(PictureEncoder, "_inputs", None)  # every picture is in the cache by now
    both = ["--table=table.csv", "--table=a.csv"]
    assert run(["fit", *both, "--output=model", *towers]) == 0
    assert "from 9 labelled rows, 51 unlabelled rows" in capsys.readouterr().out
    assert run(["suggest", *both, "--count=6", "--output=next/b.csv", "--model=model"]) == 0
    assert not set(first) & set(fill_in("next/b.csv", lambda id: TRUTH[int(id) - 1]))
    assert run(["predict", "--model=model", "--table=table.csv", "--output=model/p.csv"]) == 0
    assert run(["fit", "--table=table.csv,a.csv,next/b.csv", "--output=model", *towers]) == 0
    assert json.loads((tmp_path / "model/fit.json").read_text())["labeled"] == 15
    assert list(pd.read_csv("model/p.csv").prediction.str.lstrip("'")) == TRUTH

    frame[::-1].to_csv("table.csv", index=False)
    assert run(["fit", *both, "--output=model", *towers]) == 1
    assert "other content in that row" in capsys.readouterr().err


def test_labels_are_matched_by_id_as_a_spreadsheet_leaves_it(frame, towers, tmp_path):
    table = frame.assign(id=[f"{59 - row:03}" for row in range(60)])
    added = pd.DataFrame({"id": [59 - row for row in range(15)], "label": TRUTH[:15]})
    found, wanted = (mixmatch_jax.fit(t, **towers) for t in ([table, added], labeled(table)))
    assert_array_equal(found.saved.weights["head/kernel"], wanted.saved.weights["head/kernel"])
    with pytest.raises(UserError, match=r"'77'\] .* has no row of this id"):
        mixmatch_jax.fit([table, pd.DataFrame({"id": [77], "label": ["red"]})], **towers)


def test_test_rows_are_never_seen_and_dev_rows_are_marked(frame, towers, monkeypatch):
    seen, learn = {}, session.learn

    def spy(blocks, labels, groups, count, **settings):
        seen.update(settings, labels=labels, groups=groups)
        return learn(blocks, labels, groups, count, **settings)

    monkeypatch.setattr(session, "learn", spy)
    table = labeled(frame, 21).assign(split=["dev"] * 6 + [None] * 54, group=np.arange(60) // 2)
    table.loc[60] = ["a", "absent.png", "secret", "test", 99]
    table.loc[61] = ["a", frame.image[59], None, None, 98]
    model = mixmatch_jax.fit(table, **towers)
    assert model.classes == ("=blue", "green", "red")
    assert seen["dev"].tolist() == [True] * 6 + [False] * 55
    assert [seen["groups"].count(each) for each in seen["groups"]] == [2] * 58 + [3] * 3


def test_class_names_alone_classify_sentences(text_tower, tmp_path):
    (tmp_path / "classes.txt").write_text('\ufeffdog\r\n"cat"\r\n\r\ncow \r\n')
    table = pd.DataFrame({"sentence": ["dog", "cat", "cow"] * 4})
    model = mixmatch_jax.fit(table, classes=tmp_path / "classes.txt", text_towers=[text_tower])
    assert model.predict(["cow", "dog", "cat"]) == ["cow", "dog", "cat"]
    assert "too few labels to say" in model.summary


def test_pictures_alone_two_to_a_row_and_some_missing(frame, vit):
    table = labeled(frame, 30).rename(columns={"image": "image1"}).drop(columns="sentence")
    model = mixmatch_jax.fit(table.assign(image0=frame.image[:1]), extractor=vit[1])
    assert model.predict(images=[[None, file] for file in frame.image[30:]]) == TRUTH[30:]


def test_rows_may_differ_in_their_number_of_pictures(frame, towers, tmp_path):
    files = list(map(str, frame.image))
    sets = [files[row::3][: 1 + row % 4] for row in range(60)]
    table = labeled(frame).assign(image=["; ".join(each) for each in sets])
    model = mixmatch_jax.fit(table, **towers)
    assert model.predict(frame.sentence, sets) == TRUTH and not model.task.ordered

    mixmatch_jax.suggest(table, 9, tmp_path / "next.csv", model=model)
    fill_in(tmp_path / "next.csv", lambda id: TRUTH[int(id) - 1])
    assert "24 labelled" in mixmatch_jax.fit([table, tmp_path / "next.csv"], **towers).summary


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({"label": None}, {}, "has no labels.*--classes"),
        ({"label": "red"}, {}, "only one class, 'red'"),
        ({"label": [0, 1, -1] * 20}, {}, "'-1' may mean no label"),
        ({"label": ["a, b", "b, a", "a"] * 20}, {}, "several labels"),
        ({}, {"classes": ["Red"]}, "differ only in letter case"),
        ({"sentence": "สวยมาก"}, {}, "100% of the words.*multilingual-MiniLM"),
        ({"image": "absent.png"}, {}, "no such file"),
        ({"split": "test"}, {}, "Every row .* is a test row"),
        ({}, {"lable_column": "a"}, "no setting lable_column"),
        ({}, {"precision": "half"}, "precision is 'half'"),
    ],
)
def test_a_mistake_is_refused_before_a_picture_is_encoded(
    frame, towers, tmp_path, monkeypatch, changes, settings, message
):
    monkeypatch.setattr(PictureEncoder, "encoded", None)
    with pytest.raises(UserError, match=message):
        mixmatch_jax.fit(labeled(frame).assign(**changes), tmp_path / "out", **towers, **settings)
    assert not (tmp_path / "out").exists()


def test_another_folder_is_never_replaced(frame, towers, tmp_path):
    (tmp_path / "model.json").write_text("mine")
    with pytest.raises(UserError, match="not empty"):
        mixmatch_jax.fit(labeled(frame), tmp_path, **towers)
    assert (tmp_path / "model.json").read_text() == "mine"


def test_the_page_leads_with_a_wrong_label_and_keeps_text_as_text(frame, towers, tmp_path):
    table = labeled(frame, 45).assign(id=[f"<i>{row}" for row in range(60)])
    table.loc[9, "label"] = "green"
    mixmatch_jax.fit(table.replace("red", "<script>"), tmp_path, **towers)
    tags, parser, page = [], HTMLParser(), (tmp_path / "report.html").read_text()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    assert not {"script", "i", "link"} & dict(tags).keys()
    first = next(attributes for tag, attributes in tags if tag == "img")
    assert first["alt"] == "9.png" and first["src"].startswith("data:image/jpeg")


def test_train_starts_from_a_fit_and_a_store_gives_the_same_answers(frame, towers, tmp_path):
    table = labeled(frame, 60).assign(split=["train"] * 15 + ["dev"] * 45)
    table.to_csv(tmp_path / "table.csv", index=False)
    model = mixmatch_jax.fit(table, tmp_path / "model", precision="float32", **towers)
    options = Options(extractor=str(towers["extractor"]))
    prepare("table", tmp_path / "table.csv", tmp_path / "store", options)
    assert evaluate(tmp_path / "model", tmp_path / "store")["accuracy"] == 1
    config = TrainConfig(
        init_from=str(tmp_path / "model"),
        data=DataConfig(str(tmp_path / "store")),
        method="supervised",
        steps=2,
        batch_size=4,
        optimizer=OptimizerConfig(1e-9),
    )
    mixmatch_jax.train(config, tmp_path / "run")
    rows = frame.sentence, frame.image
    after = mixmatch_jax.load(tmp_path / "run", precision="float32").predict_proba(*rows)
    assert_allclose(after, model.predict_proba(*rows), atol=1e-4)
