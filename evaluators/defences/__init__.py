"""Defences at inference: they wrap a trained classifier, and leave its weights alone."""

from evaluators.defences.base import Defence
from evaluators.defences.cert_ed import DeletionVote
from evaluators.defences.ranmask import MaskVote

DEFENCES: dict[str, type[Defence]] = {defence.name: defence for defence in (MaskVote, DeletionVote)}
"""Each built-in defence's class, by the name that a grid gives it."""

__all__ = ["DEFENCES", "Defence", "DeletionVote", "MaskVote"]
