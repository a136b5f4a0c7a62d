"""The tables, flags, notes and figure that attacks and the audit add to the report."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from evaluators import Metric, Record
from evaluators.attacks.base import SURVIVED, UNDECIDED, Missed, Outcome
from orchestrator.evaluations.evaluation import Evaluation, Flag, Group, Plot, TablePlan

BUDGET_POINTS = 60
DSRM_COLUMNS = {"accuracy": "Aua%", "success_rate": "Suc%", "queries": "#Query"}
DSRM_TERMS = (
    "Clean% is the accuracy on unaltered text, Aua% the accuracy under attack, Suc% the share of "
    "correctly classified examples that the attack broke, and #Query its mean number of queries."
)
BRACKET_TERMS = (
    "Proven: no allowed combination of edits breaks the example. Unbroken: none that was tried "
    "did; this is the accuracy in the other tables. Where the two are equal, it is exact. "
    "Guarantee: with 95% confidence, the least worst-case accuracy on new rows of this kind."
)
VALIDITY_TERMS = (
    "These are means over an attack's successes, and do not show that a reader would keep the "
    "label. Words is the number that differ from the original."
)
SIMILARITY_TERMS = "Similarity is the cosine between the two texts' embeddings."
PROOFS = {"proven": Metric("proven", "higher"), "guarantee": Metric("guarantee", "higher")}
VALIDITY = {
    "words_changed": Metric("words", format=".1f"),
    "similarity": Metric("similarity", format=".2f"),
}
MAX_MISSED = 0.1
"""Of the examples that were attacked. A few short texts have nothing to edit in any dataset."""
CAUSES = {
    Missed.RANKING: "its budget went on ranking the words. Raise `query_budget`, set "
    "`queries_per_word` in its place, or use `search: worst_case` or `gradient`",
    Missed.NO_EDITS: "it had no edit to try. Check that its synonyms and limits suit the texts and "
    "their language, or use an attack on characters",
}


def bracket_table(group: Group, evaluation: Evaluation) -> TablePlan:
    name, labels = (
        group.name(evaluation),
        {"proven": "proven", "accuracy": "unbroken", "guarantee": "guarantee"},
    )
    columns = [group.column(evaluation, m, label, name, False) for m, label in labels.items()]
    caption = "The true worst-case accuracy lies from proven to unbroken, %"
    return TablePlan(caption, columns, notes=[BRACKET_TERMS])


def inexact_rows(group: Group, evaluation: Evaluation) -> list[str]:
    """The names of the rows in which some example is neither broken nor proven."""
    columns = [group.column(evaluation, name) for name in ("accuracy", "proven", "undecided")]

    def is_exact(row: object) -> bool:
        unbroken, proven, undecided = (group.numbers(row, column) for column in columns)
        return bool(unbroken) and unbroken == proven and not any(undecided)

    return [row.name for row in group.rows if not is_exact(row)]


def unprovable_notes(group: Group, evaluation: Evaluation) -> Iterator[str]:
    column = group.column(evaluation, "unprovable")
    steady = (row for row in group.rows if not group.has_flag(row, "random"))  # its flag says so
    if rows := [row.name for row in steady if any(group.numbers(row, column))]:
        yield (
            f"{group.name(evaluation)} ran out of texts to try on {', '.join(rows)} without a "
            "proof. That takes a model and defence that are declared `deterministic: true`, and "
            "edits that can all be listed."
        )


def validity_table(
    group: Group, evaluation: Evaluation, metrics: Mapping[str, Metric]
) -> TablePlan:
    name = group.name(evaluation)
    columns = [group.column(evaluation, m, s.label, name, False) for m, s in metrics.items()]
    notes = [VALIDITY_TERMS, SIMILARITY_TERMS] if "similarity" in metrics else [VALIDITY_TERMS]
    return TablePlan("What the successes changed", columns, notes=notes)


def missing_similarity_notes(group: Group, evaluation: Evaluation) -> Iterator[str]:
    """For an attack with the encoder, where a row has successes but no similarity."""
    words, similarity = (group.column(evaluation, metric) for metric in VALIDITY)
    if any(len(group.numbers(r, similarity)) < len(group.numbers(r, words)) for r in group.rows):
        yield (
            f"{group.name(evaluation)}: similarity is left out where the stored records lack that "
            "of the whole text. The outcomes are right. To get it, run the grid in a new store."
        )


def budget_plot(group: Group, evaluation: Evaluation) -> Plot:
    queries = {
        row: np.concatenate([values.ravel() for values in seeds])
        for row in group.rows
        if (seeds := group.per_checkpoint(row, group.column(evaluation, "broken_at")))
    }
    most = max((q[np.isfinite(q)].max(initial=2) for q in queries.values()), default=2)
    budgets = np.unique(np.geomspace(1, most, BUDGET_POINTS).round()).tolist()
    return Plot(
        name="query-budget",
        title="accuracy against query budget",
        caption="The share of examples that the attack had not broken after so many queries.",
        panel=group.name(evaluation),
        x_label="queries",
        y_label="accuracy, %",
        lines={
            row: (budgets, [100 * float((needed > budget).mean()) for budget in budgets])
            for row, needed in queries.items()
        },
        log_x=True,
    )


def undecided_flags(name: str, records: Sequence[Record]) -> Iterator[Flag]:
    if undecided := [record for record in records if record["outcome"] in UNDECIDED]:
        yield Flag(
            "undecided",
            f"{name} left {len(undecided)} example(s) undecided, which count against accuracy, "
            "and either way in a comparison, until a later run decides them. "
            f"The first: {undecided[0]['error']}",
        )


def unread_flags(name: str, share: float) -> Iterator[Flag]:
    if share:
        yield Flag(
            "unread",
            f"The model never read {share:.0%} of what {name} inserted, since it cuts long texts "
            "short. Those count as withstood.",
        )


def random_flags(records: Sequence[Record]) -> Iterator[Flag]:
    if any("forward_passes" in record for record in records):
        yield Flag(
            "random",
            "It answers at random. Each search saw fixed draws, every success was confirmed on "
            "fresh ones, and nothing is proven.",
        )


def missed_flags(name: str, records: Sequence[Record]) -> Iterator[Flag]:
    attacked = [r for r in records if r["outcome"] in SURVIVED | {Outcome.SUCCEEDED}]
    causes = Counter(Missed(record["missed"]) for record in attacked if "missed" in record)
    if causes.total() > max(1, MAX_MISSED * len(attacked)):
        ((cause, _),) = causes.most_common(1)
        yield Flag(
            "attack_missed",
            f"{name} never edited {causes.total():,} of the {len(attacked):,} examples that it "
            f"attacked, and they count as survived: {CAUSES[cause]}.",
            voids=2 * causes.total() > len(attacked),
        )


def void_flags(name: str, searches: Sequence[Sequence[Record]]) -> Iterator[Flag]:
    """For several searches together, the first of which is an attack."""
    attacked = [own for own in zip(*searches, strict=True) if own[0]["outcome"] != Outcome.SKIPPED]
    missed = sum(
        "missed" in own[0] and all("missed" in record for record in own if "queries" in record)
        for own in attacked
    )
    if 2 * missed > max(2, len(attacked)):
        message = f"{name} never edited {missed:,} of the {len(attacked):,} examples under attack."
        yield Flag("attack_missed", message, voids=True)
