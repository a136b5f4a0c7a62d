"""Reasons not to take an accuracy under attack at face value."""

from collections import Counter
from collections.abc import Iterator, Sequence

from evaluators import Attack, Record
from evaluators.attacks.base import EditAttack, setting
from evaluators.attacks.outcome import SURVIVED, UNDECIDED, Missed, Outcome
from orchestrator.evaluations.display import Flag

MAX_MISSED = 0.1
"""Of the examples that were attacked. A few short texts have nothing to edit in any dataset."""
CAUSES = {
    Missed.RANKING: "its budget went on ranking the words. Raise `query_budget`, set "
    "`queries_per_word` in its place, or use `search: worst_case` or `gradient`",
    Missed.NO_EDITS: "it had no edit to try. Check that its synonyms and limits suit the texts and "
    "their language, or use an attack on characters",
}


def undecided_flags(name: str, records: Sequence[Record]) -> Iterator[Flag]:
    if undecided := [record for record in records if record["outcome"] in UNDECIDED]:
        yield Flag(
            "undecided",
            f"{name} left {len(undecided)} example(s) undecided, which count against accuracy "
            f"until a later run decides them. The first: {undecided[0]['error']}",
        )


def random_flags(records: Sequence[Record]) -> Iterator[Flag]:
    if any("forward_passes" in record for record in records):
        yield Flag(
            "random",
            "It answers at random. Each search saw fixed draws, every success was confirmed on "
            "fresh ones, and nothing is proven.",
        )


def missed_flags(name: str, attack: Attack, records: Sequence[Record]) -> Iterator[Flag]:
    attacked = [r for r in records if r["outcome"] in SURVIVED | {Outcome.SUCCEEDED}]
    causes = Counter(filter(None, (_missed(attack, record) for record in attacked)))
    if causes.total() > max(1, MAX_MISSED * len(attacked)):
        ((cause, _),) = causes.most_common(1)
        yield Flag(
            "attack_missed",
            f"{name} never edited {causes.total():,} of the {len(attacked):,} examples that it "
            f"attacked, and they count as survived: {CAUSES[cause]}.",
        )


def _missed(attack: Attack, record: Record) -> Missed | None:
    if "missed" in record:
        return Missed(record["missed"])
    # Older records lack the field, but show when there was at most one query for each word.
    is_recipe = setting(attack, "search") == "own" and not isinstance(attack, EditAttack)
    ranks_words = is_recipe and attack.own_search_needs == "scores"
    is_untouched = record["outcome"] == Outcome.OUT_OF_BUDGET and not record["words_changed"]
    if ranks_words and is_untouched and record["queries"] <= record["words"]:
        return Missed.RANKING
    return None
