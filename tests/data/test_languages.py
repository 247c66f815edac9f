"""Text that the English towers, or word dropout, cannot read."""

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import mixmatch_jax
from mixmatch_jax.cli.main import run
from mixmatch_jax.config import ViewsConfig
from mixmatch_jax.data.features import languages
from mixmatch_jax.data.features.languages import unknown_word_fraction
from mixmatch_jax.data.media.augmentation import with_words_dropped
from mixmatch_jax.methods import Methods, Supervised
from mixmatch_jax.training.finetuning import train
from tests import photos, tiny

THAI = [["อาหารอร่อยมาก", "good"], ["บริการแย่มาก", "bad"]]
AMHARIC = "ምግቡ በጣም ጣፋጭ ነው"


def test_a_character_that_is_spelled_as_bytes_is_unknown():
    pieces = ["<unk>", *"adog ", *(f"<0x{byte:02X}>" for byte in range(256))]
    fallback = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], 0, True))
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    byte_level = Tokenizer(models.BPE({each: i for i, each in enumerate(alphabet)}, []))
    byte_level.pre_tokenizer, byte_level.decoder = pre_tokenizers.ByteLevel(), decoders.ByteLevel()
    for tokenizer in (fallback, byte_level):
        assert unknown_word_fraction(tokenizer, ["A dog … สวยมาก 😀"]) == 2 / 4


@pytest.fixture
def towers(text_tower, tmp_path, monkeypatch, pytorch_models):
    """Small stand-ins for the English and the multilingual tower."""
    english, multilingual = str(text_tower), tmp_path / "multilingual"
    pytorch_models.small_xlm_roberta(multilingual, "".join(row[0] for row in THAI) + "кошка犬です")
    monkeypatch.setattr(languages, "DEFAULT_TEXT_TOWERS", (english,))
    monkeypatch.setattr(languages, "MULTILINGUAL", str(multilingual))
    return english, str(multilingual)


@pytest.mark.parametrize(
    ("sentences", "wanted"),
    [
        (["a dog 😀", "a red café"], [0]),
        (["кошка", "犬です"], [1]),
        (["a dog", "a cat", "บริการแย่มาก"], [0, 1]),
    ],
)
def test_the_script_chooses_the_default_towers(towers, sentences, wanted):
    assert list(languages.default_text_towers(sentences)) == [towers[index] for index in wanted]


def test_fit_takes_the_multilingual_tower_and_says_so(towers, tmp_path, messages):
    table = photos.write_csv(tmp_path / "thai.csv", [["sentence", "label"], *THAI])
    model = mixmatch_jax.fit(table)
    assert [each.record.name for each in model.config.sources] == [towers[1]]
    assert any(f"multilingual text tower {towers[1]} is used" in line for line in messages)


def test_predict_warns_of_what_the_model_cannot_read(text_tower, tmp_path, messages, capsys):
    rows = [["sentence", "label"], ["a dog", "dog"], ["a cat", "cat"]]
    table = photos.write_csv(tmp_path / "pets.csv", rows)
    model = mixmatch_jax.fit(table, tmp_path / "model", text_towers=[text_tower])
    messages.clear()
    model.predict(["a dog", "the cat 😀"])
    assert not messages
    model.predict(["a dog", AMHARIC, "😀😡"])
    assert f"unknown to the model in 2 of 3 sentences, such as {AMHARIC!r}" in messages[0]
    assert run(["predict", f"--model={tmp_path}/model", f"--sentence={AMHARIC}"]) == 0
    assert "unknown to the model in 1 of 1" in capsys.readouterr().err


@pytest.mark.slow
def test_the_real_towers_on_other_scripts(tmp_path, messages):
    thai = mixmatch_jax.fit(photos.write_csv(tmp_path / "a.csv", [["sentence", "label"], *THAI]))
    assert [each.record.name for each in thai.config.sources] == [languages.MULTILINGUAL]
    rows = [["sentence", "label"], ["Tasty food", "good"], ["Awful service", "bad"]]
    english = mixmatch_jax.fit(photos.write_csv(tmp_path / "b.csv", rows))
    sentences = ["GREAT Café!", AMHARIC, "😀😡", "Очень вкусно", "服务很差"]
    messages.clear()
    assert thai.predict(["อร่อย", "แย่"]) == ["good", "bad"]
    thai.predict(sentences)
    assert not messages
    english.predict(sentences)
    assert "in 4 of 5 sentences" in messages[0]


@pytest.mark.parametrize(
    "sentence",
    [
        "Das Poster with the Beatles ist nicht rot",
        "the best of the best nicht",
        "Filamu ya Beauty and the Beast haikuwa nzuri hata kidogo",
    ],
)
def test_a_few_english_words_do_not_let_others_be_dropped(sentence):
    random = np.random.default_rng(0)
    assert {with_words_dropped(sentence, 0.5, random) for _ in range(9)} == {sentence}


def test_a_run_says_that_word_dropout_leaves_german_whole(tmp_path, messages, pytorch_models):
    pytorch_models.small_xlm_roberta(tmp_path / "tower")
    config = tiny.linear(
        steps=1,
        text_towers=str(tmp_path / "tower"),
        views=ViewsConfig(word_dropout=0.2),
        methods=Methods(supervised=Supervised(strong_views=True)),
    )
    train(config, tmp_path / "run", tiny.clusters(sentence=lambda _: "der hund ist nicht rot"))
    assert any("Word dropout leaves 60 of 60 sentences whole" in line for line in messages)
