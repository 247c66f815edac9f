"""The paper's MixMatch on NLVR with a tenth of the labels, with `nlvr_best.py`'s settings.

    mixmatch-jax train --config=nlvr_mixmatch --workdir=runs/nlvr_mixmatch

Run `nlvr_pretrain.py` first. Expect about 91% on dev.
"""

import dataclasses

from mixmatch_jax import TrainConfig
from mixmatch_jax.configs import nlvr_best


def get_config() -> TrainConfig:
    return dataclasses.replace(nlvr_best.get_config(), method="mixmatch")
