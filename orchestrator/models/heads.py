"""Matching the outputs of a trained classification head to a dataset's classes."""

from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.common.errors import InputError
from orchestrator.data.dataset import Dataset
from orchestrator.data.tables import fold


def is_classifier(config: Mapping[str, Any]) -> bool:
    """Code that comes with a model may give its class any name."""
    names = config.get("architectures") or ()
    own = str((config.get("auto_map") or {}).get("AutoModelForSequenceClassification"))
    return any("ForSequenceClassification" in n or own.endswith(f".{n}") for n in names)


def custom_class(config: Mapping[str, Any]) -> str | None:
    """The class that saved the model, if transformers does not have it and no code came along."""
    if is_classifier(config) or "auto_map" in config:
        return None
    import transformers

    return next(
        (n for n in config.get("architectures") or () if not hasattr(transformers, n)), None
    )


def output_names(config: Mapping[str, Any], given: Sequence[str] | None = None) -> list[str]:
    """The names that the grid gives, or else those of the model's configuration."""
    named = config.get("id2label") or {
        str(i): f"LABEL_{i}" for i in range(config.get("num_labels", 2))
    }
    if given and len(given) != len(named):
        raise InputError(f"`labels` has {len(given)} names for {len(named)} outputs.")
    return list(given or (str(named[index]) for index in sorted(named, key=int)))


def match_classes(outputs: Sequence[str], dataset: Dataset) -> tuple[str, ...] | None:
    """The dataset's class for each output, or None unless each class has exactly one."""
    classes = {fold(label): label for label in dataset.labels}
    if dataset.coded:
        classes = {f"label_{code}": label for code, label in enumerate(dataset.labels)} | classes
    matched = tuple(classes.get(fold(output), "") for output in outputs)
    return matched if sorted(matched) == sorted(dataset.labels) else None
