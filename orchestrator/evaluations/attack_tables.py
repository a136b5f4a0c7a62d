"""The tables, notes and figure that attacks and the audit add to the report."""

from collections.abc import Iterator, Mapping

import numpy as np

from evaluators import Metric
from orchestrator.evaluations.evaluation import Evaluation, Group, Plot, TablePlan

BUDGET_POINTS = 60
DSRM_COLUMNS = {"accuracy": "Aua%", "success_rate": "Suc%", "queries": "#Query"}
DSRM_TERMS = (
    "Clean% is the accuracy on unaltered text, Aua% the accuracy under attack, Suc% the share of "
    "correctly classified examples that the attack broke, and #Query its mean number of queries."
)
BRACKET_TERMS = (
    "Proven: no allowed combination of edits breaks the example. Unbroken: none that was tried "
    "did; this is the accuracy in the other tables. Where the two are equal, it is exact."
)
VALIDITY_TERMS = (
    "These are means over an attack's successes, and do not show that a reader would keep the "
    "label. Words is the number that differ from the original."
)
SIMILARITY_TERMS = "Similarity is the cosine between the two texts' embeddings."
PROVEN = Metric("proven", "higher")
VALIDITY = {
    "words_changed": Metric("words", format=".1f"),
    "similarity": Metric("similarity", format=".2f"),
}


def bracket_table(group: Group, evaluation: Evaluation) -> TablePlan:
    name, labels = group.name(evaluation), {"proven": "proven", "accuracy": "unbroken"}
    columns = [group.column(evaluation, m, label, name, False) for m, label in labels.items()]
    caption = "The true worst-case accuracy lies from proven to unbroken, %"
    return TablePlan(caption, columns, notes=[BRACKET_TERMS])


def unprovable_notes(group: Group, evaluation: Evaluation) -> Iterator[str]:
    column = group.column(evaluation, "unprovable")
    if rows := [row.name for row in group.rows if any(group.numbers(row, column))]:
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
