"""A cell's scores as they are reported: with what its search has to say about them."""

from dataclasses import dataclass
from typing import Self

from orchestrator.evaluations.display import Flag
from orchestrator.planning.scores import Scores
from orchestrator.planning.searches import Search


@dataclass(eq=False)
class CellScores(Scores):
    search: Search | None = None
    """The one that chose its settings."""

    @classmethod
    def of(cls, scores: Scores, search: Search | None = None) -> Self:
        flags, failures = list(scores.flags), dict(scores.failures)
        if search:
            flags += [_at_edge(search, name, edge) for name, edge in search.edges.items()]
            failures |= {"search": search.failure} if search.failure else {}
        measured = scores.planned, scores.trained, scores.metrics, scores.values
        return cls(*measured, flags, failures, search)


def _at_edge(search: Search, name: str, edge: str) -> Flag:
    message = (
        f"Its {name} lies at the {edge} edge of {search.template.space[name]}, so a better value "
        "may lie beyond. Widen the range."
    )
    return Flag("at_edge", message, source=name)
