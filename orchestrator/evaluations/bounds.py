"""The S²R² paper's score, and the certificate with its pilot and its draws."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from evaluators import Certificate, Record
from evaluators.bounds.certificate import Loss, draw
from evaluators.metrics.rouge import rouge
from orchestrator.common.keys import flat_settings, key_of
from orchestrator.evaluations.base import LOWER, Evaluation, Job, Reader, Sampled, Score, column
from orchestrator.evaluations.clean import correctness
from orchestrator.evaluations.perturbed import Consistency, PerturbedTexts
from orchestrator.grid.components import Component
from orchestrator.models.units import ModelRef
from trainers import Decoding

if TYPE_CHECKING:
    from orchestrator.evaluations.context import EvaluationContext

MAX_RELATED = 0.05
VACUOUS_FOR_SUMMARIES = 0.99


@dataclass(frozen=True, eq=False)
class PaperScore(Evaluation):
    bound: Component
    perturbed: tuple[Consistency, ...]

    is_stored = False
    objectives: ClassVar = {"bound": LOWER, "empirical_risk": LOWER}

    @property
    def described(self) -> dict[str, Any]:
        return flat_settings(self.bound.instance)

    def inputs(self, job: Job) -> list[Job]:
        return [job.of(evaluation) for evaluation in self.perturbed]

    def score(self, job: Job, read: Reader) -> Score:
        scores = [needed.evaluation.score(needed, read) for needed in self.inputs(job)]
        found, bound = [score.metrics for score in scores], self.bound.instance
        assert read.trained is not None
        epoch = read.trained.epoch_of(str(job.target.checkpoint))
        norm = epoch["lora_a_norm"] ** 2 + epoch["lora_b_norm"] ** 2
        if not all("pdr" in metrics for metrics in found):  # the clean ROUGE-L is 0
            return Score({"kl": bound.kl(norm)})
        metrics = bound.metrics(found, norm, read.trained.metrics["examples"])
        parts = ([s.values[n] for n in ("unlikeness", "abs_pdr", "edit_rate")] for s in scores)
        risks = np.mean([bound.risk(*own) for own in parts], axis=0)
        gap = metrics["bound"] - metrics["empirical_risk"]
        kl = np.full_like(risks, metrics["kl"])
        return Score(metrics, {"kl": kl, "empirical_risk": risks, "bound": risks + gap})


@dataclass(frozen=True, eq=False)
class Pilot(Evaluation):
    """Its part is the training split, of which it uses the rows that the prior has not seen."""

    bound: Component
    draws: int
    prior_fraction: float | None
    corruption: PerturbedTexts | None
    decoding: Decoding | None

    @cached_property
    def fingerprint(self) -> str:
        return key_of(
            pilot=self.bound.identity,
            rows=self.part.digest,
            prior_fraction=self.prior_fraction,
            corruption=self.corruption and self.corruption.fingerprint,
            decoding=self.decoding,
        )

    @property
    def certificate(self) -> Certificate:
        return self.bound.instance

    def job(self, target: ModelRef) -> Job:
        return Job(target, self, [str(k) for k in range(self.certificate.pilot_size(self.draws))])

    def shard_size(self, on_gpu: bool) -> int:
        return 1 if self.decoding else 32

    def prepare(self, bench: "EvaluationContext", target: ModelRef) -> None:
        bench.models.noisy(target)
        if self.corruption:
            self.corruption.prepare(bench, target)

    def loss(self, bench: "EvaluationContext", target: ModelRef) -> tuple[Loss, int]:
        """The 0-1 error or 1 − ROUGE-L, and the number of rows."""
        rows = bench.certified_rows(self.part, self.prior_fraction)
        model, _ = bench.models.noisy(target)

        def loss(position: int, seed: str) -> float:
            _, text, label = rows[position]
            text = self.corruption.apply(bench, text, seed) if self.corruption else text
            bench.pulse()
            if self.decoding:
                summary = model.with_decoding(self.decoding).summarise([text])[0]
                return 1 - rouge(label, summary)["rouge_l"]
            return float(target.labels[int(model.logits([text]).argmax())] != label)

        return loss, len(rows)

    def records(self, bench: "EvaluationContext", job: Job) -> Iterable[Record]:
        (_, weights), (loss, n) = bench.models.noisy(job.target), self.loss(bench, job.target)
        return (self.certificate.pilot(weights, loss, n, seed) for seed in job.ids)


@dataclass(frozen=True, eq=False)
class Draws(Evaluation):
    pilot: Pilot

    @cached_property
    def fingerprint(self) -> str:
        return key_of(draws=self.pilot.fingerprint)

    def shard_size(self, on_gpu: bool) -> int:
        return 16 * self.pilot.shard_size(on_gpu)

    def prepare(self, bench: "EvaluationContext", target: ModelRef) -> None:
        self.pilot.prepare(bench, target)

    def inputs(self, job: Job) -> list[Job]:
        return [self.pilot.job(job.target)]

    def records(self, bench: "EvaluationContext", job: Job) -> Iterable[Record]:
        (_, weights), (loss, n) = bench.models.noisy(job.target), self.pilot.loss(bench, job.target)
        pilots = bench.read(self.pilot.job(job.target))
        tau = self.pilot.certificate.chosen_tau(pilots, weights.squared_distance, n)
        return (draw(weights, loss, n, tau, seed) for seed in job.ids)


@dataclass(frozen=True, eq=False)
class BoundEvaluation(Evaluation):
    draws: Draws
    n: int
    test: Sampled
    """The same loss on the test split, for the weights without noise."""
    trials: int
    """The priors among which a search chose; each takes its share of δ."""

    is_stored = False

    @property
    def described(self) -> dict[str, Any]:
        pilot = self.draws.pilot
        own = flat_settings(pilot.certificate) | {"draws": pilot.draws} | self.settings
        return {name: value for name, value in own.items() if value is not None}

    def inputs(self, job: Job) -> list[Job]:
        return [job.of(self.draws), Job(job.target, *self.test)]

    def score(self, job: Job, read: Reader) -> Score:
        assert read.trained is not None
        draws, tested = map(read, self.inputs(job))
        pilot, checkpoints = self.draws.pilot, len(read.trained.checkpoints)
        delta = pilot.certificate.delta
        shared = pilot.certificate.model_copy(update={"delta": delta / self.trials})
        losses = 1 - (column(tested, "rouge_l") if pilot.decoding else correctness(tested))
        metrics = shared.metrics(draws, self.n, checkpoints) | {
            "delta": delta,
            "prior_fraction": pilot.prior_fraction or 0,
            "test_risk": float(losses.mean()),
            "test_bound": pilot.certificate.test_bound(losses.tolist(), checkpoints),
        }
        return Score(metrics, flags=list(self.flags(metrics["bound"])))

    def flags(self, bound: float) -> Iterable[tuple[str, str]]:
        rows, pilot = self.part.rows, self.draws.pilot
        of_summaries = pilot.decoding is not None
        if bound >= (VACUOUS_FOR_SUMMARIES if of_summaries else 1 - rows.majority_share):
            trivial = "an empty summary" if of_summaries else "always answering the commonest class"
            cure = "Use training.lora and training.prior_fraction, or more data."
            if pilot.prior_fraction:
                cure = "Use more data or more `draws`; if its KL is large, a lower posterior_rate."
            yield (
                "vacuous",
                f"Its certificate of {bound:.3f} promises no more than {trivial}. {cure}",
            )
        if rows.related_share > MAX_RELATED:
            yield (
                "dependent_rows",
                f"{rows.related_share:.0%} of the training rows repeat a text of another row, or "
                "its start or end. They are not independent, so the certificate does not hold.",
            )
