"""Whether each method, by its bare name, acts and leaves the model whole.

    python -m benchmarks.method_defaults MODEL FOLDER --training '{"epochs": 2}' [METHOD ...]

The folder holds train.jsonl and validation.jsonl; the test split is never read. A method is a name
or a JSON entry. Each gets one line: its score on validation, and the last epoch's means.
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import cast

from evaluators import DEFENCES, PERTURBATIONS, Perturber, Victim
from trainers import METHODS, Example, Method, SummarisationTask, Task, TrainingSettings, train
from trainers import ClassificationTask as Classes
from trainers.tasks.classification import LiveClassifier

BARE = "finetune pgd freelb freelb++ tavat infobert flooding_x dsrm r3f smart cert_ed ranmask"
VOTED_ROWS = 300


def read(path: Path, count: int | None) -> list[Example]:
    """A row's values are its texts, and then its label or summary."""
    rows = (json.loads(line) for line in path.read_text().splitlines()[:count])
    values = ([value for name, value in row.items() if name != "id"] for row in rows)
    return [Example(texts[0] if len(texts) == 1 else tuple(texts), last) for *texts, last in values]


def load(model: str, examples: list[Example], settings: TrainingSettings) -> Task:
    if isinstance(examples[0].label, str):
        return SummarisationTask.load(model, settings)
    return Classes.load(model, sorted({str(example.label) for example in examples}), settings)


def measure(
    task: Task, method: Method, settings: TrainingSettings, rows: list[Example], held: list[Example]
) -> dict[str, float]:
    tools = {}
    for name, tool in method.tools().items():
        entry = dict(cast(dict, tool.entry))
        tools[name] = partial(Perturber().perturb, PERTURBATIONS[entry.pop("name")](**entry))
    with tempfile.TemporaryDirectory() as folder:
        last = train(task, method, settings, rows, held, folder, tools=tools).epochs[-1]
    if entry := dict(cast(dict, method.defence() or {})):
        voter = Victim.defended(LiveClassifier(task), DEFENCES[entry.pop("name")](**entry))
        votes = voter.logits([row.text for row in held[:VOTED_ROWS]]).argmax(1).tolist()
        last["validation_accuracy"] = fmean(v == r.label for v, r in zip(votes, held, strict=False))
    left_out = ("epoch", "_std", "lora_", "train_", "learning_rate", "gradient_norm")
    return {name: value for name, value in last.items() if not any(n in name for n in left_out)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    parser.add_argument("methods", nargs="*", default=BARE.split())
    parser.add_argument("--training", type=TrainingSettings.model_validate_json, default="{}")
    parser.add_argument("--rows", type=int)
    given = parser.parse_intermixed_args()
    rows, held = (read(given.folder / f"{s}.jsonl", given.rows) for s in ("train", "validation"))
    for text in given.methods:
        entry = json.loads(text) if text.startswith("{") else {"name": text}
        method = METHODS[entry.pop("name")](**entry)
        task = load(given.model, rows, given.training)
        numbers = measure(task, method, given.training, rows, held)
        shown = (f"{name.removeprefix('step_')} {value:.3g}" for name, value in numbers.items())
        print(text, *reversed([*shown]), sep=", ", flush=True)


if __name__ == "__main__":
    main()
