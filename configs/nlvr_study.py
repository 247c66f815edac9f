"""The study of docs/results.md: methods on NLVR, after `nlvr_pretrain.py`.

mixmatch-jax study --config=configs/nlvr_study.py --workdir=runs/nlvr_study
"""

from mixmatch_jax.config import DataConfig, OptimizerConfig
from mixmatch_jax.study.config import Arm, StudyConfig


def get_config() -> StudyConfig:
    return StudyConfig(
        init_from="runs/nlvr_pretrain",
        data=DataConfig("data/nlvr"),
        steps=300,
        batch_size=16,
        unlabeled_batch_size=32,
        replay_batch_size=16,
        dropout=0.0,
        optimizer=OptimizerConfig(learning_rate=1e-4, warmup=0.3, average_decay=0.99),
        fractions=(0.1,),
        arms=(
            Arm("labelled only, noise", {"method": "supervised", "methods.supervised.noise": 0.1}),
            Arm("MixMatch", {"method": "mixmatch"}),
            # Two views of 16 examples cost what one view of 32 does.
            Arm(
                "full MixMatch, embeddings",
                {
                    "method": "full_mixmatch",
                    "unlabeled_batch_size": 16,
                    "methods.full_mixmatch.site": "embeddings",
                },
            ),
            Arm("FixMatch", {"method": "fixmatch"}),
            Arm("GroupMatch", {"method": "group_match"}),
        ),
        ceiling=Arm(
            "all labels",
            {
                "method": "supervised",
                "batch_size": 48,
                "steps": 600,
                "optimizer.learning_rate": 3e-4,
            },
        ),
    )
