"""Frozen encoders in int8, and which precision each gets by default."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg

from mixmatch_jax.data.encoders import DEFAULT_PICTURE_TOWER, with_precision
from mixmatch_jax.models.extractor import POOLED, Extractor
from mixmatch_jax.models.int8 import Int8Kernel
from mixmatch_jax.models.products import product
from mixmatch_jax.runtime import precision


def error_of(rows, kernel):
    exact = rows @ kernel
    rounded = product(jnp.asarray(rows, "bfloat16"), Int8Kernel.of(kernel))
    return np.linalg.norm(rounded - exact) / np.linalg.norm(exact)


def test_a_product_worked_out_by_hand():
    """The columns have steps of 1 and 2, and the first row has steps of 10."""
    kernel = Int8Kernel.of(np.array([[127, 2.9], [1.6, -254]], "f"))
    assert_array_equal(kernel.values, [[127, 1], [2, -127]])
    rows = np.array([[1270, 26], [0, 0]], "f")
    wanted = [[1270 * 127 + 30 * 2, 1270 * 2 - 30 * 254], [0, 0]]
    assert_allclose(product(rows, kernel), wanted, rtol=1e-6)


@pytest.mark.parametrize("shape", [(64, 64), (64, 256), (256, 64), (40, 160)])
def test_a_product_is_within_two_percent(shape):
    rng = np.random.default_rng(0)
    assert 0 < error_of(rng.normal(size=(50, shape[0])), rng.normal(size=shape)) < 0.02


def test_an_mlps_kernel_is_rotated_so_that_a_large_input_spares_the_others():
    rng = np.random.default_rng(0)
    rows, kernel = rng.normal(size=(50, 64)), rng.normal(size=(64, 128))
    rows[:, 5], kernel[5] = 100, 0
    rounded, rotation = Int8Kernel.of(kernel), np.kron(np.eye(2), linalg.hadamard(32))
    assert_allclose(rotation @ (rounded.values * rounded.scales), kernel, atol=0.06)
    rows[:, 5] = 30
    assert error_of(rows, kernel) < 0.7 * error_of(rows, kernel[:, :64])


@pytest.fixture
def recent_cpu(monkeypatch):
    monkeypatch.setattr(precision, "_cpu_supports_bfloat16", lambda: True)
    monkeypatch.setattr(jax, "__version_info__", (0, 12, 0))
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")


def chosen(given="auto", name=DEFAULT_PICTURE_TOWER, grid=POOLED, width=768, learned=None):
    loaded = Extractor(name, grid, 1, 2)
    recorded = learned and dataclasses.replace(loaded, precision=learned)
    return with_precision(loaded, given, width, recorded).precision


@pytest.mark.parametrize(
    ("case", "wanted"),
    [
        ({}, "int8"),
        ({"grid": 4}, "bfloat16"),
        ({"name": "another/tower"}, "bfloat16"),
        ({"name": "another/tower", "given": "int8"}, "int8"),
        ({"width": 384}, "float32"),
        ({"given": "float32"}, "float32"),
        ({"learned": "float32"}, "float32"),
        ({"learned": "bfloat16"}, "bfloat16"),
        ({"learned": "int8", "name": "/a/standalone/copy"}, "int8"),
    ],
)
def test_only_the_default_towers_vectors_are_in_int8_and_a_model_keeps_its_own(
    recent_cpu, case, wanted
):
    assert chosen(**case) == wanted


@pytest.mark.parametrize(
    ("name", "value"), [("__version_info__", (0, 11, 2)), ("default_backend", lambda: "gpu")]
)
def test_int8_is_no_default_where_it_is_not_known_to_be_faster(
    recent_cpu, monkeypatch, name, value
):
    monkeypatch.setattr(jax, name, value)
    assert chosen() == chosen(learned="int8") == "bfloat16"


def test_prepare_and_embed_keep_to_float32_on_an_accelerator(recent_cpu, monkeypatch):
    assert precision.default_precision() == "auto"
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert precision.default_precision() == "float32"
