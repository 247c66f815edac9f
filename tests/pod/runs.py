"""Comparing what two runs left in their folders."""

import jax
import numpy as np
from etils import epath

from mixmatch_jax.weights.checkpoints import Checkpoints
from mixmatch_jax.weights.saved_model import load_model
from tests import tiny


def last_state(workdir):
    with Checkpoints(epath.Path(workdir / "checkpoints")) as saved:
        return saved.load(saved.steps[-1])


def losses(workdir):
    return [(row["step"], row["loss"]) for row in tiny.metrics(workdir)]


def assert_identical(workdir, unbroken):
    jax.tree.map(np.testing.assert_array_equal, last_state(workdir), last_state(unbroken))
    jax.tree.map(
        np.testing.assert_array_equal, load_model(workdir).weights, load_model(unbroken).weights
    )
    assert losses(workdir) == losses(unbroken)
    assert (workdir / "result.json").read_text() == (unbroken / "result.json").read_text()
