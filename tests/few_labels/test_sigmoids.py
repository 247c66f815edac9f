"""`learn` where each class has a sigmoid, on generated vectors."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn.linear_model import LogisticRegression, Ridge

from mixmatch_jax.heads import blending, folds, mixture
from mixmatch_jax.heads.blocks import Block, FeatureSpace, unit
from mixmatch_jax.heads.learning import learn
from mixmatch_jax.heads.linear import Prior, name_heads, small_solves
from tests.few_labels.clusters import CLASSES, ROWS, clusters, probabilities, task_of

TASK = task_of(CLASSES + 1, "multiple")


def as_sets(truth):
    """The last class goes with each of the first two."""
    return [((each, 1.0), (CLASSES, 1.0))[: 1 + (each < 2)] for each in truth.tolist()]


def learned_from(table, count, groups=None, **settings):
    labels = as_sets(table.truth[:count]) + [None] * (len(table.truth) - count)
    groups = np.arange(len(labels)) if groups is None else groups
    return learn(table.blocks, labels, groups, TASK, **settings)


def accuracy(learned, table):
    decisions = TASK.decide(probabilities(learned.weights, table.blocks, TASK))
    return TASK.credit(as_sets(table.truth), decisions).mean()


def test_unlabelled_rows_help_and_the_stated_accuracy_holds():
    train, test = clusters()
    learned, without = (learned_from(train, 24, use_unlabeled=use) for use in (True, False))
    assert accuracy(learned, test) > accuracy(without, test) + 0.02
    assert learned.interval[0] < accuracy(learned, test) < learned.interval[1]


def test_nothing_is_claimed_of_pure_noise():
    train, test = clusters(apart=(0, 0))
    learned = learned_from(train, 120, use_unlabeled=False)
    assert learned.accuracy < accuracy(learned, test) + 0.08


@pytest.mark.parametrize("kind", ["single", "multiple"])
def test_a_folds_weights_do_not_depend_on_its_own_labels(kind):
    train, rows = clusters(name_noise=1)[0].rows(range(60)), np.arange(60)
    space, of_row = FeatureSpace.centred_on(train.blocks, rows), rows % 10

    def weights(labels):
        split = folds.Folds(rows, labels.tolist(), rows, rows < 0, task_of(kind=kind))
        split.of_row = of_row
        return blending.blend(name_heads(space, split), space, split).weights

    honest, changed = weights(train.truth), weights(np.where(of_row == 0, 1, train.truth))
    np.testing.assert_allclose(honest[0], changed[0], rtol=1e-4)
    assert np.abs(honest[1:] - changed[1:]).max((1, 2)).min() > 0.1


def test_by_names_alone_each_name_is_an_example_of_its_class_and_of_no_other():
    names = unit(np.random.default_rng(0).normal(size=(5, 32))).astype(np.float32)
    learned = learn([Block("text", names, names)], [None] * 5, np.arange(5), TASK)
    centred = unit(names - names.mean(0))
    theirs = Ridge(0.3, fit_intercept=False).fit(centred, np.eye(5)).predict(centred)
    ours = centred @ learned.weights["head/kernel"]
    np.testing.assert_allclose(ours / ours[0, 0], theirs / theirs.diagonal(), atol=1e-4)
    np.testing.assert_allclose(special.expit(learned.weights["head/bias"]), 1 / 5, rtol=1e-5)


def test_with_many_classes_a_sample_of_the_labels_is_scored(monkeypatch):
    monkeypatch.setattr(folds, "_MAX_SCORES", 30 * len(TASK.classes))
    train, test = clusters()
    learned = learned_from(train, 100, dev=np.arange(ROWS) < 40)
    assert len(learned.held_out.rows) == 30 and accuracy(learned, test) > 0.8


def test_the_weights_are_a_logistic_regression_with_shared_and_own_terms():
    random = np.random.default_rng(0)
    logits = random.normal(size=(2, 300, 3)).astype(np.float32)
    truth = random.random((300, 3)) < special.expit([1, 2, 3] * logits[0] - logits[1])
    ours = blending.best_class_weights(logits, np.float32(truth), [Prior(0, 1, -np.inf)] * 2)

    terms = np.hstack([np.ones((3, 1)), blending.CLASS_SPREAD * np.eye(3)])
    features = np.einsum("hrc,ct->rcht", logits, terms).reshape(900, 8)
    theirs = LogisticRegression(fit_intercept=False, tol=1e-8).fit(features, truth.ravel())
    np.testing.assert_allclose(ours, theirs.coef_.reshape(2, 4) @ terms.T, atol=0.01)
    assert (blending.best_class_weights(logits, truth, [Prior(0, 1)] * 2)[1] == 0).all()


@small_solves()
def test_each_class_has_the_log_ratio_of_two_gaussian_densities():
    random = np.random.default_rng(0)
    truth = random.random((90, 2)) < [0.5, 0.2]
    points = truth @ random.normal(size=(2, 5)) + random.normal(size=(90, 5))
    known, seen, anchor = np.arange(90) < 20, np.arange(90) % 10 > 0, 2 * truth - points[:, :2]
    slopes, bias = mixture.anchored_pairs(points, mixture.Labels(truth, known), seen, anchor)

    x, members = points[seen], np.where(known[:, None], truth, special.expit(anchor))[seen]
    for index, own in enumerate(members.T):
        present, absent = (w @ x / (w.sum() + mixture.MEAN_SHRINKAGE) for w in (own, 1 - own))
        between = own.mean() * (1 - own.mean()) * np.outer(present - absent, present - absent)
        covariance = x.T @ x / len(x) - between + np.mean(x**2) * np.eye(5)
        logs = [stats.multivariate_normal(mean, covariance).logpdf(x) for mean in (present, absent)]
        assert x @ slopes[:, index] + bias[index] == pytest.approx(logs[0] - logs[1], abs=1e-4)
