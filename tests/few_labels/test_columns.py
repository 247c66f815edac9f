"""Several columns of text, and feature columns."""

import datetime
import json
import pickle
import shlex

import numpy as np
import pandas as pd
import pytest
from etils import epath
from numpy.testing import assert_allclose

import mixmatch_jax
from mixmatch_jax.cli.main import run
from mixmatch_jax.data.features.prose import without_markup
from mixmatch_jax.errors import BadRows, UserError
from mixmatch_jax.web.desk import Desk
from tests.web import servers

ROWS = 240
COLUMNS = {"sentence_column": ["Title", "Body"], "feature_columns": ["Price", "Brand", "Day"]}


@pytest.fixture(scope="module")
def shop():
    """Each of four labels rests on one column."""
    random = np.random.default_rng(0)
    days = [
        datetime.date(2025, 1, 1) + datetime.timedelta(int(d))
        for d in random.integers(0, 730, ROWS)
    ]
    frame = pd.DataFrame(
        {
            "SKU": [f"0{row}" for row in range(ROWS)],
            "Title": random.choice(["a red photo", "a green photo", "a blue photo"], ROWS),
            "Body": random.choice(["the dog sits", "the cow sits"], ROWS),
            "Price": np.exp(random.normal(3, 2, ROWS)).round(3),
            "Brand": random.choice(list("abcd"), ROWS),
            "Day": days,
        }
    )
    return frame.assign(
        by_body=frame.Body.str[4:7],
        by_price=np.where(frame.Price.between(5, 80), "usual", "odd"),
        by_brand=np.where(frame.Brand < "c", "own", "other"),
        by_day=["warm" if 4 <= day.month <= 9 else "cold" for day in days],
    )


@pytest.fixture(scope="module")
def folder(shop, text_tower, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    table = shop.assign(by_price=shop.by_price[:120])
    settings = {"label_column": "by_price", "id_column": "sku", "text_towers": [text_tower]}
    mixmatch_jax.fit(table, folder / "model", **COLUMNS, **settings)
    table.to_csv(folder / "table.csv", index=False)
    return folder


@pytest.mark.parametrize("column", ["Body", "Price", "Brand", "Day"])
def test_the_column_that_decides_is_learned_and_named(shop, text_tower, column):
    label = f"by_{column.lower()}"
    model = mixmatch_jax.fit(shop[:120], label_column=label, text_towers=[text_tower], **COLUMNS)
    assert np.mean(model.predict(shop[120:]) == shop[label][120:]) > 0.85
    assert f"without each: {column} (" in model.summary and "left out: SKU, by_" in model.summary
    assert "Price as numbers" in model.summary and "Day as dates" in model.summary


def test_a_column_is_used_only_if_named_and_never_is_the_label(shop, text_tower):
    settings = {"sentence_column": "title", "text_towers": [text_tower]}
    model = mixmatch_jax.fit(shop[:120], label_column="by_brand", **settings)
    assert len(set(model.predict(shop.assign(Title="a red photo")))) == 1
    with pytest.raises(UserError, match="both an input and the label"):
        mixmatch_jax.fit(
            shop.rename(columns={"by_day": "label"}), feature_columns="label", **settings
        )


def test_a_german_spreadsheet_gives_the_same_model(shop, folder, text_tower, tmp_path):
    typed = shop.assign(
        by_price=shop.by_price[:120],
        Price=[f"{each:,.3f} €".translate(str.maketrans(",.", ".,")) for each in shop.Price],
        Day=[f"{day:%d.%m.%Y}" for day in shop.Day],
        Body="<p>" + shop.Body + "</p><style>p {}</style>",
    )
    typed.to_csv(tmp_path / "typed.csv", sep=";", index=False)
    flags = ["--sentence_column=title,body", "--feature_columns=price,brand,day"]
    flags += ["--label_column=by_price", f"--text_towers={text_tower}", f"--output={tmp_path}/m"]
    assert run(["fit", f"--table={tmp_path}/typed.csv", *flags]) == 0
    german, plain = (mixmatch_jax.load(each) for each in (tmp_path / "m", folder / "model"))
    for table in (typed, shop):  # a float 1.299 is not taken for the German 1299
        assert_allclose(german.predict_proba(table), plain.predict_proba(shop), atol=1e-4)


def test_new_categories_and_empty_cells_are_taken_and_other_text_is_not(shop, folder):
    model, rows = mixmatch_jax.load(folder / "model"), shop[:3].astype(object)
    assert len(model.predict(rows.assign(Brand="new", Price=[None, "", "n/a"], Day=pd.NaT))) == 3
    with pytest.raises(BadRows, match="'price' holds numbers") as error:
        model.predict(rows.assign(Price=[1, "cheap", 3]))
    assert [each.row for each in error.value.problems] == [1]
    for arguments in (["a red photo"], rows.drop(columns="Day")):
        with pytest.raises(UserError, match=r"also reads .*day"):
            model.predict(arguments)
    again = pickle.loads(pickle.dumps(model))
    assert again.answers(shop) == model.answers(shop) and again.interval == model.interval


def test_predictions_join_back_and_suggest_repeats_the_columns(shop, folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    for _ in range(2):
        assert run(["predict", "--model=model", "--table=table.csv", "--output=p.csv"]) == 0
    joined = shop.merge(pd.read_csv("p.csv", dtype={"SKU": str}), on="SKU")
    assert list(joined.prediction) == mixmatch_jax.load("model").predict(shop)
    assert (
        run(["suggest", "--model=model", "--table=table.csv", "--count=3", "--output=s.csv"]) == 0
    )
    assert list(pd.read_csv("s.csv"))[:6] == ["SKU", "title", "body", "price", "brand", "day"]
    command = shlex.split(capsys.readouterr().out.splitlines()[-1])[1:]
    assert run([*command[:-1], "--output=again"]) == 0
    manifests = [
        json.loads((folder / name / "model.json").read_text()) for name in ("model", "again")
    ]
    assert manifests[0] == manifests[1]
    assert (
        run(
            [
                "prepare",
                "--format=table",
                "--source=table.csv",
                "--sentence_column=title,body",
                "--output=store",
            ]
        )
        == 1
    )


def test_they_pass_through_serve_and_label(shop, folder, tmp_path):
    model = mixmatch_jax.load(folder / "model")
    rows = shop[["Title", "Body", "Price", "Brand", "Day"]][:20].astype({"Day": str})
    with servers.running("serve", f"--model={folder}/model") as (_, client):
        servers.wait_until_ready(client)
        found = client.post("/predict", json={"rows": rows.to_dict("records")}).json()[
            "predictions"
        ]
        form = rows.rename(columns={"Title": "sentence"}).iloc[0].to_dict()
        found += client.post("/predict/upload", data=form).json()["predictions"]
        assert client.post("/predict", json={"rows": [{"prize": 1}]}).status_code == 422
    chances = [list(each["probabilities"].values()) for each in found]
    assert_allclose(chances, model.predict_proba(rows)[[*range(20), 0]], atol=1e-5)

    session = mixmatch_jax.Session(shop, id_column="sku", **COLUMNS)
    desk = Desk(session, epath.Path(tmp_path / "labels.csv"), epath.Path(tmp_path / "model"), 0)
    assert dict(desk.turn("tab", "07")["row"]["fields"])["Brand"] == shop.Brand[7]
    desk.label("07", ["x"], None)
    for tables in ([shop, tmp_path / "labels.csv"], tmp_path / "labels.csv"):
        entries = mixmatch_jax.Session(tables, id_column="sku", **COLUMNS).table.entries
        assert [e.fields for e in entries if e.label] == [session.table.entries[7].fields]


@pytest.mark.parametrize("tower", ["text_tower", "siglip"])
def test_the_end_of_a_long_text_is_read(tower, request):
    tower, start = request.getfixturevalue(tower), "the photo sits on grass " * 20
    table = pd.DataFrame(
        {"sentence": [f"{start} {'two ' * n}{name}" for n in range(15) for name in ("dog", "cow")]}
    )
    model = mixmatch_jax.fit(table.assign(label=["a", "b"] * 15), text_towers=[tower])
    dog, cow = model.embed(table[:2])
    assert np.linalg.norm(dog - cow) > 0.01
    encoder, text = mixmatch_jax.TextEncoder(str(tower)), table.sentence[29]
    parts = encoder.pieces(text)
    assert "".join(parts).replace(" ", "") == text.replace(" ", "")
    assert max(len(encoder.token_ids(each)) for each in parts) < encoder.config.max_tokens


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        (
            "<ul><li>Soft</li><li>Wa<b>rm</b>&nbsp;&amp; dry</li></ul><script>x</script>",
            "Soft Warm & dry",
        ),
        ("one<br>two", "one two"),
        ("Fish &amp; chips for <5 people", "Fish & chips for <5 people"),
        ("if a<b and c>d, see <Enter> at AT&T", "if a<b and c>d, see <Enter> at AT&T"),
    ],
)
def test_html_is_read_as_its_text(cell, text):
    assert without_markup(cell) == text


def test_columns_in_another_order_are_refused(shop, folder):
    options = mixmatch_jax.Options.named(feature_columns=["brand", "price", "day"])
    with pytest.raises(UserError, match="in that order"):
        mixmatch_jax.predict_table(folder / "model", shop, options)


def test_a_table_of_feature_columns_alone(shop, tmp_path):
    table = shop[["Brand"]].assign(
        label=shop.by_brand, noise=np.float32(2e7) + np.arange(ROWS, dtype="f") * 2
    )
    settings = {"feature_columns": ["brand", "noise"], "sentence_column": ""}
    unlabeled = table[:120].assign(label=None)
    mixmatch_jax.suggest(unlabeled, 40, tmp_path / "s.csv", **settings)
    asked = pd.read_csv(tmp_path / "s.csv")
    asked["label"] = table.label[asked.id - 1].to_numpy()
    model = mixmatch_jax.fit([unlabeled, asked], **settings)
    assert model.predict(table) == list(table.label) and model.accuracy > 0.9
    with pytest.raises(UserError, match="other content"):
        mixmatch_jax.fit([unlabeled[::-1], asked], **settings)
    assert mixmatch_jax.fit(table[:60], feature_columns="brand", sentence_column="").accuracy > 0.9
    model.save(tmp_path / "model")
    for rows, seen in ((table[120:], 0), (table[:120], 40)):
        scores = mixmatch_jax.evaluate_table(tmp_path / "model", rows)
        assert (scores["trained_on"], scores["related_to_training"]) == (seen, seen)
