"""The error for bad input, and help in wording it."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """The grid, or something that it names, is wrong. Nothing was started."""


class StorageError(OSError):
    """The output folder or the store cannot be written. What had been stored is safe."""


def suggest(name: object, valid: Iterable[str]) -> str:
    """A sentence with the nearest valid name, or with all of them if none is near."""
    by_folded = {option.casefold(): option for option in valid}
    if near := difflib.get_close_matches(str(name).casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[near[0]]!r}?"
    return f"Choose from: {', '.join(by_folded.values())}." if by_folded else "It takes none."


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
