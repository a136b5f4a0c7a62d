"""Reading text as people's editors and spreadsheets save it."""

import re
from collections.abc import Callable
from pathlib import Path

from charset_normalizer import CharsetMatch, from_bytes
from charset_normalizer.utils import identify_sig_or_bom
from fsspec.compression import compr

from orchestrator.common.errors import InputError, first_line

ENCODINGS = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252"]
MAX_CHAOS = 0.5
"""How wrongly decoded it may look to charset-normalizer, whose own 0.2 would refuse Swedish."""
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
    if encoding and not identify_sig_or_bom(raw)[0]:
        text = _decoded(path, raw, encoding, cure)
    else:
        text = _detected(path, raw, cure, note)
    if "\0" in text[:100]:
        raise InputError(f"{path} is not text; it may be UTF-16 or binary. {cure}")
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


def _detected(path: Path, raw: bytes, cure: str, note: Callable[[str], None]) -> str:
    # No threshold, since valid UTF-8 is taken as it is, however odd its text.
    matches = from_bytes(raw, threshold=1e9, cp_isolation=ENCODINGS, preemptive_behaviour=False)
    best = min(matches, key=_unlikeliness, default=None)
    if best is None or not (best.encoding == "utf_8" or best.bom or best.chaos < MAX_CHAOS):
        raise InputError(f"{path} is not UTF-8, and its encoding is unclear. {cure}")
    if best.encoding != "utf_8":
        word = re.search(r"\S{0,12}[^\x00-\x7f]\S{0,12}", str(best)[:100_000])
        note(
            f"{path} is not UTF-8, and is read as {best.encoding.replace('_', '-')}"
            + (f", as in {word[0]!r}. If that looks wrong, set `encoding`." if word else ".")
        )
    return str(best)


def _unlikeliness(match: CharsetMatch) -> tuple[bool, bool, bool, bool, float]:
    """Any even number of bytes is UTF-16 of some sort, so without its mark that comes last."""
    name, text = match.encoding, str(match)[:1000]
    return not match.bom, "\0" in text, name != "utf_8", name != "cp1252", match.chaos


def _decoded(path: Path, raw: bytes, encoding: str, cure: str) -> str:
    try:
        return raw.decode(encoding)
    except LookupError:
        raise InputError(f"{encoding!r} is no known encoding. Try cp1252 or utf-16.") from None
    except UnicodeError as error:
        line = raw.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(f"{path}:{line}: this line is not valid {encoding}. {cure}") from None
