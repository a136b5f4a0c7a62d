"""The interface of a defence at inference, built in or a user's."""

from abc import abstractmethod
from typing import Any, ClassVar

from evaluators.models.victim import Victim
from evaluators.protocols import ACCESS, Classifier, Example, Gives
from evaluators.settings import NamedSettings

RESOURCE_NAMES = ("wordnet",)


class Defence(NamedSettings):
    """A defence is its settings, declared as pydantic fields, and `wrap`."""

    gives: ClassVar[Gives] = "scores"
    """What the wrapped classifier gives an attack."""
    deterministic: ClassVar[bool | None] = None
    """True earns a cache, shared batches and proofs. False gets the protocol for random models, as
    does a defence that declares nothing and is seen to give two answers for one text."""
    uses: ClassVar[frozenset[str]] = frozenset()
    """Which of `RESOURCE_NAMES` must be on the machine before `wrap` is called."""
    paths: ClassVar[frozenset[str]] = frozenset()
    """The settings that name a file or folder. A study keys their content, and ships it."""
    certifies: ClassVar[str | None] = None
    """For a defence with `certified_radius`: the edits that it covers, such as "substitutions"."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        cls.uses, cls.paths = frozenset(cls.uses), frozenset(cls.paths)
        if cls.gives not in ACCESS:
            raise TypeError(f"{cls.__name__}.gives should be one of {ACCESS}")
        if not cls.uses <= set(RESOURCE_NAMES):
            raise TypeError(f"{cls.__name__}.uses should be a set of some of {RESOURCE_NAMES}")
        if not cls.paths <= set(cls.model_fields):
            raise TypeError(f"{cls.__name__}.paths should be a set of the names of its settings")

    @abstractmethod
    def wrap(self, classifier: Any) -> Classifier:
        """Return the defended classifier: any object with `logits(texts)`.

        `classifier.logits(texts)` returns a tensor. A Hugging Face model comes as a
        `trainers.Classifier`, with its `model` and `tokenizer`; do not change those in place.
        """

    def certified_radius(self, victim: Victim, example: Example, draws: int, alpha: float) -> int:
        """How many words can be edited without changing the example's label, or −1 if not even
        the text itself is sure to get it. It may overstate with probability `alpha` at most.

        `victim` is a classifier behind this defence, and `draws` is how many passes to spend.
        """
        raise NotImplementedError(f"The defence {self.name} certifies nothing.")

    def files(self) -> dict[str, str]:
        """Each of `paths` that is set, with its value."""
        values = {name: getattr(self, name) for name in sorted(self.paths)}
        return {name: str(value) for name, value in values.items() if value is not None}
