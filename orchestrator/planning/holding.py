"""A study's claim on the cells in its store."""

from orchestrator.common.keys import key_of
from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.searches import Search
from orchestrator.planning.study import Study
from orchestrator.store.claims import Claim


def claim_of(study: Study) -> Claim:
    """A copy of a folder gets its own claim, unless the store was copied with it."""
    place = {} if _has_own_store(study) else {"folder": str(study.out)}
    return Claim.read(study.store, key_of(study=study.pins.study, **place))


def claimant(study: Study) -> str:
    place = "the store's own folder" if _has_own_store(study) else study.out
    return f"{study.grid.name} in {place}"


def hold_cells(study: Study) -> None:
    """Call it before relying on any weights. A trial that was pruned is not held again."""
    claim = claim_of(study)
    ended = {cell.key for search in study.searches for cell in trials_of(search)}
    claim.change(study.store, claimant(study), hold=needed_keys(study) | (ended - claim.released))


def needed_keys(study: Study) -> set[str]:
    """The grid's cells, and the trials of searches that any of them may still win."""
    trials = (c for search in study.searches if not search.is_finished for c in trials_of(search))
    cells = (cell for cell in study.cells if not cell.cell.awaits_search)
    return {cell.key for cell in (*cells, *trials) if cell.training}


def trials_of(search: Search) -> list[PlannedCell]:
    return [scores.planned for scores in (search.reference, *search.trials.values()) if scores]


def _has_own_store(study: Study) -> bool:
    own = study.out / "store"
    return study.store.root == str(own) and not own.is_symlink()
