"""The scores that training reports."""

from mixmatch_jax.scores.metrics import predicts_single_class, score

__all__ = ["predicts_single_class", "score"]
