"""Freeing the weights that nothing needs. Scores stay, since they do not rest on the weights."""

import csv
from collections import defaultdict
from typing import Any

from orchestrator.common.errors import InputError
from orchestrator.evaluations.computation import Job
from orchestrator.planning.names import study_names
from orchestrator.planning.pending import PendingWork
from orchestrator.planning.record import claim_of, claimant, needed_keys, trials_of
from orchestrator.planning.study import Study
from orchestrator.store.claims import (
    FOLDER,
    Claim,
    Weights,
    remove_weights,
    stored_keys,
    weights_of,
)
from orchestrator.store.store import CLAIMED

TRIAL, LEFT, FINISHED = "losing trial", "no longer in the grid", "finished"
NEEDED, UNCLAIMED = "needed by this study", "unclaimed"


def prune_study(study: Study, remove: bool, finished: bool, unclaimed: bool) -> dict[str, Any]:
    """What goes and what stays, each with its reason. Without `remove`, nothing is written."""
    store, claim = study.store, claim_of(study)
    unwanted, needed = _unwanted(study, claim, finished)
    if remove:  # first, so that of two studies that prune at once, one sees the other let go
        claim.change(store, claimant(study), hold=needed, release=unwanted)
    holders = _other_holders(study, claim)

    going: dict[str, Weights] = {}
    kept: dict[str, list[Weights]] = defaultdict(list)
    for key in sorted(stored_keys(store)):
        if not (weights := weights_of(store, key)).bytes:
            continue
        if key in needed or key in holders:
            kept[NEEDED if key in needed else holders[key]].append(weights)
        elif unclaimed or (key in unwanted and _all_users_are_known(study, key, unwanted[key])):
            going[key] = weights
        else:
            kept[UNCLAIMED].append(weights)
    if remove and going:
        for key in remove_weights(store, going, lambda: _other_holders(study, claim)):
            kept["held by a study that has just started"].append(going.pop(key))

    names = {cell.key: name for cell, name in reversed(study_names(study).items())}
    return {
        "name": study.grid.name,
        "removed": remove,
        "bytes": sum(weights.bytes for weights in going.values()),
        "cells": [
            {"cell": key, "name": names.get(key), "why": unwanted.get(key, UNCLAIMED)}
            | {"bytes": weights.bytes}
            for key, weights in going.items()
        ],
        "kept": [
            {"why": why, "cells": len(own), "bytes": sum(weights.bytes for weights in own)}
            for why, own in kept.items()
        ],
    }


def _unwanted(study: Study, claim: Claim, finished: bool) -> tuple[dict[str, str], set[str]]:
    """The keys that this study can let go of, each with the reason; and those that it needs."""
    unwanted = dict.fromkeys(claim.held | claim.released, LEFT)
    unwanted |= {cell.key: TRIAL for search in study.searches for cell in trials_of(search)}
    # A later release may key a cell anew. Its old weights stay until a run has replaced its rows.
    needed = needed_keys(study) | _in_results(study)
    if finished:
        scored = _scored_keys(study)
        unwanted, needed = unwanted | dict.fromkeys(scored, FINISHED), needed - scored
    return {key: why for key, why in unwanted.items() if key not in needed}, needed


def _scored_keys(study: Study) -> set[str]:
    """Of the grid's cells that have no work left. Another try at a timeout is no such work."""
    pending = PendingWork.of(study)
    waiting = [*pending.untrained, *study.open_trials]
    for cell, jobs in pending.unevaluated.items():
        waiting += [cell] if any(job.lacks_records(study.store) for job in jobs) else []
    if waiting:  # an audit replays on every cell what is found against any other
        waiting += [c for c in study.cells if any(e.is_late for e in c.evaluations)]
    waiting += [c for search in study.searches if not search.is_finished for c in trials_of(search)]
    cells = (cell for cell in study.cells if cell.training and not cell.cell.awaits_search)
    return {cell.key for cell in cells} - {cell.key for cell in waiting}


def _in_results(study: Study) -> set[str]:
    try:
        with (study.out / "results.csv").open(encoding="utf-8", newline="") as file:
            return {row["cell"] for row in csv.DictReader(file)}
    except (OSError, ValueError, KeyError, csv.Error):
        return set()


def _other_holders(study: Study, own: Claim) -> dict[str, str]:
    holders: dict[str, str] = {}
    for claim in Claim.read_all(study.store):
        if claim.damaged:
            raise InputError(
                f"{study.store.shown}/{claim.damaged[0]} is damaged, so it is unknown what its "
                "study needs. Delete that file, `run` the study again, and then prune."
            )
        if claim.id != own.id:
            holders |= dict.fromkeys(claim.held, f"held by {claim.study} ({FOLDER}/{claim.id})")
    return holders


def _all_users_are_known(study: Study, key: str, why: str) -> bool:
    """Release 0.1 made no claims, so any study may be reporting a cell that it trained.

    But a study that reported a trial's weights would have scored them on the test split.
    """
    commits = study.store.commits(key)
    if all(commit.provenance.get(CLAIMED) for commit in commits if commit.has_weights):
        return True
    if why != TRIAL:
        return False
    trial = next(c for search in study.searches for c in trials_of(search) if c.key == key)
    tested = study.planner.plan(trial.cell)
    targets = (target for commit in commits for target in tested.targets(commit))
    return not any(Job(target, tested.clean, ()).stored(study.store) for target in targets)
