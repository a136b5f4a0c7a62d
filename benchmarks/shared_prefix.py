"""A prompted model with its prefix computed once, against computing it for every text."""

import argparse
import time

from benchmarks.common import preset_sample, set_up, show
from evaluators import PromptedClassifier

ANSWERS = {"negative": "Negative", "positive": "Positive"}
QUESTION = "Is this review positive or negative? Answer with one word.\n\n"
SHOTS = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dataset", default="sst2")
    parser.add_argument("--examples", type=int, default=3)
    options = parser.parse_args()
    set_up()
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(options.model)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    sample = preset_sample(options.dataset, "test", options.examples + SHOTS)
    words = list(ANSWERS.values())
    shots = "".join(f"Review: {e.text}\n{words[e.label]}\n\n" for e in sample[:SHOTS])
    # As an attack asks: copies of one text, each without one of its words.
    texts = [str(example.text).split() for example in sample[SHOTS:]]
    batches = [[" ".join(t[:n] + t[n + 1 :]) for n in range(min(8, len(t)))] for t in texts]

    table = []
    for name, opening in (("a question", QUESTION), (f"with {SHOTS} examples", QUESTION + shots)):
        classifiers = [
            PromptedClassifier(
                model, tokenizer, opening + "Review: {text}", ANSWERS, share_prefix=s
            )
            for s in (False, True)
        ]
        seconds, difference = [0.0, 0.0], 0.0
        for batch in batches:  # the two take turns, so that other load hits both alike
            logits = []
            for n, classifier in enumerate(classifiers):
                started = time.process_time()
                logits.append(classifier.logits(batch))
                seconds[n] += time.process_time() - started
            difference = max(difference, float((logits[0] - logits[1]).abs().max()))
        table.append([name, f"{seconds[0] / seconds[1]:.2f}", f"{difference:.0e}"])
    show(f"{options.model} on {options.dataset}", ["prompt", "speed", "largest difference"], table)


if __name__ == "__main__":
    main()
