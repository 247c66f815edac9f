"""Each tower against transformers, from raw pictures and text."""

import dataclasses
import json
import shutil
import zipfile

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from mixmatch_jax.data.encoders import PictureEncoder, TextEncoder
from mixmatch_jax.data.features.cache import VectorCache
from mixmatch_jax.errors import UserError
from mixmatch_jax.weights import hub
from tests import photos, pytorch_models

SIGLIP = "google/siglip-base-patch16-224"
SENTENCES = [
    "Two dogs sit on grass.",
    "Un café crème à Zürich, s'il vous plaît",
    "一只狗坐在草地上",
    "a dog 🐕 and 👩‍👩‍👧 <3",
    "- Black/White  T-Shirt (2 pcs), 100% ＣＯＴＴＯＮ",
    "the cat " * 300,
]


def real(name):
    return pytest.param(name, marks=pytest.mark.slow)


PICTURE_TOWERS = [
    *(pytorch_models.small_siglip, pytorch_models.small_clip),
    *(pytorch_models.small_dinov2, pytorch_models.small_vit),
    *(real(SIGLIP), real("facebook/dinov2-small")),
]
TEXT_TOWERS = [
    *(pytorch_models.small_siglip, pytorch_models.small_clip),
    *(pytorch_models.small_text_tower, pytorch_models.small_xlm_roberta),
    *(pytorch_models.small_mpnet, real("sentence-transformers/all-mpnet-base-v2")),
    *(real(SIGLIP), real("FacebookAI/roberta-base")),
    real("sentence-transformers/all-MiniLM-L6-v2"),
    real("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"),
]


def opened(tower, folder):
    """Its name, transformers' model, and the tolerance."""
    if isinstance(tower, str):
        return tower, transformers.AutoModel.from_pretrained(tower), 1e-3
    return str(folder), tower(folder), 1e-4


def assert_close(ours, theirs, tolerance):
    difference = np.abs(np.asarray(ours) - np.asarray(theirs)).max()
    print("difference:", difference)
    assert difference < tolerance


@pytest.mark.parametrize("tower", PICTURE_TOWERS)
@torch.no_grad()
def test_a_picture_tower_matches_transformers(tower, tmp_path, request):
    name, theirs, tolerance = opened(tower, tmp_path)
    files = [tmp_path / f"{index}.png" for index in range(2)]
    photos.picture().resize((333, 250)).save(files[0])
    photos.picture((200, 30, 90), seed=1).resize((41, 90)).save(files[1])
    if name == SIGLIP:
        # On flat pictures a few of its tokens magnify float32's rounding past the tolerance, in
        # transformers as well (docs/models.md). Photographs of rooms have no such tokens.
        with zipfile.ZipFile(request.getfixturevalue("shared") / "data/tables/rooms.zip") as rooms:
            photograph = Image.open(rooms.open("rooms/images/image1.jpg"))
            photograph.save(files[0])
            photograph.crop((100, 0, 220, 200)).save(files[1])
    encoder = PictureEncoder(name, grid=0)
    kind = {"dinov2": "Bit", "vit": "ViT", "clip": "CLIP", "siglip": "Siglip"}
    processor = getattr(transformers, f"{kind[theirs.config.model_type]}ImageProcessorPil")
    inputs = processor.from_pretrained(name)(list(map(Image.open, files)), return_tensors="pt")
    wanted = getattr(theirs, "get_image_features", theirs)(**inputs)
    is_vit = theirs.config.model_type == "vit"  # whose pooler is not pre-trained
    pooled = wanted.last_hidden_state[:, 0] if is_vit else wanted.pooler_output
    ours = encoder(files)
    assert_close(ours.tokens, wanted.last_hidden_state, tolerance)
    assert_close(ours.pooled, pooled, tolerance)
    assert encoder.width == pooled.shape[1]


@pytest.mark.parametrize("tower", TEXT_TOWERS)
@torch.no_grad()
def test_a_text_tower_matches_transformers(tower, tmp_path):
    name, theirs, tolerance = opened(tower, tmp_path)
    encoder, tokenizer = TextEncoder(name), transformers.AutoTokenizer.from_pretrained(name)
    limits = {"all-MiniLM-L6-v2": 256, "all-mpnet-base-v2": 384, "roberta-base": 512}
    limits |= {"siglip-base-patch16-224": 64, "paraphrase-multilingual-MiniLM-L12-v2": 128}
    limit = limits.get(name.split("/")[-1], 32)
    cut = {"truncation": True, "max_length": limit}
    assert [encoder.token_ids(each) for each in SENTENCES] == tokenizer(SENTENCES, **cut).input_ids

    inputs = tokenizer(SENTENCES, padding="max_length", return_tensors="pt", **cut)
    if theirs.config.model_type == "siglip":
        inputs = {"input_ids": inputs.input_ids}
    wanted = getattr(theirs, "get_text_features", theirs)(**inputs)
    mask = inputs.get("attention_mask", torch.ones_like(inputs["input_ids"]))[..., None]
    pooled = wanted.pooler_output
    if not hasattr(theirs, "get_text_features"):
        pooled = (wanted.last_hidden_state * mask).sum(1) / mask.sum(1)
    if "/all-" in name:
        pooled = torch.nn.functional.normalize(pooled)
    tokens = encoder(SENTENCES).tokens * mask.numpy()
    assert_close(tokens, wanted.last_hidden_state * mask, tolerance)
    assert_close(encoder.vectors(SENTENCES), pooled, tolerance)


def edit_json(path, **changes):
    path.parent.mkdir(exist_ok=True)
    content = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(content | changes))


def with_modules(text_tower, folder, *kinds):
    shutil.copytree(text_tower, folder, dirs_exist_ok=True)
    modules = [{"type": f"sentence_transformers.models.{kind}", "path": kind} for kind in kinds]
    (folder / "modules.json").write_text(json.dumps(modules))
    return str(folder)


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda t: t[0]),
        ({"pooling_mode": "max"}, lambda t: t.max(0)),
    ],
)
def test_the_pooling_of_sentence_transformers_is_followed(text_tower, tmp_path, pooling, pool):
    name = with_modules(text_tower, tmp_path, "Transformer", "Pooling", "Normalize")
    edit_json(tmp_path / "Pooling/config.json", **pooling)
    edit_json(tmp_path / "sentence_bert_config.json", max_seq_length=4)
    wanted = pool(np.asarray(TextEncoder(str(text_tower))(["a dog"]).tokens)[0, :4])
    found = TextEncoder(name).vectors(["a dog sits", ""])
    assert_allclose(found, [wanted / np.linalg.norm(wanted), 0 * wanted], atol=1e-6)


def test_other_families_are_refused_before_their_weights_are_fetched(
    text_tower, tmp_path, monkeypatch
):
    asked = []

    def download(name, allow_patterns, **_):
        asked.extend(allow_patterns)
        return tmp_path

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    edit_json(tmp_path / "config.json", model_type="resnet")
    for encoder in (PictureEncoder, TextEncoder):
        with pytest.raises(UserError, match=r"'resnet' model.*use one of siglip, clip"):
            encoder("some/model")
    with_modules(text_tower, tmp_path, "Transformer", "Dense")
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(UserError, match="has a Dense module"):
        TextEncoder("some/model")
    assert not [pattern for pattern in asked if pattern.endswith((".safetensors", ".bin"))]


def test_a_recorded_revision_is_loaded_without_the_network(vit, tmp_path, monkeypatch):
    snapshot = tmp_path / "models--some--vit/snapshots" / (revision := "a" * 40)
    shutil.copytree(vit[1], snapshot)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(hub, "_download", lambda *_: snapshot)
    recorded = PictureEncoder("some/vit", 2).extractor
    assert (recorded.name, recorded.revision) == ("some/vit", revision)
    monkeypatch.setattr(hub, "_download", None)
    assert PictureEncoder(recorded).extractor == recorded


@pytest.mark.parametrize(
    "change",
    [
        {"image_mean": [0, 0, 0]},
        {"image_std": [1, 1, 1]},
        {"rescale_factor": 1 / 128},
        {"resample": 0},
        {"do_normalize": False},
        {"size": {"height": 20, "width": 20}, "do_center_crop": True, "crop_size": 16},
    ],
)
def test_preprocessing_is_honoured_and_fingerprinted(vit, tmp_path, change):
    folder = shutil.copytree(vit[1], tmp_path / "vit")
    recorded = PictureEncoder(str(folder), 2).extractor
    edit_json(folder / "preprocessor_config.json", **change)
    with pytest.raises(UserError, match="that tower is now"):
        PictureEncoder(recorded)
    processor = transformers.ViTImageProcessorPil.from_pretrained(folder)
    with torch.no_grad():
        wanted = vit[0](**processor([photos.picture()], return_tensors="pt")).last_hidden_state
    assert_allclose(PictureEncoder(str(folder), 2)([photos.picture()]).tokens, wanted, atol=1e-4)


def test_a_model_of_the_first_release_keeps_the_preprocessing_that_it_had(vit, tmp_path):
    folder = shutil.copytree(vit[1], tmp_path / "vit")
    before = PictureEncoder(str(folder), 2)
    edit_json(folder / "preprocessor_config.json", size=32, rescale_factor=1)
    with pytest.raises(UserError, match="pictures of size 32, and its model takes 16"):
        PictureEncoder(str(folder), 2)
    after = PictureEncoder(dataclasses.replace(before.extractor, preprocessing=None))
    assert_array_equal(after([photos.picture()]).tokens, before([photos.picture()]).tokens)


@pytest.mark.parametrize(
    "damage",
    [
        lambda own, other: own[:20] + bytes(len(own) - 20),
        lambda own, other: bytes(len(own)),
        lambda own, other: own[:-4],
        lambda own, other: b"",
        lambda own, other: other,
    ],
)
def test_a_damaged_file_in_the_cache_is_computed_again(text_tower, tmp_path, damage):
    encoder, cache = TextEncoder(str(text_tower)), VectorCache(tmp_path)
    wanted = encoder.vectors(["a dog", "a cat"], cache)
    first, second = tmp_path.glob("*/*")
    whole = first.read_bytes()
    first.write_bytes(damage(whole, second.read_bytes()))
    assert_allclose(encoder.vectors(["a dog", "a cat"], cache), wanted, atol=1e-6)
    assert len(first.read_bytes()) == len(whole) and any(first.read_bytes()[20:])


def test_the_users_cache_drops_what_was_used_longest_ago(text_tower, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("mixmatch_jax.data.features.cache.USER_CACHE_BYTES", 2 * 4096)
    encoder, cache = TextEncoder(str(text_tower)), VectorCache()
    for sentence in ("dog", "cat", "dog", "cow"):
        encoder.vectors([sentence], cache)
    assert len(list(cache.folder.glob("*/*"))) == 2
    monkeypatch.setattr(encoder, "_tower", None)
    assert encoder.vectors(["dog", "cow"], cache).any(1).all()
