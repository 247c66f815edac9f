"""From a corpus's files to batches: readers, the store, the label split and the sampler."""
