"""The paper's Tables 2 to 5 on pre-trained BLIP, with a later method and a teacher beside them.

    mixmatch-jax study --config=blip_study --config.data.path=data/entailment --workdir=runs/blip

docs/results.md shows how to prepare the entailment table.
"""

from mixmatch_jax import Architecture, Arm, StudyConfig

RATES = ({"optimizer.learning_rate": 5e-5}, {"optimizer.learning_rate": 1.5e-4})
METHODS = {
    "labelled only": "supervised",
    "batch-wise self-training": "batch_self_training",
    "iterative self-training": "iterative_self_training",
    "mixup": "mixup",
    "MixMatch": "mixmatch",
    "FreeMatch": "freematch",
}
TAUGHT = {
    "method": "mixmatch",
    "teacher": "Salesforce/blip-vqa-base,HuggingFaceTB/SmolVLM-500M-Instruct",
    "methods.mixmatch.anchor": 3.0,
    "methods.mixmatch.unlabeled_weight": 10.0,
    "methods.mixmatch.temperature": 1.0,
}
# With a rate of 0 the run keeps the head that it starts from, and has nothing to tune.
FROZEN = {"optimizer.learning_rate": 0.0, "batch_size": 8}
ALL_LABELS = {"model.cross_layers": 4, "steps": 300, "eval_every": 100}


def get_config() -> StudyConfig:
    return StudyConfig(
        model=Architecture(backbone="blip", cross_layers=2),
        method="supervised",
        steps=120,
        eval_every=40,
        batch_size=16,
        fractions=(0.1, 0.25),
        arms=(
            Arm("frozen BLIP", FROZEN, ({}, {}), fractions=(0.1, 0.25, 1.0)),
            *(Arm(name, {"method": method}, RATES) for name, method in METHODS.items()),
            Arm("MixMatch with a teacher", TAUGHT, RATES),
        ),
        ceiling=Arm("all labels", ALL_LABELS, RATES),
    )
