"""The one training loop, its compiled step, and evaluation."""
