"""Models on the Hugging Face Hub. A commit that is whole in the cache needs no request."""

import json
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import Any

from evaluators.perturbations import PARAPHRASER
from orchestrator.common.errors import InputError, first_line
from orchestrator.common.files import write_local
from orchestrator.common.pins import Pins

TOKENIZER_FILES = (
    *("*.json", "*.txt", "*.model", "*.jinja"),
    *("*.codes", "*.bpe", "*.spm", "*.tiktoken", "*.tokenizer", "tokenizer.model.*"),
)
"""All that transformers' tokenizers read. They take in the configurations too."""
SAFE_WEIGHTS = ("model*.safetensors", "adapter_model.safetensors", "*/model.safetensors")
PICKLED_WEIGHTS = ("pytorch_model*.bin", "adapter_model.bin")
CODE = ("*.py",)
CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
TRUSTED_PICKLES = (PARAPHRASER,)
"""Our own defaults, which need no consent. transformers unpickles nothing but tensors from them."""
TIMEOUT_SECONDS = 20
ATTEMPTS, USUAL_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 3, 10, 60
RATE_LIMITED = 429
HUB_ERRORS = (OSError, ValueError)


def find_model(name: str, revision: str | None, pins: Pins, allow_pickle: bool) -> tuple[str, Path]:
    """The commit that the study is pinned to, and the model's configuration file there."""
    # The cache keeps a file under the commit that it came from.
    commit = pins.revision(name, revision, lambda: _config(name, revision).parent.name)
    config = _config(name, commit)
    try:
        files = _listing(name, commit)
    except HUB_ERRORS:  # the weights may never be needed; if they are, `download` tells
        return commit, config
    check_weights(name, files, allow_pickle or name in TRUSTED_PICKLES)
    return commit, config


def download(name: str, commit: str, allow_pickle: bool, trust_remote_code: bool) -> Path:
    """The model's folder in the cache, with every file that loading it reads."""
    attempt = 1
    while True:
        try:
            _fill_cache(name, commit, allow_pickle or name in TRUSTED_PICKLES, trust_remote_code)
            return _snapshot(name, commit)
        except HUB_ERRORS as error:
            response = _response(error)
            if attempt == ATTEMPTS or response is None or response.status_code != RATE_LIMITED:
                raise _unavailable(name, error) from None
        asked = response.headers.get("Retry-After", "")
        time.sleep(min(int(asked), LONGEST_WAIT_SECONDS) if asked.isdigit() else USUAL_WAIT_SECONDS)
        attempt += 1


def is_cached(name: str, commit: str, allow_pickle: bool) -> bool:
    return _holds_weights(_snapshot(name, commit), allow_pickle)


def optional_file(name: str, commit: str, file: str) -> Path | None:
    """One file of a model, or None if the model has none such or the Hub cannot be reached."""
    from huggingface_hub import hf_hub_download

    if file not in (_saved_listing(name, commit) or [file]):
        return None
    try:
        return Path(hf_hub_download(name, file, revision=commit))
    except HUB_ERRORS:
        return None


def check_weights(name: str, files: Iterable[str], allow_pickle: bool) -> None:
    """Raise unless these file names include weights that may be loaded."""
    files = list(files)
    if _weight_patterns(files, allow_pickle):
        return
    if _weight_patterns(files, allow_pickle=True):
        raise InputError(
            f"{name} has only pickled weights, and no safetensors. If you trust it, set "
            "`allow_pickle: true` in its entry under `models`; for the paraphraser and the "
            "BERTScore model, under `evaluation`."
        )
    raise InputError(
        f"{name} has no PyTorch weights: neither model.safetensors nor pytorch_model.bin. "
        "Use a copy that transformers has saved with `save_pretrained`."
    )


@contextmanager
def quiet_downloads(quiet: bool) -> Iterator[None]:
    from huggingface_hub import utils

    if not quiet or utils.are_progress_bars_disabled():
        yield
        return
    utils.disable_progress_bars()
    try:
        yield
    finally:
        utils.enable_progress_bars()


def _fill_cache(name: str, commit: str, allow_pickle: bool, trust_remote_code: bool) -> None:
    from huggingface_hub import hf_hub_download

    folder = _snapshot(name, commit)
    try:
        files = _listing(name, commit)
    except HUB_ERRORS:
        if _holds_weights(folder, allow_pickle):  # another program filled the cache
            return
        raise
    check_weights(name, files, allow_pickle)
    code = CODE if trust_remote_code else ()
    patterns = (*TOKENIZER_FILES, *_weight_patterns(files, allow_pickle), *code)
    missing = [file for file in files if _matches(file, patterns) and not (folder / file).exists()]
    # Not `snapshot_download`: it asks for the listing every time, with no timeout, and takes a
    # part of a model for the whole when the Hub refuses.
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda file: hf_hub_download(name, file, revision=commit), missing))


def _weight_patterns(files: list[str], allow_pickle: bool) -> tuple[str, ...]:
    """Those of the weights to load, safetensors for choice. Empty if there are none."""
    for patterns in (SAFE_WEIGHTS, PICKLED_WEIGHTS if allow_pickle else ()):
        if any("/" not in file and _matches(file, patterns) for file in files):
            return patterns
    return ()


def _holds_weights(folder: Path, allow_pickle: bool) -> bool:
    """Whether the folder has weights, and every shard of them."""
    files = [file.name for file in folder.glob("*")]
    patterns = _weight_patterns(files, allow_pickle)
    for index in folder.glob("*.index.json"):
        if _matches(index.name.removesuffix(".index.json"), patterns):
            return set(json.loads(index.read_bytes())["weight_map"].values()) <= set(files)
    return any(_matches(file, patterns) and "-of-" not in file for file in files)


def _matches(file: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch(file, pattern) for pattern in patterns)


def _listing(name: str, commit: str) -> list[str]:
    """The names of a commit's files. They never change, so the Hub is asked once."""
    if (files := _saved_listing(name, commit)) is not None:
        return files
    files = _ask_for_listing(name, commit)
    with suppress(OSError):  # a shared cache may be read-only
        write_local(_listing_path(name, commit), json.dumps(files))
    return files


@cache
def _ask_for_listing(name: str, commit: str) -> list[str]:
    from huggingface_hub import HfApi

    try:
        described = HfApi().model_info(name, revision=commit, timeout=TIMEOUT_SECONDS)
    except HUB_ERRORS:
        raise
    except Exception as error:  # newer clients raise the errors of whichever HTTP library they use
        raise ConnectionError(first_line(error)) from error
    return [file.rfilename for file in described.siblings or ()]


def _saved_listing(name: str, commit: str) -> list[str] | None:
    try:
        return list(json.loads(_listing_path(name, commit).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def _listing_path(name: str, commit: str) -> Path:
    """Beside the snapshots, so that it reaches every machine that they do."""
    return _snapshot(name, commit).parent.with_name("listings") / f"{commit}.json"


def _snapshot(name: str, commit: str) -> Path:
    from huggingface_hub import constants
    from huggingface_hub.file_download import repo_folder_name

    repository = repo_folder_name(repo_id=name, repo_type="model")
    return Path(constants.HF_HUB_CACHE, repository, "snapshots", commit)


def _config(name: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download

    listed = _saved_listing(name, revision) if revision else None
    is_adapter = listed is not None and CONFIG not in listed
    errors = []
    for file in (ADAPTER_CONFIG,) if is_adapter else (CONFIG, ADAPTER_CONFIG):
        try:
            return Path(hf_hub_download(name, file, revision=revision))
        except HUB_ERRORS as error:
            errors.append(error)
    raise _unavailable(name, errors[0])


def _response(error: BaseException) -> Any:
    """The Hub's answer. Its client hides most of them behind a failure to find a cached file."""
    response = getattr(error, "response", None)
    return getattr(error.__cause__, "response", None) if response is None else response


def _unavailable(name: str, error: Exception) -> InputError:
    status = getattr(_response(error), "status_code", 0)
    if status == RATE_LIMITED:
        return InputError(
            f"The Hub refused {name} because it has had too many requests from here (429). Try "
            "again in a few minutes. Logging in with `hf auth login` raises the limit, and after "
            "`orchestrator fetch` a run makes no request for it."
        )
    if status >= 500:
        return InputError(f"The Hub failed ({status}) when asked for {name}. Try again later.")
    if isinstance(error, OSError) and error.errno:  # the network's errors have no number
        return InputError(
            f"Cannot save {name} in the Hub's cache ({first_line(error)}). Set HF_HOME to a "
            "writable folder with room for it."
        )
    return InputError(
        f"{name} is no folder, and cannot be had from the Hub ({first_line(error)}). Check the "
        "spelling; for a gated model, log in with `hf auth login`; without a network, run "
        "`orchestrator fetch` first."
    )
