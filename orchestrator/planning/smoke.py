"""A dataset at the size of a smoke run."""

from dataclasses import replace

from orchestrator.data.dataset import Dataset
from orchestrator.data.rows import Rows

STEPS = 4
MIN_TRAINING_ROWS = 40
OTHER_ROWS = 16


def shrunk_dataset(dataset: Dataset, batch_size: int) -> Dataset:
    """Batches keep their size, so that a cell that would run out of memory does so now."""
    training = max(MIN_TRAINING_ROWS, STEPS * batch_size)
    splits = {}
    for split, rows in dataset.splits.items():
        kept = rows.sampling_order[: training if split == "train" else OTHER_ROWS]
        splits[split] = Rows.of(map(rows.row, kept), rows.stratified)
    return replace(dataset, splits=splits, origin=None)
