"""NLVR-like scenes with sentences about them, generated from a seed."""
