"""A run with every kind of state: moments, averaged weights, and a method's own."""

import dataclasses

import jax.numpy as jnp

from mixmatch_jax.methods import MixMatch
from tests import tiny


@dataclasses.dataclass
class Adaptive(MixMatch):
    """Scales its loss by a running mean, so losing that state would change the weights."""

    def init(self, num_classes):
        return {"scale": jnp.ones((), "float32")}

    def loss(self, model, teacher, state, *rest):
        outcome = MixMatch.loss(self, model, teacher, state, *rest)
        scale = 0.9 * state["scale"] + 0.1 * outcome.metrics["guess_share"][0]
        return outcome._replace(loss=outcome.loss * state["scale"], state={"scale": scale})


def get_config(store):
    config = tiny.config(store, steps=60, checkpoint_every=10, eval_every=20)
    config.methods.mixmatch = Adaptive()
    config.optimizer.average_decay = 0.9
    return config
