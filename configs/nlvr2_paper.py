"""The paper's Tables 2 to 5: LXMERT fine-tuned on NLVR2, with the authors' settings.

    mixmatch-jax train --config=nlvr2_paper:METHOD,FRACTION --workdir=runs/nlvr2
    mixmatch-jax evaluate --model=runs/nlvr2 --data=data/nlvr2 --split=test1

FRACTION is the fraction of the train labels to keep.

    METHOD                    table   the paper's test accuracy at 0.1, 0.25, 0.5 and 1
    supervised                2       61-63   67-69   71.4             74.4
    batch_self_training       3       58.2    62.1    no convergence
    iterative_self_training   3       64.2    68.4    70.7
    mixup                     4       60.5    61.4    71.9             74.1
    mixmatch                  5       62.9    65.7    71.7

We have not reproduced these: they need NLVR2's features and LXMERT's weights.
"""

from mixmatch_jax import DataConfig, MixMatch, Mixup, OptimizerConfig, TrainConfig


def get_config(method_and_fraction: str = "mixmatch,0.1") -> TrainConfig:
    method, _, fraction = method_and_fraction.partition(",")
    config = TrainConfig(
        init_from="models/lxmert",
        method=method,
        epochs=4,
        data=DataConfig("data/nlvr2", labeled_fraction=float(fraction or 0.1), max_tokens=20),
        optimizer=OptimizerConfig(learning_rate=5e-5),
    )
    config.methods.mixup = Mixup(alpha=0.75, add_plain_loss=True)
    config.methods.mixmatch = MixMatch(alpha=0.75, temperature=0, unlabeled_weight=1, ramp=0)
    config.batch_size = 16 if config.methods[method].uses_unlabeled else 32  # 32 in all
    return config
