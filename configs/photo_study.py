"""The paper's Tables 2 to 5 on real photographs, with the arms of `table_study.py` beside them.

    mixmatch-jax study --config=photo_study --config.data.path=data/rooms --workdir=runs/rooms

docs/results.md shows how to prepare the rooms table. Expect about 35%, 40% and 43% on its test
split with 10%, 25% and 50% of the labels, whatever the method, and 47% with all labels.
"""

from mixmatch_jax import Arm, FlexMatch, StudyConfig
from mixmatch_jax.configs import fusion, table_study

WITHOUT_VIEWS = {
    "batch-wise self-training": "batch_self_training",
    "iterative self-training": "iterative_self_training",
    "mixup": "mixup",
    "MixMatch": "mixmatch",
    "full MixMatch": "full_mixmatch",
}


def get_config(fractions: str = "0.1,0.25,0.5") -> StudyConfig:
    config = table_study.get_config(fractions)
    labeled_only, *with_views = config.arms
    as_in_the_paper = (
        Arm(name, {"method": method, "views.enabled": False}, table_study.RATES)
        for name, method in WITHOUT_VIEWS.items()
    )
    flexmatch = Arm("anchored FlexMatch, views", {"method": "flexmatch"}, table_study.RATES)
    config.arms = (labeled_only, *as_in_the_paper, *with_views, flexmatch)
    config.methods.flexmatch = FlexMatch(anchor=1.0, ramp=0.0)
    config.data.max_tokens = 16  # one shape to compile; the head still reads whole sentences
    config.ceiling = Arm("all labels", {"steps": fusion.get_config().steps})
    return config
