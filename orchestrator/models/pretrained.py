"""The pretrained model that a grid names, found without importing transformers."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from evaluators.models.architectures import misreading
from orchestrator.common.errors import InputError, first_line, looks_like_hub_id, missing_path
from orchestrator.common.keys import key_of
from orchestrator.common.pins import Pins
from orchestrator.grid.schema import ModelEntry
from orchestrator.models import hub
from orchestrator.models.hub import ADAPTER_CONFIG, CODE, CONFIG, PICKLED_WEIGHTS, SAFE_WEIGHTS
from orchestrator.models.local_files import Pinned, check_unchanged

MODEL_FILES = (
    *("config*.json", "*_config.json", "*.index.json", "modules.json", "[0-9]*/*.json"),
    *("*token*.json", "*vocab*", "merges.txt", "dict.txt", "tekken.json", "chat_template.json"),
    *("byte_maps.json", "emoji.json", "normalizer.json", "word_*.json"),
    *(pattern for pattern in hub.TOKENIZER_FILES if pattern not in ("*.json", "*.txt")),
)
"""What transformers may read besides the weights. Notes and a trainer's logs are not among them."""
SETTINGS_FILES = ("*.json", "*.txt", "*.model", "*.jinja", "[0-9]*/*.json")
Naming = Callable[["Pretrained"], str]
"""Gives a local model its identity."""
VOCABULARIES = ("*token*", "*vocab*", "*.model", "*.spm", "tekken.json")
OUTPUT_LAYER = re.compile(r"\.(classifier|score|out_proj)\.weight$")
LABEL_KEYS = ("id2label", "label2id", "num_labels")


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
    pinned: Pinned = field(default_factory=dict, compare=False, repr=False)
    """A local folder's files at planning."""

    @property
    def trust(self) -> dict[str, bool]:
        return {"allow_pickle": self.allow_pickle, "trust_remote_code": self.trust_remote_code}

    def folder(self) -> Path:
        """Where it is on this machine; downloaded if need be."""
        if self.revision is not None:
            return hub.download(self.source, self.revision, **self.trust)
        folder = Path(self.source)
        hub.check_weights(self.source, [file.name for file in folder.glob("*")], self.allow_pickle)
        return folder

    def bytes_here(self) -> int | None:
        """The size of its weights, or None if they are yet to be downloaded."""
        if self.revision and not hub.is_cached(self.source, self.revision, self.allow_pickle):
            return None
        folder = self.folder()
        kinds = (
            [f for p in own for f in folder.glob(p)] for own in (SAFE_WEIGHTS, PICKLED_WEIGHTS)
        )
        return sum(file.stat().st_size for file in next(filter(None, kinds), []))

    def files(self, patterns: tuple[str, ...] = MODEL_FILES) -> dict[str, Path]:
        """Those of a local folder that make up the model."""
        path = Path(self.source)
        if self.trust_remote_code:  # its code may read any of them
            patterns += (*CODE, *SETTINGS_FILES)
        patterns += (*SAFE_WEIGHTS, *PICKLED_WEIGHTS)
        files = {file for pattern in patterns for file in path.glob(pattern) if file.is_file()}
        # A checkpoint folder inside it is another model.
        kept = (f for f in sorted(files) if f.parent == path or f.parent.name[0].isdigit())
        return {str(file.relative_to(path)): file for file in kept}

    def check_tokenizer(self) -> None:
        """A trainer's checkpoints often lack one. Adapters may use that of their model."""
        if not self.pinned or any(
            fnmatch(f, pattern) for f in self.pinned for pattern in VOCABULARIES
        ):
            return
        if not self.base:
            raise InputError(
                f"{self.source} has no tokenizer files. Add those that it was trained with: "
                "AutoTokenizer.from_pretrained(BASE).save_pretrained(FOLDER)."
            )
        self.base.check_tokenizer()

    def check_unchanged(self) -> None:
        check_unchanged(self.source, self.files(), self.pinned)


def find_pretrained(
    entry: ModelEntry, resolve: Callable[[str], Path], pins: Pins, naming: Naming
) -> Pretrained:
    name, path = entry.path, resolve(entry.path)
    model = Pretrained(name, None, "", {}, entry.allow_pickle, entry.trust_remote_code)
    if path.is_dir():
        if entry.revision:
            raise InputError(f"{path} is a folder, so it has no revision.")
        model = replace(model, source=str(path))
        described = path / (ADAPTER_CONFIG if (path / ADAPTER_CONFIG).exists() else CONFIG)
        pinned = {name: pins.file(file) for name, file in model.files().items()}
        model = replace(model, config=_read_config(described), pinned=pinned)
        model = replace(model, identity=naming(model))
        model.folder()
    elif "/" in name and not looks_like_hub_id(name, path):
        raise missing_path(path, "A model is a folder, or a Hub id of the form owner/name.")
    else:
        commit, described = hub.find_model(name, entry.revision, pins, entry.allow_pickle)
        model = replace(model, revision=commit, identity=commit, config=_read_config(described))

    if described.name == ADAPTER_CONFIG:
        return _with_base(model, entry, resolve, pins, naming)
    if entry.base:
        raise InputError(f"{name} is a whole model, not an adapter, so it takes no `base`.")
    _check_code(name, model)
    if reason := misreading(model.config):
        raise InputError(f"{name} {reason}")
    return model


def _with_base(
    adapter: Pretrained,
    entry: ModelEntry,
    resolve: Callable[[str], Path],
    pins: Pins,
    naming: Naming,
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
        base = find_pretrained(named, resolve, pins, naming)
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


def adapted_config(base: Mapping[str, Any], own: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The base's configuration, as a classifier's if the adapters come with a head."""
    outputs = [shape[0] for name, shape in _shapes(folder).items() if OUTPUT_LAYER.search(name)]
    if not outputs:
        return dict(base)
    config = {name: value for name, value in base.items() if name not in LABEL_KEYS}
    config |= {"architectures": ["PeftModelForSequenceClassification"], "num_labels": outputs[-1]}
    # The base's names are those of another head, so they are no guide to this one's order.
    if len(own.get("id2label") or ()) == outputs[-1]:
        config["id2label"] = own["id2label"]
    return config


def _shapes(folder: Path) -> dict[str, list[int]]:
    import torch
    from safetensors import safe_open

    try:
        if not (folder / "adapter_model.safetensors").exists():
            weights = torch.load(folder / "adapter_model.bin", "cpu", weights_only=True)
            return {name: list(value.shape) for name, value in weights.items()}
        with safe_open(folder / "adapter_model.safetensors", "pt") as file:
            return {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
    except Exception as error:  # neither library has a common base for its failures
        raise InputError(f"Cannot read the adapters in {folder}: {first_line(error)}") from None
