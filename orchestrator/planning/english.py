"""Word lists and models that know only English, used on text that is not English."""

from collections.abc import Iterator
from typing import Any

from evaluators import Resources
from evaluators.attacks.resources import COUNTER_FITTED, WORDNET
from evaluators.metrics.bertscore import BERTSCORE_MODEL
from evaluators.perturbations.base import PARAPHRASER
from orchestrator.evaluations.computation import Job, with_inputs
from orchestrator.evaluations.evaluation import Flag
from orchestrator.planning.cells import PlannedCell

ENGLISH_ONLY = {
    "synonyms": (COUNTER_FITTED, WORDNET),
    "wordnet": ("3.0",),
    "tagger": ("nltk", "textblob"),
    "encoder": (Resources.encoder, "use"),
    "masked_lm": (Resources.masked_lm,),
    "paraphraser": (PARAPHRASER,),
    "bertscore_model": (BERTSCORE_MODEL,),
}
"""By kind of resource. One that the user has chosen is taken to suit the data."""


def language_flags(cell: PlannedCell) -> Iterator[Flag]:
    tools = cell.training.tools.values() if cell.training else ()
    own = cell.cell.dataset.display, cell.dataset.splits["train"]
    users = [(cell.cell.method.display, *own, tool.resources) for tool in tools]
    for evaluation, ids in cell.evaluations.items():
        # The others only put together, or audit, what these have found.
        if evaluation.shows_examples and not evaluation.is_late:
            jobs = with_inputs(Job(cell.untrained, evaluation, ids))
            used = tuple(named for job in jobs for named in job.evaluation.resources)
            users.append((evaluation.name, evaluation.part.dataset, evaluation.part.rows, used))
    attacks = {evaluation.name for evaluation in cell.evaluations if evaluation.runs_attacks}
    for name, dataset, rows, resources in users:
        kinds = sorted({kind for kind, r in resources if r.name in ENGLISH_ONLY.get(kind, ())})
        if kinds and rows.foreign_language:
            message = (
                f"{name} uses an English {' and '.join(kinds)} resource, but the texts seem to be "
                f"in another language ({rows.foreign_language}), so its result means little. Name "
                "one for that language under `evaluation`, or use edits of characters."
            )
            where: dict[str, Any] = {"is_about_data": True, "dataset": dataset, "source": name}
            yield Flag("not_english", message, voids=name in attacks, **where)
