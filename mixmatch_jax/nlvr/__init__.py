"""NLVR-like scenes and sentences generated from a seed, and the ways to train on them."""
