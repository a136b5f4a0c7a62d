"""Importing TextAttack without its downloads and its changes to the process."""

import importlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from evaluators.attacks.downloads import textattack_cache
from evaluators.attacks.parts.no_flair import flair_or_stand_in
from evaluators.attacks.word_lists import NLTK_DATA, english_stopwords


class PackagedStopwords:
    """NLTK's stopwords corpus, with this package's English list where NLTK has none to read.

    TextAttack asks for that list at import. NLTK does not read files that their group may write
    to, which all of an installed package's are under umask 002.
    """

    def __init__(self, corpus: Any) -> None:
        self._corpus = corpus

    def __getattr__(self, name: str) -> Any:
        return getattr(self._corpus, name)

    def words(self, fileids: Any = None, *arguments: Any, **options: Any) -> list[str]:
        try:
            return self._corpus.words(fileids, *arguments, **options)
        except (LookupError, OSError):
            if fileids != "english":
                raise
            return sorted(english_stopwords())


def import_textattack() -> None:
    if "textattack" not in sys.modules:
        # These read their cache folders at import, which TextAttack redirects under TA_CACHE_DIR.
        for module in ("huggingface_hub.constants", "datasets"):
            importlib.import_module(module)
        import nltk

        marker = textattack_cache() / "post_install_check_3"
        was_marked = marker.exists()
        nltk.data.path.append(str(NLTK_DATA))
        corpora: Any = importlib.import_module("nltk.corpus")
        corpora.stopwords = nltk.corpus.stopwords = PackagedStopwords(corpora.stopwords)
        with _contained(nltk), flair_or_stand_in():
            importlib.import_module("textattack")
        if not was_marked:  # or TextAttack, used on its own later, would skip its downloads
            marker.unlink(missing_ok=True)
    sys.modules["textattack"].shared.logger.setLevel(logging.ERROR)


@contextmanager
def _contained(nltk: Any) -> Iterator[None]:
    """No NLTK download, no output, and no lasting change to the environment."""
    environment, download = dict(os.environ), nltk.download
    nltk.download = lambda *arguments, **options: True
    logging.disable(logging.INFO)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
        nltk.download = download
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
