"""The models that a worker holds, and the tools that it lends to a method."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from cachetools import LRUCache
from safetensors.torch import load as load_tensors

from evaluators import Attacker, Example, Perturber, Record, Resources, synonym_lookup
from evaluators.models.architectures import WHOLE
from evaluators.models.loading import base_of
from evaluators.models.threshold import Threshold
from evaluators.models.victim import Victim
from evaluators.protocols import LETTERS
from orchestrator.common.errors import InputError
from orchestrator.common.machine import free_memory
from orchestrator.models.pretrained import Pretrained
from orchestrator.models.replies import StoredReplies, store_gives
from orchestrator.models.shipping import Locator
from orchestrator.models.units import ComponentRef, ModelRef, SourcedModel
from orchestrator.sources.base import Loading
from orchestrator.store.datasets import stored_rows
from orchestrator.store.store import Store
from orchestrator.tasks import MultipleChoice
from trainers import Decoding, Posterior, Summariser
from trainers.loop import INITIAL_FILE

HELD_BYTES = 2**29


class LoadedTargets:
    """Many small models, or one large one.

    Always from the saved files, so that what is scored is what was stored.
    """

    def __init__(self, store: Store, device: str, pulse: Callable[[], None] = lambda: None) -> None:
        self._store, self._device, self._pulse = store, device, pulse
        self._replies: dict[str, StoredReplies] = {}
        self._failures: dict[str, Exception] = {}
        self._held: LRUCache[Any, tuple[Any, int]] = LRUCache(HELD_BYTES, lambda entry: entry[1])
        self.resources = Locator(store)
        """For the word lists and models that evaluations lean on."""
        self._locators: dict[str, Locator] = defaultdict(partial(Locator, store))

    def victim(self, target: ModelRef) -> Victim:
        """Behind its defences; `target.undefended` gives the bare model."""
        return self._hold(target, False, partial(self._defended, target))

    def summariser(self, target: ModelRef, decoding: Decoding) -> Summariser:
        return self._hold(target, False, lambda loaded: loaded).with_decoding(decoding)

    def noisy(self, target: ModelRef) -> tuple[Any, Posterior]:
        """A predictor, and the means to put noise on its weights."""
        return self._hold(
            target, True, lambda own: (own, Posterior(own.model, self._prior(target, own)))
        )

    def check_inputs(self, target: ModelRef) -> None:
        """Raise if its results must not be stored: its server has failed, or a local file has
        changed under it or under a resource in use. A server's replies are stored in any case."""
        for replies in self._replies.values():
            replies.end_turn()
        self._raise_failure(target)
        self._locators[target.key].check()
        self.resources.check()

    def _raise_failure(self, target: ModelRef) -> None:
        if failure := self._failures.get(target.model.identity):
            raise InputError(str(failure)) from None

    def _defended(self, target: ModelRef, classifier: Any) -> Victim:
        for defence in target.defences:
            paths = self._locators[target.key].paths(defence.resources)
            classifier = Victim.defended(classifier, defence.instance.model_copy(update=paths))
        victim = Victim.of(classifier)
        if not (given := target.threshold):
            return victim
        label = target.output_of(given.label)
        if given.false_alarms is None:
            return victim.at_threshold(Threshold.at(label, given.at or 0))
        rows = stored_rows(self._store, given.rows, stratified=True).rows
        others = victim.logits([row.text for row in rows if row.label != given.label]).numpy()
        return victim.at_threshold(Threshold.for_false_alarms(label, others, given.false_alarms))

    def _hold(self, target: ModelRef, for_noise: bool, usable: Callable[[Any], Any]) -> Any:
        self._raise_failure(target)
        key = target.key, for_noise
        if key not in self._held:
            if self._held.currsize > HELD_BYTES / 2:  # make room before loading, not after
                self._held.clear()
                free_memory()
            loaded = self._load(target, for_noise)
            size = HELD_BYTES // 4  # a guess, for a model that does not show its weights
            if isinstance(module := getattr(loaded, "model", None), torch.nn.Module):
                size = sum(parameter.nbytes for parameter in module.parameters())
            self._held[key] = usable(loaded), min(size, HELD_BYTES)
        return self._held[key][0]

    def _load(self, target: ModelRef, for_noise: bool) -> Any:
        model, locate = target.model, self._locators[target.key].path
        if isinstance(model, SourcedModel):
            return self._load_source(model, target)
        options: dict[str, Any] = {"max_length": target.max_length, "device": self._device}
        options |= model.trust
        with tempfile.TemporaryDirectory() as scratch:
            if target.checkpoint:
                path = self._store.files.as_local(target.checkpoint, Path(scratch))
            else:
                path = locate(model)
            if base_of(path) is not None:
                options["base"] = locate(model.base or model)
            return target.task.instance.predictor(path, target, for_noise, **options)

    def _load_source(self, model: SourcedModel, target: ModelRef) -> Any:
        replies, locate = None, self._locators[target.key].path
        if server := model.entry.server:
            store_gives(self._store, model.identity, model.gives)
            if server.replies not in self._replies:
                self._replies[server.replies] = StoredReplies(
                    self._store, server.replies, self._pulse
                )
            replies = self._replies[server.replies]
        chooses = isinstance(target.task.instance, MultipleChoice)
        loading = Loading(
            {name: locate(part) for name, part in model.inputs.items()},
            model.gives,
            None if target.max_length == WHOLE else target.max_length,
            self._device,
            self._pulse,
            model.secret,
            replies,
            partial(self._failures.__setitem__, model.identity),
            model.witness.get("is_random", False),
            (lambda: None) if replies is None else replies.take_turn,
            [name for name in target.labels if name in LETTERS and chooses],
        )
        return model.entry.load(loading)

    def _prior(self, target: ModelRef, loaded: Any) -> dict[str, Any]:
        folder = str(target.checkpoint).rpartition("/")[0]
        saved = load_tensors(self._store.files.read(f"{folder}/{INITIAL_FILE}"))
        if hasattr(loaded.model, "peft_config"):
            return saved
        assert isinstance(target.model, Pretrained)
        base, trust = self._locators[target.key].path(target.model), target.model.trust
        start = target.task.instance.untrained(base, target.labels, loaded, **trust)
        return {name: value.detach() for name, value in start.named_parameters()} | saved


def load_tool(tool: ComponentRef, locator: Locator, device: str) -> Callable[..., Any]:
    paths = locator.paths(tool.resources)
    if tool.component is None:
        return synonym_lookup(Resources(**paths), device)
    instance = tool.component.instance
    if tool.component.kind == "perturbation":
        perturber = Perturber(**paths, device=device)
        perturber.load(instance)
        return partial(perturber.perturb, instance)
    attacker = Attacker(Resources(**paths), device)

    def attack(classifier: Any, examples: Sequence[Any]) -> list[Record]:
        return attacker.attack(classifier, instance, [Example(*example) for example in examples])

    return attack
