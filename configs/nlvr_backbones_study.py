"""The backbones and the contrastive loss, each after its variant of `nlvr_pretrain.py`.

mixmatch-jax study --config=configs/nlvr_backbones_study.py --workdir=runs/nlvr_backbones
"""

import dataclasses
import runpy
from pathlib import Path

from mixmatch_jax.study.config import Arm, StudyConfig


def get_config() -> StudyConfig:
    def arm(name: str, variant: str, method: str = "supervised") -> Arm:
        return Arm(name, {"init_from": f"runs/nlvr_pretrain_{variant}", "method": method})

    main_study = runpy.run_path(str(Path(__file__).with_name("nlvr_study.py")))["get_config"]()
    arms = (
        Arm("labelled only", {"method": "supervised"}),
        arm("single stream", "single_stream"),
        arm("single stream, GroupMatch", "single_stream", "group_match"),
        arm("contrastive pre-training", "contrastive"),
    )
    return dataclasses.replace(main_study, arms=arms)
