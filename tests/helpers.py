import json
from functools import cache
from pathlib import Path

from orchestrator.data.dataset import load_dataset
from orchestrator.grid.schema import DatasetEntry
from orchestrator.pins import Pins

ROOT = Path(__file__).parent.parent
TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"


def read_dataset(**entry):
    return load_dataset(DatasetEntry(**entry), Path, Pins(ROOT / "no-such-folder"))


@cache
def movie_reviews(split, count):
    rows = read_dataset(name="movie_reviews").splits[split]
    by_id = {row.id: row for row in rows.rows}
    return [by_id[example_id] for example_id in rows.sampling_order[:count]]


def write_jsonl(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
