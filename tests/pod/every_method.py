"""Trains the named methods for 20 steps, on whatever devices and hosts it is started with."""

from absl import app, flags

from mixmatch_jax.cli import runtime
from mixmatch_jax.training.finetuning import train
from tests import tiny


def train_each(store, folder, mode, *names):
    for name in names:
        config = tiny.config(
            store, method=name, unlabeled_batch_size=16, shard_state=mode == "sharded"
        )
        train(config, f"{folder}/{name}")


def main(argv):
    runtime.HostFlags.parsed(flags.FLAGS).start()
    train_each(*argv[1:])


if __name__ == "__main__":
    runtime.HostFlags.define(flags.FLAGS, [])
    app.run(main)
