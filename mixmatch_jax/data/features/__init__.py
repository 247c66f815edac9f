"""From rows to the towers' features, and the cache and the files that keep those."""
