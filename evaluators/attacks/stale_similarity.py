"""The first release recorded TextFooler's score on one window as the similarity of the texts.

That score is 1 for any text under 15 words. The outcomes were right, so those records are kept,
and only their similarity is withheld.
"""

from evaluators.attacks.base import Attack
from evaluators.attacks.textfooler import TextFooler
from evaluators.protocols import Record

MARK = "similarity_over"


def marked(attack: Attack, record: Record) -> Record:
    """A new record, told apart from those of that release."""
    return record | {MARK: "text"} if _is_affected(attack, record) else record


def trusted(attack: Attack, record: Record) -> Record:
    """A stored record, without its similarity if that was a window's."""
    is_stale = _is_affected(attack, record) and MARK not in record
    return record | {"similarity": None} if is_stale else record


def _is_affected(attack: Attack, record: Record) -> bool:
    return isinstance(attack, TextFooler) and record.get("similarity") is not None
