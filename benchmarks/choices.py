"""Multiple choice beside lm-evaluation-harness, which must be installed: agreement and speed.

Both score the letters after the same prompt, on one thread. The harness gets its best batch size.
"""

import argparse
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks.common import read_entry, set_up, show, timed
from evaluators import PromptedClassifier
from evaluators.attacks.option_order import MOST_ORDERS, orders_of
from evaluators.models.prompts import Prompt
from evaluators.protocols import CHOICES, LETTERS, Text, fields_of, with_fields
from orchestrator.planning.model_checks import CHOICE_PROMPT


def by_harness(harness: Any, texts: Sequence[Text]) -> list[list[float]]:
    from lm_eval.api.instance import Instance

    prompt, requests, sizes = Prompt(CHOICE_PROMPT), [], []
    for text in texts:
        context, space = prompt.fill(prompt.fields(text)), " "
        if harness.tokenizer.chat_template:  # as with its --apply_chat_template
            context, space = harness.apply_chat_template([{"role": "user", "content": context}]), ""
        sizes.append(len(fields_of(text)[CHOICES]))
        requests += [
            Instance("loglikelihood", {}, (context, space + n), 0) for n in LETTERS[: sizes[-1]]
        ]
    scores = iter(harness.loglikelihood(requests, disable_tqdm=True))
    return [[next(scores)[0] for _ in range(size)] for size in sizes]


def compared(name: str, rows: Sequence[Any], reordered: int) -> list[str]:
    from lm_eval.models.huggingface import HFLM

    ours = PromptedClassifier.load(name, CHOICE_PROMPT, {letter: letter for letter in "ABCDE"})
    harness, texts = HFLM(name, device="cpu", dtype="float32", batch_size=8), [r.text for r in rows]
    own, theirs = ours.logits(texts).numpy(), by_harness(harness, texts)
    gap = max(np.abs(a[: len(b)] - b).max() for a, b in zip(own, theirs, strict=True))
    accuracies = (
        np.mean([LETTERS[np.argmax(s)] == row.label for s, row in zip(scores, rows, strict=True)])
        for scores in (own, theirs)
    )
    orders = [
        with_fields(text, {CHOICES: [choices[n] for n in order]})
        for text, choices in ((own, fields_of(own)[CHOICES]) for own in texts[:reordered])
        for order in orders_of(choices, "", MOST_ORDERS)[0]
    ]
    seconds, rivals = timed(partial(ours.logits, orders))[1], []
    for size in (8, 32):
        harness.batch_size_per_gpu = size
        rivals.append(timed(partial(by_harness, harness, orders))[1])
    speed = f"{len(orders) / seconds:.1f}", f"{min(rivals) / seconds:.1f}×"
    return [name, *(f"{own:.1%}" for own in accuracies), f"{gap:.0e}", *speed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="ARC's questions, as a file or a folder")
    parser.add_argument("--examples", type=int, default=100)
    parser.add_argument("--reordered", type=int, default=4, help="questions to time in all orders")
    models = ["google/flan-t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"]
    parser.add_argument("--models", nargs="+", default=models)
    options = parser.parse_args()
    set_up()

    split = read_entry(path=options.data, test_share=1).splits["test"]
    rows = [split.row(each) for each in split.sampling_order[: options.examples]]
    header = ["model", "accuracy", "the harness's", "largest gap", "orders a second", "speed"]
    show(
        f"{len(rows)} questions",
        header,
        [compared(m, rows, options.reordered) for m in options.models],
    )


if __name__ == "__main__":
    main()
