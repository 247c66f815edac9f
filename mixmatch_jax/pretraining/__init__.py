"""Pre-training, which needs no label of the task."""
