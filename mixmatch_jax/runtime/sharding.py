"""Data parallelism: how batches, weights and optimizer state are placed on the devices."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mixmatch_jax.batch import AnyArray
from mixmatch_jax.errors import require

_AXIS = "data"

_COMPILER_OPTIONS: dict[str, dict[str, Any]] = {
    # Nearly all the time goes to library matrix products. Optimising the other operations less runs
    # as fast and compiles sooner, and this scheduler keeps fewer activations in memory.
    "cpu": {
        "xla_backend_optimization_level": 1,
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
        "xla_cpu_prefer_vector_width": 512,
    },
    # cuBLAS's products run faster than those that XLA generates, and need far less autotuning.
    # Merging products would keep it from adding their biases.
    "gpu": {"xla_gpu_enable_triton_gemm": False, "xla_gpu_dot_merger_threshold_mb": 0},
}


def compiler_options(platform: str) -> dict[str, Any] | None:
    return _COMPILER_OPTIONS.get(platform)


class Sharding:
    """Places arrays on a one-dimensional mesh of devices. A batch is always split by row.

    Args:
        shard_state: splits the weights and optimizer state over the devices, instead of
            replicating them on each.
        devices: the devices to use. Unset, those of all hosts.
    """

    def __init__(self, *, shard_state: bool = False, devices: list[Any] | None = None) -> None:
        # In order of process, so that each host's rows of a batch are one block.
        ordered = sorted(devices or jax.devices(), key=lambda device: device.process_index)
        self.mesh = Mesh(np.array(ordered), (_AXIS,))
        self.replicated = NamedSharding(self.mesh, PartitionSpec())
        self.by_row = NamedSharding(self.mesh, PartitionSpec(_AXIS))
        self.on_cpu = ordered[0].platform == "cpu"
        self._shard_state = shard_state

    def require_divisible(self, name: str, batch_size: int, microbatches: int) -> None:
        parts = self.mesh.size * microbatches
        require(
            batch_size % parts == 0,
            f"{name} is {batch_size}, which does not divide among {self.mesh.size} devices and "
            f"{microbatches} microbatches; use a multiple of {parts}.",
        )

    def of_state(self, array: Any) -> NamedSharding:
        """The sharding for one array of the weights or the optimizer state.

        With `shard_state`, the longest axis that divides evenly among the devices is split.
        """
        axes = [axis for axis, size in enumerate(array.shape) if size % self.mesh.size == 0]
        if not (self._shard_state and axes):
            return self.replicated
        longest = max(axes, key=lambda axis: array.shape[axis])
        return NamedSharding(self.mesh, PartitionSpec(*[None] * longest, _AXIS))

    def own_rows(self, rows: np.ndarray) -> np.ndarray:
        """This host's part of a batch's rows."""
        parts = np.split(rows, self.mesh.size)
        here = (each.process_index == jax.process_index() for each in self.mesh.devices)
        return np.concatenate(list(itertools.compress(parts, here)))

    def put_batch(self, own_rows: Any) -> Any:
        """Assembles the global batch from the rows that this host has read."""
        return jax.make_array_from_process_local_data(self.by_row, own_rows)

    def put(self, tree: Any) -> Any:
        """Places weights or a training state on the devices.

        Every host must pass the same values, since nothing is sent between hosts.
        """

        def placed(array: Any) -> jax.Array:
            read_shard = np.asarray(array).__getitem__
            return jax.make_array_from_callback(array.shape, self.of_state(array), read_shard)

        return jax.tree.map(placed, tree)

    def move(self, weights: dict[str, AnyArray]) -> dict[str, AnyArray]:
        """Like `put`, but replaces the arrays in `weights` one by one, to avoid a second copy."""
        for name, array in weights.items():
            weights[name] = self.put(array)
        return weights

    def gathered(self, weights: dict[str, AnyArray]) -> dict[str, AnyArray]:
        """Gathers sharded weights on every device. Call it inside a compiled function.

        Without it, the compiler may choose to gather the batch instead.
        """
        if not self._shard_state:
            return weights
        return jax.lax.with_sharding_constraint(weights, self.replicated)

    def jit(self, function: Callable[..., Any], **settings: Any) -> Any:
        """`jax.jit` with the compiler options for these devices."""
        options = compiler_options(self.mesh.devices.flat[0].platform)
        return jax.jit(function, compiler_options=options, **settings)
