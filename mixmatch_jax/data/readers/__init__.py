"""Readers of corpora as they are published. Nothing after them knows which corpus it has."""
