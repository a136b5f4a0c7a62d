"""A folder for each class, with one text in each of its files."""

from pathlib import Path

from orchestrator.common.errors import InputError
from orchestrator.common.text_files import read_text, without_compression
from orchestrator.data.tables import Table, listed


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
