"""Testing one model without a grid file: the grid that `attack` runs, and its table."""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evaluators import Record
from orchestrator.common.errors import InputError
from orchestrator.common.pins import Pins
from orchestrator.data.dataset import Dataset, load_dataset
from orchestrator.execution.allocation import allocated_cpus
from orchestrator.grid.checker import Checker
from orchestrator.grid.document import Document
from orchestrator.grid.entries import dataset_entries
from orchestrator.report.results import Results

if TYPE_CHECKING:
    import pandas

EXAMPLES = 50
EVALUATION = {
    "attacks": [{"name": "deepwordbug", "max_edits": 2}],
    "perturbations": ["typo"],
    "audit": True,
    "audit_queries": 100,
}
"""Two typos a text: it needs no word list or second model, and leaves the meaning alone."""
TABLE_COLUMNS = ("accuracy", "proven", "success_rate", "queries", "examples")
LIVE_FUNCTIONS: dict[str, Callable[..., Any]] = {}
"""The functions in memory that are being tested, for the files that stand for them."""


def attack_grid(
    model: str,
    data: str,
    labels: Sequence[str] | None = None,
    examples: int = EXAMPLES,
    changes: Sequence[str] = (),
) -> dict[str, Any]:
    """`labels` names the class of each of the model's outputs."""
    is_url, is_function = "://" in model, model.rpartition(":")[0].endswith(".py")
    entry: dict[str, Any] = {"endpoint" if is_url else "function" if is_function else "path": model}
    is_file = Path(data).expanduser().is_file()
    grid = {
        "name": "attack",
        "models": [entry | ({"labels": list(labels)} if labels else {})],
        "datasets": [{"path": data, "test_share": 1} if is_file else _spelt_out(data)],
        "methods": ["none"],
        "evaluation": EVALUATION | {"examples": examples},
        "resources": {"evaluation": {"cpus": allocated_cpus()}},
    }
    document = Document(grid, changes)
    if is_function and "labels" not in document.data["models"][0]:
        classes = _read(document).labels
        raise InputError(
            f"Give the class of each of the function's scores, in order: --labels "
            f"{','.join(classes)}, or labels={list(classes)} in Python."
        )
    return document.data


@contextmanager
def as_files(model: Any, data: Any, tokenizer: Any, folder: Path) -> Iterator[tuple[str, str]]:
    """Names for a model and data that may be in memory, so that they run like any others."""
    folder.mkdir(parents=True, exist_ok=True)
    key = uuid.uuid4().hex  # a function's state is unknown, so nothing stored for it is reused
    if hasattr(model, "tokenizer") and hasattr(model, "model"):  # a pipeline, or our Classifier
        model, tokenizer = model.model, tokenizer or model.tokenizer
    if hasattr(model, "save_pretrained"):
        if tokenizer is None:
            raise InputError("A transformers model needs its `tokenizer` too.")
        for part in (model, tokenizer):
            part.save_pretrained(folder / "model")
        model = folder / "model"
    elif not isinstance(model, str | Path):
        LIVE_FUNCTIONS[key] = _function_of(model)
        source = f"from {__name__} import LIVE_FUNCTIONS\n\npredict = LIVE_FUNCTIONS[{key!r}]\n"
        (folder / "model.py").write_text(source, encoding="utf-8")
        model = f"{folder / 'model.py'}:predict"
    if not isinstance(data, str | Path):
        _frame_of(data).to_json(folder / "data.jsonl", orient="records", lines=True)
        data = folder / "data.jsonl"
    try:
        yield str(model), str(data)
    finally:
        LIVE_FUNCTIONS.pop(key, None)


def attack_table(results: Results) -> "pandas.DataFrame":
    import pandas

    if failures := results.summary["failures"]:
        raise RuntimeError("{unit} failed: {cause}".format(**failures[0]))
    (scores,) = results.cells
    rows = {
        evaluation.name: scores.metrics[evaluation] | {"examples": len(ids)}
        for evaluation, ids in scores.planned.evaluations
        if evaluation.name != "all_attacks"
    }
    table = pandas.DataFrame.from_dict(rows, orient="index").rename_axis("evaluation")
    table = table[[name for name in TABLE_COLUMNS if name in table]]
    table.attrs = {
        "verdict": results.sections[0].verdict,
        "flags": [f"{flag.name}: {flag.message}" for flag in scores.flags],
        "broken": broken_examples(results),
    }
    return table


def broken_examples(results: Results) -> list[Record]:
    """The texts that fooled the model, shortest first."""
    broken: dict[str, Record] = {}

    def collect(_cell: Any, _evaluation: Any, records: list[Record]) -> None:
        for record in (r for r in records if r.get("outcome") == "succeeded"):
            broken.setdefault(record["id"], record)

    Results(results.study, on_examples=collect)
    kept = ("text", "perturbed_text", "label", "perturbed_prediction", "evaluation")
    ordered = sorted(broken.values(), key=lambda record: len(str(record["text"])))
    return [{name: record.get(name) for name in kept} for record in ordered]


def _spelt_out(data: str) -> Mapping[str, str]:
    return {"path": data} if "/" in data or "." in data or Path(data).exists() else {"name": data}


def _read(document: Document) -> Dataset:
    checker = Checker(document)
    entries = dataset_entries(checker, ("datasets",), document.data["datasets"])
    checker.stop_if_faulty()
    return load_dataset(entries[0].value, document.path, Pins(document.folder / "no-study"))


def _function_of(model: Any) -> Callable[..., Any]:
    methods = (getattr(model, name, None) for name in ("logits", "predict_proba", "predict"))
    if function := next(filter(callable, (*methods, model)), None):
        return function
    raise InputError(
        f"Cannot attack a {type(model).__name__}. Give a transformers model or pipeline, an object "
        "with `logits`, `predict_proba` or `predict`, or a function of a list of texts."
    )


def _frame_of(data: Any) -> "pandas.DataFrame":
    import pandas

    frame = data.to_pandas() if hasattr(data, "to_pandas") else pandas.DataFrame(data)
    columns = {2: ["text", "label"], 3: ["text", "text_pair", "label"]}.get(frame.shape[1])
    is_unnamed = list(frame.columns) == list(range(frame.shape[1]))
    return frame.set_axis(columns, axis=1) if columns and is_unnamed else frame
