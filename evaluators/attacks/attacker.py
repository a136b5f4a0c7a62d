"""Running attacks on examples, so that no example can hang or end the rest."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from evaluators.attacks.base import Attack, Outcome
from evaluators.attacks.option_order import OptionOrder, OrderSearch
from evaluators.attacks.output_attack import attack_output, listed_edits
from evaluators.attacks.product_search import ProductSearch
from evaluators.attacks.resources import Resources
from evaluators.attacks.standard import ProductAttack
from evaluators.models.shared_model import Search, TimedOut, interleave
from evaluators.models.victim import Victim
from evaluators.models.writer import Writer
from evaluators.protocols import Classifier, Document, Example, Record, Summariser
from evaluators.scorers import RougeL, Scorer

if TYPE_CHECKING:
    from evaluators.attacks.parts.example_attack import ExampleAttack
    from evaluators.attacks.parts.toolkit import Toolkit

SEARCHES_AT_ONCE = {"cpu": 24, "cuda": 128}


def seed_of(example: Example | Document) -> int:
    return int.from_bytes(hashlib.sha256(example.id.encode()).digest()[:4])


def undecided_record(example: Example | Document, outcome: Outcome, error: str) -> Record:
    return {**example._asdict(), "outcome": outcome.value, "error": error}


class Attacker:
    """Runs attacks. Keep one for many victims, since it holds the resources and their caches.

    Examples:
        >>> from evaluators.attacks import DeepWordBug
        >>> class Keyword:
        ...     def logits(self, texts):
        ...         return [[0.5, text.count("splendid")] for text in texts]
        >>> examples = [Example("a", "a splendid film", 1)]
        >>> (record,) = Attacker().attack(Keyword(), DeepWordBug(max_edits=1), examples)
        >>> record["outcome"], record["words_changed"]
        ('succeeded', 1)
    """

    def __init__(self, resources: Resources | None = None, device: str = "cpu") -> None:
        self._resources, self._device = resources or Resources(), device
        self.searches_at_once = SEARCHES_AT_ONCE["cpu" if device == "cpu" else "cuda"]

    @cached_property
    def toolkit(self) -> "Toolkit":
        """It imports TextAttack, which takes seconds and which some attacks do without."""
        from evaluators.attacks.parts.toolkit import Toolkit

        return Toolkit(self._resources, self._device)

    def search(
        self, attack: Attack, victim: Victim, example: Example, labels_only: bool = False
    ) -> "ProductSearch | OrderSearch | ExampleAttack":
        """One attack on one example, which can be `run`, or asked what it `allows`."""
        if isinstance(attack, OptionOrder):
            return OrderSearch(attack, victim, example)
        if isinstance(attack, ProductAttack):
            return ProductSearch(attack, self, victim, example, labels_only)
        from evaluators.attacks.parts.example_attack import ExampleAttack

        return ExampleAttack(attack, self.toolkit, victim, example, labels_only)

    def attack(
        self, classifier: Classifier | Victim, attack: Attack, examples: Sequence[Example]
    ) -> list[Record]:
        """One record per example, in their order, with its `outcome` and `perturbed_text`."""
        records = dict(self.attack_all(classifier, [(attack, example) for example in examples]))
        return [records[index] for index in range(len(examples))]

    def attack_outputs(
        self,
        model: Summariser | Writer,
        work: Iterable[tuple[Attack, Document]],
        scorer: Scorer | None = None,
        generations: int | None = None,
        heartbeat: Callable[[], None] = lambda: None,
    ) -> Iterator[tuple[int, Record]]:
        """As `attack_all`, for a model that writes. Each record has the lowest `score` that was
        found, by ROUGE-L unless told otherwise, and as `control` that of as many random texts."""
        writer = model if isinstance(model, Writer) else Writer(model)

        def run(attack: Attack, document: Document) -> Record:
            return attack_output(self, writer, attack, document, scorer or RougeL(), generations)

        yield from self.search_all(writer, work, run, heartbeat)

    def prepare(self, classifier: Classifier | Victim | Writer, attack: Attack) -> None:
        """Load what the attack needs. A fault that would hit every example is raised here."""
        if attack.resources_used():
            self.toolkit.ensure_downloads(attack)
        if isinstance(classifier, Writer):
            listed_edits(self, attack, "a film")
            return
        if isinstance(attack, ProductAttack):
            attack.texts_of(("a film", "a film"), self)
            return
        from evaluators.attacks.parts.assembly import assemble, check_access

        victim = Victim.of(classifier)
        assemble(attack, self.toolkit, victim)
        check_access(attack, victim)

    def attack_all(
        self,
        classifier: Classifier | Victim,
        work: Iterable[tuple[Attack, Example]],
        heartbeat: Callable[[], None] = lambda: None,
        labels_only: bool = False,
    ) -> Iterator[tuple[int, Record]]:
        """Yield each record with its position in `work`, as the searches end.

        Attacks on one example share the victim's logits, so list them next to each other.
        `labels_only` replaces each attack's search by a random one that sees no scores.
        """
        victim = Victim.of(classifier)

        def run(attack: Attack, example: Example) -> Record:
            return self.search(attack, victim, example, labels_only).run()

        yield from self.search_all(victim, work, run, heartbeat)

    def search_all(
        self,
        victim: Victim | Writer,
        work: Iterable[tuple[Attack, Any]],
        run: Callable[[Attack, Any], Record],
        heartbeat: Callable[[], None] = lambda: None,
    ) -> Iterator[tuple[int, Record]]:
        """Call `run` on each item, with the example's seed and the attack's timeout."""
        work, splitting = list(work), ExitStack()
        for attack in {id(attack): attack for attack, _ in work}.values():
            self.prepare(victim, attack)
        positions: dict[Search, int] = {}

        def searches() -> Iterator[Search]:
            for position, (attack, example) in enumerate(work):
                search = Search(partial(run, attack, example), seed_of(example), attack.timeout)
                positions[search] = position
                yield search

        with splitting:
            if not all(isinstance(attack, ProductAttack) for attack, _ in work):
                from evaluators.attacks.parts.transformations import remembered_word_splits

                splitting.enter_context(remembered_word_splits())
            for search in interleave(searches(), self.searches_at_once, heartbeat):
                position = positions.pop(search)
                yield position, _record(search, *work[position])


def _record(search: Search, attack: Attack, example: Example | Document) -> Record:
    if search.error is None:
        return search.result
    if isinstance(search.error, TimedOut):
        return undecided_record(example, Outcome.TIMED_OUT, f"No end after {attack.timeout:g} s.")
    cause = f"{type(search.error).__name__}: {search.error}"
    return undecided_record(example, Outcome.ERRORED, cause)
