"""This project's steps, built by the same calls that `train` and `evaluate` make."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks import workload
from benchmarks.workload import Case
from mixmatch_jax.batch import Batch, Inputs
from mixmatch_jax.config import OptimizerConfig
from mixmatch_jax.inference.batched import Predictor
from mixmatch_jax.methods import Methods
from mixmatch_jax.models.classifier import Classifier
from mixmatch_jax.models.config import Architecture, Compute, ModelConfig
from mixmatch_jax.runtime.mesh import Layout
from mixmatch_jax.runtime.precision import compute_dtype
from mixmatch_jax.tasks.task import TRUTH_VALUES, Task
from mixmatch_jax.training.compilation import release_memory_after_compiling
from mixmatch_jax.training.step import Learner


def describe_device() -> dict[str, Any]:
    device = jax.devices()[0]
    return {
        "platform": device.platform,
        "kind": device.device_kind,
        "version": jax.__version__,
        "default_dtype": compute_dtype("auto", workload.MODELS["full"].width),
        "matrix_flops": {dtype: _matrix_rate(dtype) for dtype in ("float32", "bfloat16")},
    }


def _matrix_rate(dtype: str) -> float:
    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = jax.random.normal(jax.random.key(0), (size, size), dtype)
    product = jax.jit(
        lambda x: jnp.dot(x, x, precision="highest", preferred_element_type="float32")
    )
    timing = workload.measure(lambda: product(matrix), jax.block_until_ready, repeats=3)
    return 2 * size**3 / timing["fastest"]


def run(case: Case) -> Iterator[tuple[str, dict[str, Any]]]:
    release_memory_after_compiling()
    for task in case.tasks:
        yield task, _measure(case, task)


def _measure(case: Case, task: str) -> dict[str, Any]:
    sizes = Architecture(**workload.MODELS[case.model]._asdict())
    nlvr2 = Task(TRUTH_VALUES, workload.IMAGES, ordered=True)
    config = ModelConfig(sizes, workload.VOCABULARY, workload.FEATURES, nlvr2)
    blueprint = Classifier.blueprint(config, Compute(case.dtype))
    layout = Layout(devices=jax.devices()[:1])
    examples = workload.random_examples(case.batch_size)
    labels = examples.pop("labels")
    batch = Batch(Inputs(**examples), labels)
    if task == "mixmatch":
        half = case.batch_size // 2
        unlabeled = jax.tree.map(lambda array: array[half:], batch.labeled)
        batch = jax.tree.map(lambda array: array[:half], batch)._replace(unlabeled=unlabeled)
    batch = layout.put_batch(batch)

    if task == "inference":
        weights = layout.move(blueprint.initial_weights(0))
        forward = Predictor(blueprint, layout).forward

        def step() -> jax.Array:
            return forward(weights, batch.labeled)
    else:
        optimizer = OptimizerConfig(workload.LEARNING_RATE)
        learner = Learner(blueprint, Methods()[task], optimizer, 10_000, sizes.width, num_classes=2)
        state = learner.initial_state(layout, blueprint.initial_weights(0))
        train_step = learner.compile_step(layout)

        def step() -> jax.Array:
            nonlocal state
            state, metrics = train_step(state, batch)
            return metrics["loss"]

    timing = workload.measure(step, jax.block_until_ready, case.repeats)
    on_device = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    return timing | {"peak_bytes": on_device or workload.peak_resident_bytes()}
