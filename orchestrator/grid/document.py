"""A grid's YAML as plain data, with the line of every value."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel
from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from orchestrator.common.errors import InputError
from orchestrator.common.text_files import read_text

if TYPE_CHECKING:
    from orchestrator.grid.components import Catalogue

Settings = TypeVar("Settings", bound=BaseModel)
GridSource = str | Path | Mapping[str, Any]
Location = tuple[str | int, ...]
MAX_BYTES = 1_000_000
MAX_VALUES = 200_000


class Document:
    def __init__(self, grid: GridSource, changes: Sequence[str] = ()) -> None:
        """`changes` are `key.subkey=value`, or `key+=entry` for a list, applied in order."""
        self._origins: dict[Location, str] = {}
        self._values = 0
        self.paths: set[Path] = set()
        """All that it has been asked for, whether they exist or not."""
        self.is_recorded = False
        """It has run before, and what it names may be gone."""
        self.file = None if isinstance(grid, Mapping) else Path(grid).resolve()
        if isinstance(grid, Mapping):
            self.name, self.folder, self.data = "grid", Path.cwd(), copy.deepcopy(dict(grid))
            self._origins[()] = "grid"
        else:
            path = Path(grid)
            self.name, self.folder = path.stem, path.absolute().parent
            self._origins[()] = f"{path}:1"
            self.data = self._load(path)
        for change in changes:
            self._apply(change)

    def error(self, location: Location, message: str) -> InputError:
        known = next(
            location[:n] for n in range(len(location), -1, -1) if location[:n] in self._origins
        )
        dotted = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in location).lstrip(".")
        return InputError(": ".join(filter(None, (self._origins[known], dotted, message))))

    def with_defaults(self, cls: type[Settings]) -> type[Settings]:
        """The class of a section or a component, with the defaults that hold for this grid."""
        return cls

    def catalogue(self) -> "Catalogue":
        from orchestrator.grid.components import Catalogue  # a finished study needs no torch

        return Catalogue()

    def path(self, name: str) -> Path:
        """A path in the grid is relative to the grid's file."""
        self.paths.add(path := self.folder / Path(name).expanduser())
        return path.resolve()

    def has_path(self, name: str) -> bool:
        return self.is_recorded or self.path(name).exists()

    def _load(self, path: Path) -> dict[str, Any]:
        if path.is_file() and path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES:,} bytes. Is it the grid, not the data?")
        text = read_text(path)
        try:
            self._note_lines(_yaml().compose(text), (), path)
            data = _unshared(_yaml().load(text))
        except MarkedYAMLError as error:
            raise InputError(_describe(error, path, text)) from None
        except (YAMLError, ValueError, TypeError) as error:
            raise InputError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
        except RecursionError:
            raise InputError(f"{path}: nested too deeply; does an alias contain itself?") from None
        if not isinstance(data, dict):
            raise InputError(f"{path}:1: a grid needs the keys models, datasets and methods.")
        return data

    def _note_lines(self, node: Node | None, location: Location, path: Path) -> None:
        self._values += 1
        if self._values > MAX_VALUES:
            raise InputError(f"{path}: its aliases expand to more than {MAX_VALUES:,} values.")
        children: list[tuple[str | int, Node, Node]] = []
        if isinstance(node, MappingNode):
            children = [(str(key.value), key, value) for key, value in node.value]
        elif isinstance(node, SequenceNode):
            children = [(index, item, item) for index, item in enumerate(node.value)]
        for part, start, child in children:
            self._origins[*location, part] = f"{path}:{start.start_mark.line + 1}"
            self._note_lines(child, (*location, part), path)

    def _apply(self, change: str) -> None:
        origin = f"--set {change}"
        key, equals, text = change.partition("=")
        if not key.strip() or not equals:
            raise InputError(f"{origin}: write key=value, such as training.epochs=1.")
        try:
            value = _yaml().load(text)
        except YAMLError:
            raise InputError(f"{origin}: the value is not valid YAML.") from None
        parts, appends = key.strip().removesuffix("+").split("."), key.endswith("+")
        holder: Any = self.data
        location: Location = ()
        for depth, name in enumerate(parts, 1):
            part: str | int = name
            if isinstance(holder, list) and name.isdigit() and int(name) < len(holder):
                part = int(name)
            elif not isinstance(holder, dict):
                raise InputError(
                    f"{origin}: {'.'.join(parts[: depth - 1])} has no {name!r} to set."
                )
            location = (*location, part)
            if depth == len(parts) and appends:
                if not isinstance(holder, dict) or not isinstance(
                    holder.setdefault(part, []), list
                ):
                    raise InputError(f"{origin}: += adds to a list, and {name} is none. Use =.")
                self._origins[*location, len(holder[part])] = origin
                holder[part].append(value)
            elif depth == len(parts):
                holder[part] = value
                self._origins = {k: v for k, v in self._origins.items() if k[:depth] != location}
            elif isinstance(holder, dict) and holder.get(part) is None:
                holder[part] = {}
            self._origins.setdefault(location, origin)
            holder = holder[part]


def _yaml() -> YAML:
    return YAML(typ="safe", pure=True)  # version 1.2: 2e-5 is a number, and `no` is a word


def _unshared(value: Any) -> Any:
    """Aliases become copies, so that a change to one place stays there."""
    if isinstance(value, dict):
        return {str(key): _unshared(item) for key, item in value.items()}
    return [_unshared(item) for item in value] if isinstance(value, list) else value


def _describe(error: MarkedYAMLError, path: Path, text: str) -> str:
    mark = error.problem_mark or error.context_mark
    place = f"{path}:{mark.line + 1}"
    if isinstance(error, DuplicateKeyError):
        key = text[mark.index :].partition(":")[0].strip()
        return f"{place}: the key {key!r} is repeated. Keep one of the two."
    if "'\\t'" in str(error.problem):
        return f"{place}: YAML does not allow tabs here. Use spaces."
    began = error.context_mark
    context = f" ({error.context} from line {began.line + 1})" if began and error.context else ""
    return f"{place}: not valid YAML: {error.problem}{context}."
