"""Defences at inference: they wrap a trained classifier, and leave its weights alone."""

from evaluators.defences.base import Defence

DEFENCES: dict[str, type[Defence]] = {}

__all__ = ["DEFENCES", "Defence"]
