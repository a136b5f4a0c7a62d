"""The PAC-Bayes certificate, with its pilot and its draws."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

from evaluators import Certificate, Example, Metric, Record
from evaluators.attacks.base import Outcome
from evaluators.attacks.standard import STANDARD
from evaluators.bounds import MIN_ROWS, Loss, draw, least_mean
from evaluators.metrics.attack import proofs
from evaluators.metrics.summarisation import rouge
from orchestrator.common.errors import InputError
from orchestrator.common.keys import changed_settings, flat_settings, key_of, spelt
from orchestrator.evaluations.attacks import AttackEvaluation, attack_evaluations
from orchestrator.evaluations.clean import clean_evaluation, correctness
from orchestrator.evaluations.computation import Computation, Job, Reader, column
from orchestrator.evaluations.context import EvaluationContext
from orchestrator.evaluations.evaluation import (
    Column,
    Evaluation,
    Flag,
    Group,
    Planned,
    Score,
    TablePlan,
)
from orchestrator.evaluations.perturbed import PerturbedTexts, outputs_on
from orchestrator.evaluations.request import Request
from orchestrator.grid.components import Component
from orchestrator.grid.entries import Entry
from orchestrator.models.units import ModelRef
from trainers import Decoding

DRAWS, SLOW_DRAWS = 10_000, 1_000
TERMS = (
    "risk: the mean loss on the n certified rows, with noise of deviation τ on the weights. KL: "
    "the distance from the prior. test bound: from the test rows alone, without noise."
)
MAX_RELATED = 0.05
VACUOUS_FOR_SUMMARIES = 0.99


@dataclass(frozen=True, eq=False)
class Pilot(Computation):
    """Its part is the training split, of which it uses the rows that the prior has not seen."""

    bound: Component
    draws: int
    prior_fraction: float | None
    corruption: PerturbedTexts | None
    decoding: Decoding | None
    attack: AttackEvaluation | None = None

    @cached_property
    def fingerprint(self) -> str:
        return key_of(
            pilot=self.bound.identity,
            rows=self.part.digest,
            prior_fraction=self.prior_fraction,
            corruption=self.corruption and self.corruption.fingerprint,
            decoding=self.decoding,
            **({"attack": self.attack.fingerprint} if self.attack else {}),
        )

    @property
    def certificate(self) -> Certificate:
        return self.bound.instance

    def job(self, target: ModelRef) -> Job:
        return Job(target, self, [str(k) for k in range(self.certificate.pilot_size(self.draws))])

    def shard_size(self, on_gpu: bool) -> int:
        return 1 if self.decoding or self.attack else 32

    def prepare(self, context: EvaluationContext, target: ModelRef) -> None:
        context.models.noisy(target)
        if self.corruption:
            self.corruption.prepare(context, target)
        if self.attack:
            model, attack = context.models.noisy(target)[0], self.attack.attack.instance
            context.attacker(self.attack.toolkit).prepare(model, attack)

    def loss(self, context: EvaluationContext, target: ModelRef) -> tuple[Loss, int]:
        """The 0-1 error, perhaps in the worst case, or 1 − ROUGE-L; and the number of rows."""
        rows = context.certified_rows(self.part, self.prior_fraction)
        model, _ = context.models.noisy(target)

        def loss(position: int, seed: str) -> float:
            row_id, text, label = rows[position]
            text = self.corruption.apply(context, text, seed) if self.corruption else text
            context.pulse()
            if self.decoding:
                summary = model.with_decoding(self.decoding).summarise([text])[0]
                return 1 - rouge(label, summary)["rouge_l"]
            if self.attack:  # each call makes its victim anew, from the weights as drawn
                example = Example(row_id, text, target.output_of(label))
                work = [(self.attack.attack.instance, example)]
                ((_, record),) = context.attacker(self.attack.toolkit).attack_all(
                    model, work, context.pulse
                )
                if record["outcome"] == Outcome.ERRORED:
                    raise RuntimeError(record["error"])
                return float(not record.get("proven"))
            return float(target.labels[int(model.logits([text]).argmax())] != label)

        return loss, len(rows)

    def records(self, context: EvaluationContext, job: Job) -> Iterable[Record]:
        (_, weights), (loss, n) = context.models.noisy(job.target), self.loss(context, job.target)
        return (self.certificate.pilot(weights, loss, n, seed) for seed in job.ids)


@dataclass(frozen=True, eq=False)
class Draws(Computation):
    pilot: Pilot

    @cached_property
    def fingerprint(self) -> str:
        return key_of(draws=self.pilot.fingerprint)

    def shard_size(self, on_gpu: bool) -> int:
        return 16 * self.pilot.shard_size(on_gpu)

    def prepare(self, context: EvaluationContext, target: ModelRef) -> None:
        self.pilot.prepare(context, target)

    def inputs(self, job: Job) -> list[Job]:
        return [self.pilot.job(job.target)]

    def records(self, context: EvaluationContext, job: Job) -> Iterable[Record]:
        (_, weights), (loss, n) = (
            context.models.noisy(job.target),
            self.pilot.loss(context, job.target),
        )
        pilots = self.pilot.job(job.target).read(context)
        tau = self.pilot.certificate.chosen_tau(pilots, weights.squared_distance, n)
        return (draw(weights, loss, n, tau, seed) for seed in job.ids)


@dataclass(frozen=True, eq=False)
class CertificateEvaluation(Evaluation):
    draws: Draws
    n: int
    test: Job
    """The same loss on the test split, for the weights without noise."""
    priors: int
    """How many a search could have chosen among; each takes its share of δ."""

    is_stored = False
    metrics: ClassVar = {
        "bound": Metric("bound", format=".3f"),
        "empirical_risk": Metric("risk", format=".3f"),
        "kl": Metric("KL", format=".1f"),
        "tau": Metric("τ", format=".4f"),
        "n": Metric("n", format=".0f"),
        "test_bound": Metric("test bound", format=".3f"),
    }

    @property
    def described(self) -> dict[str, Any]:
        pilot = self.draws.pilot
        settings = flat_settings(pilot.certificate) | {"draws": pilot.draws} | self.settings
        return {name: value for name, value in settings.items() if value is not None}

    def inputs(self, job: Job) -> list[Job]:
        return [job.of(self.draws), self.test._replace(target=job.target)]

    def score(self, job: Job, read: Reader) -> Score:
        assert read.trained is not None
        draws, tested = map(read, self.inputs(job))
        pilot, checkpoints = self.draws.pilot, len(read.trained.checkpoints)
        delta = pilot.certificate.delta
        shared = pilot.certificate.model_copy(update={"delta": delta / self.priors})
        if pilot.decoding:
            losses = 1 - column(tested, "rouge_l")
            test_bound = 1 - least_mean((1 - losses).tolist(), delta / checkpoints)
        else:
            losses = 1 - (proofs([tested]) if pilot.attack else correctness(tested))
            test_bound = pilot.certificate.test_bound(losses.tolist(), checkpoints)
        metrics = shared.metrics(draws, self.n, checkpoints) | {
            "delta": delta,
            "prior_fraction": pilot.prior_fraction or 0,
            "test_risk": float(losses.mean()),
            "test_bound": test_bound,
        }
        return Score(metrics, flags=list(self.flags(metrics["bound"])))

    def flags(self, bound: float) -> Iterator[Flag]:
        rows, pilot = self.part.rows, self.draws.pilot
        of_summaries = pilot.decoding is not None
        if bound >= (VACUOUS_FOR_SUMMARIES if of_summaries else 1 - rows.majority_share):
            trivial = "an empty summary" if of_summaries else "always answering the commonest class"
            cure = "Use training.lora and training.prior_fraction, or more data."
            if pilot.prior_fraction:
                cure = "Use more data or more `draws`; if its KL is large, a lower posterior_rate."
            yield Flag(
                "vacuous",
                f"Its certificate of {bound:.3f} promises no more than {trivial}. {cure}",
            )
        if rows.related_share > MAX_RELATED:
            yield Flag(
                "dependent_rows",
                f"{rows.related_share:.0%} of the training rows repeat a text of another row, or "
                "its start or end. They are not independent, so the certificate does not hold.",
                is_about_data=True,
            )

    def columns(self, group: Group) -> list[Column]:
        return []

    def swept(self, group: Group) -> list[Column]:
        return [group.column(self, metric) for metric in ("kl", "empirical_risk", "bound")]

    def tables(self, group: Group) -> Iterator[TablePlan]:
        columns = [
            group.column(self, name, metric.label, spread=name.endswith("bound"))
            for name, metric in self.metrics.items()
        ]
        error = "the worst-case error rate" if self.draws.pilot.attack else "the error rate"
        loss = "1 − ROUGE-L" if self.draws.pilot.decoding else error
        yield TablePlan(f"{group.name(self)}: a bound on {loss}", columns, notes=[TERMS])

    def notes(self, group: Group) -> Iterator[str]:
        pilot, inputs, prior = self.draws.pilot, "clean input", "the initial weights"
        if corruption := pilot.corruption:
            inputs = f"random {corruption.name} ({', '.join(spelt(corruption.described))})"
        inputs += "; not under attack"
        if attack := pilot.attack:
            inputs = f"the worst text of {attack.name} ({', '.join(attack.spelt_settings())})"
        if pilot.prior_fraction:
            prior = f"trained on another {pilot.prior_fraction:.0%} of the rows"
        yield (
            f"{group.name(self)}: holds with probability 1 − δ, δ = {pilot.certificate.delta:g}, "
            "for the model with noise τ on its trained weights, on the training distribution, with "
            f"{inputs}. n = {self.n:,}, {pilot.draws:,} draws; the prior is "
            f"{prior}. The test bound is without noise, from {len(self.test.ids):,} rows."
        )


def plan(request: Request) -> Iterator[Planned]:
    entries = request.bounds("certificate")
    for entry in entries if request.trained and request.is_own_test else ():
        if request.target.defences:
            reason = "for a row with an inference defence: it would bound the model without it."
            yield request.skipped(entry.display, reason)
            continue
        name = entry.value.instance.perturbation
        for corruption in request.scoring.corruptions[name] if name else [None]:
            yield _certificate(request, entry, corruption)


def _certificate(
    request: Request, entry: Entry[Component], corruption: Entry[Component] | None
) -> Planned:
    assert request.trained is not None
    rows, prior_fraction = len(request.train.rows), request.trained.prior_fraction
    n = rows - round((prior_fraction or 0) * rows)
    if n < MIN_ROWS:
        raise InputError(
            f"a certificate needs {MIN_ROWS} training rows that its prior has not seen, and there "
            f"are {n}. Lower training.prior_fraction, or use more data."
        )
    if request.target.threshold:
        raise InputError("a certificate is for the likeliest class. Take the `threshold` out.")
    certificate = entry.value.instance
    draws = certificate.draws or (SLOW_DRAWS if request.writes or certificate.attack else DRAWS)
    outputs = outputs_on(request, corruption) if corruption else None
    settings, texts = changed_settings(certificate), outputs.texts if outputs else None
    if texts:
        settings |= {f"{texts.name}.{name}": value for name, value in texts.settings.items()}
    decoding = request.decoding if request.writes else None
    attack = _attack(request, entry) if certificate.attack else None
    named = (entry.display, settings, request.train)
    pilot = Pilot(
        *named,
        entry.value,
        draws,
        prior_fraction,
        texts,
        decoding,
        attack,
        resources=attack.resources if attack else (),
    )
    test = Job(request.target, outputs or clean_evaluation(request), request.whole)
    if attack:
        test = Job(request.target, attack, request.sample)
    evaluation = CertificateEvaluation(
        *named, Draws(*named, pilot), n, test, request.trained.candidates
    )
    return evaluation, list(map(str, range(draws)))


def _attack(request: Request, bound: Entry[Component]) -> AttackEvaluation:
    """The grid's entry of that name, or else a standard attack. One edit, unless the entry says."""
    name, standard = bound.value.instance.attack, [attack.name for attack in STANDARD]
    entries = [entry for entry in request.scoring.attacks if entry.display == name]
    if not entries and name in standard:
        entries = [Entry(name, name, bound.location, Component("attack", name, {}))]
    if request.writes or len(entries) != 1 or entries[0].value.instance.search != "worst_case":
        raise InputError(
            f"a certificate's `attack` needs classes, and one attack that can prove an example, "
            f"which {name!r} is not. Name one of {', '.join(standard)}, or a single entry of "
            "evaluation.attacks that has `search: worst_case`."
        )
    settings = {"max_edits": 1} | entries[0].value.settings | {"only_label": None}
    component = replace(entries[0].value, settings=settings)
    return attack_evaluations(request, [replace(entries[0], value=component)])[0]
