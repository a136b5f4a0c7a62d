"""The defaults and versions under which earlier releases ran their studies.

A study's folder holds its grid as it was written. To open with the keys, settings and numbers that
it had, it is read through subclasses that have the defaults of its time. Those never compute.
"""

from functools import cache
from typing import Any, Self, TypeVar

from pydantic import BaseModel, create_model

from evaluators import Attack, attacks
from evaluators.attacks.base import redeclares_settings
from evaluators.defences.cert_ed import DeletionVote
from orchestrator.grid.schema import EvaluationSettings, GridFile, SearchSettings
from trainers import Decoding, Method, TrainingSettings, methods
from trainers.methods.ascent import EmbeddingAscent
from trainers.settings import CLASSIFICATION

REVISION = 2
"""Raise it with a default or a version, and add here what they were."""
Settings = TypeVar("Settings", bound=BaseModel)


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


class _GridFile(GridFile):
    search: _Search | None = None


SECTIONS: dict[type, Any] = {
    TrainingSettings: _Training,
    EvaluationSettings: _Evaluation,
    GridFile: _GridFile,
}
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
UNVERSIONED = methods.Augment, methods.ASCC, attacks.TextAttackRecipe
"""They had only the version of their base class."""


@cache
def as_of(revision: int, cls: type[Settings]) -> type[Settings]:
    """The class of a section or a component, with the defaults that it had."""
    if revision == REVISION:
        return cls
    fields: dict[str, Any] = {}
    for owner in (owner for owner in DEFAULTS if issubclass(cls, owner)):
        for name, default in DEFAULTS[owner].items():
            if cls.model_fields[name].default == owner.model_fields[name].default:
                fields[name] = cls.model_fields[name].annotation, default
    if not fields:
        return SECTIONS.get(cls, cls)
    old: Any = create_model(cls.__name__, __base__=cls, __module__=cls.__module__, **fields)
    if issubclass(cls, Method):
        old.search_space = cls.search_space
    return old


def versions_of(revision: int, cls: type) -> list[Any]:
    """Every version up the line, so that a fix to FreeLB also retrains what derives from it."""
    left_out = () if revision == REVISION else UNVERSIONED
    versions = [vars(c)["version"] for c in cls.mro() if "version" in vars(c) and c not in left_out]
    if revision > 1 and issubclass(cls, Attack) and redeclares_settings(cls):
        versions.append("common settings")  # they used to have no effect
    return versions
