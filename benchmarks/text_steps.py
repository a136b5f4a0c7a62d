"""The steps of the methods that edit text, against a plain step, in CPU seconds."""

import argparse
from functools import partial
from statistics import median
from typing import Any

from benchmarks.common import TINY_BERT, cpu_seconds, preset_sample, set_up, show
from evaluators import ATTACKS, PERTURBATIONS, Attacker, Perturber, Resources, synonym_lookup
from trainers import ClassificationTask, Example, Method, Tool, TrainingSettings, methods
from trainers.stepper import Stepper

# With the method's count of passes, in plain steps: a third for a forward pass alone, and two
# thirds for a pass without the parameters' gradients.
METHODS: list[tuple[str, Method, float]] = [
    ("augment, one typo copy", methods.Augment(worst_of=1), 2),
    ("augment, worst of 4 typo copies", methods.Augment(), 3.3),
    ("augment, worst of 4 synonym copies", methods.Augment(edits="synonyms"), 3.3),
    ("ascc", methods.ASCC(), 5.7),
    ("adversarial_training, without its attack", methods.AdversarialTraining(clean_epochs=0), 1.2),
]


def load(tool: Tool, resources: Resources) -> Any:
    if tool.kind == "synonyms":
        return synonym_lookup(resources)
    assert isinstance(tool.entry, dict)
    settings = dict(tool.entry)
    name = settings.pop("name")
    if tool.kind == "perturbation":
        return partial(Perturber().perturb, PERTURBATIONS[name](**settings))
    attacker, attack = Attacker(resources), ATTACKS[name](**settings)
    return lambda classifier, examples: attacker.attack(classifier, attack, examples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--synonyms", required=True, help="as evaluation.synonyms")
    parser.add_argument("--model", default=TINY_BERT)
    parser.add_argument("--steps", type=int, default=15)
    options = parser.parse_args()
    set_up()
    resources = Resources(synonyms=options.synonyms, tagger="textblob")
    settings = TrainingSettings(batch_size=32, learning_rate=3e-4, precision="fp32")
    sample = preset_sample("sst2", "train", settings.batch_size * (options.steps + 1))
    examples = [Example(e.text, e.label) for e in sample]

    def stepper(method: Method) -> Stepper:
        task = ClassificationTask.load(options.model, ("negative", "positive"), settings)
        tools = {name: load(tool, resources) for name, tool in method.tools().items()}
        return Stepper(task, method, settings, examples, tools=tools)

    plain, rows = stepper(methods.FineTune()), []
    batches = list(plain.epoch(1))
    for name, method, passes in METHODS:
        other = stepper(method)
        other.epoch(1)
        times = [[cpu_seconds(partial(s.step, rows)) for s in (other, plain)] for rows in batches]
        rows.append([name, f"{median(a / b for a, b in times[1:]):.2f}", f"{passes:g}"])
        if isinstance(method, methods.AdversarialTraining):
            epochs = cpu_seconds(partial(other.epoch, 2)) / sum(b for _, b in times)
            rows.append(["its attack, against a plain epoch", f"{epochs:.2f}", ""])
    show(f"{options.model}: median step", ["method", "÷ plain step", "passes"], rows)


if __name__ == "__main__":
    main()
