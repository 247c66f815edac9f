"""The paper's MixMatch on NLVR with a tenth of the labels, under `nlvr_best.py`'s settings.

    mixmatch-jax train --config=configs/nlvr_mixmatch.py --workdir=runs/nlvr_mixmatch

Expect about 91% on dev.
"""

import dataclasses
import runpy
from pathlib import Path

from mixmatch_jax.config import TrainConfig


def get_config() -> TrainConfig:
    best = runpy.run_path(str(Path(__file__).with_name("nlvr_best.py")))["get_config"]()
    return dataclasses.replace(best, method="mixmatch")
