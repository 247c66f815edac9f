"""Against outputs of the original LXMERT code."""

import jax
import numpy as np
import pytest
from etils import epath
from numpy.testing import assert_allclose

from mixmatch_jax.batch import Batch, Inputs
from mixmatch_jax.config import OptimizerConfig
from mixmatch_jax.data.readers.regions import read_images
from mixmatch_jax.errors import Problems
from mixmatch_jax.methods import Supervised
from mixmatch_jax.models.classifier import EncoderClassifier
from mixmatch_jax.models.config import Compute
from mixmatch_jax.models.interface import features_of, logits_of
from mixmatch_jax.runtime.sharding import Sharding
from mixmatch_jax.training.step import Learner
from mixmatch_jax.weights.from_pytorch import from_pytorch


@pytest.fixture(scope="module")
def expected(shared):
    pytest.importorskip("torch")  # to read the original's .pth files
    return np.load(shared / "reference/expected.npz")


@pytest.fixture(scope="module")
def inputs(shared, expected):
    path = shared / "data/region_features/coco_obj36.tsv"
    ids = [line.partition("\t")[0] for line in path.read_text().splitlines()[:8]]
    _, features, boxes, _ = zip(
        *read_images([epath.Path(path)], dict.fromkeys(ids, ()), Problems()), strict=True
    )
    features, boxes = (np.reshape(arrays, (4, 2, 36, -1)) for arrays in (features, boxes))
    assert_allclose(boxes, expected["boxes"], atol=1e-6)
    token_ids = expected["token_ids"]
    return Inputs(token_ids, token_ids != 0, features, boxes, np.ones((4, 2, 36), bool))


def assert_within(limit, name, actual, expected):
    error = np.abs(np.asarray(actual) - expected[name]).max()
    print(f"{name}: {error:.1e}")
    assert error < limit, name


@pytest.mark.parametrize("file", ["BEST.pth", "model_LXRT.pth"])
def test_outputs(shared, inputs, expected, file):
    saved = from_pytorch(shared / "reference" / file, num_heads=4)
    model = EncoderClassifier.blueprint(saved.config).bind(saved.weights)
    language, vision = jax.jit(lambda x: model.encoder.sequences(model.embed(x)))(inputs)
    assert_within(1e-4, "language", language, expected)
    assert_within(1e-4, "vision", vision, expected)
    assert_within(1e-4, "pooled", jax.jit(features_of)(model, inputs), expected)
    assert (saved.config.task is not None) == (file == "BEST.pth")
    if saved.config.task:
        masked = inputs._replace(region_mask=expected["region_mask"])
        assert_within(1e-4, "logits", jax.jit(logits_of)(model, inputs), expected)
        assert_within(1e-4, "logits_with_region_mask", jax.jit(logits_of)(model, masked), expected)


@pytest.mark.slow
def test_ten_training_steps(shared, inputs, expected):
    saved = from_pytorch(shared / "reference/BEST.pth", num_heads=4)
    blueprint = EncoderClassifier.blueprint(saved.config, Compute(dropout=0))
    learner = Learner(blueprint, Supervised(), OptimizerConfig(1e-4), 10, width=32, num_classes=2)
    sharding = Sharding(devices=jax.devices()[:1])
    state, step = learner.initial_state(sharding, saved.weights), learner.compile_step(sharding)
    history = []
    for _ in range(10):
        state, metrics = step(state, Batch(inputs, expected["labels"]))
        history.append((metrics["loss"], metrics["gradient_norm"]))
    losses, norms = np.transpose(history)
    logits = jax.jit(logits_of)(blueprint.bind(state.weights), inputs)
    assert_within(1e-3, "step_losses", losses, expected)
    assert_within(1e-3, "step_gradient_norms", norms, expected)
    assert_within(1e-3, "logits_after_10_steps", logits, expected)
    idle = "encoder/cross/1/vision/feed_forward/expand/kernel"
    assert (state.weights[idle] == saved.weights[idle]).all()
