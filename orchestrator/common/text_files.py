"""Reading text as people's editors and spreadsheets save it."""

import codecs
import io
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import chardet
from fsspec.compression import compr

from orchestrator.common.errors import InputError, first_line

MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
"""A byte order mark outranks the encoding that a grid names."""
ENCODINGS = (
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "mac-roman", "cp1250", "iso8859-2"),
    *("cp1251", "koi8-r", "cp1253", "cp1254", "cp1255", "cp1256", "cp874", "cp932", "cp949"),
    *("gb18030", "big5hkscs"),
)
CLEAR_LEAD, SAMPLED_LINES = 1.002, 1000
FEWEST_LETTERS = 4
"""With fewer different ones beyond ASCII, the commonest encoding is never ruled out."""
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}
MAX_EXPANSION, ALWAYS_EXPANDED = 100, 2**25
BLOCK = 2**22


def read_text(
    path: Path,
    encoding: str | None = None,
    cure: str = "Save it as UTF-8.",
    note: Callable[[str], None] = lambda _: None,
) -> str:
    """With Unix line ends."""
    return "".join(read_blocks(path, encoding, cure, note))


def read_blocks(
    path: Path, encoding: str | None, cure: str, note: Callable[[str], None]
) -> Iterator[str]:
    """The text in runs of whole lines, so that a large file is never held whole."""
    with _opened(path) as file:
        is_marked = file.read(4).startswith(MARKS)
        codec = chosen = encoding if encoding and not is_marked else _detect(path, file, cure)
        try:
            size = -1 if b"\0" in "\n".encode(chosen) else BLOCK  # wide ones do not split by bytes
        except LookupError:
            raise InputError(f"{encoding!r} is no known encoding. Try cp1252 or utf-16.") from None
        file.seek(0)
        line = 1
        while raw := file.read(size) + file.readline():
            try:
                text = raw.decode(codec)
            except ValueError as error:
                line += raw.count(b"\n", 0, getattr(error, "start", 0))
                raise InputError(
                    f"{path}:{line}: this line is not valid {chosen}. {cure}"
                ) from None
            if line == 1 and "\0" in text[:100]:
                raise InputError(f"{path} is not {chosen} text; it may be UTF-16 or binary. {cure}")
            if line == 1 and chosen not in (encoding, "utf-8", "utf-8-sig"):
                word = next((word for word in text[:100_000].split() if not word.isascii()), "")
                check = (
                    f", as in {word[:30]!r}. If that looks wrong, set `encoding`" if word else ""
                )
                note(f"{path} is not UTF-8, and is read as {chosen}{check}.")
            line, codec = line + raw.count(b"\n"), codec.removesuffix("-sig")
            yield text.replace("\r\n", "\n").replace("\r", "\n")


def without_compression(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path


def expansion_limit(path: Path) -> int:
    """The most bytes that a compressed file may hold. Real text shrinks far less."""
    return max(ALWAYS_EXPANDED, MAX_EXPANSION * path.stat().st_size)


def _opened(path: Path) -> BinaryIO:
    try:
        if not (compression := COMPRESSIONS.get(path.suffix.lower())):
            return path.open("rb")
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
    return io.BytesIO(raw)


def _detect(path: Path, file: BinaryIO, cure: str) -> str:
    """chardet gets only the lines in doubt, since a page of plain English would outvote them."""
    file.seek(0)
    lines = list(islice((line for line in file if not line.isascii()), SAMPLED_LINES))
    file.seek(0)
    raw = file.read(BLOCK)
    is_wide = raw.startswith(MARKS[1:]) or b"\0" in raw[:100]
    valid = sum(line.decode(errors="ignore").encode() == line for line in lines)
    if not is_wide and 2 * valid >= len(lines):  # a stray byte is then an error of its line
        return "utf-8-sig" if raw.startswith(MARKS[0]) else "utf-8"
    sample = raw if is_wide else b"".join(lines)
    best, *others = chardet.detect_all(
        sample, True, include_encodings=ENCODINGS, compat_names=False, no_match_encoding=None
    )
    chosen = best["encoding"] or "utf-8"
    rivals = [o["encoding"] for o in others if CLEAR_LEAD * o["confidence"] >= best["confidence"]]
    is_scant = not is_wide and sum(byte > 127 for byte in set(sample)) < FEWEST_LETTERS
    for rival in [*rivals, "cp1252"] if is_scant else rivals:
        if rival and sample.decode(rival, "replace") != sample.decode(chosen, "replace"):
            raise InputError(f"{path} is not UTF-8, and may be {chosen} or {rival}. {cure}")
    return chosen
