"""Telling a mistyped path from the name of a repository on the Hub."""

import re
from pathlib import Path

from orchestrator.common.errors import InputError, suggest


def looks_like_hub_id(name: str, path: Path) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)) and not path.parent.exists()


def missing_path(path: Path, hint: str) -> InputError:
    neighbours = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
    near = suggest(path.name, neighbours)
    return InputError(f"{path} does not exist. {near if near.endswith('?') else hint}")
