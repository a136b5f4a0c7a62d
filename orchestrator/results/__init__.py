"""Scores, the groups of cells that are compared, and the statistics on them."""
