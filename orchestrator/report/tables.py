"""The tables of mean ± standard deviation over seeds, in no particular format."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from orchestrator.keys import flat_settings
from orchestrator.report.names import evaluation_names, method_names, spelt
from orchestrator.report.scores import CellScores
from trainers.settings import SUMMARISATION
from trainers.tasks.summarisation import COUNTED

GAP = "–"
SUMMARY_METRICS = ("rouge_l", "rouge_lsum", "lead_3", "distinct")
NORMS = {
    "Σ‖A‖": "lora_a_sum",
    "Σ‖B‖": "lora_b_sum",
    "Σ|‖A‖−‖B‖|": "lora_difference",
    "Σ‖A‖‖B‖": "lora_product",
}
ATTACK_DETAILS = {
    "success %": ("success_rate", 100, 1),
    "queries": ("queries", 1, 1),
    "out of budget": ("out_of_budget", 1, 0),
    "undecided": ("undecided", 1, 0),
}


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    rows: list[list[str]]
    name_columns: int = 1


@dataclass(frozen=True)
class Section:
    """One dataset and model."""

    title: str
    tables: list[Table]
    notes: list[str]


def build_sections(cells: Sequence[CellScores]) -> list[Section]:
    blocks = defaultdict(list)
    for scores in cells:
        cell = scores.planned.cell
        blocks[cell.dataset.display, cell.model.display].append(scores)
    return [
        _Block(block).section(f"{dataset} / {model}") for (dataset, model), block in blocks.items()
    ]


def mean_and_spread(values: Sequence[float], scale: float = 1, digits: int = 1) -> str:
    """The sample standard deviation; none for a single value."""
    if not values:
        return GAP
    mean = f"{scale * fmean(values):.{digits}f}"
    return f"{mean} ± {scale * stdev(values):.{digits}f}" if len(values) > 1 else mean


class _Block:
    def __init__(self, cells: Sequence[CellScores]) -> None:
        planned = [scores.planned for scores in cells]
        methods, self.names = method_names(planned), evaluation_names(planned)
        self.cells = cells
        # By key: a model scored as it is has one result, however many seeds the grid has.
        by_key: dict[str, dict[str, CellScores]] = defaultdict(dict)
        for scores in cells:
            by_key[methods[scores.planned]].setdefault(scores.planned.key, scores)
        self.methods = {method: list(seeds.values()) for method, seeds in by_key.items()}
        self.attacks = {name: e for e, name in self.names.items() if e.attack}

    def section(self, title: str) -> Section:
        if self.cells[0].planned.dataset.task == SUMMARISATION:
            tables = [  # several where overrides decode some methods differently
                self._overview(
                    f"Summaries{name.removeprefix('clean')}, %",
                    {m: (name, m) for m in SUMMARY_METRICS},
                )
                for name in dict.fromkeys(self.names.values())
            ]
        else:
            names = ["clean", *self.attacks, *(["all_attacks"] if len(self.attacks) > 1 else [])]
            tables = [self._overview("Accuracy, %", {name: (name, "accuracy") for name in names})]
        tables += [self._details()] if self.attacks else []
        tables += [self._norms()] if any("lora_product" in s.training for s in self.cells) else []
        return Section(title, tables, list(self._notes()))

    def _values(self, seeds: Iterable[CellScores], evaluation: str, metric: str) -> list[float]:
        found = []
        for scores in seeds:
            groups = {self.names[e]: metrics for e, metrics in scores.metrics.items()}
            groups |= {"training": scores.training, "all_attacks": scores.all_attacks or {}}
            if metric in groups.get(evaluation, {}):
                found.append(groups[evaluation][metric])
        return found

    def _overview(self, caption: str, columns: dict[str, tuple[str, str]]) -> Table:
        rows = []
        for method, seeds in self.methods.items():
            row = [method + (" !" if any(scores.flags for scores in seeds) else "")]
            for column in columns.values():
                values = self._values(seeds, *column)
                partial = f" ({len(values)}/{len(seeds)})" if 0 < len(values) < len(seeds) else ""
                row.append(mean_and_spread(values, 100) + partial)
            seconds = self._values(seeds, "training", "seconds")
            rows.append([*row, f"{fmean(seconds):.0f}" if seconds else GAP])
        return Table(caption, ["method", *columns, "train s"], rows)

    def _norms(self) -> Table:
        rows = [
            [
                method,
                *(
                    mean_and_spread(self._values(seeds, "training", m), 1, 2)
                    for m in NORMS.values()
                ),
            ]
            for method, seeds in self.methods.items()
        ]
        return Table("LoRA's Frobenius norms", ["method", *NORMS], rows)

    def _details(self) -> Table:
        rows = []
        for attack in self.attacks:
            for method, seeds in self.methods.items():
                row = [attack, method]
                for metric, scale, digits in ATTACK_DETAILS.values():
                    values = self._values(seeds, attack, metric)
                    total = f"{round(sum(values), 1):g}" if values else GAP
                    row.append(mean_and_spread(values, scale, digits) if digits else total)
                rows.append(row)
        return Table("Attacks", ["attack", "method", *ATTACK_DETAILS], rows, name_columns=2)

    def _counts(self) -> Iterator[str]:
        """Of the summarisation examples that were cut short or are otherwise unusual."""
        lines = []
        for scores in self.cells:
            for split, found in (
                ("Training", scores.training),
                *(("Test", m) for m in scores.metrics.values()),
            ):
                counts = [f"{n.replace('_', ' ')} {found[n]:g}" for n in COUNTED if found.get(n)]
                if counts:
                    lines.append(f"{split}, of {found['examples']:g}: {', '.join(counts)}.")
        yield from dict.fromkeys(lines)

    def _notes(self) -> Iterator[str]:
        seeds = list(dict.fromkeys(str(scores.planned.cell.seed) for scores in self.cells))
        sizes = defaultdict(set)
        for scores in self.cells:
            for evaluation, ids in scores.planned.evaluations:
                sizes[self.names[evaluation]].add(len(ids))

        def examples(name: str) -> str:
            return " or ".join(f"{size:,}" for size in sorted(sizes[name]))

        if any(len(cells) > 1 for cells in self.methods.values()):
            yield f"Mean ± standard deviation over seeds {', '.join(seeds)}; counts are totals."
        elif any(scores.planned.training for scores in self.cells):
            yield "One seed per method, so nothing shows how much of a difference is chance."
        for name, evaluation in {n: e for e, n in self.names.items() if not e.attack}.items():
            decoding = spelt(flat_settings(evaluation.decoding)) if evaluation.decoding else []
            yield f"{name}: {', '.join([f'{examples(name)} test examples', *decoding])}."
        yield from self._counts()
        for name, evaluation in self.attacks.items():
            assert evaluation.attack is not None
            settings = {
                k: v for k, v in flat_settings(evaluation.attack.instance).items() if v is not None
            }
            if not self.cells[0].planned.dataset.is_pairs:
                settings.pop("field")
            settings |= {kind: resource.name for kind, resource in evaluation.resources}
            yield f"{name}: {', '.join([f'{examples(name)} examples', *spelt(settings)])}."
        if not all(scores.is_complete for scores in self.cells):
            yield f"{GAP} marks a missing result, and (k/n) a mean over only k of n seeds."
        for method, cells in self.methods.items():
            by_flag = defaultdict(list)
            for scores in cells:
                for flag, message in scores.flags:
                    by_flag[flag, message].append(str(scores.planned.cell.seed))
            for (flag, message), flagged in by_flag.items():
                yield f"! {method}, seed {', '.join(flagged)} ({flag}): {message}"
