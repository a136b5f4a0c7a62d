"""A blind sample of adversarial texts for people to label, and what their labels show."""

import csv
import json
import random
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, zip_longest
from pathlib import Path
from statistics import fmean
from typing import Any

from evaluators import Record
from evaluators.attacks.base import Outcome
from evaluators.bounds import least_share
from orchestrator.common.errors import InputError, suggest
from orchestrator.common.escaping import spreadsheet
from orchestrator.common.files import write_local
from orchestrator.common.keys import key_of
from orchestrator.data.formats import read_table
from orchestrator.data.tables import fold, is_blank
from orchestrator.evaluations.evaluation import Evaluation
from orchestrator.grid.schema import DatasetEntry
from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.study import Study
from orchestrator.report.scoring import StudyResults

KEYS_FOLDER, ORIGINAL = "samples", "originals"
HEADER = "id", "text", "classes", "label"
ATTACKED_PER_ORIGINAL = 2


def write_sample(study: Study, target: Path, size: int, seed: int) -> int:
    """The attacks take turns, and no example comes twice, since one form would betray the other."""
    if target.exists():
        raise InputError(f"{target} exists, and may hold ratings. Choose another file with --to.")
    pools, draw = _successes(study), random.Random(seed)
    if not pools:
        raise InputError(f"No attack in {study.out} has changed a class, so nothing needs rating.")
    shuffled = (draw.sample(pool, len(pool)) for pool in pools.values())
    chosen: dict[str, dict[str, Any]] = {}
    for item in filter(None, chain.from_iterable(zip_longest(*shuffled))):
        if len(chosen) < size:
            chosen.setdefault(item["example"], item)
    items = draw.sample([*chosen.values()], len(chosen))
    for item in items[ATTACKED_PER_ORIGINAL :: ATTACKED_PER_ORIGINAL + 1]:
        item.update(attack=ORIGINAL, text=item["original"])
    draw.shuffle(items)
    # The letter keeps a spreadsheet from reading an id as a number.
    key = {f"t{key_of(study=study.pins.study, item=item)[:10]}": item for item in items}
    write_local(study.out / KEYS_FOLDER / f"{key_of(ids=[*key])}.json", json.dumps(key, indent=1))
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        rows = ((i, item["text"], " | ".join(item["classes"]), "") for i, item in key.items())
        csv.writer(file).writerows(map(spreadsheet, row) for row in (HEADER, *rows))
    return len(key)


def _successes(study: Study) -> dict[tuple[str, str], list[dict[str, Any]]]:
    pools: dict[tuple[str, str], dict[str, dict[str, Any]]] = defaultdict(dict)

    def add(cell: PlannedCell, evaluation: Evaluation, records: list[Record]) -> None:
        dataset = evaluation.part.dataset
        for record in () if cell.task.writes or cell.dataset.has_choices else records:
            if record.get("outcome") == Outcome.SUCCEEDED:
                old, new = (record[name] for name in ("text", "perturbed_text"))
                old, new = (t if isinstance(t, str) else "\n\n".join(t) for t in (old, new))
                pools[dataset, evaluation.name][new] = {
                    "dataset": dataset,
                    "attack": evaluation.name,
                    "example": record["id"],
                    "text": new,
                    "original": old,
                    "label": record["label"],
                    "classes": sorted(cell.dataset.labels),
                }

    StudyResults(study, on_examples=add)
    return {name: [*pool.values()] for name, pool in pools.items()}


def read_ratings(out: Path, files: Sequence[Path]) -> list[dict[str, Any]]:
    """A text counts by the share of its raters who gave it the original's label."""
    paths = sorted((out / KEYS_FOLDER).glob("*.json"))
    key = {i: item for path in paths for i, item in json.loads(path.read_bytes()).items()}
    if not key:
        raise InputError(f"{out} has no sample. `orchestrator sample` writes one to rate.")
    agreed: dict[str, list[bool]] = defaultdict(list)
    for file in files:
        table = read_table(file, DatasetEntry(path=str(file)))
        columns = {fold(name): values for name, values in table.columns.items()}
        if not columns.keys() >= {"id", "label"}:
            raise InputError(f"{file} needs the sample's columns `id` and `label`.")
        for row, (name, label) in enumerate(zip(columns["id"], columns["label"], strict=True)):
            if (name := str(name).strip()) not in key:
                raise InputError(f"{table.place(row)}: no sample of {out} has the id {name!r}.")
            classes, given = key[name]["classes"], fold(str(label).removeprefix("'"))
            if is_blank(label):
                continue
            if given not in map(fold, classes):
                hint = suggest(label, classes)
                raise InputError(f"{table.place(row)}: {label!r} is none of its classes. {hint}")
            agreed[name].append(given == fold(key[name]["label"]))
    if not agreed:
        raise InputError("No text has a label yet. Fill in the column `label`.")
    shares: dict[tuple[str, str], list[float]] = defaultdict(list)
    for name, item in key.items():
        shares[item["dataset"], item["attack"]] += [fmean(agreed[name])] if name in agreed else []
    return [_summary(*name, own) for name, own in sorted(shares.items()) if own]


def _summary(dataset: str, attack: str, shares: list[float]) -> dict[str, Any]:
    """The interval is Clopper and Pearson's, rounded outwards where raters disagree."""
    count, kept = len(shares), sum(shares)
    low, lost = (least_share(int(n + 1e-9), count, 0.025) for n in (kept, count - kept))
    named = {"dataset": dataset, "attack": attack, "rated": count}
    return named | {"kept": kept / count, "low": low, "high": 1 - lost}
