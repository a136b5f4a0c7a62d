import math
from typing import Any

from pydantic import Field

from evaluators.defences.base import Defence
from evaluators.defences.voting import Voter, lower_bound, upper_bound
from evaluators.models.victim import Victim
from evaluators.perturbations.word_noise import Delete
from evaluators.protocols import Example


class DeletionVote(Defence):
    """CERT-ED's vote: the most frequent class over copies with most words deleted.

    Huang et al., "CERT-ED: Certifiably Robust Text Classification for Edit Distance", 2024.

    Each word is deleted with probability d, so r edited words all vanish with probability dʳ, and
    any class's share of the votes moves by 1 − dʳ at most. With p the label's share and q the
    runner-up's, each bounded at α/2, the radius is the largest r with 1 − dʳ < (p_low − q_up)/2.
    It cannot exceed 1 at d = 0.7, or 6 at the authors' 0.9, which needs longer texts.

    Departure: a prediction takes 100 copies, not 1,000.
    """

    name = "cert_ed"
    deterministic = False
    certifies = "insertions, deletions and substitutions"

    rate: float = Field(default=0.7, gt=0, lt=1, description="d, the chance of deleting a word.")
    votes: int = Field(default=100, ge=1, description="Copies per prediction.")

    def wrap(self, classifier: Any) -> Voter:
        return Voter(classifier, Delete(rate=self.rate), self.votes)

    def certified_radius(self, victim: Victim, example: Example, draws: int, alpha: float) -> int:
        votes = victim.count_votes(example.text, draws, example.id)
        share = lower_bound(votes.pop(example.label), draws, alpha / 2)
        return self.radius(share, upper_bound(max(votes), draws, alpha / 2))

    def radius(self, share: float, runner_up: float) -> int:
        """From bounds on the two shares. −1 if the label does not lead."""
        if share <= runner_up:
            return -1
        return math.ceil(math.log1p(-(share - runner_up) / 2) / math.log(self.rate)) - 1
