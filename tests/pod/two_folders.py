"""Fails if hosts that save to a run's two folders wait at a barrier of the same name in both."""

import jax
import numpy as np
from absl import app, flags
from etils import epath

from mixmatch_jax.cli import runtime
from mixmatch_jax.weights.checkpoints import Checkpoints


def main(argv):
    runtime.HostFlags.parsed(flags.FLAGS).start()
    client, names = jax._src.distributed.global_state.client, []

    class Recording:
        def __getattr__(self, name):
            return getattr(client, name)

        def wait_at_barrier(self, name, *rest, **more):
            names.append(name)
            return client.wait_at_barrier(name, *rest, **more)

    jax._src.distributed.global_state.client = Recording()
    by_folder = []
    for name in ("checkpoints", "weights"):
        with Checkpoints(epath.Path(argv[1], name), keep=1) as saved:
            saved.save(1, {"value": np.ones(2, np.float32)})
        by_folder.append(set(names))
        names.clear()
    jax._src.distributed.global_state.client = client
    assert all(by_folder) and not set.intersection(*by_folder), set.intersection(*by_folder)


if __name__ == "__main__":
    runtime.HostFlags.define(flags.FLAGS, [])
    app.run(main)
