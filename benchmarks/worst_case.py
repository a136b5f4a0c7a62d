"""`search: worst_case` against brute force, within TextFooler's edits; accuracy against queries.

At two edits it has its default budget, and must equal brute force. Beyond, each example gets a
tenth of what brute force spends on an average survivor, and it must be within one point.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

from benchmarks.brute_force import brute_force
from benchmarks.common import preset_sample, set_up, show
from benchmarks.small_victims import KINDS, small_victim
from evaluators import Attacker, Example, Record, Resources, Victim
from evaluators.attacks import TextFooler
from evaluators.attacks.base import SURVIVED, UNDECIDED
from trainers import Classifier

BUDGETS = (10, 30, 100, 300, 1000)
NEWS_WORDS = {"train": 15, "test": 12}


def shortened(example: Example, words: int) -> Example:
    return example._replace(text=" ".join(str(example.text).split()[:words]))


def short_sample(dataset: str, count: int, words: Sequence[int]) -> list[Example]:
    """Short sentences, or the start of news items: the set grows with the words' fourth power."""
    examples = preset_sample(dataset, "test")
    if dataset == "ag_news":
        examples = [shortened(example, NEWS_WORDS["test"]) for example in examples]
    else:
        examples = [e for e in examples if words[0] <= len(str(e.text).split()) <= words[1]]
    return examples[:count]


def load(model: str, dataset: str, folder: Path) -> Victim:
    if model not in KINDS:
        return Victim(Classifier.load(model, max_length=64))
    examples = preset_sample(dataset, "train")
    if dataset == "ag_news":
        examples = [shortened(example, NEWS_WORDS["train"]) for example in examples]
    return Victim(small_victim(model, examples, folder / dataset / model))


def standing(records: Sequence[Record], budget: float = float("inf")) -> list[bool]:
    assert not any(record["outcome"] in UNDECIDED for record in records)
    return [
        r["outcome"] in SURVIVED or (r["outcome"] == "succeeded" and r["queries"] > budget)
        for r in records
    ]


def percent(values: Sequence[bool]) -> str:
    return f"{100 * fmean(values):.1f}"


def compare(
    attacker: Attacker, victim: Victim, examples: Sequence[Example], limits: Sequence[int]
) -> Iterator[tuple[list[str], list[list[str]]]]:
    """For each limit on edits, the row against brute force and the rows against queries."""
    recipe = TextFooler().recipe(attacker.toolkit)
    verdicts = [brute_force(victim.logits, example, recipe, max(limits)) for example in examples]
    for edits in limits:
        safe = [v.broken_at is None or v.broken_at > edits for v in verdicts]
        costs = [verdict.queries[edits] for verdict in verdicts]
        budget = None
        if edits > 2 and any(safe):
            budget = round(fmean(c for c, kept in zip(costs, safe, strict=True) if kept) / 10) or 1
        searches = ["own", "worst_case", *(["gradient"] if victim.gives == "gradients" else [])]
        runs = {}
        for search in searches:
            attack = TextFooler.model_validate(
                {"max_edits": edits, "search": search, "min_similarity": None}
                | {"query_budget": budget if search == "worst_case" else None}
            )
            runs[search] = attacker.attack(victim, attack, examples)
        records, kept = runs["worst_case"], standing(runs["worst_case"])
        proven = [record["proven"] for record in records]
        assert all(p <= s <= k for p, s, k in zip(proven, safe, kept, strict=True))
        weaker = sum(k > own for k, own in zip(kept, standing(runs["own"]), strict=True))
        row = [str(edits), percent([v.broken_at != 0 for v in verdicts])]
        row += map(percent, (standing(runs["own"]), kept, safe, proven))
        row += [f"{fmean(r['queries'] for r in records):,.0f}", f"{fmean(costs):,.0f}"]
        dearest = max((r["queries"] for r in records if r["outcome"] == "succeeded"), default=0)
        curves = [
            [str(edits), search, *(percent(standing(run, b)) for b in BUDGETS)]
            for search, run in runs.items()
        ]
        yield [*row, f"{dearest:,}", str(weaker)], curves


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--synonyms", required=True, help="a JSON file")
    parser.add_argument("--datasets", nargs="+", default=["sst2", "ag_news"])
    parser.add_argument("--models", nargs="+", default=KINDS, help="these, or checkpoints")
    parser.add_argument("--edits", nargs="+", type=int, default=[2, 3, 4])
    parser.add_argument("--examples", type=int, default=100)
    parser.add_argument("--words", type=int, nargs=2, default=[11, 20], help="of an SST-2 sentence")
    parser.add_argument("--trained", type=Path, default=Path("runs/worst-case-models"))
    options = parser.parse_args()
    set_up()

    attacker = Attacker(Resources(synonyms=options.synonyms, tagger="textblob"))
    for dataset in options.datasets:
        examples = short_sample(dataset, options.examples, options.words)
        for model in options.models:
            victim = load(model, dataset, options.trained)
            rows, curves = zip(*compare(attacker, victim, examples, options.edits), strict=True)
            header = ["edits", "clean", "own", "worst", "brute", "proven", "queries"]
            header += ["brute's", "dearest", "weaker"]
            show(f"{dataset}, {model}, {len(examples)} examples", header, list(rows))
            header = ["edits", "search", *map(str, BUDGETS)]
            show("Accuracy after so many queries", header, [row for c in curves for row in c])


if __name__ == "__main__":
    main()
