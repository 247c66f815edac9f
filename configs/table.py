"""A small LXMERT for your own table, whose language layers come from BERT. See docs/training.md.

mixmatch-jax prepare --format=table --source=mine.csv --output=data/mine
mixmatch-jax train --config=table --config.data.path=data/mine --workdir=runs/mine
"""

from mixmatch_jax import Architecture, Methods, OptimizerConfig, SoftMatch, TrainConfig


def get_config() -> TrainConfig:
    return TrainConfig(
        from_bert="google-bert/bert-base-uncased",
        # The layers that see images start at random, and few labels cannot train many of them.
        model=Architecture(language_layers=2, object_layers=0, cross_layers=1),
        # The baseline to beat. A new head's guesses (pseudo-labels) can collapse onto a few
        # classes, so --config.method=softmatch trains on the labels alone for the first half.
        method="supervised",
        methods=Methods(softmatch=SoftMatch(warmup=0.5, ramp=0.2)),
        steps=300,
        batch_size=16,
        eval_every=50,
        optimizer=OptimizerConfig(learning_rate=5e-5, layer_decay=0.8),
    )
