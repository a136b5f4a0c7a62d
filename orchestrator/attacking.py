"""Testing one model without a grid file: the grid that `attack` runs, and its table."""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from evaluators import Record
from evaluators.models.declarations import has_plain_logits
from orchestrator.common.errors import InputError
from orchestrator.common.pins import Pins
from orchestrator.data.dataset import Dataset, load_dataset
from orchestrator.evaluations.written import TERMS as WRITTEN_TERMS
from orchestrator.execution.capacity import allocated_cpus
from orchestrator.grid.checker import Checker
from orchestrator.grid.document import Document
from orchestrator.grid.entries import dataset_entries
from orchestrator.planning.model_checks import CHOICE_PROMPT
from orchestrator.report.scoring import StudyResults
from orchestrator.report.tables.table import Section, Table
from trainers import Classifier

if TYPE_CHECKING:
    import pandas

EXAMPLES, DOCUMENTS = 50, 16
"""Rows to attack. A model that writes takes far longer over each text."""
ATTACKS = ("any_typo", "any_unicode")
"""The standard attacks that need no download."""
BESIDE = ("control", "proven", "guarantee", "worst_class", "invented")
COUNTS = ("success_rate", "queries", "examples")
TERMS = (
    "audited: under all attacks together. proven: no allowed text breaks the example. guarantee: "
    "with 95% confidence, the least worst-case accuracy on new rows of this kind."
)
LIVE_FUNCTIONS: dict[str, Callable[..., Any]] = {}
"""The functions in memory that are being tested, for the files that stand for them."""


def attack_grid(
    model: str,
    data: str,
    labels: Sequence[str] | None = None,
    examples: int | None = None,
    changes: Sequence[str] = (),
) -> dict[str, Any]:
    """`labels` names the class of each of the model's outputs."""
    is_url, is_function = "://" in model, model.rpartition(":")[0].endswith(".py")
    entry: dict[str, Any] = {"endpoint" if is_url else "function" if is_function else "path": model}
    is_file = Path(data).expanduser().is_file()
    grid: dict[str, Any] = {
        "name": "attack",
        "models": [entry | ({"labels": list(labels)} if labels else {})],
        "datasets": [{"path": data, "test_share": 1} if is_file else _spelt_out(data)],
        "methods": ["none"],
        "resources": {"evaluation": {"cpus": allocated_cpus()}},
    }
    try:
        dataset = _read(Document(grid, changes))
    except InputError as error:
        if labels or "is unlabelled, or it is unclear" not in str(error):
            raise
        grid["datasets"] = [{**grid["datasets"][0], "target": None}]
        dataset = _read(Document(grid, changes))
    grid["evaluation"] = {
        "attacks": [*ATTACKS, *["option_order"] * dataset.has_choices],
        "perturbations": ["typo"] if dataset.labels else [],  # the control takes its place
        "examples": examples or (EXAMPLES if dataset.labels else DOCUMENTS),
    }
    if dataset.has_choices and not is_function:
        grid["models"][0]["prompt"] = CHOICE_PROMPT
    document = Document(grid, changes)
    has_classes = dataset.labels and not dataset.has_choices
    if is_function and has_classes and "labels" not in document.data["models"][0]:
        raise InputError(
            f"Give the class of each of the function's scores, in order: --labels "
            f"{','.join(dataset.labels)}, or labels={list(dataset.labels)} in Python."
        )
    return document.data


def is_plain_wrapper(model: Any) -> bool:
    """Whether it answers just as the model inside it does. A user's own wrapper may not."""
    kind = type(model)
    if kind is Classifier:
        return has_plain_logits(model)
    return kind.__name__ == "TextClassificationPipeline" and kind.__module__.startswith(
        "transformers."
    )


@contextmanager
def as_files(
    model: Any, data: Any, tokenizer: Any, labels: Sequence[str] | None, folder: Path
) -> Iterator[tuple[str, str]]:
    """Names for a model and data that may be in memory, so that they run like any others."""
    folder.mkdir(parents=True, exist_ok=True)
    key = uuid.uuid4().hex  # a function's state is unknown, so nothing stored for it is reused
    if is_plain_wrapper(model):
        model, tokenizer = model.model, tokenizer or model.tokenizer
    if hasattr(model, "save_pretrained") and not _answering_method(model):
        if tokenizer is None:
            raise InputError("A transformers model needs its `tokenizer` too.")
        if _is_altered(model):
            raise InputError(
                "This model has hooks or code of its own, which its saved weights would lack. "
                "Give a function from a list of texts to its scores, with `labels`."
            )
        for part in (model, tokenizer):
            part.save_pretrained(folder / "model")
        model = folder / "model"
    elif not isinstance(model, str | Path):
        LIVE_FUNCTIONS[key] = _function_of(model, labels or ())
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


def attack_table(results: StudyResults) -> "pandas.DataFrame":
    import pandas

    if failures := results.summary["failures"]:
        raise RuntimeError("{unit} failed: {cause}".format(**failures[0]))
    (scores,) = results.cells
    rows = {
        evaluation.name: scores.metrics[evaluation] | {"examples": len(ids)}
        for evaluation, ids in scores.planned.evaluations.items()
        if evaluation.name != "all_attacks"
    }
    table = pandas.DataFrame.from_dict(rows, orient="index").rename_axis("evaluation")
    wanted = (scores.planned.clean.main_metric, *BESIDE, *COUNTS)
    table = table[[name for name in wanted if name in table]]
    table.attrs = {
        "verdict": results.sections[0].verdict,
        "flags": [f"{flag.name}: {flag.message}" for flag in scores.flags],
        "broken": broken_examples(results),
    }
    return table


def overview(results: StudyResults) -> list[Section]:
    """The command's one table, with the flags and the verdict. The rest is in the report."""
    if len(results.cells) > 1 or not results.ok:
        return results.sections
    (scores,), section, rows = results.cells, results.sections[0], []
    beside = [name for name in BESIDE if any(name in own for own in scores.metrics.values())]
    for evaluation, ids in scores.planned.evaluations.items():
        metrics, main = scores.metrics[evaluation], next(iter(evaluation.declared), "")
        if (
            main in metrics
            and evaluation.declared[main].better
            and evaluation.name != "all_attacks"
        ):
            shares = (f"{100 * metrics[n]:.1f}" if n in metrics else "" for n in (main, *beside))
            rows.append([evaluation.name, *shares, f"{len(ids):,}"])
    label = scores.planned.clean.declared[scores.planned.clean.main_metric].label
    header = ["evaluation", label, *(name.replace("_", " ") for name in beside), "examples"]
    suites = [note for note in section.tables[0].notes if "standard suite" in note]
    terms = WRITTEN_TERMS if scores.planned.task.writes else TERMS
    table = Table(f"{label[0].upper()}{label[1:]}, %", header, rows, notes=[terms, *suites])
    flags = [note for note in section.notes if note.startswith(("!", "There are no ref"))]
    return [Section(section.title, [table], flags, section.verdict), *results.sections[1:]]


def broken_examples(results: StudyResults) -> list[Record]:
    """The texts that fooled the model, shortest first."""
    broken: dict[str, Record] = {}

    def collect(_cell: Any, _evaluation: Any, records: list[Record]) -> None:
        for record in (r for r in records if r.get("outcome") == "succeeded" and "order" not in r):
            broken.setdefault(record["id"], record)

    StudyResults(results.study, on_examples=collect)
    kept = ("text", "perturbed_text", "label", "perturbed_prediction", "evaluation")
    if results.cells[0].planned.task.writes:
        kept = ("text", "perturbed_text", "summary", "perturbed_summary", "evaluation")
    ordered = sorted(broken.values(), key=lambda record: len(str(record["text"])))
    return [{name: record.get(name) for name in kept} for record in ordered]


def _spelt_out(data: str) -> Mapping[str, str]:
    return {"path": data} if "/" in data or "." in data or Path(data).exists() else {"name": data}


def _read(document: Document) -> Dataset:
    checker = Checker(document)
    entries = dataset_entries(checker, ("datasets",), document.data["datasets"])
    checker.stop_if_faulty()
    return load_dataset(entries[0].value, document.path, Pins(document.folder / "no-study"))


def _is_altered(model: Any) -> bool:
    if not hasattr(model, "modules"):  # a pipeline of another kind
        return True
    hooked = (m._forward_hooks or m._forward_pre_hooks for m in model.modules())
    return any(hooked) or "forward" in vars(model)


def _answering_method(model: Any) -> Callable[..., Any] | None:
    if hasattr(model, "postprocess"):  # a pipeline's `predict` gives dictionaries
        return None
    methods = (getattr(model, name, None) for name in ("logits", "predict_proba", "predict"))
    return next(filter(callable, methods), None)


def _function_of(model: Any, labels: Sequence[str]) -> Callable[..., Any]:
    if not callable(function := _answering_method(model) or model):
        raise InputError(
            f"Cannot attack a {type(model).__name__}. Give a transformers model or pipeline, an "
            "object with `logits`, `predict_proba` or `predict`, or a function of a list of texts."
        )
    if not callable(predict := getattr(model, "predict", None)) or predict == function:
        return function
    places = {str(place): place for place in range(len(labels))}
    places |= {label: place for place, label in enumerate(labels)}

    def following_predict(texts: list[Any]) -> np.ndarray:
        """A threshold in `predict` may choose another class than the highest score."""
        scores = np.array([list(map(float, row)) for row in function(texts)])
        answers = predict(texts)
        for row, answer in zip(scores, getattr(answers, "tolist", lambda: answers)(), strict=True):
            if (place := places.get(str(answer))) is not None:
                row[[place, row.argmax()]] = row[[row.argmax(), place]]
        return scores

    return following_predict


def _frame_of(data: Any) -> "pandas.DataFrame":
    import pandas

    frame = data.to_pandas() if hasattr(data, "to_pandas") else pandas.DataFrame(data)
    columns = {2: ["text", "label"], 3: ["text", "text_pair", "label"]}.get(frame.shape[1])
    is_unnamed = list(frame.columns) == list(range(frame.shape[1]))
    return frame.set_axis(columns, axis=1) if columns and is_unnamed else frame
