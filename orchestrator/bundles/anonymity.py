"""Neutral names for the files and folders that a study's record and manifests mention."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orchestrator.planning.study import Study

FOLDER = "/study"
"""Stands for the grid's folder. Nothing is read from it."""


class Anonymiser:
    """A file keeps its own name, which the tables may show. Its folder gets a number."""

    def __init__(self, study: Study) -> None:
        self._document = document = study.grid.document
        self._folders = {str(document.folder.resolve()): FOLDER}
        local = (part for part in study.inputs.shipped if not getattr(part, "revision", None))
        sources = {part.source for part in local} | {p.path for p in study.grid.plugins.values()}
        self._names: dict[str, str] = {}
        for name in (text.partition(".py:") for text in _texts(document.data)):
            written = name[0] + name[1][:-1]
            if self._is_path(written, sources):
                self._names[written] = self._renamed(written).removeprefix(f"{FOLDER}/")
        self._names |= {source: self._renamed(source) for source in sorted(sources)}
        self._names |= self._folders
        own = (*self._folders, study.out, study.store.shown, Path.home())
        roots = sorted({str(root) for root in own} - {"/", FOLDER}, key=len, reverse=True)
        self.pattern = re.compile(rf"(?<![\w.-])(?:{'|'.join(map(re.escape, roots))})(?![\w.-])")
        """Finds a folder that must not be shown."""

    def _is_path(self, text: str, sources: set[str]) -> bool:
        if "/" not in text or "://" in text or re.search(r"[\n{\0]", text) or len(text) > 250:
            return False
        path = self._document.path(text)
        return text.startswith(("/", "~/", "./", "../")) or str(path) in sources or path.exists()

    def _renamed(self, written: str) -> str:
        path = self._document.path(written)
        if str(path) in self._folders:
            return self._folders[str(path)]
        folder = self._folders.setdefault(str(path.parent), f"{FOLDER}/{len(self._folders)}")
        return f"{folder}/{path.name}"

    def __call__(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self(key): self(own) for key, own in value.items()}
        if isinstance(value, list):
            return [*map(self, value)]
        if not isinstance(value, str):
            return value
        file, mark, function = value.partition(".py:")
        if (name := file + mark[:-1]) in self._names:
            return self._names[name] + mark[-1:] + function
        return re.sub(rf"{self.pattern.pattern}(?:/[^\s/'\"]+(?=/))*", FOLDER, value)

    def input_name(self, name: str) -> str:
        """The record knows an input by its kind and the JSON of its entry."""
        kind, _, given = name.partition(" ")
        return f"{kind} {json.dumps(self(json.loads(given)), sort_keys=True)}"


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)
    elif isinstance(value, str):
        yield value
