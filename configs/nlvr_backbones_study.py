"""Compares the two backbones, and pre-training with and without the contrastive loss, on NLVR.

    mixmatch-jax pretrain --config=nlvr_pretrain --workdir=runs/nlvr_pretrain
    for variant in single_stream contrastive; do
      mixmatch-jax pretrain --config=nlvr_pretrain:$variant --workdir=runs/nlvr_pretrain_$variant
    done
    mixmatch-jax study --config=nlvr_backbones_study --workdir=runs/nlvr_backbones

With a tenth of the labels, expect about 88% on test for LXMERT, 89% for the single stream, and 84%
after contrastive pre-training (docs/results.md).
"""

import dataclasses

from mixmatch_jax import Arm, StudyConfig
from mixmatch_jax.configs import nlvr_study


def get_config() -> StudyConfig:
    def arm(name: str, variant: str, method: str = "supervised") -> Arm:
        return Arm(name, {"init_from": f"runs/nlvr_pretrain_{variant}", "method": method})

    arms = (
        Arm("labelled only", {"method": "supervised"}),
        arm("single stream", "single_stream"),
        arm("single stream, GroupMatch", "single_stream", "group_match"),
        arm("contrastive pre-training", "contrastive"),
    )
    return dataclasses.replace(nlvr_study.get_config(), arms=arms)
