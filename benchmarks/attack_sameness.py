"""Whether outcome, final text and query count equal TextAttack's own, example by example."""

import argparse
from typing import Any

from benchmarks import stock
from benchmarks.common import preset_sample, set_up, show
from evaluators import ATTACKS, Attacker, Resources
from trainers import Classifier


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("victim", help="a trained classifier's folder or Hub id")
    parser.add_argument("--synonyms", required=True, help="a JSON file, or counter-fitted")
    parser.add_argument("--dataset", default="sst2")
    parser.add_argument("--examples", type=int, default=100)
    parser.add_argument("--max-length", type=int, default=128)
    parser.add_argument("--query-budget", type=int)
    parser.add_argument("--attacks", nargs="+", default=list(stock.RECIPES))
    parser.add_argument("--masked-lm-length", type=int, default=512, help="stock pads up to it")
    options = parser.parse_args()
    set_up()

    resources = Resources(synonyms=options.synonyms, tagger="textblob")
    victim = Classifier.load(options.victim, max_length=options.max_length)
    wrapper = stock.UnpaddedWrapper(victim.model, victim.tokenizer, options.max_length)
    attacker, everything = Attacker(resources), preset_sample(options.dataset, "test")
    rows = []
    for name in options.attacks:
        pool = (
            stock.with_short_words(everything, victim.tokenizer)
            if name == "bert_attack"
            else everything
        )
        examples = pool[: options.examples]
        budget: dict[str, Any] = {"query_budget": options.query_budget}
        ours = attacker.attack(victim, ATTACKS[name](**budget), examples)
        theirs = stock.StockAttack(
            name, wrapper, resources, masked_lm_length=options.masked_lm_length, **budget
        )(examples)
        pairs = list(zip(map(stock.Ending.of, ours), theirs, strict=True))
        for example, (own, reference) in zip(examples, pairs, strict=True):
            if own != reference:
                print(f"{name} differs on {example.id}\n  ours:  {own}\n  stock: {reference}")
        equal = [sum(a[part] == b[part] for a, b in pairs) for part in range(3)]
        attacked = sum(ending.outcome != "skipped" for ending in theirs)
        rows.append([name, *map(str, (len(pairs), attacked, *equal))])
    header = ["attack", "examples", "not skipped", "same outcome", "same text", "same queries"]
    show(f"Against TextAttack on {options.dataset}", header, rows)


if __name__ == "__main__":
    main()
