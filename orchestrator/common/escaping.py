"""Making text safe to write: users' text stays text, and secrets stay out."""

import os
import re

HIDDEN = "***"
SECRET_NAME = re.compile(r"TOKEN$|SECRET|PASSWORD|API_KEY|ACCESS_KEY", re.IGNORECASE)
PATTERNS = re.compile(
    r"\bhf_[A-Za-z0-9]{20,}|(?<=Bearer )[\w.~+/=-]{8,}"
    r"|(?<=token=)[^&\s]+|(?<=password=)[^&\s]+|(?<=secret_key=)[^&\s]+|(?<=signature=)[^&\s]+",
    re.IGNORECASE,
)
SHORTEST_SECRET = 6  # a shorter value would also hide ordinary words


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


def without_secrets(text: str) -> str:
    text = PATTERNS.sub(HIDDEN, re.sub(r"(?<=://)[^/\s]*@", "", text))
    for name, value in os.environ.items():
        if len(value) >= SHORTEST_SECRET and SECRET_NAME.search(name):
            text = text.replace(value, HIDDEN)
    return text
