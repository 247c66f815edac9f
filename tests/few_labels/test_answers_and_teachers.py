"""The heads on answers' scores, the head that a teacher trains, and inputs that add nothing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.linear_model import LogisticRegression

from mixmatch_jax.heads import teaching
from mixmatch_jax.heads.blocks import Block
from mixmatch_jax.heads.learning import learn
from tests.few_labels.clusters import CLASSES, ROWS, Table, as_labels, clusters, task_of


def answers(truth, skill, liking=0.0, seed=0):
    """The scores of a model that has some `skill`, and a `liking` for the first class's word."""
    logits = skill * np.eye(CLASSES)[truth] + np.random.default_rng(seed).normal(
        size=(len(truth), CLASSES)
    )
    logits[:, 0] += liking
    scores = np.float32(special.log_softmax(logits, 1) / 4)
    return Block("answers", scores, 4 * np.eye(CLASSES, dtype="f"), normalized=False)


def with_answers(table, **settings):
    return Table([answers(table.truth, **settings), *table.blocks], table.truth)


def test_answers_need_no_label_and_a_liking_for_a_word_is_discounted():
    train, test = (with_answers(each, skill=3, liking=4) for each in clusters(apart=(0, 0)))
    assert np.mean(test.blocks[0].vectors.argmax(1) == test.truth) < 0.5
    assert test.accuracy(train.learn(0)) > 0.85
    assert test.accuracy(train.learn(120)) > 0.92


def test_answers_that_the_labels_contradict_do_no_harm():
    train, test = clusters()
    alone = test.accuracy(train.learn(120))
    train, test = (with_answers(each, skill=0) for each in (train, test))
    assert test.accuracy(train.learn(120)) > alone - 0.02


def test_labels_explain_answers_that_stand_for_no_class():
    def unnamed(table):
        block = answers(table.truth, skill=3)
        block = Block("answers", block.vectors[:, ::-1], normalized=False)
        return Table([block, *table.blocks], table.truth)

    train, test = map(unnamed, clusters(apart=(0, 0)))
    assert test.accuracy(train.learn(120)) > 0.9


def test_the_students_regression_is_scikit_learns():
    train, _ = clusters()
    features = np.float32(train.blocks[0].vectors - 0.5) / 7
    targets, seen = np.eye(CLASSES, dtype="f")[None, train.truth], np.arange(ROWS)[None] < 500
    ours = teaching._regress(task_of().probabilities, features, targets, seen)[0]
    theirs = LogisticRegression(fit_intercept=False, tol=1e-8).fit(
        features[:500], train.truth[:500]
    )
    assert_allclose(ours, theirs.coef_.T, atol=0.01)


@pytest.mark.parametrize("count", [0, 24])
def test_a_teacher_lifts_its_student(count):
    train, test = clusters(apart=(0.2, 0.2), distraction=1.0)
    learned = train.learn(count, teacher=with_answers(train, skill=4).blocks)
    assert test.accuracy(learned) > test.accuracy(train.learn(24)) + 0.2
    assert learned.teacher_accuracy > 0.9 if count else learned.teacher_accuracy is None


def test_no_held_out_label_reaches_the_student_through_its_teacher():
    """The unlabelled rows are copies of the labelled ones, whose labels are random."""
    random = np.random.default_rng(0)
    vectors = np.tile(random.normal(size=(100, 200)), (6, 1)) + 0.01 * random.normal(
        size=(600, 200)
    )
    blocks = [Block("picture", np.float32(vectors))]
    labels = as_labels(np.append(random.integers(CLASSES, size=100), [-1] * 500))
    learned = learn(blocks, labels, np.arange(600), task_of(), teacher=blocks)
    assert learned.basis.measured < 0.4 and learned.teacher_accuracy < 0.4


def test_dev_labels_do_not_shape_the_teacher():
    train, _ = clusters()
    teacher, dev = with_answers(train, skill=1).blocks, np.arange(ROWS) >= ROWS - 100
    labels = np.where(dev, train.truth, train.labels(40))
    shuffled = np.append(labels[~dev], np.random.default_rng(0).permutation(labels[dev]))
    kernels = [
        train.learn(each, dev=dev, teacher=teacher).weights["head/kernel"]
        for each in (labels, shuffled)
    ]
    # They only set the student's one weight, which calibrates it.
    assert_allclose(*(each / np.abs(each).max() for each in kernels), atol=1e-5)


@pytest.mark.parametrize(
    ("apart", "enough"), [((0, 0.3), ["text"]), ((0.3, 0), ["picture"]), ((0.25, 0.25), [])]
)
def test_an_input_that_adds_nothing_is_found(apart, enough):
    assert_array_equal(list(clusters(apart=apart)[0].learn(200).enough_alone), enough)


def test_names_still_count_where_only_some_classes_are_scored():
    train, test = clusters(apart=(1, 1), name_noise=0.1)

    def with_two_scored(table):
        block = answers(table.truth, skill=0)
        names = np.float32([[4, 0], [0, 4], [2, 2], [2, 2]])
        block = Block("answers", block.vectors[:, :2], names, normalized=False)
        return Table([block, *table.blocks], table.truth)

    assert with_two_scored(test).accuracy(with_two_scored(train).learn(0)) > 0.9


def test_labels_are_compared_with_the_whole_table_though_few_rows_were_read():
    """Half of the table is unlike every labelled row, and only five such rows have answers."""
    train, _ = clusters()
    train.blocks[0].vectors[ROWS // 2 :] += 3 * np.resize([1, -1], train.blocks[0].vectors.shape[1])
    asked, read = with_answers(train, skill=3), np.arange(ROWS // 2 + 5)
    asked.blocks[0].vectors[len(read) :] = np.nan
    learned = asked.learn(ROWS // 2, read=read)
    assert learned.accuracy is None and "unlike" in learned.evidence.doubt
    assert np.isfinite(learned.weights["head/kernel"]).all()
