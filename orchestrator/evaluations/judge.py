"""Whether an independent classifier still gives an attack's successes their true label."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, ClassVar

from evaluators import Metric, Record
from evaluators.attacks.base import Outcome
from orchestrator.common.errors import InputError
from orchestrator.common.keys import key_of
from orchestrator.data.rows import text_from_json
from orchestrator.evaluations.attack_report import validity_table
from orchestrator.evaluations.attacks import AttackEvaluation, error_of_all
from orchestrator.evaluations.computation import Job, Reader, Unfinished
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
from orchestrator.evaluations.request import Request
from orchestrator.models.heads import is_classifier, match_classes, output_names
from orchestrator.models.pretrained import Pretrained
from orchestrator.models.units import ModelRef, Resource

JUDGE_VERSION = 1
MAX_LENGTH = 512
POSITION_OFFSET = 2  # RoBERTa's family keeps two positions for itself


@dataclass(frozen=True, eq=False)
class JudgeEvaluation(Evaluation):
    """More metrics under the attack's name. Its key is its own, so a judge redoes no attack."""

    attack: AttackEvaluation
    judge: ModelRef
    is_independent: bool

    is_quick, runs_target = True, False
    metrics: ClassVar = {
        "judge_keeps_label": Metric("judge keeps"),
        "judge_on_originals": Metric("on originals"),
    }

    @cached_property
    def fingerprint(self) -> str:
        return key_of(judged=JUDGE_VERSION, attack=self.attack.fingerprint, judge=self.judge.key)

    @property
    def described(self) -> dict[str, Any]:
        """The attack's alone, so that the two have one name in the tables."""
        return self.attack.described

    @staticmethod
    def is_decided(record: Record) -> bool:
        return AttackEvaluation.is_decided(record)

    def inputs(self, job: Job) -> list[Job]:
        return [job.of(self.attack)]

    def prepare(self, context: EvaluationContext, target: ModelRef) -> None:
        context.models.victim(self.judge)

    def records(self, context: EvaluationContext, job: Job) -> Iterable[Record]:
        judge = context.models.victim(self.judge)
        for attacked in job.of(self.attack).read(context):
            # With the attack's outcome, an undecided example is judged again once it is decided.
            record = {"id": attacked["id"], "outcome": attacked["outcome"]}
            if attacked["outcome"] == Outcome.SUCCEEDED:
                texts = [text_from_json(attacked[name]) for name in ("text", "perturbed_text")]
                label = self.judge.output_of(job.target.labels[attacked["label"]])
                is_right = (judge.logits(texts).argmax(1) == label).tolist()
                record["right_on_original"], record["keeps_label"] = is_right
                context.pulse()
            yield record

    def score(self, job: Job, read: Reader) -> Score:
        attacked, records = read(job.of(self.attack)), read(job)
        if error_of_all(attacked):
            raise Unfinished("The attack errored on every example.")
        if any(a["outcome"] != r["outcome"] for a, r in zip(attacked, records, strict=True)):
            raise Unfinished("The attack has decided an example since it was judged.")
        successes = [record for record in records if record["outcome"] == Outcome.SUCCEEDED]
        if not successes:
            return Score({})
        metrics = {
            "judge_keeps_label": fmean(record["keeps_label"] for record in successes),
            "judge_on_originals": fmean(record["right_on_original"] for record in successes),
        }
        return Score(metrics, flags=list(self._flags()))

    def _flags(self) -> Iterator[Flag]:
        if not self.is_independent:
            yield Flag(
                "judge_not_independent",
                f"The judge {self.resource('judge').name} is this row's own model, so what fools "
                "one tends to fool the other. Name another classifier as `evaluation.judge`.",
            )

    def columns(self, group: Group) -> list[Column]:
        return []

    def tables(self, group: Group) -> Iterator[TablePlan]:
        yield validity_table(group, self, self.metrics)

    def notes(self, group: Group) -> Iterator[str]:
        yield (
            f"judge keeps: the share of successes to which {self.resource('judge').name} still "
            "gives the true label. It is only a proxy for a reader; `on originals` is its accuracy "
            "on the same examples before the attack."
        )


def plan(request: Request) -> Iterator[Planned]:
    settings, attacks = request.settings, request.earlier(AttackEvaluation)
    if settings.judge_labels and not settings.judge:
        request.report("judge_labels", "names the outputs of a judge. Set `judge` as well.")
    if settings.judge and (request.writes or request.dataset.has_choices):
        request.report("judge", f"is a classifier, and {request.part.dataset} has no classes.")
    # A search's trials are chosen without it.
    if not (settings.judge and attacks and request.part.split == "test"):
        return
    resources = request.resources({"judge": settings.judge})
    for _, resource in resources:
        judge = None
        with request.at("judge"):
            judge = _judge(resource, request)
        if judge is None:
            return
        is_independent = judge.model.identity != request.target.model.identity
        for attack in attacks:
            named = attack.name, attack.settings, request.part
            judged = JudgeEvaluation(*named, attack, judge, is_independent, resources=resources)
            yield judged, request.planned[attack]


def _judge(resource: Resource, request: Request) -> ModelRef:
    model, name, dataset = resource.source, resource.name, request.dataset
    assert isinstance(model, Pretrained)
    if not is_classifier(model.config):
        raise InputError(
            f"{name} has no trained classification head. Name a model that was fine-tuned on a "
            f"task like {request.part.dataset}."
        )
    outputs, given = output_names(model.config), request.settings.judge_labels
    if given and len(given) != len(outputs):
        raise InputError(f"`judge_labels` has {len(given)} names for {len(outputs)} outputs.")
    if not (classes := match_classes(given or outputs, dataset)):
        raise InputError(
            f"the outputs of {name} are named {given or outputs}, and the classes of "
            f"{request.part.dataset} are {list(dataset.labels)}. Give the class of each output, in "
            "order, with `judge_labels`; or set `judge` for each dataset under `overrides`."
        )
    positions = model.config.get("max_position_embeddings")
    length = min(MAX_LENGTH, positions - POSITION_OFFSET) if positions else MAX_LENGTH
    return ModelRef(model, classes, length)
