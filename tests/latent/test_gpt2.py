import itertools
import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers

from mixmatch_jax.batch import PADDING
from mixmatch_jax.cli.main import run
from mixmatch_jax.data.batching.packing import assign_to_rows, packed_row
from mixmatch_jax.errors import UserError
from mixmatch_jax.latent.decoding import beam_search
from mixmatch_jax.latent.finetuning import NextToken
from mixmatch_jax.latent.language import LanguageModel, framed_ids
from mixmatch_jax.models.config import Compute, LayerSizes
from mixmatch_jax.models.gpt2 import Gpt2, Gpt2Config
from mixmatch_jax.weights.gpt2 import load_gpt2
from mixmatch_jax.weights.saved_model import load_model


def logit_difference(theirs, source, sentences):
    """We read the sentences packed into one row, and transformers reads each alone."""
    saved = load_gpt2(source)
    texts = framed_ids(saved, sentences)
    row = packed_row(texts, 32)
    blueprint = Gpt2.blueprint(saved.config)
    ours = jax.jit(lambda weights: blueprint.bind(weights)(row))(saved.weights)
    with torch.no_grad():
        wanted = torch.cat([theirs(torch.tensor([ids[:-1]])).logits[0] for ids in texts])
    return np.abs(ours[row.sentences != PADDING] - wanted.numpy()).max()


@torch.no_grad()
def greedy_without_cache(model, steering, limit):
    ids = [model.config.eos_token_id]
    while len(ids) <= limit:
        embeddings = model.transformer.wte(torch.tensor([ids])) + torch.tensor(steering)
        token = int(model(inputs_embeds=embeddings, use_cache=False).logits[0, -1].argmax())
        if token == ids[0]:
            break
        ids.append(token)
    return ids[1:]


def check_cached_decoding(theirs, source, spread):
    model = LanguageModel(load_gpt2(source))
    steering = np.random.default_rng(0).normal(0, spread, (3, theirs.config.n_embd)).astype("f4")
    limits = [12, 3, 7]
    decoded = model.decode(steering, np.array(limits), np.zeros(3, bool))
    for vector, limit, ours in zip(steering, limits, decoded, strict=True):
        ids = greedy_without_cache(theirs, vector, limit)
        assert ours == (model.tokenizer.decode(ids), len(ids) == limit)


def test_logits_match_transformers(small_gpt2):
    assert logit_difference(*small_gpt2, ["A dog!", "Two café cats"]) < 1e-4


def test_cached_decoding_equals_transformers_uncached(small_gpt2):
    check_cached_decoding(*small_gpt2, spread=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["openai-community/gpt2", "distilbert/distilgpt2"])
def test_the_real_weights(name):
    theirs = transformers.GPT2LMHeadModel.from_pretrained(name).eval()
    sentences = ["At least one panda is playing with a bubble.", "Deux chiens à gauche, 犬."]
    print(name, difference := logit_difference(theirs, name, sentences))
    assert difference < 1e-3
    check_cached_decoding(theirs, name, spread=0.03)


def test_the_loss_and_its_gradients_match_transformers(small_gpt2):
    theirs, folder = small_gpt2
    saved = load_gpt2(folder)
    (ids,) = framed_ids(saved, ["A dog!"])
    blueprint = Gpt2.blueprint(saved.config, Compute(dropout=0))

    def loss(weights):
        model = blueprint.bind(weights)
        return NextToken().loss(model, model, {}, packed_row([ids], 12), 0, jax.random.key(0)).loss

    value, gradients = jax.jit(jax.value_and_grad(loss))(saved.weights)
    wanted = theirs(torch.tensor([ids]), labels=torch.tensor([ids])).loss
    assert value == pytest.approx(wanted.item(), rel=1e-5)
    core = theirs.transformer
    pairs = {
        "words/table": core.wte,
        "positions/table": core.wpe,
        "layers/0/feed_forward/expand/kernel": core.h[0].mlp.c_fc,
    }
    for name, module in pairs.items():
        (gradient,) = torch.autograd.grad(wanted, module.weight, retain_graph=True)
        np.testing.assert_allclose(gradients[name], gradient, atol=1e-5)


def test_enough_beams_find_the_best_text_where_greedy_does_not():
    blueprint = Gpt2.blueprint(Gpt2Config(LayerSizes(8, 2, 8), 1, 4, 8, end_of_text=3))
    weights = blueprint.initial_weights(0)
    model = blueprint.bind(weights | {"words/table": 3 * weights["words/table"]})
    steering = np.random.default_rng(0).normal(0, 1, (40, 8)).astype("f4")
    texts = [(*ids, 3, 3, 3)[:3] for n in range(4) for ids in itertools.product(range(3), repeat=n)]

    @jax.jit
    def likelihoods(row):
        logs = jax.nn.log_softmax(model(row, steering[:, None]))[:, jnp.arange(3), row.targets]
        return logs.mean(-1, where=(row.ids != 3) | (row.positions == 0))

    best = np.argmax([likelihoods(packed_row([[3, *ids]], 3)) for ids in texts], axis=0)
    wide, greedy = (
        np.asarray(beam_search(model, steering, jnp.full(40, 3), length=3, beams=beams))
        for beams in (40, 1)
    )
    np.testing.assert_array_equal(wide, np.array(texts)[best])
    assert (wide != greedy).any()


@pytest.mark.parametrize("beams", [1, 3])
def test_only_a_guarded_text_is_kept_from_looping(small_gpt2, beams):
    model = LanguageModel(load_gpt2(small_gpt2[1]))
    letter = np.asarray(model.weights["words/table"])[model.tokenizer.token_to_id("a")]
    steering, guards = np.tile(500 * letter, (2, 1)), np.array([False, True])
    free, guarded = model.decode(steering, np.full(2, 9), guards, beams)
    assert free.text == "a" * 9 and "aaa" in guarded.text and "aaaa" not in guarded.text


def test_a_bag_of_words_worked_by_hand():
    blueprint = Gpt2.blueprint(Gpt2Config(LayerSizes(4, 2, 8), 1, 4, 8, end_of_text=3))
    model = blueprint.bind(blueprint.initial_weights(0) | {"words/table": 4 * jnp.eye(4)})
    bags = model.bags_of_words(packed_row([[3, 0, 0, 1, 3], [3, 2]], 6))
    np.testing.assert_allclose(bags[:5], [[2, 0, -2, 0]] * 4 + [[-1, -1, 3, -1]])


def test_surprisals_are_transformers_losses(small_gpt2):
    theirs, folder = small_gpt2
    model = LanguageModel(load_gpt2(folder))
    sentences = ["Two dogs sit on grass.", "", "Three cats on a mat"]
    first, empty, last = model.surprisals(sentences)
    assert empty == (0, 0)
    for ours, ids in zip((first, last), framed_ids(model.saved, sentences[::2]), strict=True):
        ids = torch.tensor([ids[:-1]])
        assert ours.nats / ours.tokens == pytest.approx(theirs(ids, labels=ids).loss.item(), 1e-5)


def test_a_long_text_goes_on_in_the_next_row_and_loses_no_token():
    rows = assign_to_rows([[9, 1, 9], [9, 2, 3, 4, 5, 6, 9], [9, 7, 9]], 4)
    assert rows == [[[9, 1, 9]], [[9, 2, 3, 4, 5]], [[5, 6, 9], [9, 7, 9]]]


def test_convert_writes_a_folder_that_only_gpt2s_commands_take(small_gpt2, tmp_path):
    assert run(["convert", f"--source={small_gpt2[1]}", f"--output={tmp_path}"]) == 0
    assert load_gpt2(tmp_path).fingerprint() == load_gpt2(small_gpt2[1]).fingerprint()
    with pytest.raises(UserError, match="holds GPT-2; name a vision-and-language model"):
        load_model(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"activation_function": "relu"}, "activation_function is 'relu'"),
        ({"eos_token_id": 50_256}, "eos_token_id is 50256"),
        ({"n_head": 5}, "into 5 heads"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(small_gpt2, tmp_path, change, message):
    shutil.copytree(small_gpt2[1], tmp_path, dirs_exist_ok=True)
    settings = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(settings | change))
    with pytest.raises(UserError, match=message):
        load_gpt2(tmp_path)
