"""The backbone blip, from a table to predictions on raw rows, with a tiny random BLIP."""

import dataclasses
import json
import shutil
import signal

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mixmatch_jax
from mixmatch_jax import methods
from mixmatch_jax.backbones import backbone_of
from mixmatch_jax.cli.main import run as run_command
from mixmatch_jax.config.overrides import overridden
from mixmatch_jax.configs import blip as blip_config
from mixmatch_jax.data.features.cache import VectorCache
from mixmatch_jax.data.features.rows import Rows
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.data.prepare import prepare
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.store import open_store
from mixmatch_jax.errors import UserError
from mixmatch_jax.inference.predictor import loader_for, predict_examples
from mixmatch_jax.models.config import Compute, Question
from mixmatch_jax.models.interface import features_of
from mixmatch_jax.models.towers.picture import PictureTower
from mixmatch_jax.training.finetuning import train
from mixmatch_jax.training.metrics_log import read_rows
from mixmatch_jax.training.starting_point import starting_classifier
from mixmatch_jax.weights.mapping import name_in
from mixmatch_jax.weights.saved_model import load_model
from tests import photos, processes, tiny
from tests.pod.runs import assert_identical

COLOURS = dict(zip(("red", "green"), photos.COLORS.values(), strict=False))


def table_of(folder, pictures):
    """Only the sentence and the last picture together give the answer."""
    rows = [["sentence", *(f"image{slot}" for slot in range(pictures)), "label", "split"]]
    for index in range(32):
        shown = list(COLOURS)[index % 2]
        photos.picture(COLOURS[shown], index).save(folder / f"{index}.png")
        names = [f"{index // 4 * 4}.png", f"{index}.png"][-pictures:]
        for asked in COLOURS:
            sentence = f"is the photo {asked}" + " ." * (index % 3) + "?"
            rows.append(
                [sentence, *names, ("no", "yes")[asked == shown], ("train", "dev")[index > 23]]
            )
    return photos.write_csv(folder / "table.csv", rows)


@pytest.fixture(scope="module")
def stores(blip, tmp_path_factory):
    """By the number of pictures in a row."""
    folders = {count: tmp_path_factory.mktemp("asked") for count in (1, 2)}
    for count, folder in folders.items():
        prepare("table", table_of(folder, count), folder / "store", Options(extractor=str(blip)))
    return {count: folder / "store" for count, folder in folders.items()}


def config(store, **settings):
    settings = {name.replace("__", "."): value for name, value in settings.items()}
    defaults = {"data.path": str(store), "model.cross_layers": 1, "steps": 2, "batch_size": 8}
    return overridden(blip_config.get_config(), defaults | {"log_every": 1} | settings)


def on_raw_rows(model, data, examples):
    pictures = [[data.pictures[name] for name in each.images] for each in examples]
    return model.predict_proba([each.sentence for each in examples], pictures)


def in_pytorch(blip, data, examples):
    """The model, and the question encoder's first state for each picture of each example."""
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    model = transformers.BlipForQuestionAnswering.from_pretrained(blip)
    processor, states = transformers.BlipProcessor.from_pretrained(blip), []
    for example in examples:
        ids = torch.tensor([processor.tokenizer(example.sentence).input_ids])
        ids[0, 0] = model.decoder_start_token_id + 1
        for name in example.images:
            pixels = processor(photos.Image.open(data.pictures[name]), return_tensors="pt")
            tokens = model.vision_model(pixels.pixel_values).last_hidden_state
            states.append(model.text_encoder(ids, encoder_hidden_states=tokens)[0][0, 0])
    return model, torch.stack(states).reshape(len(examples), -1)


@pytest.mark.parametrize(
    ("pictures", "layers", "rank", "picture_layers"), [(2, -1, 0, 0), (1, 2, 3, 0), (1, -1, 0, -1)]
)
def test_states_and_gradients_match_transformers(
    blip, stores, pictures, layers, rank, picture_layers
):
    data, towers = open_store(stores[pictures]), Towers()
    sizes = {"model.cross_layers": layers, "model.lora_rank": rank}
    sizes["model.tuned_picture_layers"] = picture_layers
    start = starting_classifier(overridden(config(stores[1]), sizes), data, towers)
    blueprint = backbone_of(start.config).blueprint(start.config, Compute())
    weights, examples = blueprint.initial_weights(0, start.weights), data.split("train")[:6]
    inputs = loader_for(start, examples, data, "", towers).inputs(np.arange(6), 16)
    model, theirs = in_pytorch(blip, data, examples)
    mix = np.random.default_rng(0).normal(size=theirs.shape).astype(np.float32)
    (theirs * theirs.new_tensor(mix)).sum().backward()

    def loss(weights):
        ours = features_of(blueprint.bind(weights), inputs)[:, 0, -mix.shape[1] :]
        return (ours * mix).sum(), ours

    gradients, ours = jax.jit(jax.grad(loss, has_aux=True))(weights)
    assert_allclose(ours, theirs.detach(), atol=1e-4)
    key_map = towers.cross_modal(str(blip))._model.key_map
    family, tensors = type(towers.cross_modal(str(blip))._model), {}
    for name, each in model.named_parameters():
        if each.grad is not None:
            tensors[name] = each.grad.numpy()
    tensors = family.picture_tower.adapt_tensors(tensors, None)
    worst, count = 0, 0
    for name, gradient in gradients.items():
        own = name.replace("fusion/cross/", "encoder/layers/").replace(
            "towers/picture/", "pictures/"
        )
        if not own.startswith(("encoder/layers/", "pictures/layers/")) or name.endswith("/down"):
            continue
        wanted = tensors[name_in(key_map, own.replace("/up", "/kernel"))].T
        if name.endswith("/up"):  # by the chain rule, as the update is down @ up
            wanted = weights[name.replace("/up", "/down")].T @ wanted
        if blueprint.trains(name):
            worst, count = max(worst, np.abs(gradient - wanted).max()), count + 1
    assert worst < 1e-4 and count == (20 if rank else 52) + (32 if picture_layers else 0)


def test_dropout_of_attention_scales_the_values_bias_too(stores):
    """A stand-in for dropout that doubles each chance must double the weighted sum of values."""
    start = starting_classifier(config(stores[1]), open_store(stores[1]), Towers())
    blueprint = backbone_of(start.config).blueprint(start.config, Compute())
    weights = blueprint.initial_weights(0, start.weights)
    weights["fusion/cross/0/cross/value/bias"] += 1
    [layer], width = blueprint.bind(weights).fusion.cross, start.config.architecture.width
    words, regions = (
        np.random.default_rng(0).normal(size=(2, 3, each)).astype("f")
        for each in (width, layer.cross.value.kernel.shape[0])
    )
    plain, doubled = (
        layer._attend(words, regions, np.zeros((2, 3), "f"), lambda x, by=by: by * x)
        for by in (1, 2)
    )
    assert_allclose(doubled, 2 * plain, atol=1e-5)


@pytest.mark.parametrize("pictures", [1, 2])
def test_it_starts_with_the_answers_of_fit(blip, stores, pictures, tmp_path):
    data, table = open_store(stores[pictures]), stores[pictures].with_name("table.csv")
    lines = table.read_text().splitlines()
    (train_only := table.with_name("train.csv")).write_text("\n".join(lines[:49]))
    sources = {"extractor": blip, "text_towers": [], "cross_modal": [blip], "precision": "float32"}
    fitted = mixmatch_jax.fit(train_only, tmp_path / "fit", **sources)
    assert (
        train(config(stores[pictures], optimizer__learning_rate=0.0), tmp_path / "run")["best_step"]
        == 0
    )
    dev = data.split("dev")
    ours = predict_examples(load_model(tmp_path / "run"), data, dev)
    assert_allclose(ours, on_raw_rows(fitted, data, dev), atol=1e-3)
    assert ours[:, 0].std() > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(("pictures", "rank"), [(1, 0), (2, 4)])
def test_it_learns_what_the_frozen_model_cannot_and_predicts_from_raw_rows(
    stores, pictures, rank, tmp_path
):
    settings = {"steps": 400, "eval_every": 50, "dropout": 0.0, "model__cross_layers": 2}
    rate = 5e-3 if rank else 1e-3
    run = config(stores[pictures], optimizer__learning_rate=rate, model__lora_rank=rank, **settings)
    result, data = train(run, tmp_path / "run"), open_store(stores[pictures])
    assert result["dev"]["accuracy"] > 0.9 and result["best_step"]
    start, saved = starting_classifier(run, data, Towers()).weights, load_model(tmp_path / "run")
    changed = [name for name in start if (start[name] != saved.weights[name]).any()]
    assert len(start) == 52 and bool(changed) != bool(rank)

    dev, model = data.split("dev"), mixmatch_jax.load(tmp_path / "run")
    assert_allclose(on_raw_rows(model, data, dev), predict_examples(saved, data, dev), atol=1e-4)
    model.save(tmp_path / "alone", standalone=True)
    assert_allclose(
        on_raw_rows(mixmatch_jax.load(tmp_path / "alone"), data, dev[:1]),
        on_raw_rows(model, data, dev[:1]),
        atol=1e-5,
    )
    picture = [data.pictures[name] for name in dev[0].images]
    assert np.isfinite(model.predict_proba([None, dev[0].sentence], [picture, None])).all()


@pytest.mark.slow
def test_a_run_of_all_layers_can_be_continued(stores, tmp_path):
    train(config(stores[1], model__cross_layers=-1), tmp_path / "first")
    again = config(stores[1], model__cross_layers=-1, init_from=str(tmp_path / "first"))
    assert starting_classifier(again, open_store(stores[1]), Towers()).config.tuned_cross


@pytest.mark.slow
def test_pseudo_labels_are_guessed_with_the_frozen_head(stores, tmp_path):
    """With a rate of 0, only that head has any confidence, and FixMatch reads it."""

    def confidence(method):
        settings = {f"methods__{method}__weak_noise": 0.0, "optimizer__learning_rate": 0.0}
        train(config(stores[1], method=method, steps=1, **settings), tmp_path / method)
        return read_rows(tmp_path / method)[-1]["guess_confidence"]

    assert confidence("pseudo_label") == pytest.approx(wanted := confidence("fixmatch"), abs=1e-5)
    assert wanted > 0.501


@pytest.mark.slow
def test_a_run_encodes_no_picture_and_needs_no_picture_file(blip, tmp_path, monkeypatch):
    (tmp_path / "files").mkdir()
    options = Options(extractor=str(blip), grid=2, views=1)
    prepare("table", table_of(tmp_path / "files", 1), tmp_path / "store", options)
    shutil.rmtree(tmp_path / "files")
    monkeypatch.delattr(PictureTower, "__call__")
    assert train(config(tmp_path / "store", method="fixmatch"), tmp_path / "run")["steps"] == 2


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "mixmatch", "methods.mixmatch.site": "embeddings"},
        *(pytest.param({"method": name}, marks=pytest.mark.slow) for name in methods.NAMES),
    ],
    ids=lambda settings: "-".join(settings.values()),
)
def test_every_method_trains_it(stores, settings, tmp_path):
    data = open_store(stores[2])
    data = tiny.edited(data, "train", lambda each: {"statement": each.sentence})
    run = overridden(config(stores[2], data__labeled_fraction=0.5, steps=3), settings)
    train(run, tmp_path, data)
    assert all(np.isfinite(row["loss"]) and row["gradient_norm"] for row in tiny.metrics(tmp_path))


def test_init_from_goes_on_from_the_tuned_layers(stores, tmp_path):
    data = open_store(stores[1])
    data = dataclasses.replace(data, splits={"train": data.splits["train"]})
    train(config(stores[1], optimizer__learning_rate=0.01, steps=4), tmp_path / "first", data)
    again = config(stores[1], optimizer__learning_rate=0.0, init_from=str(tmp_path / "first"))
    train(again, tmp_path / "second", data)
    jax.tree.map(
        assert_array_equal, *(load_model(tmp_path / n).weights for n in ("first", "second"))
    )


@pytest.mark.slow
def test_the_recipe_for_nlvr2_runs_on_stand_in_pictures(blip, tmp_path, capsys):
    for split in ("train", "dev", "test1"):
        rows = [
            {
                "identifier": f"{split}-{index}-0-0",
                "sentence": f"the right photo is {list(COLOURS)[index // 2 % 2]} {split} {index}",
                "label": str(index % 2 == 0),
            }
            for index in range(20)
        ]
        (tmp_path / f"{split}.json").write_text("\n".join(map(json.dumps, rows)))
        for index, slot in np.ndindex(20, 2):
            picture = photos.picture(COLOURS["red"], len(split) * 100 + 2 * index + slot)
            picture.save(tmp_path / f"{split}-{index}-0-img{slot}.png")
    page = (processes.ROOT / "docs/training.md").read_text().split("## NLVR2")[1]
    script = page.split("```text\n")[1].split("```")[0].replace("\\\n", "")
    places = {"data/corpora/nlvr2/data": tmp_path, "photographs": tmp_path}
    places |= {
        "Salesforce/blip-vqa-base": blip,
        "data/": f"{tmp_path}/s/",
        "runs/": f"{tmp_path}/r/",
    }
    for old, new in places.items():
        script = script.replace(f"={old}", f"={new}")
    for line in script.splitlines():
        capsys.readouterr()
        assert run_command(line.split()[1:]) == 0
    assert "consistency" in capsys.readouterr().out


def test_mistakes_are_refused(stores, store, tmp_path):
    for settings, message in (
        ({"data.path": str(store)}, "prepare it with --extractor=Salesforce/blip-vqa-base"),
        ({"model.cross_layers": 3}, "has 2; use at most that"),
        ({"model.cross_layers": 0, "model.lora_rank": 2}, "lora_rank is 2, which has no effect"),
        ({"model.backbone": "two_towers", "model.lora_rank": 2}, "lora_rank is 2, which has no"),
        ({"model.fusion": "lxmert"}, "as the backbone is blip"),
    ):
        with pytest.raises(UserError, match=message):
            train(overridden(config(stores[1]), settings), tmp_path)


def test_a_picture_tower_whose_stored_tokens_are_read_cannot_be_tuned(blip, stores, tmp_path):
    towers = {"model__backbone": "two_towers", "model__cross_layers": 0}
    train(config(stores[1], **towers, text_towers=str(blip)), tmp_path / "frozen")
    tuned = {"init_from": str(tmp_path / "frozen"), "model__tuned_picture_layers": 1}
    with pytest.raises(UserError, match="reads the frozen picture tower's tokens"):
        train(config(stores[1], **towers, **tuned), tmp_path / "tuned")


def lora_command(store, workdir):
    flags = {"data.path": store, "data.labeled_fraction": 0.5, "method": "mixmatch", "steps": 60}
    flags |= {"model.cross_layers": 2, "model.lora_rank": 2, "optimizer.learning_rate": 1e-3}
    flags |= {"log_every": 1, "eval_every": 20, "checkpoint_every": 5}
    return ["train", "--config=blip", f"--workdir={workdir}"] + [
        f"--config.{name}={value}" for name, value in flags.items()
    ]


@pytest.fixture(scope="module")
def unbroken(stores, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    processes.finish("mixmatch_jax", lora_command(stores[2], folder / "run"), logs=folder)
    return folder / "run"


@pytest.mark.slow
def test_a_killed_lora_run_resumes_bit_for_bit(stores, unbroken, tmp_path):
    command = lora_command(stores[2], tmp_path / "run")
    with processes.started("mixmatch_jax", command, logs=tmp_path) as [process]:
        processes.wait_until(lambda: processes.logged_steps(tmp_path / "run") > 22)
        process.send_signal(signal.SIGKILL)
    assert not (tmp_path / "run/result.json").exists()
    processes.finish("mixmatch_jax", command, logs=tmp_path)
    assert "Resuming at step" in (tmp_path / "host-0.log").read_text()
    assert_identical(tmp_path / "run", unbroken)


@pytest.mark.slow
def test_two_hosts_match_one_device(stores, unbroken, tmp_path):
    command = [*lora_command(stores[2], tmp_path / "run"), "--config.shard_state"]
    processes.finish("mixmatch_jax", command, logs=tmp_path, hosts=2, devices=2)
    ours, wanted = ([row["loss"] for row in tiny.metrics(f)] for f in (tmp_path / "run", unbroken))
    assert_allclose(ours, wanted, atol=1e-4)
    results = (json.loads((f / "result.json").read_text()) for f in (tmp_path / "run", unbroken))
    assert next(results) == next(results)


def test_results_from_a_rounded_store_are_cached_apart(stores, blip, tmp_path):
    options = Options(extractor=str(blip), precision="bfloat16")
    prepare("table", stores[1].parent / "table.csv", tmp_path / "rounded", options)

    def states(store, towers):
        data, encoder = open_store(store), towers.cross_modal(str(blip))
        question = Question("{sentence}", grid=data.extractor.grid)
        return encoder.read(Rows.of_store(data.split("dev"), data), question, towers.cache)

    towers = Towers(cache=VectorCache(tmp_path / "cache"))
    rounded, exact = states(tmp_path / "rounded", towers), states(stores[1], towers)
    assert_array_equal(exact, states(stores[1], Towers(cache=None)))
    assert (exact != rounded).any()
