"""Writing a bundle: a study's folder with a store of its own, and no name of a folder in it."""

import json
import shutil
import zipfile
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from orchestrator.bundles.anonymity import FOLDER, Anonymiser
from orchestrator.bundles.verifying import FORMAT, MARKER, plugin_files, sealed_study
from orchestrator.common.errors import InputError
from orchestrator.common.escaping import without_secrets
from orchestrator.common.files import write_local
from orchestrator.common.pins import PINS_FILE
from orchestrator.models.shipping import ship
from orchestrator.planning.joining import sound_commits
from orchestrator.planning.record import trials_of
from orchestrator.planning.study import Study
from orchestrator.report.outputs import write_outputs
from orchestrator.report.scoring import StudyResults
from orchestrator.store.folders import files_in
from orchestrator.store.output_folder import RECORD_FILE
from orchestrator.store.store import Store

LEFT_OUT = ("examples", "optuna.db", "description.json.gz")
"""`orchestrator report` makes them again."""


def write_bundle(study: Study, target: Path, weights: bool) -> None:
    if target.exists():
        raise InputError(f"{target} exists. Remove it, or choose another file with --to.")
    results = StudyResults(study)
    if count := results.summary["unfinished"]:
        raise InputError(f"{count} cell(s) of {study.out} are unfinished. Run its grid to the end.")
    hide = Anonymiser(study)
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=target.parent, prefix=".") as scratch:
        folder = Path(scratch, "study")
        _write_record(study, folder, hide)
        _write_store(study, Store(str(folder / "store")), hide, weights)
        copy, described = write_outputs(sealed_study(folder, run_plugins=True))
        write_local(folder / "grid.yaml", described.grid)
        numbers = ([repr(row["value"]) for row in each.rows] for each in (results, copy))
        if next(numbers) != next(numbers):
            raise InputError(
                "Without its folders' names this study would not give the same numbers, since a "
                "setting holds a path. Give that file relative to the grid, and run it again."
            )
        files = {n: f for n, f in sorted(files_in(folder).items()) if not n.startswith(LEFT_OUT)}
        _check_anonymous(files, hide)
        with zipfile.ZipFile(whole := Path(scratch, "zip"), "w") as archive:
            for name, file in files.items():
                entry = zipfile.ZipInfo(name)  # without the time, which hints at a time zone
                entry.file_size, entry.external_attr = file.stat().st_size, 0o644 << 16
                entry.compress_type = 0 if name.endswith(".safetensors") else zipfile.ZIP_DEFLATED
                with file.open("rb") as source, archive.open(entry, "w") as packed:
                    shutil.copyfileobj(source, packed)
        whole.replace(target)


def _write_record(study: Study, folder: Path, hide: Anonymiser) -> None:
    record, pins = (json.loads((study.out / n).read_bytes()) for n in (RECORD_FILE, PINS_FILE))
    plugins = {hide(n): p | {"path": hide(p["path"])} for n, p in record["plugins"].items()}
    record |= {
        "grid": json.loads(without_secrets(json.dumps(hide(record["grid"])))),
        "folder": FOLDER,
        "store": None,
        "plugins": plugins,
        "inputs": {hide.input_name(name): hide(own) for name, own in record["inputs"].items()},
    }
    marker = {"format": FORMAT, "version": version("robustness-orchestrator")}
    for name, content in {
        RECORD_FILE: record,
        PINS_FILE: pins | {"files": {}},
        MARKER: marker,
    }.items():
        write_local(folder / name, json.dumps(content, indent=1) + "\n")
    for name, source in plugin_files(record).items():
        write_local(folder / name, source)


def _write_store(study: Study, copy: Store, hide: Anonymiser, weights: bool) -> None:
    store, root = study.store, Path(copy.root)
    copy.create()
    digests = {rows.digest for data in study.datasets.values() for rows in data.splits.values()}
    for name in (name for name in store.files.names("data", "") if Path(name).stem in digests):
        store.files.fetch(name, root / name)
    trials = [cell for search in study.searches for cell in trials_of(search)]
    cells, with_weights = [*study.cells, *trials], {cell.key for cell in study.cells if weights}
    for key in {cell.key for cell in cells}:
        for name, manifest, is_whole in sound_commits(store, key):
            if is_whole and key in with_weights:
                store.files.download(manifest["folder"], root / manifest["folder"])
            _write_manifest(root, name, manifest, hide)
    if weights:
        ship(copy, study.inputs.shipped)
    for name in (name for name in files_in(root / "inputs") if name.count("/") == 1):
        _write_manifest(root, f"inputs/{name}", json.loads(copy.files.read(f"inputs/{name}")), hide)

    jobs = {job.key: job for cell in cells for job in cell.prerequisites}
    for cell in cells:
        commits: list[Any] = store.commits(cell.key) or [None]
        targets = (target for trained in commits for target in cell.targets(trained))
        jobs |= {job.key: job for target in targets for job in cell.jobs(target)}
    for key, job in jobs.items():
        records = job.stored(store).values()
        copy.add_records(
            key, (r | {"error": hide(r["error"])} if "error" in r else r for r in records)
        )
    for key in {*jobs, *(cell.key for cell in cells)}:
        if failure := store.failure(key):
            copy.add_failure(key, replace(failure, cause=hide(failure.cause), log=None))


def _write_manifest(root: Path, name: str, manifest: dict[str, Any], hide: Anonymiser) -> None:
    """Libraries write the path of a model into its settings, and into an adapter's card."""
    sizes = dict(manifest["files"])
    for file, path in files_in(root / manifest["folder"]).items():
        if file.endswith(("config.json", ".md")):
            path.write_text(hide(path.read_text(encoding="utf-8")), encoding="utf-8")
            sizes[file] = path.stat().st_size
    write_local(root / name, json.dumps(hide(manifest) | {"files": sizes}))


def _check_anonymous(files: dict[str, Path], hide: Anonymiser) -> None:
    """The data's texts stay as they are, so they are not looked at."""
    for name, file in files.items():
        is_code = name.endswith(".py")
        is_ours = not name.startswith("store/") and name.endswith(
            (".json", ".csv", ".tex", ".md", ".yaml")
        )
        if (is_code or is_ours) and (
            found := hide.pattern.search(file.read_text(encoding="utf-8", errors="replace"))
        ):
            raise InputError(
                f"{name} would name the folder {found[0]}, so no bundle was written. Take that "
                "out of the study's code or grid, and run it again."
            )
