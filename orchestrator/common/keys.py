"""Keys: hashes of what determines a result, and of nothing else."""

import ast
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python


def key_of(**parts: Any) -> str:
    text = json.dumps(_canonical(parts), sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def keyed_settings(settings: BaseModel) -> dict[str, Any]:
    """All resolved settings, less those that the class declares to be outside its key."""
    never = getattr(settings, "not_in_key", ())
    left_out_at = getattr(settings, "not_in_key_at", {})
    keyed = {}
    for name, plain in settings.model_dump(mode="json").items():
        if name in never or (name in left_out_at and plain == left_out_at[name]):
            continue
        value = getattr(settings, name)
        if isinstance(value, set | frozenset):
            plain = sorted(plain, key=str)
        keyed[name] = keyed_settings(value) if isinstance(value, BaseModel) else plain
    return keyed


def changed_settings(settings: BaseModel, prefix: str = "") -> dict[str, Any]:
    """The settings that bear on results and differ from their defaults, for people to read."""
    changed = settings.model_dump(
        mode="json",
        by_alias=True,
        exclude_defaults=True,
        exclude=set(getattr(settings, "not_in_key", ())),
    )
    return {prefix + name: value for name, value in changed.items()}


def default_settings(model: type[BaseModel]) -> dict[str, Any]:
    """As they would be written in a grid."""
    return {
        field.alias or name: to_jsonable_python(field.get_default(call_default_factory=True))
        for name, field in model.model_fields.items()
        if not field.is_required()
    }


def _canonical(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return _canonical(keyed_settings(value))
    if isinstance(value, dict):
        return {str(name): _canonical(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def flat_settings(settings: BaseModel, prefix: str = "") -> dict[str, Any]:
    """All settings that bear on results, the nested ones under dotted names."""
    flat: dict[str, Any] = {}
    for name, value in keyed_settings(settings).items():
        shown = prefix + (type(settings).model_fields[name].alias or name)
        inner = getattr(settings, name)
        flat |= (
            flat_settings(inner, f"{shown}.") if isinstance(inner, BaseModel) else {shown: value}
        )
    return flat


def code_key(source: str | bytes) -> str:
    tree = ast.parse(source)
    names = {getattr(node, "attr", None) or getattr(node, "id", None) for node in ast.walk(tree)}
    return key_of(code=_plain(tree, keeps_docstrings=bool(names & {"__doc__", "getdoc"})))


def _plain(node: Any, keeps_docstrings: bool) -> Any:
    """Unlike `ast.dump`, this is the same in every Python: it leaves out the empty fields."""
    if isinstance(node, list):
        kept = (item for item in node if keeps_docstrings or not _is_docstring(item))
        return [_plain(item, keeps_docstrings) for item in kept]
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = ((name, value) for name, value in ast.iter_fields(node) if value not in (None, []))
    return [type(node).__name__, {name: _plain(value, keeps_docstrings) for name, value in fields}]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def spelt(settings: Mapping[str, Any]) -> list[str]:
    return [f"{name}={plain(value)}" for name, value in settings.items()]


def plain(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
