"""AdaMatch, FlexMatch, DeFixMatch, VAT, views, anchors, class shares and sigmoids, by hand."""

from math import exp, hypot, log

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mixmatch_jax import methods, ops
from mixmatch_jax.batch import Batch
from mixmatch_jax.errors import UserError
from mixmatch_jax.methods import views
from mixmatch_jax.methods.base import UNUSED
from mixmatch_jax.methods.consistency import Targets
from mixmatch_jax.models.fusion import FusedEmbeddings, FusedTowers
from mixmatch_jax.models.interface import Embeddings
from mixmatch_jax.task import Task
from tests.methods.test_by_hand import BATCH, PLAIN, Transparent, entropy, quiet, true

# With dropout, the strong labelled are z = 1 and 0.5, and the strong unlabelled -2 and 1.5.
VIEWS = {
    "labeled_strong": jnp.array([0.0, -0.5]),
    "unlabeled_strong": jnp.array([-3.0, 0.5]),
    "unlabeled_strong_2": jnp.array([-2.0, 1.5]),
    "unlabeled_weak_2": jnp.array([2.0, 1.0]),
}
STRONG = (entropy(1, 1) + entropy(0.5, 0)) / 2
GUESSING = [name for name in methods.NAMES if methods.Methods()[name].uses_unlabeled]
EVEN, UNEVEN = np.array([0.5, 0.5]), np.array([0.2, 0.8])


def run(method, batch=BATCH, state=None, model=None, shares=EVEN):
    """At the end of a run. The batch has only the views that the method has asked for."""
    if batch is BATCH:
        batch = batch._replace(views={name: VIEWS[name] for name in method.view_names})
    model, state = (
        model or Transparent(),
        state or method.init_with_width(shares, 2, 1, jax.random.key(0)),
    )
    return method.loss(model, model, state, batch, 1.0, jax.random.key(0))


def near(expected):
    return pytest.approx(expected, rel=1e-5)


def kl(share_true, z):
    return entropy(z, share_true) - entropy(log(share_true / (1 - share_true)), share_true)


@pytest.fixture(autouse=True)
def _no_mixing(monkeypatch):
    def unmixed(key, size, **_):
        return ops.Mixing(jnp.ones(size), jnp.arange(size))

    monkeypatch.setattr(ops, "draw_mixing", unmixed)


def test_adamatch():
    method = quiet(methods.AdaMatch, momentum=0.5)
    state = {"labeled": jnp.array([0.3, 0.7]), "unlabeled": jnp.array([0.9, 0.1])}
    labeled, unlabeled = 0.35 + (true(2) + true(-1)) / 4, 0.05 + (true(-0.5) + true(3)) / 4
    shift = log(labeled / (1 - labeled)) - log(unlabeled / (1 - unlabeled))
    confidence = (true(2) + true(1)) / 2
    # Alignment turns the first guess from false to true, with too little confidence to count.
    assert 0.75 * confidence < true(shift - 0.5) < 0.9 * confidence
    result = run(method, state=state)
    assert result.loss == near((PLAIN + STRONG) / 2 + entropy(1.5, 1) / 2)
    assert (result.state["labeled"][1], result.state["unlabeled"][1]) == near((labeled, unlabeled))

    method.threshold = 0.75
    result = run(method, state=state)
    assert result.loss == near((PLAIN + STRONG) / 2 + (entropy(-2, 1) + entropy(1.5, 1)) / 2)
    assert result.guesses.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("remembered", "shares", "equal_classes", "passes"),
    [
        # The first guess is false, at 0.622. β = 3/4 gives it 0.57, and β = 1 gives it 0.95.
        ([0, 0, 0, 1, 1, 1, 1], EVEN, False, True),
        ([0, 0, 0, 0, 1, 1, 1], EVEN, False, False),
        ([0, 0, 0, UNUSED, UNUSED, UNUSED, UNUSED], EVEN, False, True),
        # Two rows are plenty for a class with a fifth of the labels.
        ([0, 1, 0, 1, 1, 1, 1], UNEVEN, False, False),
        ([0, 1, 0, 1, 1, 1, 1], UNEVEN, True, True),
    ],
)
def test_flexmatch(remembered, shares, equal_classes, passes):
    method = quiet(methods.FlexMatch, equal_classes=equal_classes)
    state = method.init_for(shares, 7) | {"remembered": jnp.array(remembered)}
    result = run(method, BATCH._replace(views=VIEWS, rows=jnp.array([5, 2])), state)
    assert result.loss == near(PLAIN + (passes * entropy(-2, 0) + entropy(1.5, 1)) / 2)
    # Only the second guess passes the full threshold, so only its row changes.
    assert result.state["remembered"].tolist() == [*remembered[:2], 1, *remembered[3:]]


def test_defixmatch_hides_the_labels_in_the_term_that_it_subtracts():
    # The labelled rows are guessed true at 0.73 and false at 0.88, against their labels.
    batch = BATCH._replace(labels=jnp.array([0, 1]), views=VIEWS)
    labeled = (entropy(2, 0) + entropy(-1, 1) + entropy(1, 0) + entropy(0.5, 1)) / 4
    unlabeled = entropy(1.5, 1) / 2 - entropy(0.5, 0) / 2
    assert run(quiet(methods.DeFixMatch, threshold=0.8), batch).loss == near(
        labeled + unlabeled / 2
    )


class Slope(Transparent):
    """Of two embedding vectors, z reads one along (3, 4). "Dropout" does nothing."""

    def embed(self, inputs, key=None):
        return inputs

    def encode(self, embeddings, key=None):
        return embeddings[:, 0] @ jnp.array([3.0, 4.0])


def test_vat_steps_along_the_slope():
    # z = 0 makes both ways along the slope alike. Each vector has length 5, so r has length 0.5.
    unlabeled = jnp.array([[[4.0, -3], [5, 0]], [[-4, 3], [0, 5]]])
    batch = Batch(jnp.array([[[1.0, 0], [1, 1]]]), jnp.array([0]), unlabeled)
    assert run(methods.Vat(), batch, model=Slope()).loss == near(entropy(3, 0) + kl(0.5, 0.5 * 5))


@pytest.mark.parametrize(
    ("frozen", "slope"), [(("fixed",), 5), ((), hypot(5, 100)), (("ixed",), hypot(5, 100))]
)
def test_vat_leaves_out_only_the_embeddings_that_a_model_declares(frozen, slope):
    class Beside(Slope):
        frozen_head_inputs = frozen

        def encode(self, embeddings, key=None):
            return super().encode(embeddings["fused"]) + 100 * embeddings["fixed"][:, 0]

    # Both vectors have length 5, so r has length 0.05.
    inputs = {"fused": jnp.array([[[4.0, -3]]]), "fixed": jnp.array([[0.0, 5]])}
    result = run(methods.Vat(radius=0.01), Batch(inputs, jnp.array([0]), inputs), model=Beside())
    assert result.metrics["unlabeled_loss"] == pytest.approx(kl(0.5, 0.05 * slope), rel=1e-4)


def test_fusion_declares_the_embeddings_of_its_frozen_head():
    embeddings = FusedEmbeddings(np.zeros(1, np.float32), np.ones(1, np.float32))
    vectors, _ = views.vectors_in(embeddings, FusedTowers.frozen_head_inputs)
    assert [each.tolist() for each in vectors] == [[1]]


def test_a_hyperparameter_need_not_be_a_number():
    methods.FixMatch(threshold=None).validate()
    with pytest.raises(UserError, match=r"threshold is 1\.5; use 0 to 1"):
        methods.FixMatch(threshold=1.5).validate()


@pytest.mark.parametrize("name", methods.NAMES)
def test_rows_may_have_no_images(name):
    class Text(Transparent):
        def embed(self, inputs, key=None):
            return inputs

        def encode(self, embeddings, key=None):
            return embeddings["words"].sum(1)

    inputs = {"words": jnp.ones((2, 3)), "regions": jnp.ones((2, 0, 1, 3))}
    batch = Batch(inputs, BATCH.labels, inputs, groups=jnp.arange(2), rows=jnp.arange(2))
    loss = jax.eval_shape(
        lambda given: run(methods.Methods()[name], given, model=Text()).loss, batch
    )
    assert loss.shape == ()


def test_noise_and_vat_leave_nested_masks_boxes_and_integers_alone():
    tree = np.ones(3, np.float32), Embeddings(*np.ones((5, 3), np.float32)), np.ones(3, int)
    vectors, with_vectors = views.vectors_in(tree)
    changed = jax.tree.leaves(with_vectors([2 * each for each in vectors]))
    assert [each[0] for each in changed] == [2, 2, 1, 2, 1, 1, 1]


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        (methods.Supervised(), PLAIN),
        (methods.Supervised(strong_views=True), STRONG),
        (methods.BatchSelfTraining(strong_views=True), STRONG),
        (methods.Mixup(strong_views=True), 2 * STRONG),
        (quiet(methods.FixMatch, threshold=0.6), PLAIN + (entropy(-2, 0) + entropy(1.5, 1)) / 2),
        (quiet(methods.PseudoLabel), PLAIN + entropy(4, 1) / 2),
    ],
)
def test_the_views_that_are_guessed_and_trained(method, expected):
    assert run(method).loss == near(expected)


@pytest.mark.parametrize(
    ("strong_views", "trained"), [(False, [(0.5, 3), (4, 2)]), (True, [(-2,), (1.5,)])]
)
def test_mixmatch_guesses_on_different_weak_views(strong_views, trained):
    guesses = (true(-0.5) + true(2)) / 2, (true(3) + true(1)) / 2
    errors = [(true(z) - q) ** 2 for q, own in zip(guesses, trained, strict=True) for z in own]
    method = methods.MixMatch(views=2, temperature=1, strong_views=strong_views)
    assert run(method).loss == near(PLAIN + np.mean(errors))


@pytest.mark.parametrize("name", GUESSING)
def test_no_method_guesses_on_the_strong_view(name):
    def confidence(weak, strong):
        given = VIEWS | {"unlabeled_strong": strong}
        batch = BATCH._replace(
            unlabeled=weak, views=given, groups=jnp.array([0, 1]), rows=jnp.arange(2)
        )
        return run(methods.Methods()[name], batch).metrics["guess_confidence"]

    first, second = BATCH.unlabeled, 3 * BATCH.unlabeled
    assert confidence(first, first) == confidence(first, second) != confidence(second, second)


@pytest.mark.parametrize("name", GUESSING)
def test_an_anchor_overturns_every_methods_guesses(name):
    method = methods.Methods()[name]
    anchor = jnp.array([[-4.0, 0], [0, -6]])
    batch = BATCH._replace(anchor=anchor, groups=jnp.array([0, 1]), rows=jnp.arange(2))
    assert run(method, batch).guesses[1] in (1, UNUSED)
    method.anchor = 2
    assert run(method, batch).guesses.tolist() == [1, 0]


def test_an_anchor_is_added_to_the_logits_of_the_guess_alone():
    batch = BATCH._replace(anchor=jnp.array([[-1.0, 0], [0, -0.5]]))
    errors = (true(0.5) - true(-0.5 + 2)) ** 2 + (true(4) - true(3 - 1)) ** 2
    assert run(quiet(methods.PiModel, anchor=2), batch).loss == near(PLAIN + 10 * errors / 2)


def test_softmatch_aligns_to_the_labels_shares():
    method = methods.SoftMatch(momentum=1)
    guesses = jnp.array([[0.3, 0.7]])
    # The model predicts the classes as often as they occur, so there is nothing to correct.
    assert method.targets(guesses, method.init_for(UNEVEN, 1)).weights[0] == near(
        exp(-((0.7 - 0.8) ** 2) * 2)
    )
    method.equal_classes = True
    assert jax.tree.all(jax.tree.map(np.array_equal, method.init_for(UNEVEN, 1), method.init(2)))


def test_freematch_does_not_favour_a_class_for_being_rare():
    method = methods.FreeMatch(momentum=1, fairness_weight=1)
    guesses, state = jnp.array([[0.7, 0.3], [0.85, 0.15]]), method.init_for(UNEVEN, 2)
    assert method.targets(guesses, state).weights.tolist() == [0, 1]  # the threshold is 0.8

    absent, present = 0.2 * (true(1) + true(-2)), 0.8 * (true(-1) + true(2))
    fairness = 0.2 * log(absent) + 0.8 * log(present) - log(absent + present)
    targets = Targets(jnp.eye(2), jnp.ones(2), state)
    loss = method.unlabeled_loss(jnp.array([[0, -1.0], [0, 2]]), targets)
    assert loss == near((entropy(-1, 0) + entropy(2, 1)) / 2 + fairness)
    method.equal_classes = True
    assert jax.tree.all(jax.tree.map(np.array_equal, method.init_for(UNEVEN, 1), method.init(2)))


def test_a_rare_class_with_too_many_rows_does_not_lower_the_others():
    balanced = ops.as_if_balanced(jnp.array([30.0, 60, 10]), jnp.array([0.1, 0.6, 0.3]))
    assert balanced.tolist() == near([60, 60, 20])


class Sigmoids(Transparent):
    def classify(self, features):
        return features


# With dropout, the labelled logits are 2, 0 and -1, and the unlabelled ones 4, 0.5 and -3.
SOFT = Batch(jnp.array([[1.0, -1, -2]]), jnp.array([[1, 0.3, 0]]), jnp.array([[3, -0.5, -4.0]]))
BINARY = entropy(2, 1) + entropy(0, 0.3) + entropy(-1, 0)
PAIRS = (4, 3), (0.5, -0.5), (-3, -4)


@pytest.mark.parametrize(
    ("method", "unlabeled"),
    [
        (methods.Supervised(), 0),
        (methods.Mixup(), BINARY),
        (quiet(methods.FixMatch), entropy(4, 1) + entropy(-3, 0)),
        (quiet(methods.DeFixMatch), (entropy(4, 1) + entropy(-3, 0)) / 2),
        (quiet(methods.PiModel), 10 * sum((true(z) - true(q)) ** 2 for z, q in PAIRS)),
        (methods.MixMatch(temperature=0.5), sum((true(z) - true(2 * q)) ** 2 for z, q in PAIRS)),
        (methods.Vat(radius=0), sum(kl(true(q), z) for z, q in PAIRS)),
        (
            methods.IterativeSelfTraining(),
            (entropy(4, 1) + entropy(0.5, 0) + entropy(-3, 0) - BINARY) / 2,
        ),
    ],
)
def test_each_sigmoid_is_a_task_of_two_classes(method, unlabeled):
    result = run(method, SOFT, model=Sigmoids())
    assert result.loss == near(BINARY + unlabeled)
    assert not method.uses_unlabeled or result.guesses.tolist() == [0]


@pytest.mark.parametrize("kind", ["multiple", "soft"])
def test_methods_that_need_one_class_per_row_refuse_other_tasks(kind):
    refusing = {
        "freematch",
        "softmatch",
        "group_match",
        "adamatch",
        "flexmatch",
        "comatch",
        "simmatch",
    }
    refusing |= {"iterative_self_training"} if kind == "soft" else set()
    task = Task(("a", "b"), 1, True, kind)
    for name in methods.NAMES:
        if name in refusing:
            with pytest.raises(UserError, match=r"cannot learn .*; use a method that can"):
                methods.Methods()[name].require_can_learn(task)
        else:
            methods.Methods()[name].require_can_learn(task)
