import numpy as np
import pytest

from mixmatch_jax.heads import choosing
from mixmatch_jax.heads.choosing import choose_rows, uncertainty_of
from mixmatch_jax.heads.linear import small_solves
from tests.few_labels.clusters import CLASSES, ROWS, clusters, task_of

NONE, ALL = np.zeros(ROWS, bool), np.ones(ROWS, bool)


@pytest.fixture(scope="module")
def table():
    return clusters(apart=(2, 2))[0]


@small_solves()
def test_each_pick_most_reduces_the_variance_as_found_by_trying_every_row():
    random = np.random.default_rng(0)
    points, doubt = random.normal(size=(30, 4)), random.random(30)
    known = [28, 29]

    def variance(rows):
        covariance = np.linalg.inv(np.eye(4) + points[rows].T @ points[rows] / choosing.NOISE)
        return doubt @ np.diag(points @ covariance @ points.T)

    for row in choosing._greedy_picks(points, doubt, np.arange(30) >= 28, 6)[:6].tolist():
        drops = doubt * [variance(known) - variance([*known, each]) for each in range(30)]
        drops[known] = 0
        assert row == drops.argmax()
        known.append(row)


def test_it_starts_with_the_clusters_that_have_no_label(table):
    labeled = (table.truth < 2) & (np.arange(ROWS) < 12)
    rows = choose_rows(table.blocks, 2, labeled=labeled)
    assert sorted(table.truth[rows]) == [2, 3]


def test_it_spreads_over_clusters_of_unequal_size():
    table = clusters(apart=(2, 2))[1]
    sizes = enumerate((400, 120, 50, 30))
    table = table.rows(np.concatenate([np.flatnonzero(table.truth == c)[:n] for c, n in sizes]))
    rows = choose_rows(table.blocks, 8, labeled=NONE)
    assert set(table.truth[rows]) == set(range(CLASSES))


def test_it_prefers_the_rows_that_the_model_doubts(table):
    doubted = np.arange(ROWS) % 7 == 0
    chances = np.where(doubted[:, None], [0.5, 0.45, 0.05], [0.95, 0.04, 0.01])
    uncertainties = uncertainty_of(task_of(), chances)
    rows = choose_rows(table.blocks, 10, labeled=NONE, uncertainties=uncertainties)
    assert doubted[rows].all()


def test_copies_come_last(table):
    originals = np.minimum(np.arange(ROWS), 10)
    rows = choose_rows(table.rows(originals).blocks, 12, labeled=np.arange(ROWS) == 0)
    assert sorted(originals[rows[:10]]) == list(range(1, 11)) and len(set(rows)) == 12


def test_the_order_of_rows_does_not_matter(table):
    order = np.random.default_rng(0).permutation(ROWS)
    shuffled = choose_rows(table.rows(order).blocks, 9, labeled=NONE)
    assert (order[shuffled] == choose_rows(table.blocks, 9, labeled=NONE)).all()


def test_asked_for_too_many_it_names_each_free_row_once(table, monkeypatch):
    monkeypatch.setattr(choosing, "_MAX_ROWS", 20)
    monkeypatch.setattr(choosing, "_MAX_PICKS", 5)
    labeled = np.arange(ROWS) < 30
    rows = choose_rows(table.blocks, 1000, labeled=labeled)
    assert sorted(rows) == list(range(30, ROWS))
    assert len(choose_rows(table.blocks, 3, labeled=ALL)) == 0
