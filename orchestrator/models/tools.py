"""Loading what a method has asked to borrow, in the form that `trainers.tools` describes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from evaluators import Attacker, Example, Perturber, Record, Resources, synonym_lookup
from orchestrator.models.shipping import Locator
from orchestrator.models.units import ComponentRef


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
