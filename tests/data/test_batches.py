import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mixmatch_jax.batch import NO_GROUP
from mixmatch_jax.data.batching.batches import Sampler, TrainingBatches
from mixmatch_jax.data.batching.label_split import split_labels
from mixmatch_jax.data.batching.loaders import TokenLoader
from mixmatch_jax.data.batching.tokenization import tokenize, word_tokenizer
from mixmatch_jax.data.dataset import Example
from mixmatch_jax.data.features.rows import Rows
from mixmatch_jax.data.store import open_store
from mixmatch_jax.errors import UserError
from mixmatch_jax.nlvr.counting import CountingBatches
from mixmatch_jax.nlvr.generator import ReplayingBatches
from mixmatch_jax.nlvr.pairs import generated_pairs
from mixmatch_jax.nlvr.statements import Statements
from mixmatch_jax.runtime.prefetch import prefetch
from tests import tiny

EXAMPLES = [Example(str(i), "", (), i % 2, str(i // 4), "") for i in range(200)]
TOKENIZER = word_tokenizer(tiny.SENTENCES, min_count=1)


@given(st.integers(0, 99), st.integers(1, 200), st.integers(1, 200))
def test_label_splits_are_nested_whole_groups(seed, one, other):
    small, large = (
        split_labels(EXAMPLES, seed=seed, count=count) for count in sorted([one, other])
    )
    assert set(small.labeled) <= set(large.labeled)
    assert 0 <= len(small.labeled) - min(one, other) < 4
    assert not {each.group for each in small.labeled} & {each.group for each in small.unlabeled}
    assert all(example.label is None for example in small.unlabeled)
    assert len(small.labeled) + len(small.unlabeled) == 200


def test_a_label_split_depends_on_the_seed_and_not_on_row_order():
    def chosen(examples, seed):
        return set(split_labels(examples, seed=seed, fraction=0.1).labeled)

    assert len(chosen(EXAMPLES, 0)) == 20
    assert chosen(EXAMPLES, 0) == chosen(EXAMPLES[::-1], 0) != chosen(EXAMPLES, 1)


def test_examples_without_labels_join_the_unlabeled():
    examples = [dataclasses.replace(EXAMPLES[0], label=None), *EXAMPLES[1:]]
    assert split_labels(examples, seed=0).unlabeled == examples[:1]
    with pytest.raises(UserError, match="only 199"):
        split_labels(examples, seed=0, count=200)


def test_cutting_keeps_the_closing_token():
    whole, cut = (tokenize(TOKENIZER, tiny.SENTENCES, limit) for limit in (None, 6))
    assert (whole.lengths.tolist(), whole.cut.sum(), cut.cut.sum()) == ([6, 8], 0, 1)
    words = [TOKENIZER.id_to_token(token) for token in tiny.padded_ids(cut)[1]]
    assert words == ["[CLS]", "two", "dogs", "sit", "on", "[SEP]"]


@pytest.fixture(scope="module")
def loader(store):
    dataset = open_store(store)
    return TokenLoader(
        Rows.of_store(dataset.split("dev"), dataset), TOKENIZER, max_tokens=None, max_positions=8
    )


def test_a_sentence_beyond_the_model_is_refused(store):
    dataset = open_store(store)
    with pytest.raises(UserError, match=r"at most 7 tokens.* dev-1-0-0"):
        TokenLoader(
            Rows.of_store(dataset.split("dev"), dataset),
            TOKENIZER,
            max_tokens=None,
            max_positions=7,
        )


@given(st.sampled_from([5, 8, 80]))
def test_each_epoch_holds_each_example_once(loader, batch_size):
    sampler = Sampler(loader, batch_size, (0,))
    first, second = np.concatenate([sampler.rows(step) for step in range(14)])[:70].reshape(2, 35)
    assert sorted(first) == sorted(second) == list(range(35))
    assert first.tolist() != second.tolist()


def test_hosts_read_their_own_rows_of_one_batch(loader):
    batches = TrainingBatches(
        Sampler(loader, 4, (0,)), np.arange(35).take, Sampler(loader, 8, (1,))
    )
    joined = jax.tree.map(
        lambda *rows: np.concatenate(rows), *(batches(3, host, 4) for host in range(4))
    )
    jax.tree.map(np.testing.assert_array_equal, joined, batches(3))


def test_prefetch_keeps_order_and_passes_errors_on():
    assert list(prefetch(lambda index: index**2, range(9))) == [index**2 for index in range(9)]
    with pytest.raises(ZeroDivisionError):
        list(prefetch(lambda index: 1 / (index - 5), range(9)))


def test_groups_stay_together_and_only_whole_ones_count(loader):
    names = [str(row // 4) for row in range(34)] + ["alone"]
    sampler = Sampler(loader, 10, (0,), names)
    for step in range(8):
        rows = sampler.rows(step)
        groups = sampler.whole_groups(rows)
        assert (groups != NO_GROUP).sum() >= 4
        for row, group in zip(rows, groups, strict=True):
            members = {other for other in range(35) if names[other] == names[row]}
            assert (group != NO_GROUP) == (len(members) > 1 and members <= set(rows))
            assert group == NO_GROUP or set(rows[groups == group]) == members


def test_replay_adds_labelled_statements_in_one_order_on_any_number_of_hosts():
    pairs = generated_pairs()
    loader = TokenLoader(
        Rows.of_store(pairs.split("dev"), pairs), TOKENIZER, max_tokens=None, max_positions=99
    )
    real = TrainingBatches(
        Sampler(loader, 4, (0,)), np.full(len(loader), 7).take, Sampler(loader, 4, (1,))
    )
    statements = Statements("simple", "test", questions=False)
    statements.grammar = statements.grammar._replace(num_images=2)
    batches = ReplayingBatches(real, CountingBatches(statements, TOKENIZER, 8))
    assert batches(0).labels.tolist() == [7, 0, 1] * 4
    np.testing.assert_array_equal(batches(0).labeled.features[::3], real(0).labeled.features)
    joined = jax.tree.map(
        lambda *rows: np.concatenate(rows), *(batches(0, host, 2) for host in (0, 1))
    )
    jax.tree.map(np.testing.assert_array_equal, joined, batches(0))
