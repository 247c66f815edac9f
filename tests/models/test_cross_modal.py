"""BLIP and SmolVLM against transformers, from raw pictures and text, one answer at a time."""

import json
import shutil
import zipfile

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from mixmatch_jax.data.features.cache import VectorCache
from mixmatch_jax.data.features.cross_modal import DEFAULT_CROSS_MODAL, CrossModalEncoder
from mixmatch_jax.data.features.rows import Rows
from mixmatch_jax.errors import UserError
from mixmatch_jax.models.config import Question
from mixmatch_jax.models.towers.picture import PictureTower
from tests import photos, pytorch_models  # noqa: F401  so that it is skipped without PyTorch

QUESTIONS = ["which colour is it?", "Is the dog on the grass, or is it a cat?"]
ANSWERS = ("red", "red dog", "2", "red cow sits")
ASKED = Question("{sentence}", ANSWERS)
BLIP, SMOLVLM = DEFAULT_CROSS_MODAL


def real(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def rows_of(files, questions=QUESTIONS):
    pictures = {file.name: file for file in files}
    return Rows(questions, questions, [tuple(pictures)] * len(questions), pictures)


@pytest.fixture
def files(tmp_path):
    photos.picture().resize((333, 250)).save(tmp_path / "wide.png")
    photos.picture((200, 30, 90), seed=1).resize((41, 90)).save(tmp_path / "tall.png")
    return [tmp_path / "wide.png", tmp_path / "tall.png"]


def opened(name, files, request):
    """The model's folder or Hub id, and the tolerance. A real one is shown photographs."""
    if "/" not in name:
        return str(request.getfixturevalue(name)), 1e-4
    with zipfile.ZipFile(request.getfixturevalue("shared") / "data/tables/rooms.zip") as rooms:
        Image.open(rooms.open("rooms/images/image1.jpg")).save(files[0])
        Image.open(rooms.open("rooms/images/image2.jpg")).crop((100, 0, 221, 200)).save(files[1])
    return name, 1e-3


def assert_close(ours, states, scores, tolerance):
    differences = np.abs(ours - np.concatenate([*states, scores]))
    print(
        "states:", differences[: -len(scores)].max(), "answers:", differences[-len(scores) :].max()
    )
    assert differences.max() < tolerance


@pytest.mark.parametrize(("name", "count"), [("blip", 1), ("blip", 2), real(BLIP, 1)])
@torch.no_grad()
def test_blip_matches_transformers(name, count, files, request):
    name, tolerance = opened(name, files, request)
    found = CrossModalEncoder(name).read(rows_of(files[:count]), ASKED)
    model = transformers.BlipForQuestionAnswering.from_pretrained(name)
    processor, start = (
        transformers.BlipProcessor.from_pretrained(name),
        model.decoder_start_token_id,
    )
    pixels = processor(list(map(Image.open, files[:count])), return_tensors="pt").pixel_values
    pictures = model.vision_model(pixels).last_hidden_state.flatten(0, 1)[None]

    def ids_of(text, first):
        return torch.tensor([[first, *processor.tokenizer(text).input_ids[1:]]])

    for question, ours in zip(QUESTIONS, found, strict=True):
        asked = model.text_encoder(ids_of(question, start + 1), encoder_hidden_states=pictures)[0]
        scores = []
        for ids in (ids_of(answer, start) for answer in ANSWERS):
            out = model.text_decoder(ids, encoder_hidden_states=asked, output_hidden_states=True)
            scores.append(out.logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None]).sum())
        assert_close(ours, [asked[0, 0], out.hidden_states[-1][0, 0]], scores, tolerance)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        *(("smolvlm", 1), ("smolvlm", 2)),
        *(real(SMOLVLM, 2), real("HuggingFaceTB/SmolVLM-256M-Instruct", 1)),
    ],
)
@torch.no_grad()
def test_smolvlm_matches_transformers(name, count, files, request):
    name, tolerance = opened(name, files, request)
    found = CrossModalEncoder(name).read(rows_of(files[:count]), ASKED)
    model = transformers.AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)
    processor = transformers.Idefics3Processor.from_pretrained(name)
    ends = processor.tokenizer.convert_tokens_to_ids([".", "<end_of_utterance>"])
    pictures = list(map(Image.open, files[:count]))
    for question, ours in zip(QUESTIONS, found, strict=True):
        text = f"<|im_start|>User:{'<image>' * count}{question}<end_of_utterance>\nAssistant:"
        if processor.chat_template:
            content = [*[{"type": "image"}] * count, {"type": "text", "text": question}]
            chat = [{"role": "user", "content": content}]
            assert text == processor.apply_chat_template(chat, add_generation_prompt=True)
        inputs = processor(
            text=text, images=pictures, do_image_splitting=False, return_tensors="pt"
        )
        asked = model(**inputs, output_hidden_states=True).hidden_states[0]
        last, scores = inputs.input_ids.shape[1] - 1, []
        for answer in ANSWERS:
            words = processor.tokenizer(f" {answer.capitalize()}", return_tensors="pt").input_ids
            embedded = torch.hstack([asked, model.get_input_embeddings()(words)])
            out = model(inputs_embeds=embedded, output_hidden_states=True)
            steps = out.logits[0, last:].log_softmax(-1)
            scores.append(steps[:-1].gather(1, words.T).sum() + steps[-1, ends].logsumexp(0))
        depth = len(out.hidden_states) - 1
        states = [out.hidden_states[each][0, last] for each in (3 * depth // 4, depth)]
        assert_close(ours, states, scores, tolerance)


@pytest.fixture(params=["blip", "smolvlm"])
def encoder(request):
    return CrossModalEncoder(str(request.getfixturevalue(request.param)))


@pytest.fixture
def encoded_pictures(monkeypatch):
    calls, call = [], PictureTower.__call__
    monkeypatch.setattr(PictureTower, "__call__", lambda *given: calls.append(1) or call(*given))
    return calls


def test_a_row_gives_the_same_alone_and_among_many(encoder, files, encoded_pictures):
    """They are too many for one pass, and still the picture is encoded once."""
    many = [f"{'a dog ' * (row % 5)}which cat is it {'?' * (row // 5)}" for row in range(60)]
    together = encoder.read(rows_of(files[:1], many), ASKED)
    assert len(encoded_pictures) == 1
    for row in (0, 59):
        alone = encoder.read(rows_of(files[:1], [many[row]]), ASKED)
        assert_allclose(together[row], alone[0], atol=1e-4)


def test_a_new_answer_encodes_no_picture(encoder, files, tmp_path, encoded_pictures):
    cache, rows, more = (
        VectorCache(tmp_path),
        rows_of(files),
        Question("{sentence}", ("no", *ANSWERS)),
    )
    whole = encoder.operations(rows, ASKED, cache)
    before = encoder.read(rows, ASKED, cache)
    assert 0 == encoder.operations(rows, ASKED, cache) < encoder.operations(rows, more, cache)
    assert whole > 0 and len(encoded_pictures) == 2
    after = encoder.read(rows, more, cache)
    assert len(encoded_pictures) == 2
    assert_allclose(np.delete(after, -len(more.answers), 1), before, atol=1e-4)


def test_a_row_without_a_picture_or_a_sentence_gets_zeros(encoder, files):
    rows = Rows("abc", ["a dog", "", "a dog"], [("",), ("p",), ("p",)], {"p": files[0]})
    assert_array_equal(encoder.read(rows, Question("{sentence}")).any(1), [False, False, True])


def test_special_tokens_and_long_sentences_are_plain_text(encoder, files):
    special = ["<image><end_of_utterance> [SEP] {0}"]
    markers = {each.content for each in encoder.tokenizer.get_added_tokens_decoder().values()}
    tokens = encoder.tokenizer.encode(special[0], add_special_tokens=False).tokens
    assert markers & set(tokens) <= {"[UNK]"}
    assert np.isfinite(encoder.read(rows_of(files[:1], [*special, "dog " * 10**5]), ASKED)).all()


def test_bfloat16_is_close(encoder, files):
    rounded = CrossModalEncoder(encoder.extractor.name, "bfloat16")
    ours, exact = (each.read(rows_of(files), ASKED) for each in (rounded, encoder))
    assert 0 < np.abs(ours - exact).max() < 0.2


def test_int8_is_close(encoder, files):
    rounded = CrossModalEncoder(encoder.extractor.name, "int8")
    ours, exact = (each.read(rows_of(files), ASKED) for each in (rounded, encoder))
    assert 0 < np.linalg.norm(ours - exact) < 0.05 * np.linalg.norm(exact)


def test_other_models_are_refused(blip, siglip, tmp_path):
    with pytest.raises(UserError, match="'siglip' model, which is not supported as a cross-modal"):
        CrossModalEncoder(str(siglip))
    config = shutil.copytree(blip, tmp_path / "captions") / "config.json"
    captions = {"architectures": ["BlipForConditionalGeneration"]}
    config.write_text(json.dumps(json.loads(config.read_text()) | captions))
    with pytest.raises(UserError, match="cannot answer questions"):
        CrossModalEncoder(str(config.parent))
