"""Completing the audits: which adversarial texts to replay depends on what has been found."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from orchestrator.evaluations.attacks import AttackEvaluation
from orchestrator.evaluations.audit import AdversarialTexts, AttackedAgain, Audited, Replayed
from orchestrator.evaluations.base import Sampled
from orchestrator.planning.cells import PlannedCell
from orchestrator.store.store import Store, is_decided


def with_audits(cells: Sequence[PlannedCell], store: Store) -> list[PlannedCell]:
    """All cells on one dataset face the same texts, whatever their model."""
    audited = {cell.audit.evaluation.part.digest for cell in cells if cell.audit}
    sources: dict[str, set[tuple[str, int, int]]] = defaultdict(set)
    for cell in cells if audited else ():
        for target in cell.targets(cell.trained(store)):
            for evaluation, ids in cell.evaluations:
                if isinstance(evaluation, AttackEvaluation) and evaluation.part.digest in audited:
                    key = evaluation.key(target)
                    records = store.records(key)
                    if decided := sum(is_decided(records.get(i)) for i in ids):
                        sources[evaluation.part.digest].add((key, len(ids), decided))

    @cache
    def completed(again: AttackedAgain) -> Audited:
        named = (again.name, again.settings, again.part)
        pool = AdversarialTexts(*named, tuple(sorted(sources[again.part.digest])))
        return Audited(*named, again, Replayed(*named, again.attacked, pool))

    def with_audit(cell: PlannedCell) -> PlannedCell:
        if not cell.audit:
            return cell
        audit = Sampled(completed(cell.audit.evaluation), cell.audit.ids)
        return replace(cell, evaluations=[*cell.evaluations, audit])

    return [with_audit(cell) for cell in cells]
