"""The form that layers take on a GPU, run here on whichever device there is."""

import contextlib
import dataclasses
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from mixmatch_jax.models.blueprint import Blueprint
from mixmatch_jax.models.classifier import EncoderClassifier
from mixmatch_jax.models.config import Compute, LayerSizes, ModelConfig
from mixmatch_jax.models.interface import features_of
from mixmatch_jax.models.layers import Attention, Dense
from mixmatch_jax.models.normalization import layer_norm
from mixmatch_jax.models.products import affine
from tests import tiny


@contextlib.contextmanager
def form_of(backend):
    jax.clear_caches()  # traces remember their form
    try:
        with mock.patch.object(jax, "default_backend", lambda: backend):
            yield
    finally:
        jax.clear_caches()


def flat(tree):
    return np.concatenate([np.ravel(each).astype(np.float64) for each in jax.tree.leaves(tree)])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.03)])
def test_outputs_and_gradients_are_those_of_the_plain_form(dtype, tolerance):
    sizes = dataclasses.replace(tiny.ARCHITECTURE, language_layers=1)  # for whole self-attention
    config, inputs = ModelConfig(sizes, 50, tiny.FEATURE_SIZE), tiny.random_inputs(3)
    rng = np.random.default_rng(0)
    weights = {  # with biases that are not zero
        name: array + rng.normal(0, 0.1, array.shape).astype(np.float32)
        for name, array in EncoderClassifier.blueprint(config).initial_weights(0).items()
    }

    def results(dtype):
        blueprint = EncoderClassifier.blueprint(config, Compute(dtype))

        def run(weights):
            pooled, backward = jax.vjp(lambda w: features_of(blueprint.bind(w), inputs), weights)
            return pooled, backward(pooled)

        return [flat(each) for each in jax.jit(run)(weights)]

    with form_of("cpu"):
        expected = results("float32")
    with form_of("gpu"):
        for found, exact in zip(results(dtype), expected, strict=True):
            assert np.linalg.norm(found - exact) < tolerance * np.linalg.norm(exact)


@pytest.mark.parametrize("mean", [0, 30])
def test_layer_norm_and_its_gradients_against_the_formula(mean):
    rng = np.random.default_rng(0)
    inputs, direction = (rng.normal(each, 1, (2, 5, 64)).astype(jnp.bfloat16) for each in (mean, 1))
    scale, bias = rng.normal(1, 1, (2, 64)).astype(np.float32)

    def formula(x, scale, bias):
        return scale * (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True) + bias

    exact, exact_backward = jax.vjp(formula, inputs.astype(np.float32), scale, bias)
    with form_of("gpu"):
        found, backward = jax.vjp(lambda *args: layer_norm(*args, 1e-12), inputs, scale, bias)
        pairs = zip(
            (found, *backward(direction)),
            (exact, *exact_backward(direction.astype(np.float32))),
            strict=True,
        )
    for ours, expected in pairs:
        assert_allclose(flat(ours), flat(expected), rtol=2**-8, atol=2e-3)


def test_a_nearly_constant_row_is_normalised_to_ordinary_values():
    # Each bfloat16 from 1 to 2, with one element a step higher. Some of the variances round to 0.
    values = 1 + jnp.arange(128)[:, None] / 128
    rows = (values + (jnp.arange(3072) == 0) / 128).astype(jnp.bfloat16)
    with form_of("gpu"):
        outputs = layer_norm(rows, jnp.ones(3072), jnp.zeros(3072), 1e-12)
    assert np.abs(flat(outputs)).max() < np.sqrt(3072)  # the most that a unit variance allows


def test_a_users_own_projection_is_called():
    class Sevens(Dense):
        def __call__(self, inputs):
            return jnp.full_like(inputs, 7)

    attention = Attention(LayerSizes(8, 2, 16))
    attention.value = Sevens(8, 8, width=8)
    blueprint = Blueprint(attention)
    with form_of("gpu"):
        memory = blueprint.bind(blueprint.initial_weights(0)).memory(jnp.ones((3, 8)))
    assert (memory.values == 7).all()


def test_a_layers_gradients_are_summed_and_kept_in_float32():
    rows = jnp.ones((257, 1), jnp.bfloat16)  # bfloat16 would round their sum to 256
    with form_of("gpu"):
        backward = jax.vjp(affine, rows, jnp.ones((1, 1)), jnp.ones(1))[1]
        assert flat(backward(rows)[1:]).tolist() == [257, 257]
        backward = jax.vjp(lambda bias: layer_norm(rows, jnp.ones(1), bias, 1e-12), jnp.ones(1))[1]
        assert flat(backward(rows)).tolist() == [257]
