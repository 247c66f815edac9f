"""From examples to a training step's batches."""
