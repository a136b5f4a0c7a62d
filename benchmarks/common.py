"""Data, timing and printing for the benchmarks."""

import os
import platform
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch
from rich.console import Console

from evaluators import Example
from orchestrator.common.pins import Pins
from orchestrator.data.dataset import Dataset, load_dataset
from orchestrator.grid.schema import DatasetEntry, Split
from orchestrator.report.formats.text import print_table
from orchestrator.report.tables.table import Table

TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"
Result = TypeVar("Result")


def set_up() -> None:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    print(f"torch {torch.__version__}, one thread, {platform.machine()}")


def read_entry(**entry: Any) -> Dataset:
    return load_dataset(DatasetEntry(**entry), Path, Pins(Path("runs")))


def preset(name: str) -> Dataset:
    return read_entry(name=name)


def preset_sample(name: str, split: Split, count: int | None = None) -> list[Example]:
    """The examples that a study would sample from this preset."""
    dataset = preset(name)
    rows = {row.id: row for row in dataset.splits[split].rows}
    ids = dataset.splits[split].sampling_order[:count]
    return [Example(i, rows[i].text, dataset.labels.index(rows[i].label)) for i in ids]


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    started = time.perf_counter()
    result = work()
    return result, time.perf_counter() - started


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def show(caption: str, header: list[str], rows: list[list[str]]) -> None:
    print_table(Table(caption, header, rows), Console())
