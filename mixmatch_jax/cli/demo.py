"""`mixmatch-jax demo`."""

from absl import flags

from mixmatch_jax.study.demo import demo
from mixmatch_jax.training.compilation import cache_compilations


def define_flags(values: flags.FlagValues, argv: list[str]) -> None:
    flags.DEFINE_string("workdir", "runs/demo", "Where its runs go. It resumes there.", values)


def run(values: flags.FlagValues) -> None:
    cache_compilations()
    accuracies = demo(values.workdir)
    print("\nTest accuracy on GENERATED data (two-image statements, one seed, chance 50%):")
    for title, accuracy in accuracies.items():
        print(f"  {title:24}{accuracy:6.1%}")
