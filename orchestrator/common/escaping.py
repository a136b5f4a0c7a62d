"""Keeping users' text as text, wherever it is written."""

import re


def printable(text: str) -> str:
    """Control characters would be commands to a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)


def markdown(text: str) -> str:
    # An underscore inside a word is no emphasis, and escaping it would spoil every other name.
    special = r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", printable(text).replace("\n", " "))


def spreadsheet(value: object) -> object:
    """A leading apostrophe stops a spreadsheet from running the text as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value


def file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.+=]+", "-", text).strip("-.")[:120] or "unnamed"
