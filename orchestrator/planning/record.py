"""What a study leaves so that it is known later: its record, and its claim on the cells."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from orchestrator.common.errors import InputError
from orchestrator.common.escaping import without_secrets
from orchestrator.common.files import write_local
from orchestrator.common.keys import key_of
from orchestrator.grid.components import Plugin
from orchestrator.grid.expansion import Grid
from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.searches import Search
from orchestrator.planning.study import Study, prepare_study
from orchestrator.planning.upgrade import REVISION, read_pins, readers_of
from orchestrator.store.claims import Claim
from orchestrator.store.output_folder import RECORD_FILE
from orchestrator.store.store import Store


def open_store(out: Path, store: str | Path | None, within: str = "") -> Store:
    """`within` is a folder of a store that was given, to be a store of its own."""
    if "://" not in str(store):
        return Store(str(Path(store, within).expanduser().resolve() if store else out / "store"))
    address, mark, options = str(store).partition("?")
    return Store(f"{address.rstrip('/')}/{within}".rstrip("/") + mark + options)


def save_record(study: Study) -> None:
    grid, is_own_store = study.grid, study.store.root == str(study.out / "store")
    record = {
        "grid": grid.document.data | {"name": grid.name},
        "folder": str(grid.document.folder),
        "revision": REVISION,
        "smoke": grid.is_smoke,
        "store": None if is_own_store else without_secrets(study.store.root),
        "plugins": {name: asdict(plugin) for name, plugin in grid.plugins.items()},
        "inputs": study.inputs.record(),
    }
    study.inputs.save()
    study.pins.save()
    write_local(study.out / RECORD_FILE, json.dumps(record, indent=1, default=str) + "\n")


def read_record(out: str | Path, store: str | Path | None) -> tuple[Path, dict[str, Any], Store]:
    """The study's folder, its record and its store."""
    out = Path(out).expanduser().resolve()
    try:
        record = json.loads((out / RECORD_FILE).read_bytes())
    except OSError:
        raise InputError(
            f"{out} holds no study. Give the output folder of `orchestrator run`."
        ) from None
    except ValueError:
        raise InputError(f"{out / RECORD_FILE} is damaged. `run` writes it again.") from None
    if not (opened := open_store(out, store or record["store"])).exists:
        raise InputError(f"There is no store at {opened.shown}. Say where it is now with --store.")
    return out, record, opened


def recorded_study(
    out: str | Path,
    store: str | Path | None = None,
    wrap_inputs: Callable[[Any], Any] = lambda kind: kind,
) -> Study:
    out, record, opened = read_record(out, store)
    pins = read_pins(out)
    document_type, inputs_type, planner_type = readers_of(record, out)
    document = document_type(record["grid"])
    document.folder, document.is_recorded = Path(record["folder"]), True
    plugins = {name: Plugin(**plugin) for name, plugin in record["plugins"].items()}
    grid = Grid(document, record["smoke"], plugins)
    inputs = wrap_inputs(inputs_type)(document.path, pins, record["inputs"], opened)
    return prepare_study(grid, out, opened, pins, inputs, lambda _: "fp32", planner_type)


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
