"""Finding and fetching the resources that do not come from the Hugging Face Hub."""

import hashlib
import importlib.util
import os
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from evaluators.attacks.resources import COUNTER_FITTED, WORDNET, ResourceError
from evaluators.models.sentence_encoder import USE, fetch_use, use_folder

COUNTER_FITTED_URL = "https://textattack.s3.amazonaws.com/word_embeddings/paragramcf"
COUNTER_FITTED_FILES = ("paragram.npy", "wordlist.pickle", "nn.npy")
HASHES_FILE = "SHA256SUMS"
NLTK_URL = "https://raw.githubusercontent.com/nltk/nltk_data/gh-pages/packages"
NLTK_TAGGER_PACKAGE = "taggers/averaged_perceptron_tagger_eng"
SYSTEM_WORDNET = "/usr/share/wordnet"
WORDNET_FILES = tuple(
    form.format(part)
    for form in ("data.{}", "index.{}", "{}.exc")
    for part in ("adj", "adv", "noun", "verb")
)
NLTK_PERMISSIONS = "NLTK ignores data that other accounts can write to; `chmod -R go-w` cures that"
TIMEOUT = 30


@dataclass(frozen=True)
class Download:
    description: str
    alternatives: str
    is_present: Callable[[], bool]
    fetch: Callable[[], None]
    locate: Callable[[], list[Path]] = list

    def files(self) -> list[Path]:
        """The files on this machine that results depend on. Empty if it is not here."""
        return sorted(self.locate()) if self.is_present() else []

    def digest(self) -> str | None:
        """A SHA-256 of the names and content of `files`, wherever they lie. None without any."""
        listing = _hashes(self.files())
        return hashlib.sha256(listing.encode()).hexdigest() if listing else None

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
        if not self.is_present():
            raise self._error(f"cannot read what was downloaded. {NLTK_PERMISSIONS}")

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


def _counter_fitted_files() -> list[Path]:
    return [counter_fitted_folder() / name for name in COUNTER_FITTED_FILES]


def _hashes(files: list[Path]) -> str:
    """In the format of `sha256sum`."""
    lines = []
    for path in files:
        with path.open("rb") as file:
            lines.append(f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.name}\n")
    return "".join(lines)


def _fetch_counter_fitted() -> None:
    # TextAttack's own downloader has no time limit, and takes a half-unpacked folder for whole.
    import pooch

    folder = counter_fitted_folder()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        if COUNTER_FITTED_VECTORS.is_present():  # another process fetched it while this one waited
            return
        pooch.retrieve(
            COUNTER_FITTED_URL,
            known_hash=None,  # none is published
            path=scratch,
            downloader=pooch.HTTPDownloader(progressbar=True, timeout=TIMEOUT),
            processor=pooch.Unzip(extract_dir="unpacked"),
        )
        unpacked = Path(scratch, "unpacked", folder.name)
        vectors = [unpacked / name for name in COUNTER_FITTED_FILES]
        if not all(path.exists() for path in vectors):
            raise ValueError("the archive lacks the vectors")
        (unpacked / HASHES_FILE).write_text(_hashes(vectors))
        folder.mkdir(exist_ok=True)
        for path in sorted(unpacked.iterdir(), key=lambda path: path in vectors):
            path.replace(folder / path.name)


def verify_counter_fitted() -> None:
    """Compare the files with the hashes recorded at their download. TextAttack records none."""
    record = counter_fitted_folder() / HASHES_FILE
    if record.exists() and record.read_text() != _hashes(_counter_fitted_files()):
        raise ResourceError(
            f"The counter-fitted vectors have changed since they were downloaded. Delete "
            f"{record.parent} to download them again."
        )


def _find_nltk(*resources: str) -> Any:
    import nltk

    for resource in resources:
        try:
            return nltk.data.find(resource)
        except LookupError:
            continue
    return None


def _fetch_nltk(package: str) -> None:
    """From its fixed address. NLTK's own downloader follows an index, and so refuses any proxy."""
    import pooch
    from nltk.downloader import Downloader

    target = Path(Downloader().default_download_dir(), package)
    for folder in (target.parents[1], target.parent):
        folder.mkdir(mode=0o755, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        downloader = pooch.HTTPDownloader(timeout=TIMEOUT)
        archive = pooch.retrieve(
            f"{NLTK_URL}/{package}.zip", None, path=scratch, downloader=downloader
        )
        with zipfile.ZipFile(archive) as zipped:
            zipped.extractall(scratch)
        for path in Path(scratch).rglob("*"):
            path.chmod(0o755 if path.is_dir() else 0o644)
        # Whole or not at all. WordNet stays an archive, as NLTK keeps it, so its key is the same.
        if not package.startswith("corpora/") and not target.exists():
            Path(scratch, target.name).rename(target)
        Path(archive).replace(f"{target}.zip")


def wordnet_root() -> Any:
    """NLTK's copy of WordNet 3.0 if there is one, else the system's, else None."""
    system = Path(os.environ.get("WNSEARCHDIR", SYSTEM_WORDNET))
    found = _find_nltk("corpora/wordnet/", "corpora/wordnet.zip/wordnet/")
    return found or (str(system) if (system / "data.noun").exists() else None)


def _files_under(root: Any) -> list[Path]:
    """The files of a folder, or the archive that NLTK reads it from."""
    if hasattr(root, "zipfile"):
        return [Path(root.zipfile.filename)]
    return [path for path in Path(str(root)).rglob("*") if path.is_file()]


def _wordnet_files() -> list[Path]:
    files = _files_under(wordnet_root())
    return [path for path in files if path.name in WORDNET_FILES or path.suffix == ".zip"]


def _tagger_files() -> list[Path]:
    return _files_under(_find_nltk(f"{NLTK_TAGGER_PACKAGE}/"))


COUNTER_FITTED_VECTORS = Download(
    "the counter-fitted word vectors",
    "Set evaluation.synonyms to wordnet, or to a JSON file of word → neighbours.",
    lambda: all(path.exists() for path in _counter_fitted_files()),
    _fetch_counter_fitted,
    _counter_fitted_files,
)
WORDNET_DATA = Download(
    "WordNet",
    "Install Debian's wordnet-base, or point WNSEARCHDIR at WordNet 3.0's dict folder.",
    lambda: wordnet_root() is not None,
    lambda: _fetch_nltk("corpora/wordnet"),
    _wordnet_files,
)
NLTK_TAGGER = Download(
    "NLTK's part-of-speech tagger",
    "Set evaluation.tagger to textblob, which needs no download.",
    lambda: _find_nltk(f"{NLTK_TAGGER_PACKAGE}/") is not None,
    lambda: _fetch_nltk(NLTK_TAGGER_PACKAGE),
    _tagger_files,
)
USE_MODEL = Download(
    "the Universal Sentence Encoder",
    "Leave evaluation.encoder out to get MiniLM.",
    lambda: (use_folder() / "saved_model.pb").exists(),
    fetch_use,
    lambda: _files_under(use_folder()),
)
