"""A cell's evaluations, with the attacks' resources found and pinned."""

from typing import NamedTuple

from evaluators import Resources
from evaluators.attacks import ResourceError
from evaluators.attacks.downloads import downloads_for
from evaluators.attacks.resources import COUNTER_FITTED, WORDNET, read_synonyms
from evaluators.inference.masked_lm import WORD_PIECE_STYLES
from evaluators.inference.sentence_encoder import USE
from orchestrator.data.dataset import Dataset
from orchestrator.errors import InputError, suggest
from orchestrator.grid.cells import Scoring
from orchestrator.grid.checker import Checker, locate
from orchestrator.hub import Pretrained, find_pretrained
from orchestrator.keys import changed_settings
from orchestrator.pins import Pins
from orchestrator.planning.units import Evaluation, Resource
from trainers.settings import SUMMARISATION


class Sampled(NamedTuple):
    """An evaluation, and the examples of it that this study reports."""

    evaluation: Evaluation
    ids: list[str]


class EvaluationPlanner:
    def __init__(self, checker: Checker, pins: Pins) -> None:
        self._checker, self._pins = checker, pins
        self._resources: dict[tuple[str, str], Resource] = {}
        self._planned: dict[tuple[Scoring, Dataset], list[Sampled]] = {}

    def plan(self, scoring: Scoring, dataset: Dataset, dataset_name: str) -> list[Sampled]:
        if (scoring, dataset) not in self._planned:
            self._planned[scoring, dataset] = self._plan(scoring, dataset, dataset_name)
        return self._planned[scoring, dataset]

    def _plan(self, scoring: Scoring, dataset: Dataset, dataset_name: str) -> list[Sampled]:
        settings, test = scoring.settings, dataset.splits["test"]
        if dataset.task == SUMMARISATION:
            if scoring.attacks:
                self._checker.report(
                    locate(scoring.layers, ("attacks",)),
                    f"attacks need classes, and {dataset_name} has summaries. Set `attacks: []` "
                    f"for it under `overrides`.",
                )
            decoding = settings.decoding
            clean = Evaluation("clean", changed_settings(decoding), test.digest, decoding=decoding)
            return [Sampled(clean, test.sampling_order[: settings.examples])]
        named = Resources(settings.synonyms, settings.tagger, settings.encoder, settings.masked_lm)
        planned = [Sampled(Evaluation("clean", {}, test.digest), test.sampling_order)]
        toolkit = {}
        for entry in scoring.attacks:
            for kind, name in named.used_by(entry.value.instance).items():
                with self._checker.at(locate(scoring.layers, (kind,))):
                    toolkit[kind] = self._resource(kind, name)
        for entry in scoring.attacks:
            attack = entry.value.instance
            if attack.field == "text_pair" and not dataset.is_pairs:
                self._checker.report(
                    (*entry.location, "field"),
                    f"{dataset_name} has single texts, so nothing could change. Set this attack "
                    f"for the datasets of pairs alone, under `overrides`.",
                )
            used = named.used_by(attack)
            own = tuple(item for item in toolkit.items() if item[0] in used)
            changed = changed_settings(attack) | {
                kind: name for kind, name in used.items() if name != getattr(Resources, kind, name)
            }
            evaluation = Evaluation(
                entry.display, changed, test.digest, entry.value, own, tuple(toolkit.items())
            )
            planned.append(Sampled(evaluation, test.sampling_order[: settings.examples]))
        return planned

    def _resource(self, kind: str, name: str) -> Resource:
        if (kind, name) not in self._resources:
            self._resources[kind, name] = self._find(kind, name)
        return self._resources[kind, name]

    def _find(self, kind: str, name: str) -> Resource:
        path = self._checker.document.path(name)
        if kind == "synonyms" and name not in (COUNTER_FITTED, WORDNET):
            if not path.is_file():
                hint = suggest(name, (COUNTER_FITTED, WORDNET))
                raise InputError(f"there is no file {path}, and no such source. {hint}")
            try:
                read_synonyms(path)
            except ResourceError as error:
                raise InputError(str(error)) from None
            return Resource(name, self._pins.file_hash(path), str(path))
        if kind == "masked_lm" or (kind == "encoder" and name != USE):
            model = find_pretrained(name, path, self._pins)
            if kind == "masked_lm":
                _check_masked_lm(name, model)
            return Resource(name, model.identity, model)
        return Resource(name, name, name)


def _check_masked_lm(name: str, model: Pretrained) -> None:
    heads = model.config.get("architectures") or ["ForMaskedLM"]
    has_head = any(head.endswith(("ForMaskedLM", "ForPreTraining")) for head in heads)
    if model.config.get("model_type") not in WORD_PIECE_STYLES or not has_head:
        raise InputError(
            f"{name} is no masked language model of the types {', '.join(WORD_PIECE_STYLES)}. "
            f"Leave `masked_lm` out to get {Resources.masked_lm}."
        )


def missing_downloads(evaluation: Evaluation, fetch: bool) -> list[str]:
    """What this machine lacks for it, apart from Hub models. With `fetch`, gets all of it."""
    try:
        downloads = downloads_for({kind: resource.name for kind, resource in evaluation.resources})
        for download in downloads if fetch else ():
            download.ensure()
        return [download.description for download in downloads if not download.check()]
    except ResourceError as error:
        raise InputError(f"{evaluation.name} cannot run. {error}") from None
