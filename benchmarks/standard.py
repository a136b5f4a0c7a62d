"""The standard attacks' exact search: its time outside the model, and beside TextAttack's classes.

The rival lists the same set through a TextAttack transformation and goal function, with a wrapper
that pads no further than each batch needs, and stops at the first text that fools the model.
"""

import argparse
import tracemalloc
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from benchmarks.common import preset_sample, set_up, show, timed
from benchmarks.small_victims import small_victim
from benchmarks.stock import UnpaddedWrapper
from evaluators import Attacker, Example, Resources, Victim
from evaluators.attacks import AnySynonym, AnyTypo, AnyUnicode
from evaluators.attacks.edits import Edit, word_spans
from evaluators.attacks.standard import ProductAttack


def survives_textattack(wrapper: Any, example: Example, edits: Sequence[Edit], depth: int) -> bool:
    from textattack.goal_functions import UntargetedClassification
    from textattack.shared import AttackedText

    original, goal = AttackedText(example.text), UntargetedClassification(wrapper)
    if goal.init_attack_example(original, example.label)[0].output != example.label:
        return False
    spans = word_spans(example.text, original.words)
    options = [
        [
            str(example.text)[start : e.start] + e.text + str(example.text)[e.end : end]
            for e in edits
            if start <= e.start and e.end <= end
        ]
        for _, start, end in spans
    ]

    def texts(text: Any, before: int, left: int) -> Any:
        # From the right, since an edit that adds words moves the later ones.
        for index in range(before):
            for option in options[index]:
                edited = text.replace_word_at_index(index, option)
                yield from texts(edited, index, left - 1) if left > 1 else [edited]

    for count in range(1, depth + 1):
        listed = texts(original, len(options), count)
        while batch := list(islice(listed, 128)):
            if any(result.output != example.label for result in goal.get_results(batch)[0]):
                return False
    return True


def row(
    attacker: Attacker, model: Any, attack: ProductAttack, examples: list[Example]
) -> list[str]:
    victim = Victim(model)
    attacker.attack(Victim(model), attack, examples[:2])
    records, seconds = timed(lambda: attacker.attack(victim, attack, examples))
    assert victim._row_model is not None
    inside = victim._row_model.seconds + victim.model.seconds
    queries, proven = (sum(record[name] for record in records) for name in ("queries", "proven"))
    wrapper = UnpaddedWrapper(model.model, model.tokenizer, model.max_length)
    sets = [attack.texts_of(example.text, attacker) for example in examples]
    survivors, rival = timed(
        lambda: sum(
            survives_textattack(wrapper, example, texts.edits, texts.depth)
            for example, texts in zip(examples, sets, strict=True)
        )
    )
    return [
        *(f"{attack.name}, {attack.max_edits}", f"{queries:,}", f"{proven}", f"{survivors}"),
        *(f"{queries / (seconds - inside):,.0f}", f"{inside / seconds:.0%}", f"{seconds:.1f}"),
        f"{rival / seconds:.1f}×",
    ]


class Fifty(ProductAttack):
    name = "fifty"

    def options(self, words: list[str], owner: Any) -> list[list[str]]:
        return [[word + "s" * n for n in range(1, 51)] for word in words]


def peak_megabytes(model: Any, budget: int) -> str:
    """Of Python and NumPy, on a model that nothing fools."""
    model.model.classifier.bias.data[0] += 100
    example = Example("a", "one fine film with a plot that holds up well", 0)
    tracemalloc.start()
    Attacker().attack(model, Fifty(max_edits=3, query_budget=budget), [example])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 2**20:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--synonyms", default="wordnet", help="a JSON file, or a source's name")
    parser.add_argument("--dataset", default="movie_reviews")
    parser.add_argument("--examples", type=int, default=100)
    parser.add_argument("--trained", type=Path, default=Path("runs/worst-case-models"))
    options = parser.parse_args()
    set_up()

    attacker = Attacker(Resources(synonyms=options.synonyms, tagger="textblob"))
    folder = options.trained / options.dataset / "bert-tiny"
    model = small_victim("bert-tiny", preset_sample(options.dataset, "train"), folder)
    examples = preset_sample(options.dataset, "test", options.examples)
    attacks = AnyTypo(), AnyUnicode(), AnySynonym(), AnySynonym(max_edits=3, query_budget=10**6)
    header = ["attack, edits", "queries", "proven", "rival's", "a second outside", "model"]
    rows = [row(attacker, model, attack, examples) for attack in attacks]
    show(f"{len(examples)} examples", [*header, "seconds", "speed"], rows)
    peaks = [[f"{budget:,}", peak_megabytes(model, budget)] for budget in (20_000, 200_000)]
    show("Fifty options a word and three edits", ["queries", "peak MB"], peaks)


if __name__ == "__main__":
    main()
