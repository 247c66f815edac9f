"""A checkpoint's own files decide its tokens, prompts and weights."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal

from mixmatch_jax.data.encoders import PictureEncoder, TextEncoder
from mixmatch_jax.data.features.cache import VectorCache
from mixmatch_jax.errors import UserError
from mixmatch_jax.training.finetuning import train
from mixmatch_jax.weights.from_pytorch import from_pytorch
from mixmatch_jax.weights.gpt2 import load_gpt2
from mixmatch_jax.weights.saved_model import load_model
from tests import photos, pytorch_models, tiny

SENTENCES = ["Red Dog", "the cat sits on grass"]
PROMPTED = {"prompts": {"query": "a photo of ", "other": "two "}, "default_prompt_name": "query"}


def edit(path, **changes):
    """Sets a JSON file's keys, and removes those that are given as `...`."""
    path.parent.mkdir(exist_ok=True)
    content = (json.loads(path.read_text()) if path.exists() else {}) | changes
    path.write_text(json.dumps({key: value for key, value in content.items() if value is not ...}))


def add_stray_weights(folder, name="model_old.safetensors"):
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    safetensors.numpy.save_file({key: 2 * each for key, each in tensors.items()}, folder / name)


def add_modules(folder, **pooling):
    kinds = "Transformer", "Pooling"
    modules = [{"type": f"sentence_transformers.models.{kind}", "path": kind} for kind in kinds]
    (folder / "modules.json").write_text(json.dumps(modules))
    edit(folder / "Pooling/config.json", **{"pooling_mode": "mean"} | pooling)


@pytest.fixture
def bert(text_tower, tmp_path):
    return shutil.copytree(text_tower, tmp_path / "bert")


@torch.no_grad()
def their_tokens(folder, sentence, **settings):
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(sentence, **settings)
    model = transformers.AutoModel.from_pretrained(folder)
    return model(torch.tensor([inputs.input_ids])).last_hidden_state[0].numpy()


@torch.no_grad()
def their_siglip(model, name, sentences, length):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    ids = tokenizer(sentences, padding="max_length", max_length=length, truncation=True).input_ids
    return model.get_text_features(torch.tensor(ids)).pooler_output.numpy()


@pytest.mark.parametrize("length", [32, 16])
def test_siglip_2_is_padded_cased_and_cut_as_its_tokenizer_says(tmp_path, length):
    model = pytorch_models.small_siglip2(tmp_path)
    edit(tmp_path / "tokenizer_config.json", model_max_length=length)
    wanted = their_siglip(model, tmp_path, SENTENCES, length)
    assert_allclose(TextEncoder(str(tmp_path)).vectors(SENTENCES), wanted, atol=1e-5)


@pytest.mark.slow
def test_the_real_siglip_2_matches_transformers():
    name, sentences = "google/siglip2-base-patch16-224", ["red cotton shirt", "ein hund 🐕"]
    found = TextEncoder(name).vectors(sentences)
    assert_allclose(found[0, :3], [0.371, -0.873, -0.601], atol=1e-3)
    wanted = their_siglip(transformers.AutoModel.from_pretrained(name), name, sentences, 64)
    print("difference:", np.abs(found - wanted).max())
    assert_allclose(found, wanted, atol=1e-3)


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({}, lambda tokens: tokens.mean(0)),
        # [CLS] and the prompt's three words are left out.
        ({"include_prompt": False}, lambda tokens: tokens[4:].mean(0)),
        ({"include_prompt": False, "pooling_mode": "max"}, lambda tokens: tokens[4:].max(0)),
    ],
)
def test_the_default_prompt_is_applied(bert, pooling, pool):
    add_modules(bert, **pooling)
    edit(bert / "config_sentence_transformers.json", **PROMPTED)
    wanted = [pool(their_tokens(bert, f"a photo of {each}")) for each in SENTENCES]
    assert_allclose(TextEncoder(str(bert)).vectors(SENTENCES), wanted, atol=1e-5)


def test_a_default_prompt_that_is_not_defined_is_refused(bert):
    edit(bert / "config_sentence_transformers.json", default_prompt_name="query")
    with pytest.raises(UserError, match="'query', which is not among its prompts"):
        TextEncoder(str(bert))


def test_a_vector_is_shortened_to_truncate_dim(bert):
    add_modules(bert)
    edit(bert / "config_sentence_transformers.json", truncate_dim=5)
    wanted = their_tokens(bert, "a dog").mean(0)[:5]
    assert_allclose(TextEncoder(str(bert)).vectors(["a dog"])[0], wanted, atol=1e-5)


@pytest.mark.parametrize(
    "change", [{"do_lower_case": False}, {"truncation_side": "left", "model_max_length": 4}]
)
def test_the_tokenizers_config_overrules_its_json(bert, change):
    edit(bert / "tokenizer_config.json", **change)
    theirs = transformers.AutoTokenizer.from_pretrained(bert)
    wanted = theirs("Red dog sits", truncation=True).input_ids
    assert TextEncoder(str(bert)).token_ids("Red dog sits") == wanted
    assert from_pytorch(bert).tokenizer.encode("Red dog").ids == theirs("Red dog").input_ids


def test_gpt2_gets_the_space_that_its_tokenizers_config_asks_for(small_gpt2, tmp_path):
    folder = shutil.copytree(small_gpt2[1], tmp_path / "gpt2")
    edit(folder / "tokenizer_config.json", add_prefix_space=True)
    wanted = transformers.AutoTokenizer.from_pretrained(folder)("dog").input_ids
    assert load_gpt2(folder).tokenizer.encode("dog").ids == wanted and len(wanted) == 4


def test_roberta_does_not_take_berts_padding_id(tmp_path):
    pytorch_models.small_xlm_roberta(tmp_path)
    edit(tmp_path / "config.json", pad_token_id=...)
    wanted = their_tokens(tmp_path, "a dog").mean(0)
    assert_allclose(TextEncoder(str(tmp_path)).vectors(["a dog"])[0], wanted, atol=1e-5)


@torch.no_grad()
def test_an_image_processor_has_the_defaults_of_its_own_class(tmp_path):
    model = pytorch_models.small_dinov2(tmp_path)
    settings = {"image_processor_type": "ViTImageProcessor", "size": 16}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    processor = transformers.ViTImageProcessorPil.from_pretrained(tmp_path)
    wanted = model(**processor([photos.picture()], return_tensors="pt")).pooler_output
    assert_allclose(PictureEncoder(str(tmp_path))([photos.picture()]).pooled, wanted, atol=1e-4)


def test_only_the_exact_name_or_the_index_gives_the_weights(bert, tmp_path):
    wanted = their_tokens(bert, "a dog").mean(0)
    converted = from_pytorch(bert).fingerprint()
    sharded = shutil.copytree(bert, tmp_path / "sharded", ignore=shutil.ignore_patterns("model.*"))
    transformers.AutoModel.from_pretrained(bert).save_pretrained(sharded, max_shard_size="5KB")
    add_stray_weights(bert)
    shutil.copy(bert / "model_old.safetensors", sharded)
    for folder in (bert, sharded):
        assert_allclose(TextEncoder(str(folder)).vectors(["a dog"])[0], wanted, atol=1e-5)
        assert from_pytorch(folder).fingerprint() == converted
    (shard := min(sharded.glob("model-*"))).unlink()
    with pytest.raises(UserError, match=f"lacks {shard.name}"):
        TextEncoder(str(sharded))
    (bert / "model.safetensors").unlink()
    with pytest.raises(UserError, match=r"holds no model\.safetensors"):
        TextEncoder(str(bert))


def as_release_0_2_read(fault, folder):
    """Makes a checkpoint say what release 0.2.0 took it to say. Returns how to undo that."""
    if fault == "padding":
        pytorch_models.small_siglip2(folder)
        edit(folder / "tokenizer_config.json", pad_token="<eos>", do_lower_case=True)
        return lambda: edit(folder / "tokenizer_config.json", pad_token="<pad>")
    pytorch_models.small_text_tower(folder)
    if fault == "prompt":
        return lambda: edit(folder / "config_sentence_transformers.json", **PROMPTED)

    def with_new_weights():
        add_stray_weights(folder, "new")
        (folder / "model.safetensors").rename(folder / "model_old.safetensors")
        (folder / "new").rename(folder / "model.safetensors")

    return with_new_weights


@pytest.mark.parametrize("fault", ["padding", "prompt", "stray weights"])
def test_a_record_of_release_0_2_keeps_its_vectors_and_shares_no_cache(fault, tmp_path):
    folder, cache = tmp_path / "tower", VectorCache(tmp_path / "cache")
    restore = as_release_0_2_read(fault, folder)
    then = TextEncoder(str(folder))
    learned = then.vectors(SENTENCES, cache)
    restore()
    assert_array_equal(TextEncoder(then.extractor).vectors(SENTENCES), learned)
    mended = TextEncoder(str(folder))
    assert np.abs(mended.vectors(SENTENCES, cache) - learned).max() > 0.01
    assert TextEncoder(mended.extractor).extractor == mended.extractor


def test_a_run_of_release_0_2_resumes_with_the_tower_that_it_began_with(tmp_path):
    restore = as_release_0_2_read("padding", tmp_path / "tower")
    data = tiny.clusters(sentence=lambda index: SENTENCES[index % 2])
    config = tiny.linear(text_towers=str(tmp_path / "tower"), checkpoint_every=5)
    train(config, tmp_path / "whole", data)
    tiny.interrupted(config, tmp_path / "run", data)
    restore()
    train(config, tmp_path / "run", data)
    resumed, whole = (load_model(tmp_path / name) for name in ("run", "whole"))
    assert (resumed.config, resumed.fingerprint()) == (whole.config, whole.fingerprint())


def test_a_picture_tower_of_release_0_2_keeps_its_stray_weights(vit, tmp_path):
    folder = shutil.copytree(vit[1], tmp_path / "vit")
    then = PictureEncoder(str(folder), 2).extractor
    add_stray_weights(folder, "new")
    (folder / "model.safetensors").rename(folder / "model_old.safetensors")
    (folder / "new").rename(folder / "model.safetensors")
    assert PictureEncoder(then).extractor == then != PictureEncoder(str(folder), 2).extractor


@pytest.mark.slow
def test_the_default_towers_keep_the_checksums_of_release_0_2():
    wanted = {
        "google/siglip-base-patch16-224": 0x65569F11,
        "sentence-transformers/all-MiniLM-L6-v2": 0x41FCAB50,
    }
    assert {name: TextEncoder(name).extractor.preprocessing for name in wanted} == wanted
