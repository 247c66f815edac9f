"""`learn` as a whole, on generated clusters."""

import dataclasses

import numpy as np
import pytest

from mixmatch_jax.errors import UserError
from mixmatch_jax.heads import learning, mixture
from mixmatch_jax.heads.blocks import Block, Pool
from mixmatch_jax.models.config import BlockSpec, ModelConfig
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.models.two_towers import linear_architecture
from mixmatch_jax.task import Task
from tests import tiny
from tests.few_labels.clusters import CLASSES, ROWS, WIDTH, Table, clusters, probabilities


@pytest.fixture(scope="module")
def tables():
    return clusters()


@pytest.fixture(scope="module")
def learned(tables):
    return tables[0].learn(60)


def assert_same_weights(first, second):
    for name, value in first.weights.items():
        np.testing.assert_allclose(value, second.weights[name], atol=1e-5)


@pytest.mark.parametrize("apart", [(0.5, 0), (0, 0.5)], ids=["picture", "text"])
def test_each_mixture_gains_from_the_unlabelled_rows_and_from_nothing_else(apart, monkeypatch):
    def accuracy(**settings):
        draws = [clusters(seed, apart) for seed in range(4)]
        return np.mean([test.accuracy(train.learn(8, **settings)) for train, test in draws])

    with_them = accuracy()
    assert with_them > accuracy(use_unlabeled=False) + 0.07

    def on_labeled_rows(space, folds, pool, anchor):
        return mixture.mixture_heads(space, folds, Pool(space.blocks, folds.labeled), anchor)

    monkeypatch.setattr(learning, "mixture_heads", on_labeled_rows)
    assert with_them > accuracy() + 0.05


def test_clusters_that_are_not_the_classes_do_no_harm():
    train, test = clusters(name_noise=1, distraction=1.5)
    without = test.accuracy(train.learn(60, use_unlabeled=False))
    assert test.accuracy(train.learn(60)) > without - 0.01


def test_the_weights_are_those_of_two_towers(tables, learned):
    sizes = linear_architecture()
    config = ModelConfig(
        sizes,
        0,
        WIDTH,
        Task(tuple("abcd"), 1, True),
        sources=(BlockSpec("text", "text", WIDTH, Extractor("")),),
    )
    model, blocks = (
        tiny.blueprint(config).bind(learned.weights),
        tables[1].rows(range(9)).blocks,
    )
    blocks[0].vectors[3] = 0
    logits = model.classify(model.encode(model.embed(np.hstack([b.vectors for b in blocks]))))
    expected = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    np.testing.assert_allclose(
        probabilities(learned.weights, blocks, config.task), expected, atol=1e-5
    )


def test_what_it_says_of_itself_holds_on_new_rows(tables, learned):
    found = tables[1].accuracy(learned)
    assert learned.interval[0] < found < learned.interval[1] < learned.interval[0] + 0.25
    confidence = tables[1].probabilities(learned).max(-1).mean()
    assert confidence == pytest.approx(found, abs=0.05)
    assert [each.uses_unlabeled for each in learned.candidates] == [False, True, True]
    assert sum(each.weight for each in learned.candidates) == pytest.approx(1)
    assert learned.held_out.rows.tolist() == list(range(60))


def test_the_stated_accuracy_allows_for_labels_on_the_hardest_rows(tables):
    train, test = tables
    hardest = train.probabilities(test.learn(120)).max(-1).argsort()[:100]
    biased = train.learn(np.where(np.isin(np.arange(ROWS), hardest), train.truth, -1))
    held_out = biased.held_out
    measured = np.mean(held_out.probabilities.argmax(-1) == train.truth[held_out.rows])
    assert measured + 0.05 < biased.accuracy < test.accuracy(biased) + 0.05


def test_the_order_of_rows_and_the_numbers_of_groups_do_not_matter(tables, learned):
    order = np.random.default_rng(0).permutation(ROWS)
    shuffled = tables[0].rows(order).learn(tables[0].labels(60)[order])
    assert_same_weights(learned, shuffled)
    assert shuffled.accuracy == pytest.approx(learned.accuracy)


def test_leaving_the_unlabelled_rows_unused_is_the_same_as_deleting_them(tables):
    unused, deleted = tables[0].learn(60, use_unlabeled=False), tables[0].rows(range(60)).learn(60)
    assert_same_weights(unused, deleted)
    assert unused.gain is None and unused.interval == deleted.interval


def test_the_gain_is_counted_from_the_fit_without_unlabelled_rows(tables, learned):
    without = tables[0].learn(60, use_unlabeled=False)
    right = np.mean(learned.held_out.probabilities.argmax(-1) == tables[0].truth[:60])
    assert learned.gain == pytest.approx(right - without.accuracy)
    assert learned.candidates[0].accuracy == without.accuracy


def test_on_pure_noise_with_copies_in_each_group_the_interval_holds_chance():
    groups = np.repeat(range(30), 4)
    noise = [clusters(seed, apart=(0, 0))[0].rows(groups) for seed in range(8)]
    assert noise[0].learn(120).accuracy > 0.9
    intervals = [table.learn(120, groups).interval for table in noise]
    assert sum(low < 1 / CLASSES < high for low, high in intervals) >= 7


def test_dev_rows_give_the_accuracy_and_are_not_trained_on(tables):
    train, test = clusters()
    both = Table(
        [
            Block(own.kind, np.vstack([own.vectors, other.vectors[:400]]))
            for own, other in zip(train.blocks, test.blocks, strict=True)
        ],
        np.append(train.truth, test.truth[:400]),
    )
    dev, labels = np.arange(ROWS + 400) >= ROWS, np.append(train.labels(12), test.truth[:400])
    with_dev = both.learn(labels, dev=dev)
    assert with_dev.accuracy == pytest.approx(test.rows(range(400)).accuracy(with_dev))
    assert with_dev.verdict == "helped"
    # Training on dev rows would learn labels that contradict the few training labels.
    labels[dev] = (labels[dev] + 1) % CLASSES
    assert both.learn(labels, dev=dev).accuracy < 0.35

    labels[dev] = -1
    assert_same_weights(both.learn(labels, dev=dev), train.learn(12))


def test_names_alone_make_a_classifier_which_unchecked_clusters_cannot_harm():
    train, test = clusters(name_noise=2)
    learned = train.learn(0)
    assert test.accuracy(learned) > 0.57
    assert_same_weights(learned, train.learn(0, use_unlabeled=False))
    assert (learned.accuracy, learned.verdict) == (None, "too few labels to tell")
    assert len(learned.held_out.rows) == 0


def test_without_labels_or_names_it_says_what_to_do(tables):
    with pytest.raises(UserError, match="label some rows"):
        tables[0].learn(0)


def test_a_class_without_labels_is_found_by_its_name():
    train, test = clusters(name_noise=0.5)
    labels = np.where(train.truth == 3, -1, train.labels(12))
    assert test.rows(test.truth == 3).accuracy(train.learn(labels)) > 0.5


@pytest.mark.parametrize("count", [CLASSES, 40])
def test_misleading_names_are_overruled(tables, count):
    train, test = clusters(name_noise=0)
    swapped = [dataclasses.replace(each, names=np.roll(each.names, 1, 0)) for each in train.blocks]
    misled = Table(swapped, train.truth).learn(count)
    assert test.accuracy(misled) > test.accuracy(tables[0].learn(count)) - 0.03


def test_one_group_gives_a_model_but_no_accuracy(tables):
    learned = tables[0].learn(60, np.zeros(ROWS, int))
    assert tables[1].accuracy(learned) > 0.85
    assert learned.accuracy is learned.gain is None


@pytest.mark.parametrize(
    ("rows", "count"),
    [(range(ROWS), 1), ([0, 1, 2], 1), ([0, 1, 2], 3), ([0, 0, 0], 2)],
    ids=["one label", "three rows", "no unlabelled row", "all alike"],
)
def test_the_smallest_tables_give_sane_probabilities(rows, count):
    train, test = clusters(name_noise=0.5)
    learned = train.rows(list(rows)).learn(count)
    assert np.isfinite(test.probabilities(learned)).all()
    assert test.accuracy(learned) > 0.5 and learned.interval is None


def test_a_block_that_every_row_lacks_changes_nothing_much():
    train, test = clusters(apart=(0, 0.6))
    for table in (train, test):
        table.blocks[0].vectors[:] = 0
    assert test.accuracy(train.learn(60)) > 0.9


@pytest.mark.slow
def test_a_thousand_classes_with_over_a_thousand_labels():
    random = np.random.default_rng(0)
    means, truth = random.normal(size=(1000, WIDTH)), np.arange(1400) % 1000
    vectors = np.float32(means[truth] + 0.3 * random.normal(size=(1400, WIDTH)))
    table = Table([Block("text", vectors)], truth)
    assert table.rows(range(1100, 1400)).accuracy(table.learn(1100, classes=1000)) > 0.9
