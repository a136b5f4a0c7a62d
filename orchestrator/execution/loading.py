"""The models that an evaluation actor holds."""

import tempfile
from pathlib import Path
from typing import Any

from cachetools import LRUCache

from evaluators.inference.victim import Victim
from orchestrator.execution.worker import free_memory
from orchestrator.planning.units import SEGMENTATION, Target
from orchestrator.store.store import Store
from trainers import Classifier, Summariser
from trainers.segments import ModelSegmenter
from trainers.settings import CLASSIFICATION

HELD_BYTES = 2**29


class LoadedTargets:
    """Many small models, or one large one."""

    def __init__(self, store: Store, device: str) -> None:
        self._store, self._device = store, device
        self._held: LRUCache[str, tuple[Any, int]] = LRUCache(HELD_BYTES, lambda entry: entry[1])

    def __getitem__(self, target: Target) -> Any:
        """A `Victim`, a `Summariser` or a `ModelSegmenter`, by the target's task."""
        if target.key not in self._held:
            if self._held.currsize > HELD_BYTES / 2:  # make room before loading, not after
                self._held.clear()
                free_memory()
            loaded = self._load(target)
            size = sum(parameter.nbytes for parameter in loaded.model.parameters())
            usable = Victim(loaded) if target.task == CLASSIFICATION else loaded
            self._held[target.key] = usable, min(size, HELD_BYTES)
        return self._held[target.key][0]

    def _load(self, target: Target) -> Any:
        """Always from the saved files, so that what is scored is what was stored."""
        base = target.model.folder()
        if target.task == SEGMENTATION:
            return ModelSegmenter(base, self._device)
        options: dict[str, Any] = {
            "max_length": target.max_length,
            "base": base,
            "device": self._device,
            "allow_pickle": target.model.allow_pickle,
        }
        with tempfile.TemporaryDirectory() as scratch:
            path = base
            if target.checkpoint:
                path = self._store.files.as_local(target.checkpoint, Path(scratch))
            if target.task == CLASSIFICATION:
                return Classifier.load(path, **options)
            return Summariser.load(
                path, instruction=target.instruction, bf16=target.bf16, **options
            )
