"""Pretrained models, in a folder or on the Hugging Face Hub, without importing transformers."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from orchestrator.common.errors import InputError, first_line
from orchestrator.common.keys import key_of
from orchestrator.common.paths import looks_like_hub_id, missing_path
from orchestrator.common.pins import Pins
from orchestrator.grid.schema import ModelEntry
from orchestrator.models.adapters import adapted_config

SMALL_FILES = ("*.json", "*.txt", "*.model", "*.jinja")
SAFE_WEIGHTS = ("model*.safetensors", "adapter_model.safetensors", "*/model.safetensors")
PICKLED_WEIGHTS = ("pytorch_model*.bin", "adapter_model.bin")
CODE = ("*.py",)
CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"


@dataclass(frozen=True)
class LocalFile:
    source: str
    identity: str

    def files(self) -> dict[str, Path]:
        return {Path(self.source).name: Path(self.source)}


@dataclass(frozen=True)
class Pretrained:
    source: str
    """A Hub id, or an absolute path."""
    revision: str | None
    identity: str
    config: dict[str, Any] = field(compare=False, repr=False)
    allow_pickle: bool = False
    trust_remote_code: bool = False
    base: "Pretrained | None" = None
    """For a folder of adapters, the model under them."""

    @property
    def trust(self) -> dict[str, bool]:
        return {"allow_pickle": self.allow_pickle, "trust_remote_code": self.trust_remote_code}

    def folder(self) -> Path:
        """Where it is on this machine; downloaded if need be."""
        if self.revision is None:
            folder = Path(self.source)
        else:
            code = CODE if self.trust_remote_code else ()
            folder = _download(self.source, self.revision, SAFE_WEIGHTS + code)
            if self.allow_pickle and not _has(folder, SAFE_WEIGHTS):
                folder = _download(self.source, self.revision, PICKLED_WEIGHTS)
        if not _has(folder, SAFE_WEIGHTS + (PICKLED_WEIGHTS if self.allow_pickle else ())):
            raise InputError(
                f"Found no safetensors weights for {self.source} on this machine. Without a "
                f"network, run `orchestrator fetch` first. If the model has only pickled weights "
                f"and you trust it, set `allow_pickle: true` in its entry under `models`; for the "
                "paraphraser and the BERTScore model, under `evaluation`."
            )
        return folder

    def files(self) -> dict[str, Path]:
        """Those of a local folder that make up the model."""
        path, code = Path(self.source), CODE if self.trust_remote_code else ()
        patterns = (*SMALL_FILES, *SAFE_WEIGHTS, *PICKLED_WEIGHTS, *code, "[0-9]*/*.json")
        found = {file for pattern in patterns for file in path.glob(pattern)}
        # A checkpoint folder inside it is another model.
        own = (f for f in sorted(found) if f.parent == path or f.parent.name[0].isdigit())
        return {str(file.relative_to(path)): file for file in own}


@cache  # every call asks the Hub for the list of files
def _download(hub_id: str, revision: str, weights: tuple[str, ...]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        patterns = [*SMALL_FILES, *weights]
        return Path(snapshot_download(hub_id, revision=revision, allow_patterns=patterns))
    except (OSError, ValueError) as error:
        raise _unavailable(hub_id, error) from None


def find_pretrained(entry: ModelEntry, resolve: Callable[[str], Path], pins: Pins) -> Pretrained:
    name, path = entry.path, resolve(entry.path)
    model = Pretrained(name, None, "", {}, entry.allow_pickle, entry.trust_remote_code)
    if path.is_dir():
        if entry.revision:
            raise InputError(f"{path} is a folder, so it has no revision.")
        model = replace(model, source=str(path))
        described = path / (ADAPTER_CONFIG if (path / ADAPTER_CONFIG).exists() else CONFIG)
        hashes = {own: pins.file_hash(file) for own, file in model.files().items()}
        model = replace(model, identity=key_of(files=hashes), config=_read_config(described))
        model.folder()
    elif "/" in name and not looks_like_hub_id(name, path):
        raise missing_path(path, "A model is a folder, or a Hub id of the form owner/name.")
    else:
        # The cache keeps a file under the commit that it came from.
        commit = pins.revision(
            name, entry.revision, lambda: _hub_config(name, entry.revision).parent.name
        )
        described = _hub_config(name, commit)
        model = replace(model, revision=commit, identity=commit, config=_read_config(described))

    if described.name == ADAPTER_CONFIG:
        return _with_base(model, entry, resolve, pins)
    if entry.base:
        raise InputError(f"{name} is a whole model, not an adapter, so it takes no `base`.")
    _check_code(name, model)
    return model


def _with_base(
    adapter: Pretrained, entry: ModelEntry, resolve: Callable[[str], Path], pins: Pins
) -> Pretrained:
    name = entry.base or adapter.config.get("base_model_name_or_path")
    cure = "Give that model's folder or Hub id as `base` in this entry."
    if not name:
        raise InputError(f"{entry.path} is an adapter that does not name its model. {cure}")
    revision = None if entry.base else adapter.config.get("revision")
    try:
        named = ModelEntry.model_validate({"path": name, "revision": revision} | adapter.trust)
        if resolve(name) == resolve(entry.path):
            raise InputError("That is the adapter itself.")
        base = find_pretrained(named, resolve, pins)
    except InputError as error:
        raise InputError(f"{entry.path} is an adapter for {name}. {error} {cure}") from None
    folder = adapter.folder()
    own = _read_config(folder / CONFIG) if (folder / CONFIG).exists() else {}
    identity = key_of(adapter=adapter.identity, base=base.identity)
    config = adapted_config(base.config, own, folder)
    return replace(adapter, identity=identity, config=config, base=base)


def _check_code(name: str, model: Pretrained) -> None:
    if "auto_map" in model.config and not model.trust_remote_code:
        from transformers import CONFIG_MAPPING

        if model.config.get("model_type") not in CONFIG_MAPPING:
            raise InputError(
                f"{name} is defined by code of its own, which would run on your machines. If you "
                "have read and trust it, set `trust_remote_code: true` in its entry under `models`."
            )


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


def _has(folder: Path, patterns: tuple[str, ...]) -> bool:
    return any(next(folder.glob(pattern), None) for pattern in patterns if "/" not in pattern)


def _read_config(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(
            f"{path.parent} is no transformers model: cannot read its {path.name} ({error})."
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
