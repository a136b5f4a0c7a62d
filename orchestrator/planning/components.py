"""What a cell leans on: its task, its method's tools, its defences, and their resources."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from huggingface_hub.constants import HF_HUB_CACHE
from pydantic import ValidationError

from evaluators import Resources
from evaluators.attacks import ResourceError
from evaluators.attacks.downloads import downloads_for
from evaluators.attacks.resources import COUNTER_FITTED, WORDNET
from evaluators.metrics.bertscore import was_misread
from evaluators.models.masked_lm import WORD_PIECE_STYLES
from evaluators.models.sentence_encoder import USE
from evaluators.protocols import ANSWERS
from evaluators.scorers import ExactMatch
from orchestrator.common.errors import InputError, suggest
from orchestrator.common.keys import key_of
from orchestrator.data.dataset import Dataset
from orchestrator.evaluations.computation import Computation
from orchestrator.grid.cells import Cell
from orchestrator.grid.components import Catalogue, Component, Kind
from orchestrator.grid.schema import ModelEntry
from orchestrator.models.pretrained import Pretrained
from orchestrator.models.units import ComponentRef, Resource
from orchestrator.planning.inputs import Inputs
from orchestrator.tasks import MultipleChoice, default_task
from trainers import Tool

MODELS = ("encoder", "masked_lm", "paraphraser", "bertscore_model", "segmenter", "judge")
MAY_BE_PICKLED = ("paraphraser", "bertscore_model", "judge")
T5_FAMILY = ("t5", "mt5", "umt5")


def find_resource(kind: str, name: str, inputs: Inputs, allow_pickle: bool = False) -> Resource:
    if kind == "synonyms" and name not in (COUNTER_FITTED, WORDNET):
        file = inputs.synonyms(name)
        return Resource(name, file.identity, file)
    if kind not in MODELS or (kind, name) == ("encoder", USE):
        return inputs.download(kind, name)
    model = inputs.model(
        ModelEntry(path=name, allow_pickle=allow_pickle and kind in MAY_BE_PICKLED)
    )
    _check_model(kind, name, model)
    if kind == "bertscore_model" and _was_misread(model):
        return Resource(name, key_of(model=model.identity, reading=2), model)
    return Resource(name, model.identity, model)


def _was_misread(model: Pretrained) -> bool:
    """Whether release 0.1 stored wrong BERTScores for it, which must not be found again."""
    folder = f"{HF_HUB_CACHE}/{model.source}" if model.revision else model.source
    return was_misread(folder, model.config.get("model_type", ""))


def _check_model(kind: str, name: str, model: Pretrained) -> None:
    family = model.config.get("model_type")
    heads = model.config.get("architectures") or ["ForMaskedLM"]
    fills_masks = any(head.endswith(("ForMaskedLM", "ForPreTraining")) for head in heads)
    if kind == "masked_lm" and (family not in WORD_PIECE_STYLES or not fills_masks):
        raise InputError(
            f"{name} is no masked language model of the types {', '.join(WORD_PIECE_STYLES)}. "
            f"Leave `masked_lm` out to get {Resources.masked_lm}."
        )
    if kind == "paraphraser" and not model.config.get("is_encoder_decoder"):
        raise InputError(f"{name} is no encoder-decoder. Try google/flan-t5-base.")
    if kind == "segmenter" and family not in T5_FAMILY:
        raise InputError(f"the segmenter {name} is no T5 model. Try google/flan-t5-base.")
    if model.base:
        raise InputError(f"{name} is an adapter. Merge it into its model first.")


def check_downloads(users: Iterable[Computation | ComponentRef], fetch: bool) -> list[str]:
    """The word lists and taggers that this machine lacks. `fetch` gets them and the models."""
    missing: dict[str, None] = {}
    for user in users:
        try:
            for download in downloads_for({kind: r.name for kind, r in user.resources}):
                if fetch:
                    download.ensure()
                elif not download.check():
                    missing[download.description] = None
        except ResourceError as error:
            raise InputError(f"{user.name} cannot run. {error}") from None
        for _, resource in user.resources if fetch else ():
            if isinstance(resource.source, Pretrained):
                resource.source.folder()
    return list(missing)


class ComponentPlanner:
    def __init__(self, catalogue: Catalogue, inputs: Inputs) -> None:
        self._catalogue, self._inputs = catalogue, inputs

    def task(self, cell: Cell, dataset: Dataset) -> tuple[ComponentRef, ComponentRef | None]:
        """The task, and the scorer of one that writes."""
        entry, name = cell.dataset.value, cell.dataset.display
        for other in (*cell.scoring.transfers, *cell.scoring.test_sets):
            for key in ("task", "score"):
                if getattr(other.value, key) not in (None, getattr(entry, key)):
                    raise InputError(
                        f"{other.display} is scored as {name} is. Give both one `{key}`."
                    )
        usual = MultipleChoice.name if dataset.has_choices else default_task(dataset.output)
        task = self._component(name, "task", entry.task or usual)
        if isinstance(task.instance, MultipleChoice) != dataset.has_choices:
            raise InputError(f"`choices` and the task {MultipleChoice.name} go only together.")
        if (output := task.instance.output) != dataset.output:
            raise InputError(
                f"the task {task.name} needs a `{output}`, and {name} has a `{dataset.output}`. "
                f"Name that column with `{output}` in its entry."
            )
        if not task.instance.writes:
            if entry.score:
                raise InputError(f"`score` is for a `target`, and {name} has classes. Take it out.")
            return ComponentRef.of(task, ()), None
        # A column of answers that was found by its name.
        is_question = dataset.fields.get(ANSWERS) and entry.target is entry.target_lists is None
        usual = ExactMatch.name if is_question else task.instance.scorer
        scorer = self._component(name, "scorer", entry.score or usual)
        return ComponentRef.of(task, ()), ComponentRef.of(scorer, ())

    def tools(self, cell: Cell) -> dict[str, ComponentRef]:
        requests = cell.method.value.instance.tools()
        return {name: self._tool(cell, tool) for name, tool in requests.items()}

    def defences(self, cell: Cell) -> tuple[ComponentRef, ...]:
        """Innermost first: the method's own, then the grid's. The same name twice is one defence,
        which is how a grid changes the settings of the method's own."""
        defences = [cell.defence] if cell.defence else []
        if entry := cell.method.value.instance.defence():
            brought = self._component(cell.method.display, "defence", entry)
            if cell.defence and cell.defence.name == brought.name:
                defences = [replace(brought, settings=brought.settings | cell.defence.settings)]
            else:
                defences.insert(0, brought)
        return tuple(self._defence(cell, defence) for defence in defences)

    def _defence(self, cell: Cell, component: Component) -> ComponentRef:
        defence = component.instance
        files = {name: self._inputs.file(path) for name, path in defence.files().items()}
        resources = self._with_resources(cell, None, dict.fromkeys(defence.uses, "3.0")).resources
        resources += tuple((n, Resource(f.source, f.identity, f)) for n, f in files.items())
        return ComponentRef.of(component, resources)

    def _tool(self, cell: Cell, tool: Tool) -> ComponentRef:
        settings = cell.scoring.settings
        if tool.kind == "synonyms":
            source = str(tool.entry or settings.synonyms)
            ranker = {"encoder": settings.encoder} if source == WORDNET else {}
            return self._with_resources(cell, None, {"synonyms": source} | ranker)
        component = self._component(cell.method.display, tool.kind, tool.entry)
        if tool.kind == "attack":
            named = Resources(
                settings.synonyms, settings.tagger, settings.encoder, settings.masked_lm
            )
            return self._with_resources(cell, component, named.used_by(component.instance))
        used = {kind: getattr(settings, kind, "3.0") for kind in sorted(component.instance.uses)}
        return self._with_resources(cell, component, used)

    def _with_resources(
        self, cell: Cell, component: Component | None, used: Mapping[str, str]
    ) -> ComponentRef:
        allow_pickle = cell.scoring.settings.allow_pickle
        resources = ((k, find_resource(k, n, self._inputs, allow_pickle)) for k, n in used.items())
        return ComponentRef.of(component, tuple(resources))

    def _component(self, asker: str, kind: Kind, entry: Any) -> Component:
        settings = dict(entry) if isinstance(entry, Mapping) else {"name": entry}
        name, known = settings.pop("name", None), self._catalogue.classes[kind]
        asks = f"{asker} asks for the {kind} {name!r}"
        if name not in known:
            raise InputError(f"{asks}, which is unknown. {suggest(name, known)}")
        try:
            known[name].model_validate(settings)
        except ValidationError as error:
            fault = error.errors()[0]
            where = ".".join(map(str, fault["loc"])) or "settings"
            raise InputError(f"{asks}, with wrong {where}: {fault['msg']}.") from None
        return self._catalogue.component(kind, name, settings)
