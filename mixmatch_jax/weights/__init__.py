"""Weights on disk: our model folders, and key maps to and from PyTorch."""
