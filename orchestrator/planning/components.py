"""A cell's task, the tools that its method borrows, and the defences of its model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from evaluators import Resources
from evaluators.attacks.resources import WORDNET
from orchestrator.common.errors import InputError, suggest
from orchestrator.data.dataset import Dataset
from orchestrator.grid.cells import Cell
from orchestrator.grid.components import Catalogue, Component, Kind
from orchestrator.models.units import ComponentRef, Resource
from orchestrator.planning.inputs import Inputs
from orchestrator.planning.resources import find_resource
from orchestrator.tasks import default_task
from trainers import Tool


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
        task = self._component(name, "task", entry.task or default_task(dataset.output))
        if (output := task.instance.output) != dataset.output:
            raise InputError(
                f"the task {task.name} needs a `{output}`, and {name} has a `{dataset.output}`. "
                f"Name that column with `{output}` in its entry."
            )
        if not task.instance.writes:
            if entry.score:
                raise InputError(f"`score` is for a `target`, and {name} has classes. Take it out.")
            return ComponentRef.of(task, ()), None
        scorer = self._component(name, "scorer", entry.score or task.instance.scorer)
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
