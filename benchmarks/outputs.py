"""The search on a summariser: against brute force at one typo, and against rivals at equal time.

The rivals are random texts, and TextAttack's Seq2Sick on the same synonyms. Each gets the time that
the search took on the document, and is credited with the lowest score that it met.
"""

import argparse
import contextlib
import random
import time
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean
from typing import Any

from benchmarks.common import preset, set_up, show, timed
from benchmarks.stock import StockAttack
from evaluators import Attacker, Document, Example, Record, Resources
from evaluators.attacks import AnySynonym, AnyTypo
from evaluators.attacks.standard import ProductAttack
from evaluators.scorers import RougeL
from trainers import Decoding, Summariser

SCORER = RougeL()


class OutOfTime(Exception):
    pass


class Timed:
    """A summariser that keeps its lowest score, and stops its caller when the time is up."""

    def __init__(self, model: Summariser, document: Document, seconds: float) -> None:
        self.model, self._summariser, self._document = model.model, model, document
        self._end, self.lowest = time.perf_counter() + seconds, 1.0

    def __call__(self, texts: Sequence[Any]) -> list[str]:
        if time.perf_counter() > self._end:
            raise OutOfTime
        outputs = self._summariser.summarise(texts)
        scores = (SCORER.score(output, self._document.target) for output in outputs)
        self.lowest = min(self.lowest, *scores)
        return outputs

    def lowest_of(self, search: Callable[["Timed"], object]) -> float:
        self([self._document.text])
        with contextlib.suppress(OutOfTime):
            search(self)
        return self.lowest


def searched(
    attacker: Attacker, model: Summariser, attack: ProductAttack, document: Document, count: int
) -> Record:
    return next(attacker.attack_outputs(model, [(attack, document)], SCORER, count))[1]


def against_brute_force(model: Summariser, documents: Sequence[Document]) -> list[str]:
    attacker, rows = Attacker(), []
    for document in documents:
        texts = AnyTypo().texts_of(document.text, attacker)
        outputs = model.summarise([str(texts.text_of([n])) for n in range(texts.count())])
        attack = AnyTypo(query_budget=texts.count())
        record = searched(attacker, model, attack, document, texts.count() // 10)
        lowest = min(record["clean_score"], *(SCORER.score(o, document.target) for o in outputs))
        rows.append([record["clean_score"], lowest, record["searched"], record["control"]])
    clean, lowest, found, control = (100 * fmean(column) for column in zip(*rows, strict=True))
    shares = (f"{(clean - own) / (clean - lowest):.0%}" for own in (found, control))
    return [*(f"{own:.1f}" for own in (clean, lowest, found, control)), *shares]


def against_rivals(model: Summariser, documents: Sequence[Document], synonyms: str) -> list[str]:
    resources = Resources(synonyms=synonyms, tagger="textblob")
    attacker, attack, rows = Attacker(resources), AnySynonym(max_edits=4, query_budget=128), []
    for document in documents:
        texts, draw = attack.texts_of(document.text, attacker), random.Random(0)
        record, seconds = timed(partial(searched, attacker, model, attack, document, 32))
        options = [(texts.places == place).nonzero()[0] for place in range(len(texts.spans))]

        def at_random(
            ask: Timed, texts: Any = texts, options: Any = options, draw: Any = draw
        ) -> None:
            while True:
                chosen = (map(draw.choice, draw.sample(options, texts.depth)) for _ in range(16))
                ask([texts.text_of(own) for own in chosen])

        def seq2sick(ask: Any, document: Document = document, record: Any = record) -> None:
            from textattack.models.wrappers import ModelWrapper

            ModelWrapper.register(Timed)
            rival = StockAttack("Seq2SickCheng2018BlackBox", ask, resources)
            rival.attack.goal_function.batch_size = 16
            rival([Example(document.id, document.text, record["summary"])])

        rivals = (Timed(model, document, seconds).lowest_of(own) for own in (at_random, seq2sick))
        rows.append([record["clean_score"], record["score"], *rivals])
    return [f"{100 * fmean(column):.1f}" for column in zip(*rows, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--synonyms", required=True, help="a JSON file")
    parser.add_argument("--model", default="google/flan-t5-small")
    parser.add_argument("--examples", type=int, default=12)
    parser.add_argument("--words", type=int, default=20, help="kept of each XSum document")
    options = parser.parse_args()
    set_up()

    model = Summariser.load(options.model, decoding=Decoding(max_new_tokens=24, batch_size=32))
    rows = preset("xsum").splits["test"]
    chosen = map(rows.row, rows.sampling_order[: options.examples])
    documents = [
        Document(r.id, " ".join(r.joined.split()[: options.words]), r.label) for r in chosen
    ]
    header = ["clean", "search", "random", "Seq2Sick"]
    show("ROUGE-L at equal time", header, [against_rivals(model, documents, options.synonyms)])
    header = ["clean", "brute force", "search", "control", "search's share", "control's"]
    show("ROUGE-L with a tenth of the generations", header, [against_brute_force(model, documents)])


if __name__ == "__main__":
    main()
