"""The kinds of evaluation, in the order of their columns. A new one is a file and a line here."""

from collections.abc import Callable, Iterable, Sequence

from orchestrator.common.errors import InputError
from orchestrator.evaluations import (
    all_attacks,
    answers,
    audit,
    certificate,
    certified,
    clean,
    consistency,
    custom,
    fixed_sets,
    judge,
    paper_score,
    perturbed,
    transfer,
    written,
)
from orchestrator.evaluations.evaluation import Evaluation, Planned
from orchestrator.evaluations.request import Request

Planning = Callable[[Request], Iterable[Planned]]
KINDS: tuple[Planning, ...] = (
    clean.plan,
    all_attacks.plan,
    written.plan,
    judge.plan,
    audit.plan,
    transfer.plan,
    certified.plan,
    perturbed.plan,
    consistency.plan,
    consistency.plan_attention,
    answers.plan,
    custom.plan,
    fixed_sets.plan,
    paper_score.plan,
    certificate.plan,
)


def plan_evaluations(
    request: Request, kinds: Iterable[Planning]
) -> dict[Evaluation, Sequence[str]]:
    for plan in kinds:
        request.planned |= dict(plan(request))
    for entry in request.scoring.bounds:
        if entry.name not in request.claimed_bounds:
            raise InputError(f"no kind of evaluation computes the bound {entry.name!r}.")
    return request.planned
