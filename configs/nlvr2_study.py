"""All of the paper's experiments on NLVR2 as one study, with three seeds and some later methods.

    mixmatch-jax study --config=nlvr2_study --workdir=runs/nlvr2_study

It needs NLVR2's features and LXMERT's weights, so we have not run it. Unlike in the paper, all
methods take 16 labelled examples per step, so that they train for the same steps and epochs.
`nlvr2_paper.py` has the paper's exact settings and its scores.
"""

from mixmatch_jax import Arm, DataConfig, OptimizerConfig, StudyConfig

RATES = ({"optimizer.learning_rate": 5e-5}, {"optimizer.learning_rate": 2e-5})
FULL = {"method": "full_mixmatch"}


def get_config() -> StudyConfig:
    return StudyConfig(
        init_from="models/lxmert",
        data=DataConfig("data/nlvr2", max_tokens=20),
        epochs=4,
        batch_size=16,
        optimizer=OptimizerConfig(learning_rate=5e-5, average_decay=0.99),
        fractions=(0.1, 0.25, 0.5),
        test_split="test1",
        arms=(
            Arm("labelled only", {"method": "supervised"}, RATES, fractions=(0.1, 0.25, 0.5, 1)),
            Arm(
                "labelled only, noise",
                {"method": "supervised", "methods.supervised.noise": 0.1},
                RATES,
            ),
            Arm("batch-wise self-training", {"method": "batch_self_training"}, RATES),
            Arm("iterative self-training", {"method": "iterative_self_training"}, RATES),
            Arm("mixup", {"method": "mixup"}, RATES, fractions=(0.1, 0.25, 0.5, 1)),
            Arm("MixMatch", {"method": "mixmatch"}, RATES),
            Arm("full MixMatch, features", FULL, RATES),
            Arm(
                "full MixMatch, embeddings",
                FULL | {"methods.full_mixmatch.site": "embeddings"},
                RATES,
            ),
            Arm("SoftMatch", {"method": "softmatch", "methods.softmatch.warmup": 0.2}, RATES),
            Arm("GroupMatch", {"method": "group_match", "methods.group_match.warmup": 0.2}, RATES),
        ),
        ceiling=Arm("all labels", {"method": "supervised", "batch_size": 32}),
    )
