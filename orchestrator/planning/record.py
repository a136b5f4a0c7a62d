"""The study as it was last run, kept in its folder so that it opens without its inputs."""

import json
from dataclasses import asdict, replace
from pathlib import Path

from orchestrator.common.code import code_key
from orchestrator.common.errors import InputError
from orchestrator.common.files import write_local
from orchestrator.common.pins import Pins
from orchestrator.common.redaction import without_secrets
from orchestrator.grid.components import Plugin
from orchestrator.grid.document import Document
from orchestrator.grid.expansion import Grid
from orchestrator.grid.revisions import REVISION
from orchestrator.planning.inputs import RecordedInputs, recorded_identities
from orchestrator.planning.study import Study, prepare_study
from orchestrator.store.identities import Identities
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
    study.inputs.identities.save()
    study.pins.save()
    write_local(study.out / RECORD_FILE, json.dumps(record, indent=1, default=str) + "\n")


def identities_for(out: Path, store: Store) -> Identities:
    """With the names that the folder's last run gave to its inputs."""
    try:
        record = json.loads((out / RECORD_FILE).read_bytes())
    except (OSError, ValueError):
        return Identities(store)
    plugins = (Plugin(**plugin) for plugin in record["plugins"].values())
    names = {code_key(plugin.source): plugin.identity or plugin.digest for plugin in plugins}
    return Identities(store, names | recorded_identities(record["inputs"]))


def with_named_plugins(grid: Grid, identities: Identities) -> Grid:
    """A plug-in whose code has not changed keeps the name that its results are stored under."""
    plugins = {
        path: replace(p, identity=identities.name(code_key(p.source), p.digest, is_exact=True))
        for path, p in grid.plugins.items()
    }
    if all(plugin.identity == plugin.digest for plugin in plugins.values()):
        return grid
    return Grid(grid.document, grid.is_smoke, plugins)


def recorded_study(out: str | Path, store: str | Path | None = None) -> Study:
    out = Path(out).expanduser().resolve()
    try:
        record = json.loads((out / RECORD_FILE).read_bytes())
    except OSError:
        raise InputError(
            f"{out} holds no study. Give the output folder of `orchestrator run`."
        ) from None
    except ValueError:
        raise InputError(f"{out / RECORD_FILE} is damaged. `run` writes it again.") from None
    opened, pins = open_store(out, store or record["store"]), Pins(out)
    if not opened.exists:
        raise InputError(f"There is no store at {opened.shown}. Say where it is now with --store.")
    document = Document(record["grid"])
    document.folder, document.is_recorded = Path(record["folder"]), True
    document.revision = record.get("revision", 1)
    if document.revision > REVISION:
        raise InputError(
            f"A later release ran the study in {out}. Upgrade robustness-orchestrator."
        )
    plugins = {name: Plugin(**plugin) for name, plugin in record["plugins"].items()}
    grid = Grid(document, record["smoke"], plugins)
    inputs = RecordedInputs(document.path, pins, record["inputs"], opened)
    return prepare_study(grid, out, opened, pins, inputs, lambda _: "fp32")
