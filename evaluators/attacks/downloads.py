"""Finding and fetching the resources that do not come from the Hugging Face Hub."""

import hashlib
import importlib.util
import os
import shutil
import socket
import tempfile
import urllib.request
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evaluators.attacks.resources import COUNTER_FITTED, WORDNET, ResourceError
from evaluators.inference.sentence_encoder import USE, USE_HANDLE

COUNTER_FITTED_URL = "https://textattack.s3.amazonaws.com/word_embeddings/paragramcf"
COUNTER_FITTED_FILES = ("paragram.npy", "wordlist.pickle", "nn.npy")
NLTK_INDEX_URL = "https://raw.githubusercontent.com/nltk/nltk_data/gh-pages/index.xml"
NLTK_TAGGER_PACKAGES = ("averaged_perceptron_tagger_eng", "universal_tagset")
SYSTEM_WORDNET = "/usr/share/wordnet"
TIMEOUT = 30


@dataclass(frozen=True)
class Download:
    description: str
    alternatives: str
    is_present: Callable[[], bool]
    fetch: Callable[[], None]

    def check(self) -> bool:
        """Whether it is here. Raises if it is not, and may not be downloaded."""
        if self.is_present():
            return True
        if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on"):
            raise self._error("HF_HUB_OFFLINE forbids downloads")
        return False

    def ensure(self) -> None:
        if self.check():
            return
        try:
            self.fetch()
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            raise self._error(f"the download failed ({error})") from error

    def _error(self, cause: str) -> ResourceError:
        return ResourceError(
            f"This machine lacks {self.description}, and {cause}. {self.alternatives} Or run "
            "`orchestrator fetch` on the grid where there is a network, and copy the caches."
        )


def downloads_for(used: Mapping[str, str]) -> list[Download]:
    """What must be on disk for these resources, as given by `Resources.used_by`."""
    if used.get("encoder") == USE and not importlib.util.find_spec("tensorflow_hub"):
        raise ResourceError(
            "encoder: use needs TensorFlow. Install this package's `use` extra, or leave `encoder` "
            "out to get MiniLM."
        )
    needed = (
        (COUNTER_FITTED_VECTORS, used.get("synonyms") == COUNTER_FITTED),
        (WORDNET_DATA, used.get("synonyms") == WORDNET or WORDNET in used),
        (NLTK_TAGGER, used.get("tagger") == "nltk"),
        (USE_MODEL, used.get("encoder") == USE),
    )
    return [download for download, is_needed in needed if is_needed]


def textattack_cache() -> Path:
    return Path(os.environ.get("TA_CACHE_DIR", "~/.cache/textattack")).expanduser()


def counter_fitted_folder() -> Path:
    return textattack_cache() / "word_embeddings" / "paragramcf"


def _fetch_counter_fitted() -> None:
    # TextAttack's own downloader has no time limit, and takes a half-unpacked folder for whole.
    folder = counter_fitted_folder()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=folder.parent) as scratch,
        tempfile.TemporaryFile() as file,
    ):
        with urllib.request.urlopen(COUNTER_FITTED_URL, timeout=TIMEOUT) as response:
            shutil.copyfileobj(response, file)
        with zipfile.ZipFile(file) as archive:
            archive.extractall(scratch)
        unpacked = Path(scratch, folder.name)
        if not all((unpacked / name).exists() for name in COUNTER_FITTED_FILES):
            raise ValueError("the archive lacks the vectors")
        folder.mkdir(exist_ok=True)
        for path in unpacked.iterdir():
            path.replace(folder / path.name)


def _find_nltk(*resources: str) -> Any:
    import nltk

    for resource in resources:
        try:
            return nltk.data.find(resource)
        except LookupError:
            continue
    return None


def _fetch_nltk(*packages: str) -> None:
    from nltk.downloader import Downloader

    previous = socket.getdefaulttimeout()
    socket.setdefaulttimeout(TIMEOUT)
    try:
        for package in packages:
            Downloader(NLTK_INDEX_URL).download(package, quiet=True, raise_on_error=True)
    finally:
        socket.setdefaulttimeout(previous)


def wordnet_root() -> Any:
    """NLTK's copy of WordNet 3.0 if there is one, else the system's, else None."""
    system = Path(os.environ.get("WNSEARCHDIR", SYSTEM_WORDNET))
    found = _find_nltk("corpora/wordnet/", "corpora/wordnet.zip/wordnet/")
    return found or (str(system) if (system / "data.noun").exists() else None)


def _use_is_cached() -> bool:
    default = Path(tempfile.gettempdir(), "tfhub_modules")
    cache = Path(os.environ.get("TFHUB_CACHE_DIR", default))
    return (cache / hashlib.sha1(USE_HANDLE.encode()).hexdigest() / "saved_model.pb").exists()


def _fetch_use() -> None:
    import tensorflow_hub

    tensorflow_hub.resolve(USE_HANDLE)


COUNTER_FITTED_VECTORS = Download(
    "the counter-fitted word vectors",
    "Set evaluation.synonyms to wordnet, or to a JSON file of word → neighbours.",
    lambda: all((counter_fitted_folder() / name).exists() for name in COUNTER_FITTED_FILES),
    _fetch_counter_fitted,
)
WORDNET_DATA = Download(
    "WordNet",
    "Install Debian's wordnet-base, or point WNSEARCHDIR at WordNet 3.0's dict folder.",
    lambda: wordnet_root() is not None,
    lambda: _fetch_nltk("wordnet"),
)
NLTK_TAGGER = Download(
    "NLTK's part-of-speech tagger",
    "Set evaluation.tagger to textblob, which needs no download.",
    lambda: all(_find_nltk(f"taggers/{package}/") for package in NLTK_TAGGER_PACKAGES),
    lambda: _fetch_nltk(*NLTK_TAGGER_PACKAGES),
)
USE_MODEL = Download(
    "the Universal Sentence Encoder",
    "Leave evaluation.encoder out to get MiniLM.",
    _use_is_cached,
    _fetch_use,
)
