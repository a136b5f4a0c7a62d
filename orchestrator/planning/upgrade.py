"""Reading what earlier releases stored. `input_names` keeps their names for local inputs.

Nothing is rewritten, since a store may be shared or read-only. A study's folder holds its grid as
it was written, so it is read through subclasses that have the defaults of its time. Those never
compute.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from pydantic import BaseModel, create_model

from evaluators import Record, attacks
from evaluators.attacks.base import EditAttack, Missed, Outcome
from evaluators.defences import DeletionVote
from evaluators.perturbations import Paraphrase
from orchestrator.common.errors import InputError
from orchestrator.common.keys import key_of
from orchestrator.common.pins import Pins
from orchestrator.evaluations import audit
from orchestrator.evaluations.attacks import AttackEvaluation
from orchestrator.evaluations.audit import Audited, sources_of_texts
from orchestrator.evaluations.audit_steps import AuditStep
from orchestrator.evaluations.computation import Job, Reader
from orchestrator.evaluations.evaluation import Group, Planned, Score, TablePlan
from orchestrator.evaluations.kinds import KINDS
from orchestrator.evaluations.request import Request
from orchestrator.grid.components import Catalogue, Component, redeclared_settings
from orchestrator.grid.document import Document, Settings
from orchestrator.grid.schema import EvaluationSettings, GridFile, SearchSettings
from orchestrator.models.local_files import changed_error, current_hash
from orchestrator.models.pretrained import SETTINGS_FILES, Pretrained
from orchestrator.models.units import Resource
from orchestrator.planning.cells import CellPlanner
from orchestrator.planning.inputs import RecordedInputs
from orchestrator.store.store import Store, TrainedCell
from trainers import Decoding, Method, TrainingSettings, methods
from trainers.methods.ascent import EmbeddingAscent
from trainers.settings import CLASSIFICATION

REVISION = 2
"""Of a study's folder. Raise it with a default or a version, and add here what they were."""
DEFAULTS: dict[type[BaseModel], dict[str, Any]] = {  # a class stands after those it derives from
    EmbeddingAscent: {"step_size": 0.03},
    methods.TAVAT: {"step_size": 0.05},
    methods.InfoBERT: {"step_size": 0.04},
    methods.FloodingX: {"level": 0.025},
    methods.DSRM: {"epsilon": 1.0, "held_out": 0.1},
    methods.R3F: {"sigma": 1e-5},
    methods.S2R2: {"eta": None},
    methods.CertED: {"rate": 0.9},
    DeletionVote: {"rate": 0.9},
    attacks.TextFooler: {"min_similarity": 0.840845057},
    attacks.TextBugger: {"min_similarity": 0.8},
    attacks.BAE: {"min_similarity": 0.936338023},
    attacks.BERTAttack: {"min_similarity": 0.2},
}
UNVERSIONED = methods.Augment, methods.ASCC, attacks.TextAttackRecipe, Paraphrase
"""In revision 1 they had only the version of their base class."""


def readers_of(
    record: Mapping[str, Any], out: Path
) -> tuple[type[Document], type[RecordedInputs], type[CellPlanner]]:
    """The classes that plan a recorded study as its release did."""
    if (revision := record.get("revision", 1)) > REVISION:
        raise InputError(
            f"A later release ran the study in {out}. Upgrade robustness-orchestrator."
        )
    if revision == 1:
        return _Document, _Inputs, _Planner
    return Document, _AnyInputs, CellPlanner


def read_pins(out: Path, refresh: bool = False) -> Pins:
    """In a folder of release 0.1, `auto` keeps its meaning, so that the cells keep their keys."""
    old = {"packing": False, "cpu_precision": "fp32"}
    return Pins(out, refresh, lambda saved: saved if "packing" in saved else old | saved)


class _Training(TrainingSettings):
    max_length: int | None = 128
    max_target_length: int | None = 128

    def for_task(self, task: str) -> Self:
        by_accuracy = task == CLASSIFICATION and self.select == "auto"
        return (
            super().for_task(task).model_copy(update={"select": "accuracy"} if by_accuracy else {})
        )


class _Decoding(Decoding):
    max_new_tokens: int | None = 128


class _Evaluation(EvaluationSettings):
    audit: bool = False
    decoding: _Decoding = _Decoding()


class _Search(SearchSettings):
    training_seed: int | None = None
    reference: str | None = None
    learning_rate: bool = False
    is_shared = False


class _GridFile(GridFile):
    search: _Search | None = None


@cache
def _with_old_defaults(cls: Any) -> Any:
    sections = {TrainingSettings: _Training, EvaluationSettings: _Evaluation, GridFile: _GridFile}
    fields: dict[str, Any] = {}
    for owner in (owner for owner in DEFAULTS if issubclass(cls, owner)):
        for name, default in DEFAULTS[owner].items():
            if cls.model_fields[name].default == owner.model_fields[name].default:
                fields[name] = cls.model_fields[name].annotation, default
    if not (fields or redeclared_settings(cls)):
        return sections.get(cls, cls)
    if own := redeclared_settings(cls):  # they were the plug-in's own, with any value
        cls = type(cls.__name__, (cls,), {"_check_common_settings": lambda self: self})
    old = create_model(cls.__name__, __base__=cls, __module__=cls.__module__, **fields)
    old.not_in_key_at = {name: at for name, at in cls.not_in_key_at.items() if name not in own}
    if issubclass(cls, Method):
        old.search_space = cls.search_space
    return old


class _Component(Component):
    @property
    def cls(self) -> Any:
        return _with_old_defaults(super().cls)

    @property
    def versions(self) -> list[Any]:
        bases = (base for base in self.cls.mro() if base not in UNVERSIONED)
        return [vars(base)["version"] for base in bases if "version" in vars(base)]


class _Document(Document):
    def __init__(self, grid: Mapping[str, Any]) -> None:
        super().__init__(grid)
        datasets = self.data.get("datasets")
        for entry in datasets if isinstance(datasets, list) else [datasets]:
            if isinstance(entry, dict) and entry.get("target") is None:
                entry.pop("target", None)  # it did not yet mean that there are no references

    def with_defaults(self, cls: type[Settings]) -> type[Settings]:
        return _with_old_defaults(cls)

    def catalogue(self) -> Catalogue:
        return Catalogue(_Component)


class _UnpinnedModel(Pretrained):
    """Release 0.1 recorded a folder's identity, but not its files."""

    def check_unchanged(self) -> None:
        hashes = {name: current_hash(file) for name, file in self.files(SETTINGS_FILES).items()}
        identity = key_of(files=hashes)
        if self.base:
            identity = key_of(adapter=identity, base=self.base.identity)
        if identity != self.identity:
            raise changed_error(self.source, "its weights or settings")


class _AnyInputs(RecordedInputs):
    def _pretrained(self, plain: dict[str, Any]) -> Pretrained:
        model = super()._pretrained(plain)
        return model if model.pinned else _UnpinnedModel(**vars(model))


class _Inputs(_AnyInputs):
    source_version = 1

    def _find(self, kind: str, name: str, find: Callable[[], Any]) -> Any:
        if name not in self._record and kind == "download":
            _, download = json.loads(name.removeprefix(kind))
            return Resource(download, download, download)
        return {} if kind == "witness" else super()._find(kind, name, find)


@dataclass(frozen=True, eq=False)
class _Audited(Audited):
    """It searched after attacking again, and replayed only what the attacks had found."""

    has_search: bool = True
    """Release 0.1 had no worst-case search, and pooled the texts of all attacks alike."""

    @classmethod
    def completed(
        cls, evaluations: Sequence[Self], jobs: Sequence[Job], store: Store
    ) -> dict[Self, Self]:
        sources = sources_of_texts(jobs, store)
        first = {
            each: replace(
                each.with_pools({source: set() for source in sources[each.part.digest]}),
                has_search=False,
            )
            for each in evaluations
        }
        audits = [(job, e) for job in jobs if isinstance(e := job.evaluation, cls)]
        searches = (job.of(each.worst_case) for job, each in audits)
        replays = (job.of(first[each].replayed) for job, each in audits)
        never_searched = not any(job.stored(store) or store.failure(job.key) for job in searches)
        if never_searched and any(job.stored(store) for job in replays):
            return first
        return {each: each.with_pools(sources[each.part.digest]) for each in evaluations}

    def inputs(self, job: Job) -> list[Job]:
        return super().inputs(job)[0 if self.has_search else 1 :]

    def proofs(self, job: Job, read: Reader) -> list[Record]:
        return read(job.of(self.worst_case if self.has_search else self.again))

    def score(self, job: Job, read: Reader) -> Score:
        score = super().score(job, read)
        if not self.has_search:
            del score.values["proven"]
            for name in ("proven", "guarantee", "unprovable", "lost_to_worst_case"):
                score.metrics.pop(name, None)
        return score

    def tables(self, group: Group) -> Iterator[TablePlan]:
        bracket, ways = super().tables(group)
        if self.has_search:
            return iter([bracket, ways])
        return iter([ways._replace(columns=ways.columns[1:])])

    def notes(self, group: Group) -> Iterator[str]:
        if self.has_search:
            yield from super().notes(group)
        else:
            yield (
                "audited: made by an earlier release, without the worst-case search, so it is "
                "probably too high. `orchestrator run` audits it again."
            )


def _plan_audit(request: Request) -> Iterator[Planned]:
    for now, ids in audit.plan(request) if request.is_own_test else ():
        assert isinstance(now, Audited)
        again, replayed = replace(now.again, after=()), replace(now.replayed, after=())
        worst_case = replace(now.worst_case, after=(again,))
        yield _Audited(now.name, now.settings, now.part, again, replayed, worst_case), ids


class _Planner(CellPlanner):
    kinds = tuple(_plan_audit if plan is audit.plan else plan for plan in KINDS)
    loader_version = None


class UpgradingReader(Reader):
    def _stored(self, job: Job) -> dict[str, Record]:
        records, evaluation = super()._stored(job), job.evaluation
        if isinstance(evaluation, AttackEvaluation):
            attack = evaluation.attack.instance
            return {i: _with_missed(attack, _trusted(attack, r)) for i, r in records.items()}
        for each in evaluation.attacks if isinstance(evaluation, AuditStep) else ():
            attack = each.attack.instance
            own = {i: r for i, r in records.items() if r.get("attack") == attack.name}
            records |= {i: _trusted(attack, record) for i, record in own.items()}
        return records


def _trusted(attack: attacks.Attack, record: Record) -> Record:
    """Release 0.1 gave TextFooler's score on one window as the similarity of the texts."""
    is_stale = record.get("similarity") is not None and "similarity_over" not in record
    is_stale &= isinstance(attack, attacks.TextFooler)
    return record | {"similarity": None} if is_stale else record


def _with_missed(attack: attacks.Attack, record: Record) -> Record:
    """Its records lack `missed`, but show when there was at most one query for each word."""
    is_recipe = attack.search == "own" and not isinstance(attack, EditAttack)
    ranks_words = is_recipe and attack.own_search_needs == "scores"
    is_untouched = record["outcome"] == Outcome.OUT_OF_BUDGET and not record["words_changed"]
    if ranks_words and is_untouched and record["queries"] <= record["words"]:
        return {"missed": Missed.RANKING.value} | record
    return record


def active_share(trained: TrainedCell, activity: str, epoch: int) -> float:
    """How much a defence acted up to an epoch. Release 0.1 kept only the curve over the steps."""
    if any("active" in record for record in trained.epochs) or not trained.steps:
        return fmean(record.get("active", 0) for record in trained.epochs[:epoch])
    end = trained.steps[-1]["step"] * epoch / len(trained.epochs)
    acted = start = 0.0
    for point in trained.steps:
        acted += point.get(activity, 0) * max(0, min(point["step"], end) - start)
        start = point["step"]
    return acted / end
