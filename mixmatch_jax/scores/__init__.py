"""Scores of predictions against labels, and their intervals, for every command."""
