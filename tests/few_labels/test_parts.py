"""The parts of `learn`, against scikit-learn, SciPy and cases worked out by hand."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge

from mixmatch_jax.heads import blocks, linear, mixture
from mixmatch_jax.heads.assessment import verdict
from mixmatch_jax.heads.blending import best_weights
from mixmatch_jax.heads.blocks import FeatureSpace
from mixmatch_jax.heads.folds import Folds
from mixmatch_jax.heads.linear import Prior, small_solves
from mixmatch_jax.scores.intervals import Sample
from tests.few_labels.clusters import CLASSES, ROWS, as_labels, clusters, task_of


def folds_of(labels, groups=None, classes=CLASSES):
    rows = np.arange(len(labels))
    groups = rows if groups is None else groups
    return Folds(rows, as_labels(labels), groups, rows < 0, task_of(classes))


def test_folds_keep_groups_whole_and_spread_each_class():
    groups = np.arange(240) // 3
    folds = folds_of(np.where(groups < 40, groups % CLASSES, -1), groups)
    assert (np.ptp(folds.of_row.reshape(-1, 3), axis=1) == 0).all()
    assert folds.counts().tolist() == [[27] * CLASSES] * 10 + [[30] * CLASSES]


@pytest.mark.parametrize(("classes", "lone"), [(3, 0), (4, 0.5), (9, 1)])
def test_a_lone_label_counts_as_far_as_classes_lack_labels(classes, lone):
    relevance = folds_of([0, 0, 1, 2], classes=classes).relevance(np.arange(4))
    assert relevance.tolist() == [1, 1, lone, lone]


@pytest.mark.parametrize("most_for_dual", [1024, 0], ids=["dual", "primal"])
@small_solves()
def test_each_fit_is_scikit_learns_ridge_on_the_rows_it_may_see(most_for_dual, monkeypatch):
    monkeypatch.setattr(linear, "_MAX_ROWS_FOR_DUAL", most_for_dual)
    train = clusters()[0]
    space, folds = (
        FeatureSpace.centred_on(train.blocks, np.arange(ROWS)),
        folds_of(train.labels(70)),
    )
    targets, variances = np.eye(CLASSES)[train.truth], space.per_column([0.25, 4])
    (kernels,) = linear.regress(space, folds, lambda rows, _: targets[None, rows], variances[None])
    for fit in (0, 7, folds.fits - 1):
        rows = np.flatnonzero(folds.of_row[:70] != fit)
        centred = targets[rows] - targets[rows].mean(0)
        theirs = Ridge(1, fit_intercept=False).fit(space[rows] * variances**0.5, centred)
        np.testing.assert_allclose(kernels[fit], (theirs.coef_ * variances**0.5).T, atol=1e-4)


@small_solves()
def test_the_components_are_scikit_learns():
    vectors = np.float32(np.random.default_rng(0).normal(size=(400, 260)) * 0.98 ** np.arange(260))
    ours = np.asarray(blocks.principal_components(vectors).points)
    theirs = PCA(blocks.COMPONENTS, svd_solver="full").fit_transform(vectors)
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(np.abs(ours[:, ::-1][:, :20]), np.abs(theirs[:, :20]), atol=2e-3)


def test_the_mixture_is_em_with_gaussian_densities_and_an_anchor():
    random = np.random.default_rng(0)
    truth = np.arange(90) % 3
    points = 2 * np.eye(3, 5)[truth] + random.normal(size=(90, 5)) - 0.4
    labels, seen = np.where(np.arange(90) < 9, truth, -1), np.arange(90) % 10 > 0
    anchor = 0.5 * np.eye(3)[truth] + random.normal(size=(90, 3))
    known = mixture.Labels(np.eye(3)[truth], labels >= 0)
    slopes, bias = mixture.anchored_mixture(points, known, seen, anchor)

    x, y, densities = points[seen], labels[seen], 0
    for _ in range(mixture.ROUNDS):
        members = special.softmax(densities + mixture.ANCHOR_STRENGTH * anchor[seen], -1)
        members[y >= 0] = np.eye(3)[y[y >= 0]]
        sizes = members.sum(0)
        means = members.T @ x / (sizes + mixture.MEAN_SHRINKAGE)[:, None]
        between = sum(size * np.outer(mean, mean) for size, mean in zip(sizes, means, strict=True))
        covariance = (x.T @ x - between) / len(x) + np.mean(x**2) * np.eye(5)
        densities = np.transpose(
            [stats.multivariate_normal(m, covariance).logpdf(x) for m in means]
        )
        densities += np.log(sizes + 1) / 2
    np.testing.assert_allclose(
        special.softmax(x @ slopes + bias, -1), special.softmax(densities, -1), atol=1e-4
    )


def test_with_two_classes_the_blend_is_logistic_regression_without_negative_weights():
    random = np.random.default_rng(0)
    scores, row_weights = random.normal(size=(3, 200)), random.random(200)
    labels = (random.random(200) < special.expit([2, 1, -1] @ scores)).astype(int)
    logits = np.stack([np.zeros_like(scores), scores], -1)
    ours = best_weights(logits, labels, row_weights, [Prior(0, 0.5)] * 3)
    theirs = LogisticRegression(C=0.25, fit_intercept=False, tol=1e-8)
    theirs.fit(scores[:2].T, labels, row_weights)
    np.testing.assert_allclose(ours, [*theirs.coef_[0], 0], atol=2e-3)


def test_without_labels_the_blend_is_its_prior():
    weights = best_weights(
        np.zeros((2, 0, 3)), np.arange(0), np.ones(0), [Prior(3, 1), Prior(1, 9)]
    )
    np.testing.assert_allclose(weights, [3, 1])


@pytest.mark.parametrize(
    ("rows", "wins", "losses", "said"),
    [
        (120, 14, 2, "helped"),
        (120, 6, 3, "too few labels to tell"),
        (20, 0, 0, "too few labels to tell"),
        (500, 2, 2, "did not help"),
        (120, 0, 9, "did not help"),
    ],
)
def test_the_verdict_follows_the_rows_that_changed(rows, wins, losses, said):
    numbers = np.arange(rows)
    gain, interval = Sample(numbers).gain(numbers < rows - losses, numbers >= wins)
    assert gain == pytest.approx((wins - losses) / rows)
    assert verdict(interval) == said


def test_three_cross_validated_rows_count_as_two_fresh_ones():
    numbers = np.arange(150)
    low, high = Sample(numbers).interval(numbers < 120, cross_validated=True)
    fresh = stats.binomtest(80, 100).proportion_ci(method="wilson")
    assert high == pytest.approx(fresh.high) and low < fresh.low
