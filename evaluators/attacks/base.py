"""The interface of an attack, built in or a user's."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from pydantic import Field

from evaluators.settings import Named

if TYPE_CHECKING:
    from evaluators.attacks.parts.toolkit import Toolkit

ATTACKER_VERSION = 1
"""Raise it when a change to the code that all attacks share alters an outcome."""
RESOURCE_NAMES = ("synonyms", "tagger", "encoder", "masked_lm", "wordnet")


class Recipe(NamedTuple):
    """TextAttack objects. The goal, the budget, the field and the word limit are added to them."""

    transformation: Any
    constraints: Sequence[Any]
    search: Any


class Attack(Named):
    """An attack is its settings, declared as pydantic fields, and a recipe."""

    uses: ClassVar[frozenset[str]] = frozenset()
    """Which of `RESOURCE_NAMES` the recipe takes from the toolkit."""
    not_in_key: ClassVar[frozenset[str]] = frozenset({"timeout"})

    query_budget: int | None = Field(default=None, ge=1, description="Model queries per example.")
    max_words_changed: float | None = Field(
        default=None, gt=0, le=1, description="As a share of the words, rounded up."
    )
    min_similarity: float | None = Field(
        default=None, ge=-1, le=1, description="Cosine between sentence embeddings."
    )
    field: Literal["both", "text", "text_pair"] = Field(
        default="both", description="Which text of a pair may change."
    )
    timeout: float = Field(
        default=1800.0, gt=0, description="Seconds until an example is undecided."
    )

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        cls.uses = frozenset(cls.uses)
        if not cls.uses <= set(RESOURCE_NAMES):
            raise TypeError(f"{cls.__name__}.uses should be a set of some of {RESOURCE_NAMES}")

    @abstractmethod
    def recipe(self, toolkit: "Toolkit") -> Recipe:
        """Called once per example. Import TextAttack here, so that planning stays quick."""

    def similarity_constraint(self, toolkit: "Toolkit", threshold: float) -> Any:
        """The constraint that `min_similarity` sets."""
        return toolkit.similarity(threshold, metric="cosine")

    def resources_used(self) -> frozenset[str]:
        return self.uses | ({"encoder"} if self.min_similarity is not None else set())
