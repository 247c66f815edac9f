"""Flax NNX modules: shared layers, LXMERT and the classifier around it."""
