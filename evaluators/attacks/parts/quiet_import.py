"""Importing TextAttack without its downloads, its changes to the process, or flair.

flair needs transformers 4, and none of our attacks calls it.
"""

import importlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NoReturn

from evaluators.attacks.downloads import textattack_cache
from evaluators.attacks.resources import ResourceError
from evaluators.attacks.word_lists import NLTK_DATA, english_stopwords


class Missing:
    def __init__(self, *_: Any, **__: Any) -> None:
        self.load()

    @staticmethod
    def load(*_: Any) -> NoReturn:
        raise ResourceError(
            "This attack needs flair's tagger, and flair works only with transformers 4. Use "
            "another recipe, or install flair, which moves transformers back."
        )


@contextmanager
def flair_or_stand_in() -> Iterator[None]:
    if version("transformers").startswith("4.") and find_spec("flair"):
        yield
        return
    modules = {name: ModuleType(name) for name in ("flair", "flair.data", "flair.models")}
    flair, data, models = map(vars, modules.values())
    flair.update(data=modules["flair.data"], models=modules["flair.models"])
    data.update(Sentence=Missing, Tokenizer=object)
    models.update(SequenceTagger=Missing)
    sys.modules.update(modules)
    try:
        yield
    finally:
        for name in modules:
            del sys.modules[name]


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
