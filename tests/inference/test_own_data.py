"""From a table and pictures to predictions, by the commands."""

import csv
import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
import transformers

from mixmatch_jax.cli.main import run
from mixmatch_jax.config import DataConfig, OptimizerConfig, TrainConfig
from mixmatch_jax.data.prepare import prepare
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.store import open_store
from mixmatch_jax.errors import UserError
from mixmatch_jax.inference.batched import predict_examples
from mixmatch_jax.inference.evaluation import evaluate
from mixmatch_jax.inference.prediction import predict
from mixmatch_jax.training.finetuning import train
from mixmatch_jax.training.starting_point import starting_model
from mixmatch_jax.weights.saved_model import load_model
from tests import photos, processes, pytorch_models, tiny


@pytest.fixture(scope="module")
def trained(vit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    flags = [f"--source={photos.color_table(folder)}", f"--output={folder}/store", "--grid=2"]
    assert run(["prepare", "--format=table", f"--extractor={vit[1]}", *flags]) == 0
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "which", "colour"]
    tokenizer = transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)})
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24}
    bert = transformers.BertModel(
        transformers.BertConfig(vocab_size=7, num_hidden_layers=1, **sizes)
    )
    for part in (tokenizer, bert):
        part.save_pretrained(folder / "bert")
    config = TrainConfig(
        method="supervised",
        from_bert=str(folder / "bert"),
        model=tiny.ARCHITECTURE,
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
    assert header == ["id", "sentence", "image0", "prediction", "p(=blue)", "p(green)", "p(red)"]
    assert [row[3] for row in rows] == ["red", "green", "'=blue"] * 20
    found = [rows[int(example.id) - 1][4:] for example in dev]
    np.testing.assert_allclose(np.array(found, float), wanted, atol=1e-5)

    monkeypatch.chdir(trained)
    image = f"{int(dev[0].id) - 1}.png"
    assert run([*command, f"--sentence={dev[0].sentence}", f"--images={image}"]) == 0
    printed = json.loads(capsys.readouterr().out)["probabilities"]
    np.testing.assert_allclose(list(printed.values()), wanted[0], atol=1e-5)
    assert run([*command, f"--table={trained}/table.csv", "--output=table.csv"]) == 1
    with pytest.raises(UserError, match=r"takes 1 image\(s\) with a sentence, and got 2"):
        predict("run", "A dog.", [image, image])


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


def test_a_table_with_fewer_classes_and_its_page_of_mistakes(trained, vit, tmp_path):
    sentence = "<b>Which</b> colour is it?"
    rows = [[f'=1+{n}"><script>', sentence, trained / f"{n}.png", "red", "test"] for n in range(3)]
    header = ["id", "sentence", "image", "label", "split"]
    table = photos.write_csv(tmp_path / "test.csv", [header, *rows])
    prepare("table", table, tmp_path / "store", Options(extractor=str(vit[1]), grid=2))
    files = {"output": tmp_path / "out.csv", "mistakes": tmp_path / "page.html"}
    scores = evaluate(trained / "run", tmp_path / "store", "test", **files)
    assert scores["confusion"]["red"] == {"=blue": 1, "green": 1, "red": 1}
    assert scores["classes"]["red"] == {"examples": 3, "precision": 1, "recall": 1 / 3}
    assert scores["classes"]["green"] == {"examples": 0, "precision": 0, "recall": None}
    assert files["output"].read_text().startswith("\"'=1+0")

    tags, parser, page = [], HTMLParser(), files["mistakes"].read_text()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    assert "script" not in dict(tags) and "&lt;b&gt;Which" in page
    assert [each["src"][:15] for tag, each in tags if tag == "img"] == ["data:image/jpeg"] * 2
    first, second = map(float, re.findall(r"\(([\d.]+)%\)", page))
    assert first >= second


def test_the_docs_example_of_ones_own_model():
    (code,) = re.findall(
        r"(?s)```python\n(.*?)```", (processes.ROOT / "docs/python.md").read_text()
    )
    assert len(code.splitlines()) < 30
    scope = {}
    exec(code, scope)
    assert scope["accuracy"] > 0.9
