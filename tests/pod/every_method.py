"""Trains the named methods for 20 steps, on whatever devices and hosts it is started with."""

from absl import app, flags

from mixmatch_jax.cli import runtime
from mixmatch_jax.training.finetuning import train
from tests import tiny

runtime.define_flags(flags.FLAGS)


def main(argv):
    _, store, folder, mode, *names = argv
    runtime.start(flags.FLAGS)
    for name in names:
        config = tiny.config(
            store, method=name, unlabeled_batch_size=16, shard_state=mode == "sharded"
        )
        train(config, f"{folder}/{name}")


if __name__ == "__main__":
    app.run(main)
