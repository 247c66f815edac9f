"""Classifiers on frozen vectors from few labels, and the choice of rows to label."""
