"""A study of whether your table's unlabelled rows help a fusion model. See docs/training.md.

    mixmatch-jax study --config=table_study --config.data.path=data/mine --workdir=runs/mine_study

Each arm (way to train) gets all the labels that the table has. For a fully labelled table, give the
fractions of the labels to keep, as in --config=table_study:0.1,0.5.
"""

from dataclasses import fields

from mixmatch_jax import Arm, FullMixMatch, Methods, StudyConfig
from mixmatch_jax.configs import fusion

RATES = ({"optimizer.learning_rate": 1.5e-4}, {"optimizer.learning_rate": 6e-4})
STRONG = {"method": "supervised", "methods.supervised.strong_views": True}
ARMS = (
    Arm("labelled only", {"method": "supervised", "views.enabled": False}, RATES),
    Arm("labelled only, views", STRONG, RATES),
    Arm("full MixMatch, views", {"method": "full_mixmatch"}, RATES),
    Arm("Mean Teacher, views", {"method": "mean_teacher"}, RATES),
)


def get_config(fractions: str = "1") -> StudyConfig:
    run = fusion.get_config()
    config = StudyConfig(**{each.name: getattr(run, each.name) for each in fields(run)})
    config.arms, config.steps = ARMS, 200
    config.methods = Methods(full_mixmatch=FullMixMatch(unlabeled_weight=30.0))
    config.views.word_dropout = 0.1  # also where the store has no views of the pictures
    config.fractions = tuple(map(float, fractions.split(",")))
    if config.fractions == (1,):
        config.ceiling = None
    return config
