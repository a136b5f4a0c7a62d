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


class Missed(StrEnum):
    """A record's `missed`: why the victim never faced an edit of an example that survived."""

    RANKING = "ranking"  # the budget went on ranking the words
    NO_EDITS = "no_edits"
