"""The split of a dataset that an evaluation works on."""

from dataclasses import dataclass, field
from typing import Any

from orchestrator.data.dataset import Dataset
from orchestrator.data.rows import Rows
from orchestrator.grid.schema import Split


@dataclass(frozen=True)
class SplitRef:
    """One split of a dataset. It travels without its rows, which workers read from the store."""

    dataset: str
    split: Split
    digest: str
    source: Dataset | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, name: str, dataset: Dataset, split: Split) -> "SplitRef":
        return cls(name, split, dataset.splits[split].digest, dataset)

    @property
    def rows(self) -> Rows:
        assert self.source is not None, "only the driver has the rows"
        return self.source.splits[self.split]

    def __reduce__(self) -> tuple[Any, ...]:
        return SplitRef, (self.dataset, self.split, self.digest)
