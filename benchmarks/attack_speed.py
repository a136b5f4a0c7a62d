"""The paper's three attacks against stock TextAttack, with the same resources, victim and seeds."""

import argparse
from collections.abc import Sequence
from functools import partial

from benchmarks import stock
from benchmarks.common import preset_sample, set_up, show, timed
from evaluators import ATTACKS, Attack, Attacker, Example, Record, Resources
from evaluators.models.victim import Victim
from trainers import Classifier

VICTIM = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PAPER_ATTACKS = ("textfooler", "textbugger", "bert_attack")
WARM_UP = [Example("warm-up", "a fine film", 1)]


def run_ours(
    classifier: Classifier,
    resources: Resources,
    attacks: Sequence[Attack],
    examples: Sequence[Example],
) -> tuple[list[Record], float, float]:
    """From empty caches: records by attack, seconds, and the share outside forward passes."""
    attacker, victim = Attacker(resources), Victim(classifier)
    for attack in attacks:
        attacker.attack(victim, attack, WARM_UP)

    def in_models() -> float:
        return victim.model.seconds + sum(attacker.toolkit.forward_seconds.values())

    before = in_models()
    work = [(attack, example) for example in examples for attack in attacks]
    records, seconds = timed(lambda: dict(attacker.attack_all(victim, work)))
    ordered = [records[i] for a in range(len(attacks)) for i in range(a, len(work), len(attacks))]
    return ordered, seconds, 1 - (in_models() - before) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--synonyms", required=True, help="a JSON file, or counter-fitted")
    parser.add_argument("--dataset", default="sst2")
    parser.add_argument("--examples", type=int, default=5)
    parser.add_argument("--query-budget", type=int)
    parser.add_argument("--attacks", nargs="+", default=PAPER_ATTACKS)
    parser.add_argument(
        "--against",
        choices=["stock", "unpadded"],
        default="stock",
        help="stock: each attack alone; unpadded: all together, against a hand-written wrapper",
    )
    options = parser.parse_args()
    set_up()

    resources = Resources(synonyms=options.synonyms, tagger="textblob")
    classifier = Classifier.load(VICTIM, max_length=512)  # where TextAttack's wrapper truncates
    examples = preset_sample(options.dataset, "test")
    if "bert_attack" in options.attacks:
        examples = stock.with_short_words(examples, classifier.tokenizer)
    examples = examples[: options.examples]
    alone = options.against == "stock"
    wrap = stock.padded_wrapper if alone else stock.UnpaddedWrapper
    wrapper, budget = wrap(classifier.model, classifier.tokenizer), options.query_budget

    rows = []
    for names in [[name] for name in options.attacks] if alone else [options.attacks]:
        theirs: list[stock.Ending] = []
        their_seconds = 0.0
        for name in names:
            reference = stock.StockAttack(name, wrapper, resources, query_budget=budget)
            endings, seconds = timed(partial(reference, examples))
            theirs, their_seconds = theirs + endings, their_seconds + seconds
        attacks = [ATTACKS[name](query_budget=budget) for name in names]
        ours, seconds, outside = run_ours(classifier, resources, attacks, examples)
        same = sum(stock.Ending.of(a) == b for a, b in zip(ours, theirs, strict=True))
        rows.append(
            [
                " + ".join(names),
                str(sum(ending.queries for ending in theirs)),
                f"{their_seconds:.1f}",
                f"{seconds:.2f}",
                f"{their_seconds / seconds:.1f}×",
                f"{outside:.1%}",
                f"{same}/{len(ours)}",
            ]
        )
    header = [
        "attack",
        "queries",
        f"{options.against} s",
        "ours s",
        "faster",
        "outside models",
        "same",
    ]
    show(f"{len(examples)} examples of {options.dataset}", header, rows)


if __name__ == "__main__":
    main()
