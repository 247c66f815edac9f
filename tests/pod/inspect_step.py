"""Prints facts about the step on eight devices as JSON, for the named layouts and methods."""

import json
import math
import re
import sys

import jax
import numpy as np

from mixmatch_jax import methods
from mixmatch_jax.batch import Batch
from mixmatch_jax.config import OptimizerConfig
from mixmatch_jax.models.classifier import EncoderClassifier
from mixmatch_jax.models.config import Compute, ModelConfig
from mixmatch_jax.runtime.sharding import Sharding
from mixmatch_jax.task import TRUTH_VALUES, Task
from mixmatch_jax.training.step import Learner
from tests import tiny

FEATURES, REGIONS = 101, 11  # sizes that nothing else has, so that the shapes give them away
CONFIG = ModelConfig(tiny.ARCHITECTURE, 50, FEATURES, Task(TRUTH_VALUES, 2, True))
BLUEPRINT = EncoderClassifier.blueprint(CONFIG, Compute(dropout=0))
WEIGHTS = BLUEPRINT.initial_weights(0)
LABELED, UNLABELED = (
    tiny.random_inputs(size, features=FEATURES, regions=REGIONS) for size in (16, 32)
)
BATCH = Batch(LABELED, np.arange(16) % 2, UNLABELED, np.arange(32) // 4)


def learner(name, **optimizer):
    return Learner(
        BLUEPRINT, methods.Methods()[name], OptimizerConfig(1e-3, 0, **optimizer), 10, 16, 2
    )


def layout_facts(shard_state):
    sharding, mixmatch = Sharding(shard_state=shard_state), learner("mixmatch", microbatches=2)
    state = mixmatch.initial_state(sharding, WEIGHTS)
    step = mixmatch.compile_step(sharding).lower(state, sharding.put_batch(BATCH)).compile()
    arrays = jax.tree.leaves(step(state, sharding.put_batch(BATCH))[0])
    transfers = re.findall(
        r"= (.*?) (?:all-gather|all-to-all|all-reduce|collective-permute)\S*\(", step.as_text()
    )
    shapes = {shape for result in transfers for shape in re.findall(r"\[([\d,]+)\]", result)}
    sizes = {shape: math.prod(map(int, shape.split(","))) for shape in shapes}
    return {
        "sent": sorted(shapes),
        "sent_per_region": [shape for shape, size in sizes.items() if size % REGIONS == 0],
        "share_per_device": sum(a.addressable_data(0).nbytes for a in arrays)
        / sum(a.nbytes for a in arrays),
    }


def pmap_facts(name):
    each = learner(name)
    state = jax.tree.map(lambda array: np.stack([array] * 8), each.init(WEIGHTS))
    batch = jax.tree.map(lambda array: array.reshape(8, -1, *array.shape[1:]), BATCH)
    state, metrics = jax.pmap(lambda *given: each.step(*given, axis_name="i"), "i")(state, batch)
    copies = np.asarray(state.weights["encoder/pooler/kernel"])
    facts = {
        "in_step": all((leaf == leaf[0]).all() for leaf in jax.tree.leaves(jax.device_get(state))),
        "moved": bool((copies[0] != WEIGHTS["encoder/pooler/kernel"]).any()),
    }
    if name in ("supervised", "iterative_self_training"):  # the others draw noise per device
        _, whole = jax.jit(each.step)(each.init(WEIGHTS), BATCH)
        facts["pmap"] = [float(np.asarray(metrics[key])[0]) for key in ("loss", "gradient_norm")]
        facts["jit"] = [float(whole[key]) for key in ("loss", "gradient_norm")]
    return facts


if __name__ == "__main__":
    layouts = {"copied": lambda _: layout_facts(False), "sharded": lambda _: layout_facts(True)}
    print(json.dumps({name: layouts.get(name, pmap_facts)(name) for name in sys.argv[1:]}))
