"""The S²R² paper's score, which has the shape of a bound."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from evaluators import Metric
from orchestrator.common.errors import InputError
from orchestrator.common.keys import changed_settings, flat_settings, spelt
from orchestrator.evaluations.computation import Job, Reader
from orchestrator.evaluations.consistency import ConsistencyEvaluation, paper_table
from orchestrator.evaluations.evaluation import Column, Evaluation, Group, Planned, Score, TablePlan
from orchestrator.evaluations.request import Request
from orchestrator.grid.components import Component

TERMS = (
    "E-risk is a weighted sum of those three, KL comes from the adapters' norms, and PAC-B "
    "combines the two."
)


@dataclass(frozen=True, eq=False)
class PaperScore(Evaluation):
    bound: Component
    perturbed: tuple[ConsistencyEvaluation, ...]

    is_stored = False
    metrics: ClassVar = {
        "kl": Metric("KL", "lower", ".3f"),
        "empirical_risk": Metric("E-risk", "lower", ".4f"),
        "bound": Metric("PAC-B", "lower", ".4f"),
    }

    @property
    def described(self) -> dict[str, Any]:
        return flat_settings(self.bound.instance)

    def inputs(self, job: Job) -> list[Job]:
        return [job.of(evaluation) for evaluation in self.perturbed]

    def score(self, job: Job, read: Reader) -> Score:
        scores = [evaluation.score(job.of(evaluation), read) for evaluation in self.perturbed]
        perturbed, bound = [score.metrics for score in scores], self.bound.instance
        assert read.trained is not None
        epoch = read.trained.epoch_of(str(job.target.checkpoint))
        norm = epoch["lora_a_norm"] ** 2 + epoch["lora_b_norm"] ** 2
        if not all("pdr" in metrics for metrics in perturbed):  # the clean ROUGE-L is 0
            return Score({"kl": bound.kl(norm)})
        metrics = bound.metrics(perturbed, norm, read.trained.metrics["examples"])
        parts = ([s.values[n] for n in ("unlikeness", "abs_pdr", "edit_rate")] for s in scores)
        risks = np.mean([bound.risk(*terms) for terms in parts], axis=0)
        gap = metrics["bound"] - metrics["empirical_risk"]
        kl = np.full_like(risks, metrics["kl"])
        return Score(metrics, {"kl": kl, "empirical_risk": risks, "bound": risks + gap})

    def columns(self, group: Group) -> list[Column]:
        return []

    def swept(self, group: Group) -> list[Column]:
        return [group.column(self, metric) for metric in self.metrics]

    def tables(self, group: Group) -> Iterator[TablePlan]:
        heading = f"{group.name(self)} score"
        columns = [group.column(self, n, m.label, heading, False) for n, m in self.metrics.items()]
        yield paper_table(group, columns, TERMS)

    def notes(self, group: Group) -> Iterator[str]:
        counts = {n for row in group.rows for n in group.numbers(row, group.column(self, "n"))}
        used = self.described | {"n": " or ".join(f"{n:g}" for n in sorted(counts)) or None}
        yield (
            f"{group.name(self)}: PAC-B is the S²R² paper's formula, a score that certifies "
            f"nothing; {', '.join(spelt(used))}."
        )


def plan(request: Request) -> Iterator[Planned]:
    entries, perturbed = request.bounds("s2r2"), tuple(request.earlier(ConsistencyEvaluation))
    if not (entries and request.trained):
        return
    if not (perturbed and request.trained.has_lora):
        raise InputError(
            "the s2r2 bound is made of LoRA's norms and of how summaries hold up under "
            "perturbation. It needs a dataset of summaries, training.lora and "
            "evaluation.perturbations; `certificate` needs none of them."
        )
    for entry in entries:
        settings = changed_settings(entry.value.instance)
        score = PaperScore(entry.display, settings, request.part, entry.value, perturbed)
        yield score, request.sample
