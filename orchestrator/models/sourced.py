"""A model source with its inputs found: what planning and the workers know of it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from evaluators.protocols import Gives
from orchestrator.common.keys import key_of
from orchestrator.models.local_files import LocalFile
from orchestrator.models.pretrained import Pretrained
from orchestrator.sources import ModelSource


@dataclass(frozen=True, eq=False)
class SourcedModel:
    entry: ModelSource
    inputs: dict[str, Pretrained | LocalFile]
    gives: Gives = "scores"
    config: dict[str, Any] = field(default_factory=dict)
    secret: str | None = field(default=None, repr=False)
    witness: dict[str, Any] = field(default_factory=dict)
    """For a function, the sample of its answers under which its results are stored."""

    @property
    def revision(self) -> str | None:
        """Of the Hub model that it rests on."""
        return getattr(next(iter(self.inputs.values()), None), "revision", None)

    @property
    def source(self) -> str:
        return self.entry.name

    @cached_property
    def identity(self) -> str:
        if self.witness:
            return key_of(declared=self.declared, witness=self.witness["id"])
        return self.declared

    @cached_property
    def declared(self) -> str:
        """A key of its entry and its files."""
        return key_of(
            kind=self.entry.key,
            version=self.entry.version,
            settings=self.entry,
            more=self.entry.identity(),
            inputs={name: found.identity for name, found in self.inputs.items()},
        )


Model = Pretrained | SourcedModel


def parts_of(model: Model | LocalFile) -> list[Pretrained | LocalFile]:
    """The folders and files that it is loaded from."""
    if isinstance(model, SourcedModel):
        return [part for found in model.inputs.values() for part in parts_of(found)]
    return [model, *([model.base] if isinstance(model, Pretrained) and model.base else [])]
