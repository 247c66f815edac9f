"""Compares the methods on NLVR, at several fractions of its labels. Run `nlvr_pretrain.py` first.

    mixmatch-jax study --config=nlvr_study --workdir=runs/nlvr_study

Each `Arm` is one way to train. Expect about 88% on test from every arm, and 89% with all labels
(docs/results.md).
"""

from mixmatch_jax import Arm, DataConfig, OptimizerConfig, StudyConfig

EVERY_FRACTION = (0.1, 0.25, 0.5)
# Two views of 16 examples cost what one view of 32 does.
FULL = {"method": "full_mixmatch", "unlabeled_batch_size": 16}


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
            Arm("labelled only", {"method": "supervised"}, fractions=EVERY_FRACTION),
            Arm(
                "labelled only, noise",
                {"method": "supervised", "methods.supervised.noise": 0.1},
                fractions=EVERY_FRACTION,
            ),
            Arm("batch-wise self-training", {"method": "batch_self_training"}),
            Arm("iterative self-training", {"method": "iterative_self_training"}),
            Arm("mixup", {"method": "mixup"}),
            Arm("MixMatch", {"method": "mixmatch"}, fractions=EVERY_FRACTION),
            Arm("full MixMatch, features", FULL),
            Arm("full MixMatch, embeddings", FULL | {"methods.full_mixmatch.site": "embeddings"}),
            Arm("FixMatch", {"method": "fixmatch"}),
            Arm("SoftMatch", {"method": "softmatch"}),
            Arm("GroupMatch", {"method": "group_match"}, fractions=EVERY_FRACTION),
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
