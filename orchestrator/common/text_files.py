"""Reading text as people's editors and spreadsheets save it."""

import re
from collections.abc import Callable
from pathlib import Path

import chardet
from fsspec.compression import compr

from orchestrator.common.errors import InputError, first_line

MARKED = ("utf-8-sig", "utf-16", "utf-32")
"""These begin with a byte order mark, which outranks the encoding that a grid names."""
ENCODINGS = ("ascii", "utf-8", *MARKED, "utf-16-le", "utf-16-be", "cp1252")
MIN_CONFIDENCE = 0.005
"""Nearly any bytes are cp1252 of some sort. Cyrillic and Chinese ones score below this."""
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}
MAX_EXPANSION, ALWAYS_EXPANDED = 100, 2**25


def read_text(
    path: Path,
    encoding: str | None = None,
    cure: str = "Save it as UTF-8.",
    note: Callable[[str], None] = lambda _: None,
) -> str:
    """With Unix line ends. An encoding other than Unicode's and Windows' Western must be named."""
    raw = _read_bytes(path)
    found = chardet.detect(
        raw, include_encodings=ENCODINGS, max_bytes=len(raw) + 1, compat_names=False
    )
    detected = found["encoding"] if found["confidence"] >= MIN_CONFIDENCE else None
    chosen = str(detected if detected in MARKED else encoding or detected or "utf-8")
    try:
        text = raw.decode(chosen)
    except LookupError:
        raise InputError(f"{encoding!r} is no known encoding. Try cp1252 or utf-16.") from None
    except ValueError as error:
        line = raw.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(f"{path}:{line}: this line is not valid {chosen}. {cure}") from None
    if "\0" in text[:100]:
        raise InputError(f"{path} is not {chosen} text; it may be UTF-16 or binary. {cure}")
    if chosen not in (encoding, "ascii", "utf-8", "utf-8-sig"):
        note(f"{path} is not UTF-8, and is read as {chosen}{_sample(text)}.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def without_compression(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path


def expansion_limit(path: Path) -> int:
    """The most bytes that a compressed file may hold. Real text shrinks far less."""
    return max(ALWAYS_EXPANDED, MAX_EXPANSION * path.stat().st_size)


def _read_bytes(path: Path) -> bytes:
    try:
        if not (compression := COMPRESSIONS.get(path.suffix.lower())):
            return path.read_bytes()
        with path.open("rb") as file:
            raw = compr[compression](file, mode="rb").read(expansion_limit(path) + 1)
    except Exception as error:  # the decompressors have no common base for their failures
        cause = getattr(error, "strerror", None) or first_line(error)
        raise InputError(f"Cannot read {path}: {cause}.") from None
    if len(raw) > expansion_limit(path):
        raise InputError(
            f"{path} expands to over {MAX_EXPANSION} times its size. If that is right, "
            "decompress it first."
        )
    return raw


def _sample(text: str) -> str:
    """A word by which the reader can tell whether the encoding is right."""
    if not (first := re.search(r"[^\x00-\x7f]", text)):
        return ""
    around = text[max(0, first.start() - 12) : first.end() + 12]
    word = next(word for word in re.split(r"[ \t\r\n]", around) if not word.isascii())
    return f", as in {word!r}. If that looks wrong, set `encoding`"
