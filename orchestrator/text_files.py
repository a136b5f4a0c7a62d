"""Reading text as people's editors and spreadsheets save it."""

import codecs
from pathlib import Path

from orchestrator.errors import InputError

BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, encoding: str | None = None, cure: str = "Save it as UTF-8.") -> str:
    """UTF-8, or what a byte-order mark says, with Unix line ends. Other encodings must be named."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    marked = next((name for mark, name in BYTE_ORDER_MARKS if raw.startswith(mark)), None)
    chosen = marked or encoding or "utf-8"
    try:
        text = raw.decode(chosen)
    except LookupError:
        raise InputError(f"{encoding!r} is no known encoding. Try cp1252 or utf-16.") from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this line is not valid {chosen}. {cure}") from None
    if "\0" in text[:100]:
        raise InputError(f"{path} is not {chosen} text; it may be UTF-16 or binary. {cure}")
    return text.replace("\r\n", "\n").replace("\r", "\n")
