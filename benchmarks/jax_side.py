"""This project's steps, built by the same calls that `train` and `evaluate` make."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks import workload
from benchmarks.turns import Stopwatch
from benchmarks.workload import Case
from mixmatch_jax.batch import Batch, Inputs
from mixmatch_jax.config import OptimizerConfig
from mixmatch_jax.inference.predictor import Predictor
from mixmatch_jax.methods import Methods
from mixmatch_jax.models.classifier import EncoderClassifier
from mixmatch_jax.models.config import Architecture, Compute, ModelConfig
from mixmatch_jax.runtime.precision import compute_dtype, on_gpu
from mixmatch_jax.runtime.sharding import Sharding
from mixmatch_jax.task import TRUTH_VALUES, Task
from mixmatch_jax.training.compilation import release_memory_after_compiling, reuse_cuda_graphs
from mixmatch_jax.training.step import Learner

_NLVR2 = Task(TRUTH_VALUES, workload.IMAGES, ordered=True)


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
    watch = Stopwatch(lambda: product(matrix), jax.block_until_ready)
    return 2 * size**3 / min(watch.seconds() for _ in range(3))


class Contender:
    def __init__(self, case: Case) -> None:
        reuse_cuda_graphs()
        release_memory_after_compiling()
        jax.config.update("jax_enable_compilation_cache", False)
        self._sizes = Architecture(**workload.MODELS[case.model]._asdict())
        config = ModelConfig(self._sizes, workload.VOCABULARY, workload.FEATURES, _NLVR2)
        self._blueprint = EncoderClassifier.blueprint(config, Compute(case.dtype))
        self._sharding = Sharding(devices=jax.devices()[:1])
        examples = workload.random_examples(case.batch_size)
        labels = examples.pop("labels")
        self._batch = Batch(Inputs(**examples), labels)

    def start(self, task: str) -> float:
        """The seconds of its first step."""
        step = self._inference() if task == "inference" else self._training(task)
        self._watch = Stopwatch(step, jax.block_until_ready)
        return self._watch.first_seconds

    def seconds(self) -> float:
        return self._watch.steady_seconds()

    def peak_bytes(self) -> int:
        return workload.held_gpu_bytes() if on_gpu() else workload.peak_resident_bytes()

    def _inference(self) -> Callable[[], jax.Array]:
        blueprint = self._blueprint
        weights = blueprint.for_inference(self._sharding.move(blueprint.initial_weights(0)))
        inputs = self._sharding.put_batch(self._batch.labeled)
        forward = Predictor(blueprint, self._sharding, _NLVR2).forward
        return lambda: forward(weights, inputs)[0]

    def _training(self, task: str) -> Callable[[], jax.Array]:
        batch, sharding, blueprint = self._batch, self._sharding, self._blueprint
        if task == "mixmatch":
            half = len(batch.labels) // 2
            unlabeled = jax.tree.map(lambda array: array[half:], batch.labeled)
            batch = jax.tree.map(lambda array: array[:half], batch)._replace(unlabeled=unlabeled)
        batch = sharding.put_batch(batch)
        optimizer, width = OptimizerConfig(workload.LEARNING_RATE), self._sizes.width
        learner = Learner(blueprint, Methods()[task], optimizer, 10_000, width, num_classes=2)
        state = learner.initial_state(sharding, blueprint.initial_weights(0))
        train_step = learner.compile_step(sharding)

        def step() -> jax.Array:
            nonlocal state
            state, metrics = train_step(state, batch)
            return metrics["loss"]

        return step
