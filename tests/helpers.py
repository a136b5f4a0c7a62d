import json
from functools import cache
from pathlib import Path

from ruamel.yaml import YAML

from orchestrator.common.pins import Pins
from orchestrator.data.dataset import load_dataset
from orchestrator.grid.schema import DatasetEntry
from trainers.testing.toys import LABELS, toy_documents, toy_examples, toy_model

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


def write_toy_data(path, count=90, pairs=False):
    def record(example):
        texts = example.text if pairs else [example.text]
        return dict(zip(("text", "text_pair"), texts, strict=False)) | {
            "label": LABELS[example.label]
        }

    return write_jsonl(path, map(record, toy_examples(count, pairs)))


def toy_grid(folder, **changes):
    """A grid whose cells train in under a second."""
    if not (folder / "colours.jsonl").exists():
        write_toy_data(folder / "colours.jsonl")
    return {
        "name": "toy",
        "models": [{"path": str(toy_model("bert")), "as": "toy"}],
        "datasets": [str(folder / "colours.jsonl")],
        "methods": ["finetune"],
        "training": {"epochs": 6, "learning_rate": 0.01, "batch_size": 8},
    } | changes


def toy_summaries_grid(folder, **changes):
    rows = ({"text": e.text, "summary": e.label} for e in toy_documents(60))
    return {
        "name": "toy",
        "models": [{"path": str(toy_model("t5", "summarisation")), "as": "t5"}],
        "datasets": [str(write_jsonl(folder / "documents.jsonl", rows))],
        "methods": ["finetune"],
        "training": {"epochs": 2, "learning_rate": 0.02, "batch_size": 8, "lora": {"rank": 2}},
        "evaluation": {"decoding": {"max_new_tokens": 12}},
    } | changes


def write_grid(path, grid):
    path.parent.mkdir(parents=True, exist_ok=True)
    YAML().dump(grid, path)
    return path
