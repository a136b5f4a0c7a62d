"""A key for what Python source does, whatever its comments, docstrings and layout."""

import ast
from typing import Any

from orchestrator.common.keys import key_of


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
