"""How the driver, planning and the report grow with a study."""

import argparse
import csv
import json
import random
import tempfile
from pathlib import Path

from benchmarks.common import show
from benchmarks.studies import COMMAND, Cost, cost_of, toy_grid, write_grid
from orchestrator.evaluations.attacks import AttackEvaluation
from orchestrator.planning.record import save_record
from orchestrator.planning.study import Study
from orchestrator.running import prepare
from orchestrator.store.store import TrainedCell
from trainers.testing.toys import FILLERS, toy_model

HEADER = ["size", "seconds", "driver CPU s", "driver MiB"]
METHODS = ["finetune", "pgd", "freelb", "freelb++", "tavat", "infobert", "flooding_x", "dsrm"]
METHODS += ["label_smoothing", "r3f"]
SHARD = 16
ARTICLES = 287_000


def row(size: int, cost: Cost) -> list[str]:
    return [
        f"{size:,}",
        f"{cost.seconds:.1f}",
        f"{cost.cpu_seconds:.1f}",
        f"{cost.peak_bytes / 2**20:.0f}",
    ]


def driver(folder: Path) -> None:
    rows = []
    for cells in (100, 300, 1000):
        grid = toy_grid(
            folder, 30, methods=["finetune"], seeds=list(range(cells)), training={"epochs": 1}
        )
        rows.append(
            row(
                cells,
                cost_of(COMMAND, "run", write_grid(folder, grid), "--out", f"{folder}/{cells}"),
            )
        )
    show("Tiny cells, trained, scored and reported", HEADER, rows)


def planning(folder: Path) -> None:
    sweep = [{"name": "dsrm", "epsilon": [n / 100 for n in range(100)]}]
    rows = []
    for seeds in (1, 100):
        grid = toy_grid(folder, 90, methods=sweep, seeds=list(range(seeds)))
        grid["evaluation"] = {"attacks": ["deepwordbug"]}
        rows.append(row(100 * seeds, cost_of(COMMAND, "plan", write_grid(folder, grid))))
    show("Planning cells", HEADER, rows)


def reading(folder: Path) -> None:
    rows = []
    for count in (100, 1_000_000):
        with (folder / "rows.csv").open("w") as file:
            lines = (
                (f"row {n} says, in about twenty words, " + "this and that " * 4, n % 4)
                for n in range(count)
            )
            csv.writer(file).writerows([("text", "label"), *lines])
        grid = toy_grid(folder, 30, methods=["finetune"], datasets=[str(folder / "rows.csv")])
        rows.append(row(count, cost_of(COMMAND, "plan", write_grid(folder, grid))))
    show("Planning on a CSV of so many rows", HEADER, rows)


def articles(folder: Path) -> None:
    draw = random.Random(0)
    sentences = [" ".join(draw.choices(FILLERS, k=100)) + "." for _ in range(1000)]
    with (folder / "articles.jsonl").open("w") as file:
        for number in range(ARTICLES):
            text = f"{number} {' '.join(draw.choices(sentences, k=10))}"
            print(json.dumps({"text": text, "summary": draw.choice(sentences)[:200]}), file=file)
    grid = {
        "models": [str(toy_model("t5", "summarisation"))],
        "datasets": [{"path": str(folder / "articles.jsonl"), "test_share": 0.04}],
        "methods": ["finetune"],
        "training": {"epochs": 1, "max_examples": 32, "max_length": 32, "max_target_length": 8},
        "evaluation": {"examples": 4, "decoding": {"max_new_tokens": 4}},
    }
    run = "run", write_grid(folder, grid), "--out", str(folder / "out"), "--no-ray"
    commands = {
        "the first run": run,
        "training one more seed": (*run, "--set", "seeds=[0, 1]"),
        "nothing to do": (*run, "--set", "seeds=[0, 1]"),
        "status": ("status", str(folder / "out")),
    }
    costs = {name: cost_of(COMMAND, *command) for name, command in commands.items()}
    rows = [[name, *row(0, cost)[1:]] for name, cost in costs.items()]
    show(f"{ARTICLES:,} articles of 4 KB, in one process", ["", *HEADER[1:]], rows)


def report(folder: Path) -> None:
    data = toy_grid(folder, 10_000)["datasets"][0]
    attacks = [
        {"name": "deepwordbug", "as": f"attack_{n}", "query_budget": 100 * n} for n in (1, 2, 3)
    ]
    grid = toy_grid(
        folder,
        30,
        methods=METHODS,
        seeds=[0, 1, 2, 3, 4],
        evaluation={"attacks": attacks, "audit": False},
    )
    grid["datasets"] = [{"path": data, "as": f"data_{n}"} for n in range(8)]
    grid["overrides"] = [
        {"where": {"dataset": f"data_{n}"}, "training": {"epochs": 3 + n}} for n in range(8)
    ]
    study = prepare(write_grid(folder, grid), folder / "out")
    fill_at_random(study, folder / "nothing")
    rows = [row(len(study.cells), cost_of(COMMAND, "report", str(study.out))) for _ in range(2)]
    page = (study.out / "report.html").stat().st_size / 1e6
    built = max(path.stat().st_mtime for path in (study.out / "figures").iterdir())
    first = min(path.stat().st_mtime for path in (study.out / "examples").iterdir())
    show(
        f"Cells of 3 attacks × 1,000 examples, with MLflow from nothing, and again. The files "
        f"alone took {built - first:.0f} s, and the page has {page:.1f} MB.",
        HEADER,
        rows,
    )


def fill_at_random(study: Study, empty: Path) -> None:
    """Records of the usual size, in shards of the usual size."""
    draw, store = random.Random(0), study.store
    store.create()
    for rows in next(iter(study.datasets.values())).splits.values():
        store.add_rows(rows)
    save_record(study)
    for cell in study.cells:
        steps = [{"step": n, "loss": draw.random(), "gradient_norm": 1.0} for n in range(1, 201)]
        store.commit_cell(
            cell.key, empty, TrainedCell({"epoch-1": cell.key}, 60, 0.3, [], steps, {}, [], {})
        )
        (target,) = cell.targets(cell.trained(store))
        for _, evaluation, ids, _ in cell.jobs(target):
            by_id = {row.id: row for row in evaluation.part.rows.rows}
            records = []
            for example_id in ids:
                text, label = (
                    f"{by_id[example_id].text} " * 4,
                    target.labels.index(by_id[example_id].label),
                )
                record = {"id": example_id, "label": label, "prediction": label}
                if isinstance(evaluation, AttackEvaluation):
                    record |= {"text": text, "perturbed_text": text.replace("o", "0", 3)}
                    record |= {"outcome": draw.choice(["succeeded", "failed"]), "words": 24}
                    record |= {"queries": draw.randint(9, 99), "perturbed_prediction": 0}
                    record |= {"words_changed": 3, "similarity": draw.random()}
                else:
                    record["logits"] = [4 * (n == label) + draw.random() for n in range(3)]
                records.append(record)
            size = SHARD if isinstance(evaluation, AttackEvaluation) else len(records)
            for start in range(0, len(records), size):
                store.add_records(evaluation.key(target), records[start : start + size])


def main() -> None:
    parts = {part.__name__: part for part in (driver, planning, reading, articles, report)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    with tempfile.TemporaryDirectory() as folder:
        parts[parser.parse_args().part](Path(folder))


if __name__ == "__main__":
    main()
