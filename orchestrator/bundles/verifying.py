"""Reading a bundle, which nobody need trust, and making its tables again."""

import csv
import json
import math
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import Any

from orchestrator.bundles.anonymity import FOLDER
from orchestrator.bundles.replaying import replay_texts
from orchestrator.common.errors import InputError, first_line
from orchestrator.common.escaping import file_name
from orchestrator.planning.joining import check_manifest, stays_inside
from orchestrator.planning.record import recorded_study
from orchestrator.planning.study import Study
from orchestrator.report.outputs import write_outputs
from orchestrator.store.output_folder import RECORD_FILE

MARKER, FORMAT = "bundle.json", 1
COMPARED = ("*.csv", "tables.md", "tables.tex", "summary.json", "tables/*")
MAX_FILES, MAX_RATIO, ALWAYS_ALLOWED = 1_000_000, 100, 2**26
UNREADABLE = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


def verify_bundle(file: Path, folder: Path, run_plugins: bool) -> dict[str, Any]:
    """Unpacks it into `folder`, and replaces the report there with the one that it makes."""
    _unpack(file, folder)
    marker = _read_json(folder / MARKER)
    if marker.get("format") != FORMAT:
        raise InputError(f"A later release wrote {file}. Upgrade robustness-orchestrator.")
    claimed = _tables(folder)
    for name in claimed:
        (folder / name).unlink()
    shutil.rmtree(folder / "figures", ignore_errors=True)
    try:
        study = sealed_study(folder, run_plugins)
        write_outputs(study)
        replayed = replay_texts(study, run_plugins)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{file} is damaged: {type(error).__name__} {first_line(error)}") from None
    found = _tables(folder)
    names = sorted({*claimed, *found})
    differences = [
        d for name in names for d in _difference(name, claimed.get(name), found.get(name))
    ]
    return replayed | {
        "name": study.grid.name,
        "written_by": marker.get("version"),
        "files": len(names),
        "differences": [*differences, *replayed["differences"]],
    }


def _unpack(file: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
            size = sum(entry.file_size for entry in entries)  # no more than this is ever read
            if MARKER not in archive.namelist():
                raise InputError(f"{file} is no bundle. `orchestrator bundle` writes one.")
            if outside := [e.filename for e in entries if not stays_inside(e.filename)]:
                raise InputError(f"{file} holds {outside[0]!r}, which lies outside its folder.")
            if len(entries) > MAX_FILES or size > ALWAYS_ALLOWED + MAX_RATIO * file.stat().st_size:
                raise InputError(f"{file} would unpack to {size:,} bytes, far more than a study.")
            folder.mkdir(parents=True, exist_ok=True)
            if size > shutil.disk_usage(folder).free / 2:
                raise InputError(f"{file} needs {size:,} bytes. Choose a larger disk with --to.")
            archive.extractall(folder)  # it makes no links
    except UNREADABLE as error:
        raise InputError(f"Cannot read {file} as a bundle: {first_line(error)}") from None


def plugin_files(record: Mapping[str, Any]) -> dict[str, str]:
    """Where a reviewer finds each plug-in's text, to read it before it runs."""
    plugins = enumerate(record["plugins"].items(), 1)
    return {
        f"plugins/{n}-{file_name(Path(name).name)}": own["source"] for n, (name, own) in plugins
    }


def sealed_study(folder: Path, run_plugins: bool) -> Study:
    """Planned from the folder alone. Whatever would reach beyond it is refused."""
    record = _read_json(folder / RECORD_FILE)
    listed = record["grid"].get("plugins") or []
    if not {*([listed] if isinstance(listed, str) else listed)} <= {*record["plugins"]}:
        raise InputError("The bundle's grid names a plug-in that the bundle does not hold.")
    for name, source in (plugins := plugin_files(record)).items():
        if not (folder / name).is_file() or (folder / name).read_bytes() != source.encode():
            raise InputError(f"{name} is not the code that the bundle would run.")
    if plugins and not run_plugins:
        raise InputError(
            f"This study's tables need its own code: {', '.join(plugins)}. Read that in the "
            "bundle, and if you trust it add --run-plugins. Nothing was run."
        )
    are_inside = all(map(_is_inside, record["inputs"].values()))
    if record["folder"] != FOLDER or record["store"] or not are_inside:
        raise InputError(f"The bundle's {RECORD_FILE} names files outside the bundle.")
    for path in (folder / "store").glob("*/*/*.json"):
        check_manifest(_read_json(path), path.relative_to(folder / "store").as_posix())
    return recorded_study(folder, folder / "store", wrap_inputs=_sealed)


def _is_inside(found: Any) -> bool:
    """Of one input in the record. A download has a `name`, and a Hub model a `revision`."""
    if not isinstance(found, dict):
        return True
    source, identity = found.get("source", FOLDER), found.get("identity", "")
    is_local = not ("name" in found or found.get("revision"))
    if is_local and not f"{source}/".startswith(f"{FOLDER}/"):
        return False
    names = [*found.get("splits", {}).values(), *found.get("pinned", ())]
    names.append(source.removeprefix(FOLDER).removeprefix("/") if is_local else source)
    return "/" not in identity and all(map(stays_inside, names)) and _is_inside(found.get("base"))


def _sealed(inputs: Any) -> Any:
    class Sealed(inputs):
        def _find(self, kind: str, name: str, _: Callable[[], Any]) -> Any:
            def missing() -> Any:
                raise InputError(f"the bundle has no record of its {name}.")

            return super()._find(kind, name, missing)

    return Sealed


def _read_json(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    raise InputError(f"The bundle's {path.name} is missing or damaged.")


def _tables(folder: Path) -> dict[str, list[str]]:
    paths = (path for pattern in COMPARED for path in folder.glob(pattern) if path.is_file())
    return {
        path.relative_to(folder).as_posix(): path.read_text("utf-8", "replace").splitlines()
        for path in paths
    }


def _difference(name: str, claimed: list[str] | None, found: list[str] | None) -> Iterator[str]:
    """The first one in this file."""
    if claimed is None or found is None:
        yield f"{name} is {'missing' if claimed is None else 'not made by the records'}."
        return
    for number, (old, new) in enumerate(zip_longest(claimed, found, fillvalue=""), 1):
        if old != new and not _is_rounding(old, new):
            yield f"{name}:{number} says\n  {old.strip()}\nbut the records give\n  {new.strip()}"
            return


def _is_rounding(old: str, new: str) -> bool:
    """Another machine's sums may end in other digits."""
    try:
        cells = (next(csv.reader([line.replace('": ', '",')]), []) for line in (old, new))
        pairs = zip(*cells, strict=True)
        return all(a == b or math.isclose(float(a), float(b), abs_tol=1e-12) for a, b in pairs)
    except (ValueError, csv.Error):
        return False
