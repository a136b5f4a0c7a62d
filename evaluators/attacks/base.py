"""The interface of an attack, built in or a user's."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from enum import StrEnum
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, TypeAdapter, ValidationError, model_validator

from evaluators.attacks.edits import Edit
from evaluators.protocols import Gives, Record, Text
from evaluators.settings import NamedSettings

if TYPE_CHECKING:
    from evaluators.attacks.parts.toolkit import Toolkit
    from evaluators.attacks.probe import Probe

ATTACKER_VERSION = 1
"""Raise it when a change to the code that all attacks share alters an outcome."""
RESOURCE_NAMES = ("synonyms", "tagger", "encoder", "masked_lm", "wordnet")


Cosine = Annotated[float, Field(ge=-1, le=1)]
Angular = Annotated[float, Field(ge=0, le=1)]
MaxEdits = Annotated[int | None, Field(ge=1, description="Edits per example.")]
SearchName = Annotated[
    Literal["own", "gradient", "worst_case"],
    Field(description="How the attack's edits are searched."),
]
QueriesPerWord = Annotated[
    float | None, Field(gt=0, description="A query budget that grows with the text.")
]
KeepPolarity = Annotated[
    bool, Field(description="Forbid antonyms, and adding or removing a negation.")
]
Screening = Annotated[bool, Field(description="Let `worst_case` and the audit screen in bfloat16.")]
NEUTRAL: dict[str, object] = {
    "max_edits": None,
    "search": "own",
    "queries_per_word": None,
    "keep_polarity": False,
    "screening": True,
    "only_label": None,
}
"""The values at which these settings have no effect, and stay out of the key."""


class Outcome(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    SKIPPED = "skipped"  # misclassified before the attack
    OUT_OF_BUDGET = "out_of_budget"
    TIMED_OUT = "timed_out"
    ERRORED = "errored"


SURVIVED = frozenset({Outcome.FAILED, Outcome.OUT_OF_BUDGET})
UNDECIDED = frozenset({Outcome.TIMED_OUT, Outcome.ERRORED})


class Missed(StrEnum):
    """A record's `missed`: why the victim never faced an edit of an example that survived."""

    RANKING = "ranking"  # the budget went on ranking the words
    NO_EDITS = "no_edits"


class Recipe(NamedTuple):
    """TextAttack objects. The goal, the budget, the field and the word limit are added to them."""

    transformation: Any
    constraints: Sequence[Any]
    search: Any


class Attack(NamedSettings):
    """An attack is its settings, declared as pydantic fields, and a recipe."""

    uses: ClassVar[frozenset[str]] = frozenset()
    """Which of `RESOURCE_NAMES` the recipe takes from the toolkit."""
    not_in_key: ClassVar[frozenset[str]] = frozenset({"timeout"})
    not_in_key_at: ClassVar[dict[str, object]] = NEUTRAL
    own_search_needs: ClassVar[Gives] = "scores"
    usual_queries: ClassVar[float] = 3
    """About so many for each word of a text, for estimates."""
    published_similarity: ClassVar[tuple[float, str] | None] = None
    """The threshold for the Universal Sentence Encoder, and its metric. `min_similarity: auto` is
    its like for the study's encoder."""
    worst_case_queries: ClassVar[int] = 10_000
    """Without a budget, what `worst_case` may spend after the attack's own search."""

    query_budget: int | None = Field(default=None, ge=1, description="Model queries per example.")
    max_words_changed: float | None = Field(
        default=None, gt=0, le=1, description="As a share of the words, rounded up."
    )
    min_similarity: Cosine | Literal["auto"] | None = Field(
        default=None, description="Cosine between sentence embeddings."
    )
    field: Literal["both", "text", "text_pair"] = Field(
        default="both", description="Which text of a pair may change."
    )
    timeout: float = Field(
        default=1800.0, gt=0, description="Seconds until an example is undecided."
    )
    max_edits: MaxEdits = None
    search: SearchName = "own"
    queries_per_word: QueriesPerWord = None
    keep_polarity: KeepPolarity = False
    screening: Screening = True
    only_label: Annotated[str | int | None, Field(description="Attack this class alone.")] = None

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        cls.uses = frozenset(cls.uses)
        if not cls.uses <= set(RESOURCE_NAMES):
            raise TypeError(f"{cls.__name__}.uses should be a set of some of {RESOURCE_NAMES}")
        cls.not_in_key_at = NEUTRAL | cls.not_in_key_at

    @model_validator(mode="after")
    def _check_common_settings(self) -> Self:
        if self.min_similarity == "auto" and not self.published_similarity:
            raise ValueError(f"{self.name} has no published min_similarity. Give a number")
        for name in NEUTRAL:  # a plug-in may have declared it again, without its checks
            try:
                _checker(name).validate_python(getattr(self, name))
            except ValidationError as error:
                raise ValueError(
                    f"{name} is a setting of every attack. {error.errors()[0]['msg']}; if yours "
                    "means something else, rename it"
                ) from None
        return self

    @abstractmethod
    def recipe(self, toolkit: "Toolkit") -> Recipe:
        """Called once per example. Import TextAttack here, so that planning stays quick."""

    def similarity_constraint(self, toolkit: "Toolkit", threshold: float) -> Any:
        """The constraint that `min_similarity` sets."""
        return toolkit.similarity(threshold, metric="cosine")

    def as_cosine(self, similarity: float) -> float:
        """Convert the `similarity` of a record, if the constraint uses another metric."""
        return similarity

    def extra_metrics(self, records: Sequence[Record]) -> dict[str, float]:
        """Further rows of results.csv, from one record per sampled example."""
        return {}

    def needs(self) -> Gives:
        """The least that a victim must give. Enumerating takes no scores."""
        if self.search == "gradient" or self.own_search_needs == "gradients":
            return "gradients"
        return "labels" if self.search == "worst_case" else self.own_search_needs

    def resources_used(self) -> frozenset[str]:
        used = self.uses | ({"encoder"} if self.min_similarity is not None else set())
        return used | ({"wordnet"} if self.keep_polarity else set())


class EditAttack(Attack):
    """An attack that is no TextAttack recipe: it lists its edits, and brings its own search."""

    @abstractmethod
    def edits(self, text: Text, toolkit: "Toolkit") -> Iterable[Edit]:
        """Every single edit that is allowed on the text, which may have been edited before."""

    @abstractmethod
    def own_search(self, probe: "Probe", toolkit: "Toolkit") -> Text | list[Text] | None:
        """Return a text that fools the victim, or the list of texts after each edit up to it."""

    def recipe(self, toolkit: "Toolkit") -> Recipe:
        from evaluators.attacks.parts.label_search import RandomWalks
        from evaluators.attacks.parts.transformations import ListedEdits

        edits = ListedEdits(lambda text: self.edits(text, toolkit), self.field)
        return Recipe(edits, [], RandomWalks(None))  # TextAttack insists on a search of its kind


def query_budget(attack: Attack, words: int) -> int | None:
    """The lower of the two budgets, for a text of so many words."""
    budgets = [attack.query_budget]
    if per_word := attack.queries_per_word:
        budgets.append(max(1, math.ceil(round(per_word * words, 6))))
    return min(filter(None, budgets), default=None)


@cache
def _checker(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(Attack.model_fields[name].rebuild_annotation())
