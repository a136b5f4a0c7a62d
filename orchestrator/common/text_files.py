"""Reading text as people's editors and spreadsheets save it."""

import codecs
import re
from collections.abc import Callable
from pathlib import Path

from orchestrator.common.errors import InputError

BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


WESTERN = set("àáâãäåæçèéêëíîïñóôõöøúûüßœÄÅÇÉÖØÜ‘’‚“”„–—…•€£°©®™«»¡¿·×½²§\xa0")
"""What Western text has beyond ASCII, less the letters that other code pages often turn into."""


def read_text(
    path: Path,
    encoding: str | None = None,
    cure: str = "Save it as UTF-8.",
    note: Callable[[str], None] = lambda _: None,
) -> str:
    """With Unix line ends. An encoding other than Unicode's and Windows' Western must be named."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    marked = next((name for mark, name in BYTE_ORDER_MARKS if raw.startswith(mark)), None)
    chosen = marked or encoding or _unmarked_encoding(raw)
    if chosen == "cp1252" and not encoding:
        note(f"{path} is not UTF-8, and is read as cp1252. If accents look wrong, set `encoding`.")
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


def _unmarked_encoding(raw: bytes) -> str:
    start = raw[:200]
    for offset, name in ((1, "utf-16-le"), (0, "utf-16-be")):
        if start[offset::2].count(0) > len(start) / 4 and not start[1 - offset :: 2].count(0):
            return name
    try:
        raw.decode()
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
        runs = re.findall(r"[^\x00-\x7f]+", text)
        is_odd = (
            re.search(r"[a-z][‚„•™‘“”€][a-z]", text) or not raw.decode(errors="ignore").isascii()
        )
        if not is_odd and all(len(run) <= 3 and set(run) <= WESTERN for run in runs):
            return "cp1252"
    return "utf-8"
