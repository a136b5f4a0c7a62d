"""The tables of mean ± standard deviation over seeds, in no particular format."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from orchestrator.keys import flat_settings
from orchestrator.report.names import evaluation_names, method_names, spelt
from orchestrator.report.scores import CellScores, Metrics

GAP = "–"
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
        tables = [self._accuracy(), *([self._details()] if self.attacks else [])]
        return Section(title, tables, list(self._notes()))

    def _of(self, seeds: Iterable[CellScores], evaluation: str) -> list[Metrics]:
        return [m for s in seeds for e, m in s.metrics.items() if self.names[e] == evaluation]

    def _accuracy(self) -> Table:
        several = len(self.attacks) > 1
        rows = []
        for method, seeds in self.methods.items():
            columns = [self._of(seeds, name) for name in ("clean", *self.attacks)]
            columns += [[s.all_attacks for s in seeds if s.all_attacks]] if several else []
            seconds = [s.training["seconds"] for s in seeds if s.training]
            rows.append(
                [
                    method + (" !" if any(s.flags for s in seeds) else ""),
                    *(
                        mean_and_spread([metrics["accuracy"] for metrics in column], 100)
                        + (f" ({len(column)}/{len(seeds)})" if 0 < len(column) < len(seeds) else "")
                        for column in columns
                    ),
                    f"{fmean(seconds):.0f}" if seconds else GAP,
                ]
            )
        header = [
            "method",
            "clean",
            *self.attacks,
            *(["all_attacks"] if several else []),
            "train s",
        ]
        return Table("Accuracy, %", header, rows)

    def _details(self) -> Table:
        rows = []
        for attack in self.attacks:
            for method, seeds in self.methods.items():
                found = self._of(seeds, attack)
                row = [attack, method]
                for metric, scale, digits in ATTACK_DETAILS.values():
                    values = [metrics[metric] for metrics in found if metric in metrics]
                    total = f"{round(sum(values), 1):g}" if values else GAP
                    row.append(mean_and_spread(values, scale, digits) if digits else total)
                rows.append(row)
        return Table("Attacks", ["attack", "method", *ATTACK_DETAILS], rows, name_columns=2)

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
        yield f"clean: {examples('clean')} test examples."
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
