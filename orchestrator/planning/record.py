"""The study as it was last run, kept in its folder so that it opens without its inputs."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from orchestrator.common.errors import InputError
from orchestrator.common.files import write_local
from orchestrator.common.redaction import without_secrets
from orchestrator.grid.components import Plugin
from orchestrator.grid.expansion import Grid
from orchestrator.planning.study import Study, prepare_study
from orchestrator.planning.upgrade import REVISION, read_pins, readers_of
from orchestrator.store.store import Store

RECORD_FILE = "study.json"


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


def recorded_study(out: str | Path, store: str | Path | None = None) -> Study:
    out, record, opened = read_record(out, store)
    pins = read_pins(out)
    document_type, inputs_type, planner_type = readers_of(record, out)
    document = document_type(record["grid"])
    document.folder, document.is_recorded = Path(record["folder"]), True
    plugins = {name: Plugin(**plugin) for name, plugin in record["plugins"].items()}
    grid = Grid(document, record["smoke"], plugins)
    inputs = inputs_type(document.path, pins, record["inputs"], opened)
    return prepare_study(grid, out, opened, pins, inputs, lambda _: "fp32", planner_type)
