import json
import os

import jax
import numpy as np
import pytest
import safetensors.torch
import tokenizers
import torch
import transformers
from etils import epath
from numpy.testing import assert_array_equal

from mixmatch_jax.cli.main import run
from mixmatch_jax.data.batching.tokenization import tokenize
from mixmatch_jax.errors import UserError
from mixmatch_jax.models.classifier import EncoderClassifier
from mixmatch_jax.models.layers import mask_bias
from mixmatch_jax.ops import Dropout
from mixmatch_jax.weights.checkpoints import Checkpoints
from mixmatch_jax.weights.from_pytorch import LayersAroundBert, from_pytorch
from mixmatch_jax.weights.gpt2 import load_gpt2
from mixmatch_jax.weights.saved_model import load_model, save_model
from mixmatch_jax.weights.to_pytorch import to_pytorch
from tests import tiny
from tests.pytorch_models import randomized, small_lxmert

QUERY = "encoder.layer.1.attention.self.query.weight"
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "dog", "##s", "Dog"]


@pytest.fixture(scope="module")
def state():
    return small_lxmert().state_dict()


def convert(tmp_path, tensors, **options):
    torch.save(tensors, tmp_path / "model.pth")
    return from_pytorch(tmp_path / "model.pth", **{"num_heads": 3} | options)


def assert_same_tensors(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_array_equal(actual[name], expected[name], name)


@pytest.mark.parametrize("prefix", ["module.", "module.bert.", "lxrt_encoder.model.module.bert."])
def test_prefixes_make_no_difference(tmp_path, state, prefix):
    prefixed = convert(tmp_path, {prefix + name: tensor for name, tensor in state.items()})
    assert_same_tensors(prefixed.weights, convert(tmp_path, state).weights)


@pytest.mark.parametrize("file", ["pytorch_model.bin", "model.safetensors"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_hugging_face_files(tmp_path, messages, file, dtype):
    model = small_lxmert(transformers.LxmertForQuestionAnswering).to(dtype)
    model.config.save_pretrained(tmp_path)
    save = torch.save if file.endswith(".bin") else safetensors.torch.save_file
    save(model.state_dict(), tmp_path / file)
    for source in (tmp_path, tmp_path / file):
        saved = from_pytorch(source)
        assert saved.config.architecture.num_heads == 3
        expected = model.lxmert.get_parameter(QUERY).detach().float().T
        assert_array_equal(saved.weights["encoder/language/1/attention/query/kernel"], expected)
    assert any(line.startswith("Left out: answer_head") for line in messages)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({QUERY: None}, f"{QUERY} is missing"),
        ({"pooler.dense.bias": None}, "pooler.dense.bias is missing"),
        ({"embeddings.word_embeddings.weight": None}, "lacks embeddings.word_embeddings.weight"),
        ({QUERY: torch.zeros(24, 23)}, rf"{QUERY} has shape \(24, 23\) instead of \(24, 24\)"),
        (
            {"embeddings.LayerNorm.bias": torch.zeros(9)},
            r": embeddings.LayerNorm.bias has [^,]*,\) inst",
        ),
        ({QUERY: torch.full((24, 24), np.nan)}, f"{QUERY} holds NaN"),
        ({"logit_fc.0.weight": torch.zeros(48, 48)}, "logit_fc.0.bias is missing"),
    ],
)
def test_a_bad_tensor_is_named(tmp_path, state, change, message):
    tensors = {name: tensor for name, tensor in (state | change).items() if tensor is not None}
    with pytest.raises(UserError, match=message):
        convert(tmp_path, tensors)


def test_the_number_of_heads_is_never_a_wild_guess(tmp_path, state):
    with pytest.raises(UserError, match="--num_heads"):
        convert(tmp_path, state, num_heads=None)
    wide = small_lxmert(hidden_size=128, num_attention_heads=2).state_dict()
    assert convert(tmp_path, wide, num_heads=None).config.architecture.num_heads == 2


def test_a_pickle_cannot_run_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(UserError, match="not safe to load"):
        convert(tmp_path, {"weight": MakesFolder()})
    assert not (tmp_path / "ran").exists()


def bert_error(saved, bert, inputs):
    """Between our language encoder and BERT's hidden states at the same depth."""
    model = EncoderClassifier.blueprint(saved.config).bind(saved.weights)

    @jax.jit
    def language(model):
        words, mask, *_ = model.embed(inputs)
        for layer in model.encoder.language:
            words = layer(words, mask_bias(mask), Dropout(0, seeds=None))
        return words

    outputs = bert(*map(torch.tensor, inputs[:2]), output_hidden_states=True)
    expected = outputs.hidden_states[saved.config.architecture.language_layers]
    return np.abs(language(model) - expected.detach().numpy()).max()


def test_bert_becomes_the_language_encoder(tmp_path, messages):
    sizes = {"hidden_size": 24, "num_attention_heads": 3, "intermediate_size": 40}
    bert = randomized(
        transformers.BertModel(transformers.BertConfig(vocab_size=50, num_hidden_layers=3, **sizes))
    )
    bert.save_pretrained(tmp_path)
    saved = from_pytorch(tmp_path, around_bert=LayersAroundBert((2, 1, 1), tiny.FEATURE_SIZE))
    assert bert_error(saved, bert, tiny.random_inputs(3)) < 1e-4
    assert_array_equal(saved.weights["encoder/pooler/bias"], bert.pooler.dense.bias.detach())
    assert "Left out: encoder.layer.2." in messages
    assert any("Newly initialised: encoder/cross/0, encoder/objects/0" in line for line in messages)


@pytest.mark.slow
def test_real_bert_from_the_hub():
    name = "google-bert/bert-base-uncased"
    saved = from_pytorch(name, around_bert=LayersAroundBert((9, 0, 1), tiny.FEATURE_SIZE))
    sentences = ["Two café dogs, unbelievably, sit.", "No."]
    tokens = tokenize(saved.tokenizer, sentences)
    expected = transformers.AutoTokenizer.from_pretrained(name)(sentences, padding=True)
    ids = tiny.padded_ids(tokens)
    assert ids.tolist() == expected["input_ids"]
    inputs = tiny.random_inputs(2)._replace(token_ids=ids, token_mask=ids > 0)
    assert bert_error(saved, transformers.BertModel.from_pretrained(name), inputs) < 1e-3


def test_other_architectures_are_refused(tmp_path):
    small_lxmert(hidden_act="relu").save_pretrained(tmp_path)
    with pytest.raises(UserError, match="hidden_act is 'relu'"):
        from_pytorch(tmp_path)


@pytest.mark.parametrize(("file", "keep"), [("BEST.pth", ""), ("model_LXRT.pth", "module.bert.")])
def test_the_original_files_come_back_unchanged(shared, tmp_path, file, keep):
    save_model(from_pytorch(shared / "reference" / file, num_heads=4), tmp_path / "ours")
    to_pytorch(load_model(tmp_path / "ours"), tmp_path / "back.pth")
    original = torch.load(shared / "reference" / file, weights_only=True)
    expected = {name: tensor for name, tensor in original.items() if name.startswith(keep)}
    assert_same_tensors(torch.load(tmp_path / "back.pth", weights_only=True), expected)


@pytest.mark.parametrize(("lowercase", "ids"), [(True, [2, 6, 7, 3]), (False, [2, 8, 7, 3])])
def test_transformers_loads_an_exported_folder(tmp_path, state, lowercase, ids):
    small_lxmert().save_pretrained(tmp_path / "theirs")
    (tmp_path / "theirs/vocab.txt").write_text("\n".join(VOCABULARY))
    (tmp_path / "theirs/tokenizer_config.json").write_text(json.dumps({"do_lower_case": lowercase}))
    save_model(from_pytorch(tmp_path / "theirs"), tmp_path / "ours")
    saved = load_model(tmp_path / "ours")
    to_pytorch(saved, tmp_path / "back")
    assert_same_tensors(
        transformers.AutoModel.from_pretrained(tmp_path / "back").state_dict(), state
    )
    assert saved.tokenizer.encode("Dogs").ids == ids
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "back")("Dogs").input_ids == ids


def test_brackets_in_a_path_are_not_a_pattern(tmp_path, caplog):
    folder = tmp_path / "models [1]"
    small_lxmert().save_pretrained(folder / "theirs")
    saved = from_pytorch(folder / "theirs")
    save_model(saved, folder / "ours")
    assert_same_tensors(load_model(folder / "ours").weights, saved.weights)

    # A run's checkpoints replace each other, and still load after their folder has moved.
    like = {"weights": {"a/b": jax.numpy.zeros(3)}}
    for before, after in ((folder / "a", tmp_path / "a"), (tmp_path / "b", folder / "b")):
        with Checkpoints(epath.Path(before), keep=1) as checkpoints:
            for step in (1, 2):
                checkpoints.save(step, {"weights": {"a/b": jax.numpy.full(3, 1.0 * step)}})
        with Checkpoints(epath.Path(before.rename(after))) as checkpoints:
            assert checkpoints.steps == [2]
            assert_array_equal(checkpoints.load_newest(like)["weights"]["a/b"], [2, 2, 2])
    assert "malformed" not in caplog.text


def test_nothing_is_overwritten(tmp_path, state):
    saved = convert(tmp_path, state)
    with pytest.raises(UserError, match="not empty"):
        save_model(saved, tmp_path)
    with pytest.raises(UserError, match="exists"):
        to_pytorch(saved, tmp_path / "model.pth")


def test_a_newer_format_is_refused(tmp_path, state):
    save_model(convert(tmp_path, state), tmp_path / "ours")
    manifest = tmp_path / "ours/model.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(UserError, match="format version 99"):
        load_model(tmp_path / "ours")


def test_best_pth_keeps_its_limit_of_20_tokens(tmp_path, state, messages):
    assert convert(tmp_path, state).max_tokens is None
    layers = [
        torch.nn.Linear(48, 48),
        torch.nn.GELU(),
        torch.nn.LayerNorm(48),
        torch.nn.Linear(48, 2),
    ]
    head = torch.nn.Sequential(*layers).state_dict(prefix="logit_fc.")
    save_model(convert(tmp_path, state | head), tmp_path / "ours")
    assert load_model(tmp_path / "ours").max_tokens == 20
    assert any("cuts sentences at 20 tokens" in line for line in messages)


@pytest.mark.parametrize("kind", ["cased", "vocab.txt", "byte pairs"])
def test_a_tokenizer_without_its_config_is_used_as_it_is(tmp_path, kind):
    small_lxmert().save_pretrained(folder := tmp_path / "theirs")
    vocabulary = {word: index for index, word in enumerate(VOCABULARY)}
    theirs = transformers.BertTokenizer(vocab=vocabulary, do_lower_case=False).backend_tokenizer
    if kind == "byte pairs":
        theirs = tokenizers.Tokenizer(tokenizers.models.BPE())
        theirs.train_from_iterator(["a Dog", "Dogs"])
    if kind == "vocab.txt":
        (folder / kind).write_text("\n".join(VOCABULARY))
    else:
        theirs.save(str(folder / "tokenizer.json"))
    saved, ids = from_pytorch(folder), theirs.encode("a Dogs").ids
    assert saved.tokenizer.encode("a Dogs").ids == ids
    to_pytorch(saved, tmp_path / "back")
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "back")("a Dogs").input_ids == ids


def test_a_taken_output_is_refused_before_the_source_is_read(tmp_path, capsys):
    (tmp_path / "mine.pth").write_text("mine")
    (tmp_path / "link.pth").symlink_to(tmp_path / "mine.pth")
    for flags in ([f"--output={tmp_path}"], ["--to=pytorch", f"--output={tmp_path}/link.pth"]):
        assert run(["convert", f"--source={tmp_path}/absent", *flags]) == 1
        assert "choose another --output" in capsys.readouterr().err


def test_another_kind_of_model_is_refused_before_its_weights_are_fetched(tmp_path, monkeypatch):
    def download(name, allow_patterns, **_):
        assert not any("safetensors" in pattern for pattern in allow_patterns)
        return tmp_path

    transformers.T5Config().save_pretrained(tmp_path)
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    for load in (from_pytorch, load_gpt2):
        with pytest.raises(UserError, match="is a 't5' model"):
            load("maker/model")
