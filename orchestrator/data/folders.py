"""The ways in which a folder holds a dataset's splits."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from orchestrator.common.errors import InputError, suggest
from orchestrator.common.text_files import read_text, without_compression
from orchestrator.data.formats import ENCODING_CURE, SUFFIXES, read_table
from orchestrator.data.tables import Table, listed
from orchestrator.grid.schema import DatasetEntry, Split

SPLITS: tuple[Split, ...] = get_args(Split)
SPLIT_NAMES: dict[Split, tuple[str, ...]] = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test", "testing"),
}
SHARD = re.compile(r"-(\d{5})-of-(\d{5})")
ROLES = {
    "text": ("text", "texts", "sentences", "source", "src", "x"),
    "label": ("label", "labels", "y"),
    "target": ("target", "targets", "tgt", "summary", "summaries"),
}
"""What a file's name says that it holds, where each column has a file of its own."""
CODES_FILE = "mapping.txt"


def read_folder(path: Path, entry: DatasetEntry) -> dict[Split, Table]:
    if _is_from_hub(path):
        return _read_repository(path, entry)
    if entry.config:
        raise InputError(f"{path} is local, and no copy of a Hub dataset, so it has no config.")
    inside, parts = visible(path), dict[str, Path]()
    if paired := _files_by_column(inside):
        chosen = choose_splits(list(paired), entry, str(path))
        tables = {split: _read_columns(paired[name], entry) for split, name in chosen.items()}
        read = [path / CODES_FILE, *(f for name in chosen.values() for f in paired[name].values())]
        return _with_unread(tables, path, read, entry)
    unpacked = {file.stem for file in inside if file.suffix.lower() in SUFFIXES}
    for file in (f for f in inside if is_table(f) and f.is_file()):
        plain = without_compression(file)
        if plain != file and plain.stem in unpacked:
            continue  # a packed copy, which a note names
        if parts.setdefault(plain.stem, file) != file:
            raise InputError(f"{path} holds {plain.stem} in two formats. Keep one.")
    folders = {folder.name: folder for folder in inside if folder.is_dir()}
    if not (names_splits(parts) or parts.keys() & set((entry.splits or {}).values())):
        if names_splits(folders) or entry.splits:
            parts = folders or parts
        elif len(folders) > 1:
            return {"train": read_class_folders(path, entry.encoding)}
    own = {s: parts[name] for s, name in choose_splits(list(parts), entry, str(path)).items()}
    tables = {
        split: read_class_folders(part, entry.encoding)
        if part.is_dir()
        else read_table(part, entry)
        for split, part in own.items()
    }
    return _with_unread(tables, path, list(own.values()), entry)


def _with_unread(
    tables: dict[Split, Table], path: Path, read: Sequence[Path], entry: DatasetEntry
) -> dict[Split, Table]:
    if unread := [p.name for p in visible(path) if p not in read and not entry.splits]:
        note = f"{path}: did not read {listed(unread)}; see `splits`."
        next(iter(tables.values())).notes.append(note)
    return tables


def is_table(path: Path) -> bool:
    return without_compression(path).suffix.lower() in SUFFIXES


def _is_from_hub(path: Path) -> bool:
    """It has shards, or a card that says which files are which."""
    card = path / "README.md"
    if card.is_file() and re.match(rb"(?s)\W*---.*?\nconfigs:", card.read_bytes()):
        return True
    shards = (f for pattern in ("*-of-*", "*/*-of-*") for f in path.glob(pattern) if is_table(f))
    return any(SHARD.search(file.name) for file in shards)


def _read_repository(path: Path, entry: DatasetEntry) -> dict[Split, Table]:
    """The library finds each split's files. We read them, since it would take "N/A" for nothing."""
    import datasets

    try:
        with tempfile.TemporaryDirectory() as cache:
            builder = datasets.load_dataset_builder(str(path), entry.config, cache_dir=cache)
    except Exception as error:  # the library has no common base for its failures
        cause = " ".join(str(error).split("Example of usage")[0].split())
        raise InputError(f"Cannot read {path}: {cause} Check `config` and its README.md.") from None
    found: Any = builder.config.data_files
    files = {str(name): [*map(Path, own)] for name, own in found.items()}
    own = entry.model_copy(update={"config": None})
    tables = {}
    for split, name in choose_splits(list(files), entry, str(path)).items():
        _check_shards(path, files[name])
        tables[split] = table = _joined(f"{path}/{name}", [read_table(f, own) for f in files[name]])
        table.label_names = class_names(builder.info.features or {}) | table.label_names
    return tables


def class_names(features: Mapping[str, Any]) -> dict[str, list[str]]:
    return {column: f.names for column, f in features.items() if hasattr(f, "names")}


def _check_shards(path: Path, files: Sequence[Path]) -> None:
    if (
        len(folders := sorted({file.parent.name for file in files})) > 1
        and not (path / "README.md").exists()
    ):
        raise InputError(f"{path} holds the datasets {listed(folders)}. Give the folder of one.")
    expected = {int(found[2]) for file in files if (found := SHARD.search(file.name))}
    if len(expected) == 1 and len(files) < min(expected):
        raise InputError(
            f"{path} has {len(files)} of the {min(expected)} shards of {files[0].name}. "
            "Download the others."
        )


def _joined(source: str, tables: Sequence[Table]) -> Table:
    first = tables[0]
    if len(tables) == 1:
        return first
    for other in tables:
        if (other.columns.keys(), other.label_names) != (first.columns.keys(), first.label_names):
            raise InputError(
                f"{other.source} has other columns or classes than {first.source}. "
                "Save the split again."
            )
    columns = {name: [v for table in tables for v in table.columns[name]] for name in first.columns}
    lines = range(1, sum(len(table.lines) for table in tables) + 1)
    notes = [note for table in tables for note in table.notes]
    return replace(first, source=source, columns=columns, lines=lines, notes=notes)


def _files_by_column(files: Iterable[Path]) -> dict[str, dict[str, Path]]:
    """For each split, its texts and its answers, from names like train_text.txt or test.label."""
    found: dict[str, dict[str, Path]] = defaultdict(dict)
    for file in filter(Path.is_file, files):
        words = re.split(r"[._ -]", without_compression(file).name.lower().removesuffix(".txt"))
        for role, names in ROLES.items():
            if len(rest := [word for word in words if word not in names]) == 1 < len(words):
                found[rest[0]][role] = file
        if len(words) == 1:
            found[words[0]].setdefault("text", file)
    paired = {name: own for name, own in found.items() if "text" in own and len(own) > 1}
    return paired if names_splits(paired) else {}


def _read_columns(files: Mapping[str, Path], entry: DatasetEntry) -> Table:
    notes: list[str] = []

    def lines(file: Path) -> list[str]:
        return read_text(file, entry.encoding, ENCODING_CURE, notes.append).rstrip().split("\n")

    columns, texts = {role: lines(file) for role, file in files.items()}, files["text"]
    for role, file in files.items():
        if len(columns[role]) != len(columns["text"]):
            raise InputError(
                f"{texts} has {len(columns['text']):,} lines, and {file.name} has "
                f"{len(columns[role]):,}. Each line of one must belong to that line of the other."
            )
    table = Table(str(texts), columns, range(1, len(columns["text"]) + 1), notes=notes)
    table.keep(
        [n for n, row in enumerate(zip(*columns.values(), strict=True)) if "".join(row).strip()]
    )
    if (codes := texts.with_name(CODES_FILE)).exists():
        pairs = [line.split(None, 1) for line in lines(codes) if line.strip()]
        names = {pair[0]: pair[-1].strip() for pair in pairs}
        if names.keys() != set(map(str, range(len(pairs)))):
            raise InputError(f"{codes} should have a code from 0 up and its name on each line.")
        table.label_names["label"] = [names[str(code)] for code in range(len(names))]
    return table


def visible(folder: Path) -> list[Path]:
    """Without what file managers and archivers leave behind."""
    litter = ("__macosx", "thumbs.db", "desktop.ini")
    return sorted(p for p in folder.iterdir() if p.name[0] != "." and p.name.lower() not in litter)


def read_class_folders(folder: Path, encoding: str | None) -> Table:
    texts, labels, notes = [], [], list[str]()
    unread = [path for path in visible(folder) if not path.is_dir()]
    for group in (path for path in visible(folder) if path.is_dir()):
        for file in visible(group):
            suffix = without_compression(file).suffix.lower()
            if file.is_file() and (suffix in (".txt", ".text", "") or suffix[1:].isdigit()):
                texts.append(read_text(file, encoding, "Set `encoding`.", notes.append))
                labels.append(group.name)
            else:
                unread.append(file)
    if not texts:
        raise InputError(
            f"{folder} has no file for each split, nor a folder of .txt files for each class."
        )
    notes[1:] = [f"{folder}: {len(notes) - 1:,} more file(s) are not UTF-8."] if notes[1:] else []
    if unread:
        notes.append(
            f"{folder}: did not read {listed(str(p.relative_to(folder)) for p in unread)}."
        )
    columns = {"text": texts, "label": labels}
    return Table(str(folder), columns, range(1, len(texts) + 1), notes=notes)


def names_splits(names: Iterable[str]) -> bool:
    return any(name.lower() in (*SPLIT_NAMES["train"], *SPLIT_NAMES["test"]) for name in names)


def choose_splits(available: list[str], entry: DatasetEntry, source: str) -> dict[Split, str]:
    chosen = dict(entry.splits or {})
    for name in chosen.values():
        if name not in available:
            raise InputError(f"{source} has no split {name!r}. {suggest(name, available)}")
    if len(set(chosen.values())) < len(chosen):
        raise InputError("`splits` gives one split two roles. Leave a role out to have it cut.")
    for split in () if entry.splits else SPLITS:
        found = [name for name in available if name.lower() in SPLIT_NAMES[split]]
        if len(found) > 1:
            raise InputError(f"{source} has both {' and '.join(found)}. Choose with `splits`.")
        if found:
            chosen[split] = found[0]
    if not chosen.keys() & {"train", "test"}:
        raise InputError(
            f"{source} has no train split, and no test split to score whole (found: "
            f"{', '.join(available) or 'nothing readable'}). "
            "Name the splits, as in splits: {train: ..., test: ...}."
        )
    return chosen
