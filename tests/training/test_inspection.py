"""What a run says of its data before it trains, and of its kept model afterwards."""

import dataclasses
import re
import tracemalloc

import pytest
from etils import epath
from tokenizers import Tokenizer, models, pre_tokenizers

from mixmatch_jax.config import DataConfig, TrainConfig
from mixmatch_jax.data.batching.batches import Sampler
from mixmatch_jax.data.batching.label_split import LabelSplit, split_labels
from mixmatch_jax.data.batching.tokenization import tokenize, word_tokenizer
from mixmatch_jax.data.dataset import Example
from mixmatch_jax.data.features.languages import unknown_word_fraction
from mixmatch_jax.data.prepare import prepare
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.store import open_store
from mixmatch_jax.errors import UserError
from mixmatch_jax.methods import FixMatch, IterativeSelfTraining, SimMatch, SoftMatch, Supervised
from mixmatch_jax.training.finetuning import train
from mixmatch_jax.training.inspection import warnings_of
from tests import photos, processes, tiny

THAI = ("สวยมาก 😀", "แย่มาก 😡")


@pytest.mark.parametrize("count", [10, 20])
def test_every_class_gets_a_label_where_the_count_allows(count):
    single = [Example(str(i), "", (), i % 10, str(i), "") for i in range(500)]
    mostly_grouped = [dataclasses.replace(e, group=str(int(e.id) % 100)) for e in single[:480]]
    for examples in (single, mostly_grouped + single[480:]):
        for seed in range(20):
            labeled = split_labels(examples, seed=seed, count=count).labeled
            assert {example.label for example in labeled} == set(range(10))


def test_classes_are_counted_and_those_without_labels_named(tmp_path, messages):
    data = tiny.edited(tiny.clusters(), "train", lambda example: {"label": example.label % 2})
    result = train(tiny.linear(data=DataConfig(labeled_count=1)), tmp_path, data)
    assert "No row of train has the class 'class 2'" in result["warnings"][0]
    assert "drawn lack the class 'class 0'" in result["warnings"][1]
    counts = "Using 1.7% of the labels. By class: 'class 0' 0, 'class 1' 1, 'class 2' 0."
    assert messages[1:4] == [counts, *result["warnings"]]
    assert result["dev"]["accuracy"] == pytest.approx(1 / 3)


def test_far_more_labels_than_were_asked_for_are_refused(tmp_path):
    data = tiny.clusters(group=lambda index: "shop")
    with pytest.raises(UserError, match=r"\(10%\) were asked for.* 60 \(100%\).* 'shop'"):
        train(tiny.linear(data=DataConfig(labeled_fraction=0.1)), tmp_path, data)


@pytest.mark.parametrize(
    ("method", "reason"),
    [
        (SoftMatch(warmup=0.5), "from step 5 of 20, when the method was still warming up"),
        (FixMatch(threshold=1), "no guess had passed"),
        (SoftMatch(warmup=0.1), None),
        (SimMatch(threshold=1), None),
    ],
)
def test_the_result_says_if_the_kept_model_saw_no_unlabelled_row(tmp_path, method, reason):
    config = tiny.linear(method=method, eval_every=5, data=DataConfig(labeled_count=30))
    warnings = train(config, tmp_path, tiny.clusters()).get("warnings", [])
    assert len(warnings) == bool(reason)
    assert all("never saw an unlabelled row" in each and reason in each for each in warnings)


def test_one_row_of_dev_is_no_collapse(tmp_path, messages):
    result = train(tiny.linear(), tmp_path, tiny.clusters(rows={"train": 60, "dev": 1}))
    assert not result["single_class"] and not any("single class" in line for line in messages)


def test_the_share_of_unknown_words_for_each_kind_of_tokenizer():
    letters = ["<unk>", *"adog."]
    ids = {letter: index for index, letter in enumerate(letters)}
    kinds = (
        models.Unigram([(letter, -1.0) for letter in letters], unk_id=0),
        models.BPE(ids, [], unk_token="<unk>"),
    )
    tokenizers = [word_tokenizer(["a dog."], min_count=1), *map(Tokenizer, kinds)]
    for tokenizer in tokenizers:
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        assert unknown_word_fraction(tokenizer, ["a dog.", "a สวยมาก...", ""]) == 1 / 4


def test_mostly_unknown_words_are_refused_with_a_multilingual_model(text_tower, tmp_path):
    thai = tiny.clusters(sentence=lambda index: THAI[index % 2])
    cases = [
        (TrainConfig(from_bert=str(text_tower), steps=1), thai),
        (tiny.linear(text_towers=str(text_tower)), thai),
        (TrainConfig(steps=1), tiny.clusters(sentence=lambda index: f"word{index}")),
    ]
    for config, data in cases:
        with pytest.raises(UserError, match=r"100% of the words are unknown .*multilingual"):
            train(config, tmp_path, data)


def test_one_long_sentence_does_not_widen_the_others():
    sentences = ["a dog"] * 2000 + ["dog " * 2500]
    tokenizer = word_tokenizer(sentences)
    tracemalloc.start()
    tokenize(tokenizer, sentences)
    Sampler(sentences, 8, (0,), groups=sentences).rows(0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6  # padded, the ids alone take 20 MB, and the groups 80


def test_the_trainer_does_not_know_the_generators_corpus():
    package = processes.ROOT / "mixmatch_jax"
    parts = "training", "pretraining", "methods", "ops", "tasks", "study"
    paths = [path for part in parts for path in (package / part).rglob("*.py")]
    assert [path.name for path in paths if re.search("(?i)nlvr", path.read_text())] == []


def test_a_run_that_keeps_its_start_says_so_for_a_method_without_a_warm_up(tmp_path):
    data, kept = tiny.clusters(), {"best_step": 0, "steps": 20}
    split = LabelSplit(list(data.split("train")), [])
    (warning,) = warnings_of(IterativeSelfTraining(), kept, epath.Path(tmp_path), data, split)
    assert "step 0 of 20, when training had not begun" in warning


@pytest.mark.slow
def test_dev_rows_related_to_labelled_ones_are_named_in_the_result(tmp_path):
    rows = [["id", "sentence", "label", "group", "split"]]
    rows += [[f"t{i}", f"word {i}", "ab"[i % 2], f"g{i}", "train"] for i in range(8)]
    rows += [["kin", "word 8", "a", "g0", "dev"], ["stranger", "word 9", "b", "g9", "dev"]]
    prepare("table", photos.write_csv(tmp_path / "rows.csv", rows), tmp_path / "store", Options())
    store = open_store(tmp_path / "store")
    [warning] = train(tiny.config(tmp_path / "store", steps=2), tmp_path / "run")["warnings"]
    assert warning.startswith("1 of 2 dev rows (kin) share a picture, a group")
    # A group whose labels are withheld has taught the model nothing.
    split = LabelSplit(store.split("train")[1:], store.split("train")[:1])
    assert warnings_of(Supervised(), {}, epath.Path(tmp_path), store, split) == []
