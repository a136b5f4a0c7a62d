"""The error for bad input, and help in wording it."""

import difflib
import re
from collections.abc import Collection, Iterable
from pathlib import Path


class InputError(Exception):
    """The grid, or something that it names, is wrong. Nothing was started."""


class StorageError(OSError):
    """The output folder or the store cannot be written. What had been stored is safe."""


def suggest(name: object, valid: Iterable[str], prefix: str = "") -> str:
    """A sentence with the nearest valid name, or with all of them if none is near."""
    by_folded = {option.casefold(): prefix + option for option in valid}
    if near := difflib.get_close_matches(str(name).casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[near[0]]!r}?"
    return f"Choose from: {', '.join(by_folded.values())}." if by_folded else "It takes none."


def suggest_metric(name: str, valid: Collection[str]) -> str:
    """For `evaluation/metric`. Where the evaluation is right, only the metrics are compared:
    the shared prefix would make any of them seem near."""
    evaluation, _, metric = name.rpartition("/")
    prefix = f"{evaluation}/"
    metrics = [option.removeprefix(prefix) for option in valid if option.startswith(prefix)]
    return suggest(metric, metrics, prefix) if metrics else suggest(name, valid)


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def looks_like_hub_id(name: str, path: Path) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)) and not path.parent.exists()


def missing_path(path: Path, hint: str) -> InputError:
    neighbours = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
    near = suggest(path.name, neighbours)
    return InputError(f"{path} does not exist. {near if near.endswith('?') else hint}")
