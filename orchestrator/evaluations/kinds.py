"""The kinds of evaluation, in the order of their columns. A new one is a file and a line here."""

from collections.abc import Callable, Iterable

from orchestrator.common.errors import InputError
from orchestrator.evaluations import (
    answers,
    attacks,
    attention,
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
)
from orchestrator.evaluations.base import Sampled
from orchestrator.evaluations.request import Request

Planning = Callable[[Request], Iterable[Sampled]]
KINDS: tuple[Planning, ...] = (
    clean.plan,
    attacks.plan,
    judge.plan,
    audit.plan,
    certified.plan,
    perturbed.plan,
    consistency.plan,
    attention.plan,
    answers.plan,
    custom.plan,
    fixed_sets.plan,
    paper_score.plan,
    certificate.plan,
)


def plan_evaluations(request: Request, kinds: Iterable[Planning]) -> list[Sampled]:
    for plan in kinds:
        request.planned += list(plan(request))
    for entry in request.scoring.bounds:
        if entry.name not in request.claimed_bounds:
            raise InputError(f"no kind of evaluation computes the bound {entry.name!r}.")
    return request.planned
