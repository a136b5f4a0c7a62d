"""Models on the Hugging Face Hub."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

from orchestrator.common.errors import InputError, first_line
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


def find_model(name: str, revision: str | None, pins: Pins, allow_pickle: bool) -> tuple[str, Path]:
    """The commit that the study is pinned to, and the model's configuration file there."""
    # The cache keeps a file under the commit that it came from.
    commit = pins.revision(name, revision, lambda: _hub_config(name, revision).parent.name)
    return commit, _hub_config(name, commit)


def download(name: str, commit: str, allow_pickle: bool, trust_remote_code: bool) -> Path:
    folder = _download(name, commit, SAFE_WEIGHTS + (CODE if trust_remote_code else ()))
    if allow_pickle and not _has((file.name for file in folder.iterdir()), SAFE_WEIGHTS):
        folder = _download(name, commit, PICKLED_WEIGHTS)
    check_weights(name, [file.name for file in folder.iterdir()], allow_pickle)
    return folder


def check_weights(name: str, files: Iterable[str], allow_pickle: bool) -> None:
    """Raise unless these file names include weights that may be loaded."""
    if not _has(files, SAFE_WEIGHTS + (PICKLED_WEIGHTS if allow_pickle else ())):
        raise InputError(
            f"Found no safetensors weights for {name} on this machine. Without a "
            f"network, run `orchestrator fetch` first. If the model has only pickled weights "
            f"and you trust it, set `allow_pickle: true` in its entry under `models`; for the "
            "paraphraser and the BERTScore model, under `evaluation`."
        )


@cache  # every call asks the Hub for the list of files
def _download(hub_id: str, revision: str, weights: tuple[str, ...]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        patterns = [*TOKENIZER_FILES, *weights]
        return Path(snapshot_download(hub_id, revision=revision, allow_patterns=patterns))
    except (OSError, ValueError) as error:
        raise _unavailable(hub_id, error) from None


def _hub_config(name: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download

    errors = []
    for file in (CONFIG, ADAPTER_CONFIG):
        try:
            return Path(hf_hub_download(name, file, revision=revision))
        except (OSError, ValueError) as error:
            errors.append(error)
    raise _unavailable(name, errors[0])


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


def _has(files: Iterable[str], patterns: tuple[str, ...]) -> bool:
    return any(fnmatch(file, pattern) for file in files for pattern in patterns)


def _unavailable(name: str, error: Exception) -> InputError:
    return InputError(
        f"{name} is no folder, and cannot be had from the Hub ({first_line(error)}). Check the "
        "spelling; for a gated model, log in with `hf auth login`; without a network, run "
        "`orchestrator fetch` first."
    )
