"""Turning settings with several values into the points to run."""

from search_spaces.sweeps import SweepError, expand_sweeps, nested_model

__all__ = ["SweepError", "expand_sweeps", "nested_model"]
