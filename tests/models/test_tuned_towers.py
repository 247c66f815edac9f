"""Gradients through both towers, against transformers'."""

import dataclasses

import jax
import numpy as np
import pytest
import torch
import transformers

from mixmatch_jax.data.batching.loaders import TowerLoader
from mixmatch_jax.data.features.rows import Rows
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.models.blueprint import Blueprint
from mixmatch_jax.models.config import Architecture, Compute, ModelConfig
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.models.tuned_towers import TunedTowers
from mixmatch_jax.task import Task
from mixmatch_jax.weights.saved_model import SavedModel
from mixmatch_jax.weights.towers import load_picture_tower, load_text_tower
from tests import photos, pytorch_models

SENTENCES = ["two dog", "the cat sits on grass"]
PICTURES = [photos.picture(), photos.picture((200, 30, 90), seed=1)]
PAIRS = {
    "Bit": (pytorch_models.small_dinov2, pytorch_models.small_text_tower),
    "Siglip": (pytorch_models.small_siglip, pytorch_models.small_siglip),
    "CLIP": (pytorch_models.small_clip, pytorch_models.small_clip),
}


def loss(picture_vectors, cells, text_vectors, words, asarray):
    """A fixed random sum of everything that the towers give."""
    random = np.random.default_rng(0)
    parts = picture_vectors, cells, text_vectors, words
    return sum((each * asarray(random.normal(0, 0.1, each.shape))).sum() for each in parts)


def weights_in(folders):
    towers = load_picture_tower(str(folders[0])), load_text_tower(str(folders[1]))
    sides = zip(("picture", "text"), towers, strict=True)
    return towers, {f"{s}/{k}": v for s, tower in sides for k, v in tower.model.weights.items()}


def our_gradients(folders, layers):
    (picture, text), weights = weights_in(folders)
    config = ModelConfig(
        Architecture(backbone="two_towers", tuned_picture_layers=layers, tuned_text_layers=layers),
        vocab_size=0,
        feature_size=12,
        task=Task(("a", "b"), 1, ordered=True),
        extractor=Extractor("", grid=4, whole_picture=True),
        tuned_picture=dataclasses.asdict(picture.config),
        tuned_text=dataclasses.asdict(text.config),
    )
    rows = Rows("ab", SENTENCES, [("a",), ("b",)], dict(zip("ab", PICTURES, strict=True)))
    loader = TowerLoader(rows, SavedModel(config, {}, text.model.tokenizer), Towers())
    inputs = loader.inputs(np.arange(2), 32)
    blueprint = Blueprint(TunedTowers(config, Compute()))

    def of_weights(weights):
        found = blueprint.bind(weights)(inputs)
        vectors = found.vectors[:, : picture.config.projection_width or 12], found.vectors[:, 12:]
        words = found.words * inputs.word_mask[..., None]
        return loss(vectors[0], found.pictures[:, 0, 1:], vectors[1], words, np.float32)

    return jax.jit(jax.grad(of_weights))(weights), blueprint


def their_gradients(models, folders, kind):
    """They replace the checkpoints' weights, and so come back under our names."""
    processor = getattr(transformers, f"{kind}ImageProcessorPil").from_pretrained(folders[0])
    pixels = processor(PICTURES, return_tensors="pt")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folders[1])
    ids = tokenizer(SENTENCES, padding="max_length", max_length=32, return_tensors="pt")
    mask = torch.arange(32) < torch.tensor([[len(x)] for x in tokenizer(SENTENCES).input_ids])
    seen = getattr(models[0], "get_image_features", models[0])(**pixels)
    ids = {"input_ids": ids.input_ids} if kind == "Siglip" else ids
    read = getattr(models[1], "get_text_features", models[1])(**ids)
    words = read.last_hidden_state * mask[..., None]
    pooled = words.sum(1) / mask.sum(1, keepdim=True) if kind == "Bit" else read.pooler_output
    cells = seen.last_hidden_state[:, -16:]
    loss(seen.pooler_output, cells, pooled, words, torch.tensor).backward()
    for model, folder in zip(models, folders, strict=True):
        for parameter in model.parameters():
            parameter.data = 0 * parameter if parameter.grad is None else parameter.grad
        model.save_pretrained(folder)
    return weights_in(folders)[1]


@pytest.mark.parametrize(
    ("kind", "layers"),
    [
        ("Bit", -1),
        ("Siglip", 1),
        pytest.param("Siglip", -1, marks=pytest.mark.slow),
        pytest.param("CLIP", -1, marks=pytest.mark.slow),
    ],
)
def test_gradients_match_transformers(tmp_path, kind, layers):
    folders = tmp_path / "picture", tmp_path / "text"
    models = [make(folder) for make, folder in zip(PAIRS[kind], folders, strict=True)]
    ours, blueprint = our_gradients(folders, layers)
    theirs = their_gradients(models, folders, kind)
    # We tune DINOv2's positions after resizing them, and have biases where CLIP has none.
    unlike = {
        "Bit": ["picture/positions/table"],
        "CLIP": ["picture/patches/bias", "picture/projection/bias", "text/projection/bias"],
    }
    trained = [name for name in ours if blueprint.trains(name)]
    compared = [name for name in trained if name not in unlike.get(kind, ())]
    worst = max(np.abs(ours[name] - theirs[name]).max() for name in compared)
    print("difference:", worst)
    assert worst < 1e-4 < np.median([np.abs(theirs[name]).max() for name in compared]) / 100
    frozen = ours.keys() - trained
    assert not any(ours[name].any() for name in frozen)
    below_the_top = ("/layers/0/", "/positions/", "/patches/", "/words/")
    assert frozen == {n for n in ours if layers > 0 and any(p in n for p in below_the_top)}
