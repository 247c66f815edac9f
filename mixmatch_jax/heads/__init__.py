"""The linear heads that `fit` blends on frozen vectors, and the choice of rows to label."""
