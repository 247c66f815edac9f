"""Grids of runs, with the statistics, table and plot that compare them."""
