"""A stated accuracy is true or absent, and misleading labels or names do the model no harm."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.tables.opening import open_table
from mixmatch_jax.few_labels.report import Counts, fit_page, in_words
from mixmatch_jax.heads import choosing, folds
from mixmatch_jax.heads.learning import learn
from tests.few_labels.clusters import CLASSES, ROWS, WIDTH, Table, clusters, probabilities, task_of

ROW = np.arange(ROWS)
KINDS = ["single", "multiple", "soft"]


def first(*counts):
    """Marks the first rows of each class."""
    return np.array(counts)[ROW % CLASSES] > ROW // CLASSES


def as_kind(truth, kind):
    """A soft answer also gives some credit to the next class."""
    if kind == "soft":
        return [tuple(sorted([(k, 1.0), ((k + 1) % CLASSES, 0.3)])) for k in truth.tolist()]
    return [k if kind == "single" else ((k, 1.0),) for k in truth.tolist()]


def learned_from(table, labeled, kind="single", groups=ROW, **settings):
    pairs = zip(as_kind(table.truth, kind), labeled, strict=True)
    labels = [label if known else None for label, known in pairs]
    return learn(table.blocks, labels, groups, task_of(kind=kind), **settings)


def accuracy(learned, table, kind="single"):
    task = task_of(kind=kind)
    decisions = task.decide(probabilities(learned.weights, table.blocks, task))
    return task.credit(as_kind(table.truth, kind), decisions).mean()


def summary(learned, dev=0):
    return in_words(learned, Counts(60, 540, dev, CLASSES, True, 0), task_of())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("counts", "why"),
    [
        ((60, 0, 0, 0), "all have the label '0'"),
        ((3, 0, 0, 0), "all have the label '0'"),
        ((60, 1, 1, 1), "mostly have the label '0'"),
        ((30, 30, 0, 0), "only 2 of the 4 classes"),
    ],
)
def test_lopsided_labels_give_no_figure_and_do_no_worse_than_the_names(counts, why, kind):
    train, test = clusters(apart=(0.5, 0.5), name_noise=2)
    learned, names = (learned_from(train, rows, kind) for rows in (first(*counts), ROW < 0))
    assert learned.accuracy is learned.interval is learned.gain is None
    assert accuracy(learned, test, kind) >= accuracy(names, test, kind)
    assert why in summary(learned)


@pytest.mark.parametrize("use_unlabeled", [True, False])
def test_labels_from_one_part_of_the_table_teach_but_give_no_figure(use_unlabeled):
    train, test = clusters()
    for block in train.blocks:  # The last third of the sheet is noise from another source.
        block.vectors[400:] = np.random.default_rng(0).normal(-0.5, 1, (200, WIDTH))
    learned = learned_from(train, ROW < 60, use_unlabeled=use_unlabeled)
    assert learned.accuracy is None and test.accuracy(learned) > 0.8
    assert "do not stand for the table" in summary(learned)


def test_random_rows_and_suggested_rows_give_a_figure():
    for seed in range(3):
        train, _ = clusters(seed, name_noise=2, distraction=1)
        chosen = choosing.choose_rows(train.blocks, 40, labeled=ROW < 0)
        for labeled in (np.isin(ROW, chosen), np.random.default_rng(seed).permutation(ROW) < 40):
            assert learned_from(train, labeled, use_unlabeled=False).accuracy is not None


def test_a_rare_class_is_no_sign_of_a_sorted_sheet():
    rows = np.flatnonzero(first(150, 12, 0, 0))
    table = clusters()[0].rows(np.random.default_rng(0).permutation(rows))
    assert table.learn(80, classes=2).accuracy > 0.85


@pytest.mark.parametrize("kind", KINDS)
def test_names_that_do_not_describe_the_rows_count_for_nothing(kind):
    train, test = clusters()
    blocks = []
    for block in train.blocks:  # Each name is like some rows, but no more like those of one class.
        means = block.vectors.reshape(-1, CLASSES, WIDTH).mean(0)
        blocks.append(dataclasses.replace(block, names=linalg.null_space(means).T[:CLASSES]))
    named, plain = (learned_from(t, ROW < 120, kind) for t in (Table(blocks, train.truth), train))
    np.testing.assert_allclose(test.probabilities(named), test.probabilities(plain), atol=1e-5)
    assert "names were not used" in summary(named)


def test_on_noise_no_figure_is_above_chance_unless_its_interval_is():
    runs = [clusters(seed, (0, 0))[0].learn(30, use_unlabeled=False) for seed in range(12)]
    assert all(each.accuracy <= 0.25 or each.interval[0] > 0.25 for each in runs)
    assert sum(each.interval[0] < 0.25 < each.interval[1] for each in runs) >= 11
    assert "could be luck" in summary(runs[0])


def test_the_summary_names_the_rows_that_gave_the_figure():
    train, _ = clusters()
    few, many = (learned_from(train, 60 + n > ROW, dev=ROW >= 60) for n in (2, 40))
    assert "going by cross-validation" in summary(few, dev=2)
    assert "going by your 40 dev rows" in summary(many, dev=40)


def test_dev_rows_of_one_class_neither_give_the_figure_nor_shape_the_model():
    train, test = clusters()
    dev = (ROW >= 60) & (train.truth == 0)
    learned, without = (learned_from(train, (ROW < 60) | rows, dev=dev) for rows in (dev, ROW < 0))
    np.testing.assert_allclose(test.probabilities(learned), test.probabilities(without), atol=1e-5)
    assert learned.interval == without.interval
    assert "dev rows were not used" in summary(learned, dev=135)


def test_fair_dev_rows_give_a_true_figure_for_lopsided_labels():
    train, test = clusters(name_noise=2)
    learned = learned_from(train, first(60, 0, 0, 0) | (ROW >= 500), dev=ROW >= 500)
    assert learned.interval[0] < test.accuracy(learned) < learned.interval[1]
    assert test.accuracy(learned) > test.accuracy(train.learn(0)) - 0.02


def test_dev_rows_that_repeat_labelled_rows_count_for_nothing():
    groups, dev = np.where(ROW < 120, ROW % 60, ROW), (ROW >= 60) & (ROW < 120)
    noise = clusters(apart=(0, 0))[0].rows(groups)
    learned, without = (learned_from(noise, n > ROW, groups=groups, dev=dev) for n in (120, 60))
    assert learned.interval[0] < 0.25 and learned.interval == without.interval
    np.testing.assert_array_equal(noise.probabilities(learned), noise.probabilities(without))
    assert "60 of the dev rows were not used" in summary(learned, dev=60)


def test_the_report_shows_the_errors_beside_the_headline_and_says_why_they_differ():
    train, test = clusters()
    hardest = train.probabilities(test.learn(120)).max(-1).argsort()[:100]
    learned = learned_from(train, np.isin(ROW, hardest))
    errors = np.sum(learned.held_out.probabilities.argmax(-1) != train.truth[np.sort(hardest)])
    rows = pd.DataFrame({"sentence": map(str, ROW), "label": ROW % CLASSES})
    page = fit_page(learned, open_table(rows, Options()), summary(learned))
    assert f"Expect about {learned.accuracy:.0%}" in page
    assert f"scored {100 - errors}% on the 100 held-out rows" in page
    assert f"of which {errors} are wrong" in page and "more sure of the unlabelled rows" in page


@pytest.mark.parametrize("on_dev", [False, True])
def test_forty_rows_that_are_all_right_count_as_their_four_groups(on_dev):
    table = clusters(apart=(3, 3))[0].rows(range(80 if on_dev else 40))
    rows = np.arange(len(table.truth))
    learned = table.learn(len(rows), rows // 10, dev=rows >= 40)
    assert learned.interval == pytest.approx(stats.binomtest(4, 4).proportion_ci(method="wilson"))


def test_a_large_table_is_sampled_from_all_of_its_parts(monkeypatch):
    monkeypatch.setattr(folds, "_MAX_SCORES", 100 * CLASSES)
    monkeypatch.setattr(choosing, "_MAX_ROWS", 100)
    train = clusters(apart=(9, 9))[0]
    scored = train.learn(ROWS).held_out.rows
    np.testing.assert_allclose(np.bincount(train.truth[scored], minlength=CLASSES), 25, atol=5)
    assert len(set(train.truth[choosing.choose_rows(train.blocks, 8, labeled=ROW < 0)])) == CLASSES
