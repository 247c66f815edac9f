"""`Session`, `fit` and `suggest`: from a table with few labels to a classifier."""
