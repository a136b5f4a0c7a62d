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


def write_toy_data(path, count=90, pairs=False, seed=0):
    def record(example):
        texts = example.text if pairs else [example.text]
        return dict(zip(("text", "text_pair"), texts, strict=False)) | {
            "label": LABELS[example.label]
        }

    return write_jsonl(path, map(record, toy_examples(count, pairs, seed)))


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


OLD_DEFAULTS = {
    **{name: {"step_size": 0.03} for name in ("pgd", "freelb", "freelb++")},
    "tavat": {"step_size": 0.05},
    "infobert": {"step_size": 0.04},
    "flooding_x": {"level": 0.025},
    "dsrm": {"epsilon": 1.0, "held_out": 0.1},
    "r3f": {"sigma": 1e-5},
    "s2r2": {"eta": None},
    "textfooler": {"min_similarity": 0.840845057},
    "textbugger": {"min_similarity": 0.8},
    "bert_attack": {"min_similarity": 0.2},
}


OLD_SEARCH = {"training_seed": None, "learning_rate": False, "reference": None}


def with_old_defaults(grid, summarises=False):
    """The grid after CHANGELOG.md's steps for finding what an earlier release has stored."""

    def spelt_out(entry):
        entry = {"name": entry} if isinstance(entry, str) else entry
        old = OLD_DEFAULTS.get(entry["name"], {})
        is_searched = "search" in grid and "min_similarity" not in old
        return {k: v for k, v in old.items() if not is_searched or k == "held_out"} | entry

    training = {"max_target_length": 128} if summarises else {"select": "accuracy"}
    evaluation = {"audit": False} | grid.get("evaluation", {})
    return grid | {
        "methods": [*map(spelt_out, grid["methods"])],
        "training": {"max_length": 128} | training | grid.get("training", {}),
        "evaluation": evaluation | {"attacks": [*map(spelt_out, evaluation.get("attacks", []))]},
        **({"search": OLD_SEARCH | grid["search"]} if "search" in grid else {}),
    }


def spell_out_old_defaults(path):
    grid = YAML(typ="safe").load(path)
    return write_grid(path, with_old_defaults(grid, path.stem == "summaries"))


def write_grid(path, grid):
    path.parent.mkdir(parents=True, exist_ok=True)
    YAML().dump(grid, path)
    return path


def generated(folder, prompt):
    """What plain transformers writes, with the settings in the folder."""
    import transformers

    has_encoder = transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder
    auto = transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(prompt, return_tensors="pt", return_token_type_ids=False)
    written = auto.from_pretrained(folder).generate(**ids)[
        0, 0 if has_encoder else ids["input_ids"].shape[1] :
    ]
    return tokenizer.decode(
        written, skip_special_tokens=True, clean_up_tokenization_spaces=False
    ).strip()
