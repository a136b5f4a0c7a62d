"""What stands under a block's tables: seeds, examples, settings, resources and flags."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from orchestrator.evaluations.attacks import AllAttacks, AttackEvaluation
from orchestrator.evaluations.audit import Audited
from orchestrator.evaluations.base import Evaluation
from orchestrator.evaluations.bounds import BoundEvaluation, PaperScore
from orchestrator.evaluations.clean import CleanEvaluation, Summarised
from orchestrator.evaluations.perturbed import Consistency, PerturbedClasses
from orchestrator.planning.names import spelt
from orchestrator.report.tables.table import FOR_THE_WHOLE_DATASET, GAP, Table
from orchestrator.results.groups import Column, ComparisonGroup
from trainers.tasks.summarisation import COUNTED


def block_notes(block: ComparisonGroup, tables: Sequence[Table]) -> Iterator[str]:
    yield from _seeds(block, any(table.bold for table in tables))
    yield from _evaluations(block)
    yield from _bounds(block)
    if block.summarises:
        yield from _summaries(block)
    if not all(scores.is_complete for scores in block.cells):
        yield f"{GAP} marks a missing result, and (k/n) a mean over only k of n seeds."
    yield from _flags(block)


def _seeds(block: ComparisonGroup, has_bold: bool) -> Iterator[str]:
    seeds = dict.fromkeys(str(scores.planned.cell.seed) for scores in block.cells)
    if any(len(row.cells) > 1 for row in block.rows):
        yield f"Mean ± standard deviation over seeds {', '.join(seeds)}."
    elif not block.compares_checkpoints:
        yield (
            f"One seed ({', '.join(seeds)}), so nothing shows how much of a difference is chance, "
            "and intervals cover the examples alone."
        )
    if has_bold:
        sources = "the examples" if block.compares_checkpoints else "seeds and examples"
        yield (
            f"Bold (*) is the best and all tied with it, by t tests over {sources}, with Holm's "
            "correction over a column's pairs. p is corrected over its differences from the "
            "baseline."
        )


def _evaluations(block: ComparisonGroup) -> Iterator[str]:
    sizes = defaultdict(set)
    for scores in block.cells:
        for evaluation, ids in scores.planned.evaluations:
            sizes[block.names.get(evaluation)].add(len(ids))
    shown = (CleanEvaluation, Summarised, AttackEvaluation, PerturbedClasses, Consistency)
    for name, evaluation in block.named(*shown).items():
        count = " or ".join(f"{size:,}" for size in sorted(sizes[name]))
        yield f"{name}: {', '.join([f'{count} test examples', *_settings(evaluation)])}."
        spent = sum(sum(block.numbers(row, Column.of(name, "out_of_budget"))) for row in block.rows)
        if spent:
            yield f"{name} ran out of queries {spent:,.0f} time(s), which counts as survived."
    attack_sets = {e.fingerprint for e in block.names if isinstance(e, AllAttacks)}
    if len(attack_sets) > 1:
        yield "! The rows face different attacks, so their all_attacks are not comparable."
    if block.named(Audited):
        yield (
            "audited: survives every attack, each again at a temperature fitted on validation and "
            "as a search that sees labels only, and the texts that fooled any cell of the study."
        )


def _settings(evaluation: Evaluation) -> list[str]:
    settings = {name: v for name, v in evaluation.described.items() if v is not None}
    if evaluation.part.source and not evaluation.part.source.is_pairs:
        settings.pop("field", None)
    return spelt(settings)


def _bounds(block: ComparisonGroup) -> Iterator[str]:
    for evaluation in list(block.named(Consistency).values())[:1]:
        assert isinstance(evaluation, Consistency)
        rescaled = "rescaled" if evaluation.rescaled else "not rescaled"
        yield f"SB is Self-BERTScore, {rescaled}; Δed is the word edit rate. Lower is better."
    for name, evaluation in block.named(PaperScore).items():
        counts = {n for row in block.rows for n in block.numbers(row, Column.of(name, "n"))}
        used = evaluation.described | {"n": " or ".join(f"{n:g}" for n in sorted(counts)) or None}
        yield (
            f"{name}: PAC-B is the S²R² paper's formula, a score that certifies nothing; "
            f"{', '.join(spelt(used))}."
        )
    described = {
        (block.names[e], *_certificate(e)) for e in block.names if isinstance(e, BoundEvaluation)
    }
    for name, *sentences in sorted(described):
        yield f"{name}: {' '.join(sentences)}"


def _certificate(evaluation: BoundEvaluation) -> Iterator[str]:
    pilot = evaluation.draws.pilot
    inputs = "clean input"
    if pilot.corruption:
        inputs = f"random {pilot.corruption.name} ({', '.join(_settings(pilot.corruption))})"
    prior = "the initial weights"
    if pilot.prior_fraction:
        prior = f"trained on another {pilot.prior_fraction:.0%} of the rows"
    yield (
        f"holds with probability 1 − δ, δ = {pilot.certificate.delta:g}, for the model with noise "
        f"τ on its trained weights, on the training distribution, with {inputs}; not under attack."
    )
    yield f"n = {evaluation.n:,}, {pilot.draws:,} draws; the prior is {prior}."
    yield f"The test bound is without noise, from {len(evaluation.test.ids):,} rows."


def _summaries(block: ComparisonGroup) -> Iterator[str]:
    lines = []
    for scores in block.cells:
        tested = [m for e, m in scores.metrics.items() if e in block.names and e.name == "clean"]
        trained = [] if block.is_transfer else [("Training", scores.training)]
        for split, found in (*trained, *(("Test", metrics) for metrics in tested)):
            if counts := [f"{n.replace('_', ' ')} {found[n]:g}" for n in COUNTED if found.get(n)]:
                lines.append(f"{split}, of {found['examples']:g}: {', '.join(counts)}.")
    yield from dict.fromkeys(lines)
    weak = []
    for row in block.rows:
        for clean in block.clean_columns:
            own, lead = (
                block.numbers(row, clean._replace(metric=m)) for m in ("rouge_l", "lead_3")
            )
            weak += [row.name] if own and fmean(own) <= fmean(lead) else []
    if weak:
        yield f"No better than the document's first three sentences: {', '.join(weak)}."


def _flags(block: ComparisonGroup) -> Iterator[str]:
    general: dict[str, None] = {}
    for row in block.rows:
        by_flag: dict[tuple[str, str], list[tuple[int, str]]] = defaultdict(list)
        for seed, flag in block.flags(row):
            if flag.name in FOR_THE_WHOLE_DATASET:
                general[f"! ({flag.name}) {flag.message}"] = None
            else:  # messages that differ only in their numbers are one
                by_flag[flag.name, flag.message.split()[0]].append((seed, flag.message))
        for (name, _), found in by_flag.items():
            seeds = ", ".join(dict.fromkeys(str(seed) for seed, _ in found))
            first = f"At seed {found[0][0]}: " if len({text for _, text in found}) > 1 else ""
            which = f", seed {seeds}" if row.cell.trains else ""
            yield f"! {row.name}{which} ({name}): {first}{found[0][1]}"
    yield from general
