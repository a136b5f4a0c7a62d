"""One attack on one document, for a model that writes, as a plain record."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, cast

from evaluators.attacks.base import Attack, Missed, Outcome, query_budget
from evaluators.attacks.exhaustive import ProductSet
from evaluators.attacks.standard import WORDS_READ, ProductAttack, word_count
from evaluators.attacks.worst_output import WorstOutput
from evaluators.models.victim import Victim
from evaluators.models.writer import Writer
from evaluators.protocols import Document, Example, Record, Text
from evaluators.scorers import Scorer

if TYPE_CHECKING:
    from evaluators.attacks.attacker import Attacker

OUTPUT_SEARCH_VERSION = 2
GENERATIONS, MOST_EDITS = 32, 4
TOKENS_RANKED, FEWEST_RANKED = 20_000, 64
"""The default budget for ranking, in the tokens of all the prompts, and in texts."""


class _Indifferent:
    """Stands in for the classifier that TextAttack needs before it will list any edit."""

    def logits(self, texts: Sequence[Text]) -> list[list[float]]:
        return [[1.0, 0.0]] * len(texts)


def listed_edits(
    attacker: "Attacker", attack: Attack, text: str
) -> tuple[ProductSet, Callable[[str], bool]]:
    """The attack's edits of this text, and the test of whether it allows a combination of them."""
    if isinstance(attack, ProductAttack):
        return attack.texts_of(text, attacker), lambda _: True
    from evaluators.attacks.parts.example_attack import ExampleAttack

    plain = attack.model_copy(update={"search": "worst_case"})
    own = ExampleAttack(plain, attacker.toolkit, Victim(_Indifferent()), Example("", str(text), 0))
    return ProductSet(text, own.edits(), attack.max_edits or MOST_EDITS), lambda t: own.allows(
        str(t)
    )


def attack_output(
    attacker: "Attacker",
    writer: Writer,
    attack: Attack,
    document: Document,
    scorer: Scorer,
    generations: int | None = None,
) -> Record:
    """It succeeds if the score falls to half. Without references, the clean output is the one."""
    given = writer.input(document.text)
    (clean,) = writer.write([given])
    references = document.references(clean.text)
    texts, allows = listed_edits(attacker, attack, document.text)
    search = WorstOutput(
        texts, writer, clean, lambda text: scorer.best(text, references), allows, document.id
    )
    length = len(given) if isinstance(given, tuple) else word_count(document.text)
    queries = max(FEWEST_RANKED, TOKENS_RANKED // max(length, 1))
    if scorer.is_short:  # an answer is cheap to write, and worth proving
        queries = max(queries, min(len(texts.edits), WORDS_READ // max(length, 1)))
    queries = query_budget(attack, word_count(document.text)) or queries
    generations = generations or (queries if scorer.is_short else min(GENERATIONS, queries))
    found = search.run(queries, generations) if search.clean.score else search.clean
    control = search.control()
    worst = min(found, control, key=lambda written: written.score)
    is_exact = search.is_exact and writer.deterministic and isinstance(attack, ProductAttack)
    outcome = Outcome.FAILED if search.is_exact else Outcome.OUT_OF_BUDGET
    if 2 * worst.score <= search.clean.score:
        outcome = Outcome.SUCCEEDED if search.clean.score else Outcome.SKIPPED
    missed = outcome != Outcome.SKIPPED and not (search.forced or search.generated)
    return {
        "id": document.id,
        "text": document.text,
        "references": references,
        "outcome": outcome.value,
        "summary": clean.text,
        "perturbed_text": cast(str, texts.text_of(worst.combination)),
        "perturbed_summary": worst.output.text,
        "words_changed": len(worst.combination),
        "clean_score": search.clean.score,
        "score": worst.score,
        "searched": found.score,
        "control": control.score,
        "highest": search.highest,
        "queries": search.forced,
        "generations": search.generated,
        "exact": is_exact or not worst.score,
        "proven": is_exact and outcome == Outcome.FAILED,
    } | ({"missed": Missed.NO_EDITS.value} if missed else {})
