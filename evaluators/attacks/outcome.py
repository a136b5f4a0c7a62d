"""How an attack on one example ends."""

from enum import StrEnum


class Outcome(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    SKIPPED = "skipped"  # misclassified before the attack
    OUT_OF_BUDGET = "out_of_budget"
    TIMED_OUT = "timed_out"
    ERRORED = "errored"


SURVIVED = frozenset({Outcome.FAILED, Outcome.OUT_OF_BUDGET})
UNDECIDED = frozenset({Outcome.TIMED_OUT, Outcome.ERRORED})
