"""From a cell's `evaluation` section to its evaluations on one split of one dataset."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from evaluators import Resources
from orchestrator.common.keys import changed_settings
from orchestrator.evaluations.attacks import AllAttacks, AttackEvaluation
from orchestrator.evaluations.attention import AttentionShift
from orchestrator.evaluations.audit import AttackedAgain
from orchestrator.evaluations.base import Evaluation, Sampled, SplitRef
from orchestrator.evaluations.clean import CleanEvaluation, Summarised
from orchestrator.evaluations.perturbed import (
    Consistency,
    PerturbedClasses,
    PerturbedSummaries,
    PerturbedTexts,
)
from orchestrator.grid.cells import Scoring
from orchestrator.grid.checker import Checker, locate
from orchestrator.grid.components import Component
from orchestrator.grid.entries import Entry
from orchestrator.grid.schema import EvaluationSettings
from orchestrator.models.units import Named, Resource
from orchestrator.planning.inputs import Inputs
from orchestrator.planning.resources import bertscore_layer, find_resource
from trainers.settings import SUMMARISATION

BERTSCORE_SETTINGS = ("bertscore_model", "bertscore_layer", "bertscore_rescale")


class EvaluationPlanner:
    """What does not depend on the cell. Faults are reported to the checker."""

    def __init__(self, scoring: Scoring, part: SplitRef, checker: Checker, inputs: Inputs) -> None:
        assert part.source is not None
        self.scoring, self.part, self.dataset = scoring, part, part.source
        self._settings, self._checker, self._inputs = scoring.settings, checker, inputs
        self.summarises = self.dataset.task == SUMMARISATION
        self.sample = part.rows.sampling_order[: self._settings.examples]

        self.clean: CleanEvaluation | Summarised = CleanEvaluation("clean", {}, part)
        if self.summarises:
            decoding = self._settings.decoding
            self.clean = Summarised("clean", changed_settings(decoding), part, decoding)
        self.attacks = self._attacks()
        self.perturbed = [self._perturbed(entry) for entry in scoring.perturbations]

    @cached_property
    def whole(self) -> list[str]:
        """Classifying is quick enough for every row; generating is not."""
        return self.sample if self.summarises else self.part.rows.sampling_order

    @cached_property
    def all_attacks(self) -> AllAttacks:
        return AllAttacks("all_attacks", {}, self.part, tuple(self.attacks))

    @cached_property
    def evaluations(self) -> list[Sampled]:
        sampled: list[Evaluation] = [*self.attacks, *([self.all_attacks] if self.attacks else [])]
        for evaluation in self.perturbed:
            sampled.append(evaluation)
            if self._settings.attention_shift and isinstance(evaluation, Consistency):
                name, settings = evaluation.name, evaluation.settings
                sampled.append(AttentionShift(name, settings, self.part, evaluation))
        return [Sampled(self.clean, self.whole), *(Sampled(e, self.sample) for e in sampled)]

    @cached_property
    def audit(self) -> Sampled | None:
        if not (self._settings.audit and self.attacks):
            return None
        validation = CleanEvaluation(
            "clean", {}, SplitRef.of(self.part.dataset, self.dataset, "validation")
        )
        again = AttackedAgain("audited", {}, self.part, self.all_attacks, validation)
        return Sampled(again, self.sample)

    def texts(self, entry: Entry[Component]) -> PerturbedTexts:
        perturbation = entry.value.instance
        used = {kind: getattr(self._settings, kind, "3.0") for kind in sorted(perturbation.uses)}
        settings = changed_settings(perturbation) | self._changed(used)
        resources = self._resources(used)
        return PerturbedTexts(entry.display, settings, self.part, entry.value, resources=resources)

    def outputs_on(self, texts: PerturbedTexts) -> PerturbedClasses | PerturbedSummaries:
        if isinstance(self.clean, Summarised):
            return PerturbedSummaries(texts.name, texts.settings, self.part, self.clean, texts)
        return PerturbedClasses(texts.name, texts.settings, self.part, self.clean, texts)

    def report(self, setting: str, message: str) -> None:
        self._checker.report(locate(self.scoring.layers, (setting,)), message)

    def _perturbed(self, entry: Entry[Component]) -> Evaluation:
        outputs = self.outputs_on(self.texts(entry))
        if isinstance(outputs, PerturbedClasses):
            return outputs
        scorer, layer = self._resources({"bertscore_model": self._settings.bertscore_model}), 0
        for _, resource in scorer:
            with self._checker.at(locate(self.scoring.layers, ("bertscore_model",))):
                layer = bertscore_layer(self._settings, resource)
        settings = outputs.settings | self.clean.settings | self._changed(BERTSCORE_SETTINGS)
        rescaled = self._settings.bertscore_rescale
        return Consistency(
            entry.display, settings, self.part, outputs, layer, rescaled, resources=scorer
        )

    def _attacks(self) -> list[AttackEvaluation]:
        entries, settings = self.scoring.attacks, self._settings
        if entries and self.summarises:
            self.report(
                "attacks",
                f"attacks need classes, and {self.part.dataset} has summaries. Set `attacks: []` "
                f"for it under `overrides`.",
            )
            return []
        named = Resources(settings.synonyms, settings.tagger, settings.encoder, settings.masked_lm)
        uses = [named.used_by(entry.value.instance) for entry in entries]
        toolkit = self._resources({kind: name for used in uses for kind, name in used.items()})
        attacks = []
        for entry, used in zip(entries, uses, strict=True):
            if entry.value.instance.field == "text_pair" and not self.dataset.is_pairs:
                self._checker.report(
                    (*entry.location, "field"),
                    f"{self.part.dataset} has single texts, so nothing could change. Set this "
                    f"attack for the datasets of pairs alone, under `overrides`.",
                )
            own = tuple(item for item in toolkit if item[0] in used)
            changed = changed_settings(entry.value.instance) | self._changed(used)
            attacks.append(
                AttackEvaluation(
                    entry.display, changed, self.part, entry.value, toolkit, resources=own
                )
            )
        return attacks

    def _resources(self, used: Mapping[str, str]) -> Named:
        found: list[tuple[str, Resource]] = []
        for kind, name in used.items():
            with self._checker.at(locate(self.scoring.layers, (kind,))):
                resource = find_resource(kind, name, self._inputs, self._settings.allow_pickle)
                found.append((kind, resource))
        return tuple(found)

    def _changed(self, names: Iterable[str]) -> dict[str, Any]:
        fields = EvaluationSettings.model_fields
        values = {name: getattr(self._settings, name) for name in names if name in fields}
        return {name: value for name, value in values.items() if value != fields[name].default}
