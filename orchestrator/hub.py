"""Pretrained models, in a folder or on the Hugging Face Hub, without importing transformers."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError, first_line, suggest
from orchestrator.keys import key_of
from orchestrator.pins import Pins

SMALL_FILES = ("*.json", "*.txt", "*.model", "*.jinja")
SAFE_WEIGHTS = ("model*.safetensors", "*/model.safetensors")
PICKLED_WEIGHTS = ("pytorch_model*.bin",)


@dataclass(frozen=True)
class Pretrained:
    source: str
    """A Hub id, or an absolute path."""
    revision: str | None
    allow_pickle: bool
    identity: str
    config: dict[str, Any] = field(compare=False, repr=False)

    def folder(self) -> Path:
        """Where it is on this machine; downloaded if need be."""
        if self.revision is None:
            folder = Path(self.source)
        else:
            folder = _download(self.source, self.revision, SAFE_WEIGHTS)
            if self.allow_pickle and not _has(folder, SAFE_WEIGHTS):
                folder = _download(self.source, self.revision, PICKLED_WEIGHTS)
        if not _has(folder, SAFE_WEIGHTS + (PICKLED_WEIGHTS if self.allow_pickle else ())):
            raise InputError(
                f"Found no safetensors weights for {self.source} on this machine. Without a "
                f"network, run `orchestrator fetch` first. If the model has only pickled weights "
                f"and you trust it, set `allow_pickle: true` in its entry under `models`."
            )
        return folder


@cache  # every call asks the Hub for the list of files
def _download(hub_id: str, revision: str, weights: tuple[str, ...]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        patterns = [*SMALL_FILES, *weights]
        return Path(snapshot_download(hub_id, revision=revision, allow_patterns=patterns))
    except (OSError, ValueError) as error:
        raise _unavailable(hub_id, error) from None


def find_pretrained(
    name: str, path: Path, pins: Pins, revision: str | None = None, allow_pickle: bool = False
) -> Pretrained:
    """`path` is where `name` would be if it were a folder."""
    if path.is_dir():
        if revision:
            raise InputError(f"{path} is a folder, so it has no revision.")
        patterns = (*SMALL_FILES, *SAFE_WEIGHTS, *PICKLED_WEIGHTS, "[0-9]*/*.json")
        files = {file for pattern in patterns for file in path.glob(pattern)}
        # A checkpoint folder inside it is another model.
        own = {f for f in files if f.parent == path or f.parent.name[0].isdigit()}
        config = _read_config(path / "config.json")
        identity = key_of(files={str(f.relative_to(path)): pins.file_hash(f) for f in own})
        found = Pretrained(str(path), None, allow_pickle, identity, config)
        found.folder()
        return found
    if "/" in name and not looks_like_hub_id(name, path):
        raise missing_path(path, "A model is a folder, or a Hub id of the form owner/name.")

    def config_file(at: str | None) -> Path:
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(name, "config.json", revision=at))
        except (OSError, ValueError) as error:
            raise _unavailable(name, error) from None

    # The cache keeps a file under the commit that it came from.
    commit = pins.revision(name, revision, lambda: config_file(revision).parent.name)
    return Pretrained(name, commit, allow_pickle, commit, _read_config(config_file(commit)))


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


def looks_like_hub_id(name: str, path: Path) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)) and not path.parent.exists()


def missing_path(path: Path, hint: str) -> InputError:
    neighbours = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
    near = suggest(path.name, neighbours)
    return InputError(f"{path} does not exist. {near if near.endswith('?') else hint}")


def _has(folder: Path, patterns: tuple[str, ...]) -> bool:
    return any(next(folder.glob(pattern), None) for pattern in patterns if "/" not in pattern)


def _read_config(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(
            f"{path.parent} is no transformers model: cannot read its config.json ({error})."
        ) from None
    if not isinstance(config, dict):
        raise InputError(f"{path} is no transformers configuration.")
    return config


def _unavailable(name: str, error: Exception) -> InputError:
    return InputError(
        f"{name} is no folder, and cannot be had from the Hub ({first_line(error)}). Check the "
        "spelling; for a gated model, log in with `hf auth login`; without a network, run "
        "`orchestrator fetch` first."
    )
