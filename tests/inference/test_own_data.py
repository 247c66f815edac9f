"""From a table and pictures to predictions, by the commands."""

import csv
import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest

import mixmatch_jax
from mixmatch_jax.cli.main import run
from mixmatch_jax.config import DataConfig, OptimizerConfig, TrainConfig
from mixmatch_jax.data.prepare import prepare
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.store import open_store
from mixmatch_jax.errors import UserError
from mixmatch_jax.inference.evaluation import evaluate
from mixmatch_jax.inference.prediction import predict, predict_table
from mixmatch_jax.inference.predictor import predict_examples
from mixmatch_jax.models.config import Architecture
from mixmatch_jax.training.finetuning import train
from mixmatch_jax.training.starting_point import starting_model
from mixmatch_jax.weights.saved_model import load_model
from tests import photos, pytorch_models, tiny


@pytest.fixture(scope="module")
def trained(vit, text_tower, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    flags = [f"--source={photos.color_table(folder)}", f"--output={folder}/store", "--grid=2"]
    assert run(["prepare", "--format=table", f"--extractor={vit[1]}", *flags]) == 0
    config = TrainConfig(
        method="supervised",
        from_bert=str(text_tower),
        model=Architecture(language_layers=0, object_layers=0, cross_layers=1),
        data=DataConfig(str(folder / "store")),
        steps=200,
        batch_size=8,
        optimizer=OptimizerConfig(3e-3),
    )
    assert train(config, folder / "run")["dev"]["accuracy"] == 1
    return folder


def test_predict_on_raw_files_agrees_with_evaluate_on_the_store(trained, capsys, monkeypatch):
    dataset = open_store(trained / "store")
    dev = dataset.split("dev")
    wanted = predict_examples(load_model(trained / "run"), dataset, dev)
    command = ["predict", f"--model={trained}/run"]
    assert run([*command, f"--table={trained}/table.csv", f"--output={trained}/out.csv"]) == 0
    with open(trained / "out.csv", encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file)
    assert header[:4] == ["id", "sentence", "image0", "prediction"]
    assert header[4:] == ["p(=blue)", "p(green)", "p(red)", "confidence", "review"]
    assert [row[3] for row in rows] == ["red", "green", "'=blue"] * 20
    found = [rows[int(example.id) - 1][4:7] for example in dev]
    np.testing.assert_allclose(np.array(found, float), wanted, atol=1e-5)

    monkeypatch.chdir(trained)
    image = f"{int(dev[0].id) - 1}.png"
    assert run([*command, f"--sentence={dev[0].sentence}", f"--images={image}"]) == 0
    printed = json.loads(capsys.readouterr().out)["probabilities"]
    np.testing.assert_allclose(list(printed.values()), wanted[0], atol=1e-5)
    assert run([*command, f"--table={trained}/table.csv", "--output=table.csv"]) == 1
    with pytest.raises(UserError, match=r"takes 1 image\(s\) with a sentence, and got 2"):
        predict("run", "A dog.", [image, image])


def test_a_sentence_that_is_too_long_is_named_excused_or_cut(trained, tmp_path, capsys):
    rows = [["sentence", "image"], ["red", trained / "0.png"], ["it " * 40, trained / "1.png"]]
    table = photos.write_csv(tmp_path / "table.csv", rows)

    def predicted(*flags):
        status = run(["predict", f"--model={trained}/run", f"--table={table}", *flags])
        printed = capsys.readouterr()
        return printed.err if status else list(csv.DictReader(printed.out.splitlines()))

    assert "[line 3] the model reads at most 32 tokens" in predicted()
    assert [bool(row["prediction"]) for row in predicted("--drop_missing")] == [True, False]
    cut = predict(trained / "run", "it " * 6, [trained / "1.png"]).probabilities["red"]
    assert float(predicted("--max_tokens=8")[1]["p(red)"]) == pytest.approx(cut, abs=1e-5)


def test_a_model_on_precomputed_features_takes_those_and_no_pictures(store, tmp_path):
    train(tiny.config(store, method="supervised", eval_every=2), tmp_path / "run")
    dataset = open_store(store)
    examples = dataset.split("dev")[:3]
    wanted = predict_examples(load_model(tmp_path / "run"), dataset, examples)
    rows = [["sentence", "image0", "image1"], *([e.sentence, *e.images] for e in examples)]
    table = photos.write_csv(tmp_path / "table.csv", rows)
    found = predict_table(tmp_path / "run", table, Options(features=store.parent / "source"))
    np.testing.assert_allclose([list(e.probabilities.values()) for e in found], wanted, atol=1e-5)

    model, files = mixmatch_jax.load(tmp_path / "run"), [tmp_path / f"{i}.npz" for i in "01"]
    for file, image in zip(files, examples[0].images, strict=True):
        regions = dataset.images.read(np.array(dataset.image_rows[image]))
        np.savez(file, features=regions.features, boxes=regions.boxes)
    found = model.predict_proba(examples[0].sentence, files)
    np.testing.assert_allclose(found, wanted[:1], atol=1e-5)
    with pytest.raises(UserError, match="reads precomputed features from 'faster-rcnn'"):
        model.predict("A dog.", [photos.picture()] * 2)


def test_features_of_another_extractor_are_refused_with_the_remedy(trained, tmp_path):
    pytorch_models.small_vit(tmp_path / "other", seed=1)
    options = Options(extractor=str(tmp_path / "other"), grid=2)
    prepare("table", trained / "table.csv", tmp_path / "store", options)
    with pytest.raises(UserError, match=r"12 features per region from .* has 12 from .*other"):
        evaluate(trained / "run", tmp_path / "store")
    dataset, start = open_store(tmp_path / "store"), str(trained / "run")
    with pytest.raises(UserError, match="new_projection"):
        starting_model(TrainConfig(init_from=start), dataset, None)
    model = starting_model(TrainConfig(init_from=start, new_projection=True), dataset, None)
    assert model.config.extractor == dataset.extractor
    dropped = load_model(start).weights.keys() - model.weights.keys()
    assert {name.split("/")[2] for name in dropped} == {"features", "feature_norm"}


def test_a_table_with_other_classes_and_its_page_of_mistakes(trained, vit, tmp_path):
    sentence = "<b>Which</b> colour is it?"
    rows = [[f'=1+{n}"><script>', sentence, trained / f"{n}.png", "red", "test"] for n in range(3)]
    rows.append(["new", sentence, trained / "3.png", "mauve", "test"])
    header = ["id", "sentence", "image", "label", "split"]
    table = photos.write_csv(tmp_path / "test.csv", [header, *rows])
    prepare("table", table, tmp_path / "store", Options(extractor=str(vit[1]), grid=2))
    files = {"output": tmp_path / "out.csv", "mistakes": tmp_path / "page.html"}
    scores = evaluate(trained / "run", tmp_path / "store", "test", **files)
    assert scores["confusion"]["red"] == {"=blue": 1, "green": 1, "red": 1, "mauve": 0}
    assert (scores["accuracy"], scores["unknown_classes"]) == (1 / 4, ["mauve"])
    assert scores["classes"]["red"] == {"examples": 3, "precision": 1 / 2, "recall": 1 / 3}
    assert scores["classes"]["green"] == {"examples": 0, "precision": 0, "recall": None}
    assert files["output"].read_text().startswith("\"'=1+0")

    tags, parser, page = [], HTMLParser(), files["mistakes"].read_text()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    assert "script" not in dict(tags) and "&lt;b&gt;Which" in page
    assert [each["src"][:15] for tag, each in tags if tag == "img"] == ["data:image/jpeg"] * 3
    first, second, third = map(float, re.findall(r"\(([\d.]+)%\)", page))
    assert first >= second >= third
