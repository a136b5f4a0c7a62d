"""`worst_case` with its candidates screened in bfloat16, against the same search in float32."""

import argparse
from functools import partial

import numpy as np

from benchmarks.attack_speed import VICTIM, WARM_UP
from benchmarks.common import cpu_seconds, preset_sample, set_up, show
from evaluators import Attacker, Example, Record, Resources, Victim
from evaluators.attacks import TextFooler
from evaluators.models.layouts import frozen_layout_of
from evaluators.models.packed import PackedClassifier
from evaluators.models.screening import ScreeningClassifier, screening_pays
from trainers import Classifier


def search(
    classifier: Classifier, resources: Resources, examples: list[Example], screening: bool
) -> tuple[list[Record], float]:
    attacker, victim, records = Attacker(resources), Victim(classifier), list[Record]()
    attack = TextFooler(max_edits=2, search="worst_case", screening=screening)
    run = partial(attacker.attack, victim, attack)
    run(WARM_UP)
    seconds = cpu_seconds(lambda: records.extend(run(examples)))
    return records, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--synonyms", required=True, help="a JSON file, or counter-fitted")
    parser.add_argument("--model", default=VICTIM)
    parser.add_argument("--examples", type=int, default=40)
    options = parser.parse_args()
    set_up()
    classifier = Classifier.load(options.model, max_length=128)
    layout = frozen_layout_of(classifier.model)
    if layout is None or not screening_pays(classifier.model):
        parser.error("Screening needs a wide model of the BERT family, and a CPU with bf16.")
    resources = Resources(synonyms=options.synonyms, tagger="textblob")
    sentences = preset_sample("sst2", "test")
    examples = sentences[: options.examples]
    (exact, before), (screened, after) = (
        search(classifier, resources, examples, screening) for screening in (False, True)
    )
    pairs = list(zip(exact, screened, strict=True))
    same = [str(sum(a[key] == b[key] for a, b in pairs)) for key in ("outcome", "proven")]
    queries = sum(record["queries"] for record in exact)
    row = [str(queries), f"{before:.1f}", f"{after:.1f}", f"{before / after:.2f}×", *same]
    header = ["queries", "float32, s", "screened, s", "faster", "same outcome", "same proof"]
    show(f"{len(examples)} sentences of SST-2", header, [row])

    texts = [e.text for e in sentences] + [record["perturbed_text"] for record in exact]
    model = ScreeningClassifier(
        classifier.model, layout, PackedClassifier(classifier.model, layout)
    )
    errors = model.errors(Victim(classifier).inputs(texts))  # type: ignore[arg-type]
    print(
        f"Over {len(texts)} texts, rounding used {np.median(errors):.1%} of the allowance in the "
        f"median, and {errors.max():.1%} at most."
    )


if __name__ == "__main__":
    main()
