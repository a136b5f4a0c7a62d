"""The units of work and their keys. A unit holds all that a worker on another node needs."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from evaluators.models.architectures import SEE_PADDING, pads_left, quantisation_of
from evaluators.models.layouts import layout_of
from evaluators.protocols import Gives
from orchestrator.common.keys import key_of
from orchestrator.data.tables import fold
from orchestrator.grid.components import Component
from orchestrator.models.local_files import LocalFile
from orchestrator.models.pretrained import Pretrained
from orchestrator.sources.base import ModelSource, Server
from orchestrator.store.store import TrainedCell
from trainers import TrainingSettings
from trainers.loop import LOOP_VERSION

LOADER_VERSION = 2
"""Of how chat templates, adapters and pad tokens are read, for the models that have them."""


@dataclass(frozen=True, eq=False)
class SourcedModel:
    entry: ModelSource
    inputs: dict[str, Pretrained | LocalFile]
    gives: Gives = "scores"
    config: dict[str, Any] = field(default_factory=dict)
    secret: str | None = field(default=None, repr=False)
    witness: dict[str, Any] = field(default_factory=dict)
    """For a function, the sample of its answers under which its results are stored."""
    version: int | None = None
    """That of its source, unless a recorded study had another."""

    @property
    def revision(self) -> str | None:
        """Of the Hub model that it rests on."""
        return getattr(next(iter(self.inputs.values()), None), "revision", None)

    @property
    def source(self) -> str:
        return self.entry.name

    @cached_property
    def identity(self) -> str:
        if self.witness:
            return key_of(declared=self.declared, witness=self.witness["id"])
        return self.declared

    @cached_property
    def declared(self) -> str:
        """A key of its entry and its files."""
        return key_of(
            kind=self.entry.key,
            version=self.version or self.entry.version,
            settings=self.entry,
            more=self.entry.identity(),
            inputs={name: found.identity for name, found in self.inputs.items()},
        )


Model = Pretrained | SourcedModel


def parts_of(model: Model | LocalFile) -> list[Pretrained | LocalFile]:
    """The folders and files that it is loaded from."""
    if isinstance(model, SourcedModel):
        return [part for found in model.inputs.values() for part in parts_of(found)]
    return [model, *([model.base] if isinstance(model, Pretrained) and model.base else [])]


@dataclass(frozen=True)
class Resource:
    """A word list, a tagger or a model that an attack, a perturbation or a defence leans on."""

    name: str
    """As the grid gives it."""
    identity: str
    source: str | Pretrained | LocalFile
    content: str | None = None
    """For a download, a key of what the planning machine's copy holds."""


UsedResources = tuple[tuple[str, Resource], ...]


def identities(resources: UsedResources) -> dict[str, str]:
    return {kind: resource.identity for kind, resource in resources}


@dataclass(frozen=True)
class ComponentRef:
    """A task, a defence, or a tool that is lent to a method, with its resources."""

    key: str
    component: Component | None = field(compare=False)
    """None for a list of synonyms, which is all resources."""
    resources: UsedResources = field(compare=False)

    @classmethod
    def of(cls, component: Component | None, resources: UsedResources) -> "ComponentRef":
        identity = dict(component.identity) if component else {"settings": {}}
        # A file is keyed by its content, so its path is left out.
        paths = getattr(component and component.instance, "paths", ())
        identity["settings"] = {k: v for k, v in identity["settings"].items() if k not in paths}
        return cls(
            key_of(component=identity, resources=identities(resources)), component, resources
        )

    @property
    def name(self) -> str:
        return self.component.name if self.component else "synonyms"

    @property
    def instance(self) -> Any:
        assert self.component is not None
        return self.component.instance


CLASSES = ComponentRef.of(Component("task", "classification", {}), ())
"""The task that keys leave out."""


@dataclass(frozen=True, eq=False)
class Training:
    method: Component
    settings: TrainingSettings
    """With the precision resolved."""
    model: Pretrained
    labels: tuple[str, ...]
    """The dataset's class for each output of the model."""
    train_rows: str
    validation_rows: str
    seed: int
    task: ComponentRef = CLASSES
    segments: str | None = None
    """The key of the records that cut the targets, where a model does that."""
    workers: int = 1
    """In the key, since each worker draws its own dropout."""
    tools: dict[str, ComponentRef] = field(default_factory=dict)
    loader_version: int | None = LOADER_VERSION

    @cached_property
    def key(self) -> str:
        generation = {"segments": self.segments} | _task_key(self)
        bf16_version = self.method.instance.bf16_version if self.settings.precision == "bf16" else 1
        return key_of(
            unit="training",
            version=LOOP_VERSION,
            method=self.method.identity,
            settings=self.settings,
            model=self.model.identity,
            labels=self.labels,
            train=self.train_rows,
            validation=self.validation_rows,
            seed=self.seed,
            **({} if self.task == CLASSES else generation),
            **({"padding": "left"} if pads_left(self.model.config.get("model_type")) else {}),
            **({} if self.workers == 1 else {"workers": self.workers}),
            **({} if bf16_version == 1 else {"bf16_version": bf16_version}),
            **(
                {"tools": {name: tool.key for name, tool in self.tools.items()}}
                if self.tools
                else {}
            ),
        )


class ThresholdRef(NamedTuple):
    label: str
    at: float | None
    false_alarms: float | None = None
    rows: str = ""
    """The digest of the validation split that it is chosen on."""


@dataclass(frozen=True)
class ModelRef:
    """A set of weights to evaluate: one checkpoint of a cell, or a model as it is."""

    model: Model
    labels: tuple[str, ...]
    max_length: int
    checkpoint: str | None = None
    """Its folder in the store."""
    weights: str | None = None
    task: ComponentRef = CLASSES
    instruction: str | None = None
    bf16: bool = False
    """A classifier is always scored in float32; a large summariser would not fit in it."""
    defences: tuple[ComponentRef, ...] = ()
    """What it predicts through, innermost first."""
    loader_version: int | None = LOADER_VERSION
    threshold: ThresholdRef | None = None

    @property
    def gives(self) -> Gives:
        """What an attack can have of it. A wrapper may turn out to give only labels."""
        gives = self.model.gives if isinstance(self.model, SourcedModel) else "gradients"
        for defence in self.defences:
            gives = "labels" if gives == "labels" else defence.instance.gives
        return gives

    @property
    def source(self) -> ModelSource | None:
        return self.model.entry if isinstance(self.model, SourcedModel) else None

    @property
    def server(self) -> Server | None:
        return self.source.server if self.source else None

    @property
    def no_answer(self) -> int | None:
        """The output that says that there was no answer, if it has one."""
        return len(self.labels) - 1 if self.source and self.source.no_answer else None

    @property
    def undefended(self) -> "ModelRef":
        return replace(self, defences=())

    def output_of(self, label: str) -> int:
        """The index of a row's class among the model's outputs."""
        return self._outputs[fold(label)]

    @cached_property
    def _outputs(self) -> dict[str, int]:
        return {fold(label): index for index, label in enumerate(self.labels)}

    def at_checkpoints(self, trained: TrainedCell) -> list["ModelRef"]:
        return [
            replace(self, checkpoint=f"{trained.folder}/{name}", weights=weights)
            for name, weights in trained.checkpoints.items()
        ]

    @property
    def _is_foreign(self) -> bool:
        """Whether it is scored as others saved it, with adapters or a decoder's head."""
        if self.weights or not isinstance(self.model, Pretrained):
            return False
        config = self.model.config
        may_decode = "eos_token_id" in config and not layout_of(config)
        return bool(
            self.model.base or quantisation_of(config) or (may_decode and self.task == CLASSES)
        )

    @cached_property
    def key(self) -> str:
        generation = {"instruction": self.instruction, "bf16": self.bf16} | _task_key(self)
        kind = self.model.config.get("model_type") if self.source is None else None
        is_corrected = self.task == CLASSES and (kind in SEE_PADDING or pads_left(kind))
        return key_of(
            **({"padding": "corrected"} if is_corrected else {}),
            **({"loader": self.loader_version} if self.loader_version and self._is_foreign else {}),
            **({"threshold": list(self.threshold)} if self.threshold else {}),
            unit="target",
            model=self.model.identity,
            weights=self.weights,
            labels=self.labels,
            max_length=self.max_length,
            **({"defences": [defence.key for defence in self.defences]} if self.defences else {}),
            **({} if self.task == CLASSES else generation),
        )


def _task_key(unit: Training | ModelRef) -> dict[str, Any]:
    task, model = unit.task, unit.model
    is_plugin = task.component and task.component.plugin
    # Only a decoder-only model gets a chat template.
    may_chat = isinstance(model, Pretrained) and not model.config.get("is_encoder_decoder")
    template = {"template": unit.loader_version} if may_chat and unit.loader_version else {}
    return {"task": task.key if is_plugin else task.name} | template


NO_MODEL = ModelRef(Pretrained("", None, "", {}), (), 0)
"""The target of work on a dataset alone, which all cells share."""
