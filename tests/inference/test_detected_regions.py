"""A detector's regions, from raw files to predictions and the page of mistakes."""

import dataclasses
from html.parser import HTMLParser

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mixmatch_jax
from mixmatch_jax.config import DataConfig, PretrainConfig
from mixmatch_jax.data.dataset import NO_IMAGE, Example
from mixmatch_jax.data.prepare import prepare
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.datasets import load_dataset
from mixmatch_jax.inference.evaluation import evaluate, evaluate_table
from mixmatch_jax.inference.mistakes import PredictedExamples, mistakes_page, stored_outlines
from mixmatch_jax.inference.predictor import predict_examples
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.pretraining.run import pretrain
from mixmatch_jax.training.finetuning import train
from mixmatch_jax.weights.saved_model import load_model
from tests import photos, tiny


def elements(page, name):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tag == name and found.append(dict(attributes))
    parser.feed(page)
    return found


def card(images, pictures, *outlines):
    example = Example("row", "A sentence.", tuple(images), 0, "", "")
    answers = PredictedExamples([example], ("no", "yes"), [1], np.ones(1), pictures, *outlines)
    return mistakes_page(answers, "dev")


def test_objects_are_drawn_with_their_classes_and_grids_are_not(tmp_path):
    dataset = tiny.clusters()
    regions = dataset.images._make(
        [
            np.zeros((1, 4, 3)),
            np.array([[[0, 0, 1, 1], [0.1, 0.2, 0.5, 0.8], [0, 0, 0.5, 0.5], [0, 0, 0, 0]]]),
            np.array([[True, True, True, False]]),
            np.array([[-1, 1, -1, -1]]),
        ]
    )
    dataset = dataclasses.replace(dataset, images=regions, object_classes=("dog", "<script>"))
    photos.picture().save(tmp_path / "0.png")
    pictures = {"0": tmp_path / "0.png"}
    page = card("0", pictures, stored_outlines(dataset))
    assert elements(page, "rect") == [
        {"x": "10.0%", "y": "20.0%", "width": "40.0%", "height": "60.0%"}
    ]
    assert "&lt;script&gt;</text>" in page and elements(page, "svg")[0]["viewbox"] == "0 0 40 24"

    unnamed = dataclasses.replace(dataset, images=regions._replace(classes=None))
    assert len(elements(card("0", {}, stored_outlines(unnamed)), "rect")) == 1 + 3
    grid = dataclasses.replace(unnamed, extractor=Extractor("tower", grid=2))
    assert "<svg" not in card("0", pictures, stored_outlines(grid))


def test_of_many_pictures_four_are_shown(tmp_path):
    pictures = {str(n): tmp_path / f"{n}.png" for n in range(7)}
    for file in pictures.values():
        photos.picture().save(file)
    shown = elements(card([*pictures, NO_IMAGE], pictures), "img")
    assert [each["alt"] for each in shown] == ["0.png", "2.png", "4.png", "6.png"]


@pytest.mark.exhaustive
def test_a_model_on_detected_regions_takes_raw_files(tmp_path):
    pytest.importorskip("tests.detectors").small_detr(tmp_path / "detr")
    table, store, run = photos.color_table(tmp_path), tmp_path / "store", tmp_path / "run"
    prepare("table", table, store, Options(extractor=str(tmp_path / "detr"), objects=5))
    sizes = dataclasses.replace(tiny.ARCHITECTURE, object_layers=1, region_encoder="gat")
    settings = {"steps": 2, "model": sizes, "data": DataConfig(str(store)), "visual_words": 4}
    scores = pretrain(PretrainConfig(objective="masked", **settings), tmp_path / "start")["dev"]
    assert 0 < scores["object_loss"] < 2 and 0 < scores["region_loss"] < 2
    start = {"init_from": str(tmp_path / "start"), "method": "supervised"}
    train(tiny.config(store, model=sizes, steps=2, **start), run)

    dataset = load_dataset(store)
    examples = dataset.split("train")
    files = [dataset.pictures[each.images[0]] for each in examples]
    raw = mixmatch_jax.load(run).predict_proba([each.sentence for each in examples], files)
    assert_allclose(raw, predict_examples(load_model(run), dataset, examples, "auto"), atol=1e-5)

    evaluate(run, store, "train", mistakes=tmp_path / "stored.html")
    evaluate_table(run, table, mistakes=tmp_path / "raw.html")
    for name in ("stored.html", "raw.html"):
        assert elements((tmp_path / name).read_text(), "text")
