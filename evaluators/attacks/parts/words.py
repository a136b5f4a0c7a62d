"""TextAttack splits every word of a text again for every candidate; this remembers the splits."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from textattack.shared import attacked_text
from textattack.shared.utils import words_from_text


@lru_cache(maxsize=2**15)
def _words_of_chunk(chunk: str) -> list[str]:
    return words_from_text(chunk)


def split_words(text: str) -> list[str]:
    """The same as `words_from_text`, which treats each run of non-spaces on its own."""
    if text.isascii() and text.isalnum():
        return [text]
    if not text.isascii() and any("\u4e00" <= character <= "\u9fff" for character in text):
        return words_from_text(text)  # Chinese is segmented as a whole
    return [word for chunk in text.split() for word in _words_of_chunk(chunk)]


@contextmanager
def remembered_word_splits() -> Iterator[None]:
    previous, attacked_text.words_from_text = attacked_text.words_from_text, split_words
    try:
        yield
    finally:
        attacked_text.words_from_text = previous
