"""How far a study is, cell by cell."""

import time
from typing import Any

from orchestrator.planning.names import study_names
from orchestrator.planning.scores import Scores
from orchestrator.report.scoring import StudyResults
from orchestrator.store.output_folder import Activity


def describe_status(results: StudyResults, is_running: bool) -> dict[str, Any]:
    study, summary = results.study, results.summary
    activity = Activity(study.out).read()
    training = activity.get("training", {}) if is_running else {}
    names = study_names(study)

    def state(scores: Scores) -> str:
        planned = scores.planned
        if names[planned] in training:
            return "running"
        if scores.is_complete or scores.failures:
            return "failed" if scores.failures else "done"
        if planned.cell.awaits_search:
            return "searching"
        if scores.trained.has_weights if scores.trained else not planned.training:
            return "trained"
        return "interrupted" if study.store.snapshot(planned.key) else "missing"

    overall = "finished" if results.ok else "failed" if not summary["unfinished"] else "stopped"
    return {
        "name": results.name,
        "state": "running" if is_running else overall,
        "seconds_since_heard": round(time.time() - activity["time"]) if activity else None,
        "cells": [
            {"name": names[scores.planned], **scores.planned.cell.columns, "status": state(scores)}
            | {"settings": scores.planned.cell.settings, "trains": scores.planned.cell.trains}
            for scores in results.cells
        ],
        "training": training,
        "examples": activity.get("examples") if is_running else None,
        "searches": summary["searches"],
        "failures": summary["failures"],
    }
