"""How much further apart an encoder puts two texts than the Universal Sentence Encoder does.

    python -m benchmarks.similarity_scale FOLDER [ENCODER]

The folder is that of `validity_proxies`. Its TextFooler and BAE texts were made under TextAttack's
thresholds for the Universal Sentence Encoder, so each of their edits is one that those admitted.
"""

import csv
import math
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from evaluators import Resources
from evaluators.models.sentence_encoder import SentenceEmbedder, unit_rows

PUBLISHED_COSINES = {"textfooler": math.cos(math.pi * (1 - 0.840845057)), "bae": 0.936338023}
WINDOW, ADMITTED = 15, 0.95


def windows(original: list[str], edited: list[str]) -> Iterator[tuple[str, str]]:
    """The words around each edit, without it and with it."""
    for place in (n for n, (a, b) in enumerate(zip(original, edited, strict=True)) if a != b):
        start = max(0, min(place - WINDOW // 2, len(original) - WINDOW))
        changed = [*original[:place], edited[place], *original[place + 1 :]]
        yield " ".join(original[start : start + WINDOW]), " ".join(changed[start : start + WINDOW])


def main(folder: str, encoder: str = Resources.encoder) -> None:
    with Path(folder, "collected_adversarial_examples.csv").open(encoding="utf-8") as file:
        rows = {row["id"]: row for row in csv.DictReader(file)}
    embed = SentenceEmbedder(encoder, "cpu")
    for attack, published in PUBLISHED_COSINES.items():
        pairs: list[tuple[str, str]] = []
        for name, row in rows.items():
            original, edited = (
                rows[f"{name.split('_')[0]}_orig"]["text"].split(),
                row["text"].split(),
            )
            if name.endswith(attack) and row["succ"] == "1" and len(original) == len(edited):
                pairs += windows(original, edited)
        before, after = (unit_rows(embed(texts)) for texts in zip(*pairs, strict=True))
        cosines = (before * after).sum(1)
        needed = np.quantile(cosines, 1 - ADMITTED)
        print(
            f"{attack}: the published threshold admits {np.mean(cosines >= published):.0%} of "
            f"{len(pairs):,} edits. To admit {ADMITTED:.0%}, 1 − cosine must be "
            f"{(1 - needed) / (1 - published):.2f} times as large."
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
