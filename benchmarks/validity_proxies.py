"""How well each automatic check tells which adversarial texts people still read the same way.

The ratings are those of Mozes et al., "Contrasting Human- and Machine-Generated Word-Level
Adversarial Examples for Text Classification", EMNLP 2021, given by their raters. The folder holds
`collected_adversarial_examples.csv` and `ratings.json` from maximilianmozes/human_adversaries.
"""

import argparse
import csv
import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein
from scipy.stats import rankdata

from benchmarks.common import set_up, show
from evaluators import Attacker, Resources, Victim
from evaluators.models.sentence_encoder import SentenceEmbedder, unit_rows
from trainers import Classifier

JUDGE = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
NEUTRAL = 3  # sentiment is rated from 1 to 5
RESAMPLES = 2000


class Rated(NamedTuple):
    review: str
    original: str
    adversarial: str
    label: int
    kept: bool
    """Whether the mean rating of the adversarial text is still on the side of the label."""


def read_ratings(folder: Path) -> list[Rated]:
    """The successful attacks on the reviews whose originals people read correctly."""
    ratings = json.loads((folder / "ratings.json").read_bytes())
    with (folder / "collected_adversarial_examples.csv").open(encoding="utf-8", newline="") as file:
        rows = {row["id"]: row for row in csv.DictReader(file)}

    def agrees(text_id: str, label: int) -> bool:
        mean = fmean(ratings[text_id.replace("humanadv", "human_adv")]["sentiment"])
        return mean > NEUTRAL if label else mean < NEUTRAL

    rated = []
    for text_id, row in rows.items():
        review = text_id.partition("_")[0]
        original = rows[f"{review}_orig"]
        label = int(original["label"])
        if row["succ"] == "1" and agrees(original["id"], label):
            rated.append(
                Rated(review, original["text"], row["text"], label, agrees(text_id, label))
            )
    return rated


def proxies(rated: Sequence[Rated], judge: str, encoder: str) -> dict[str, np.ndarray]:
    """One value per text. Higher is meant to say that the label was kept."""
    toolkit = Attacker(Resources(encoder=encoder)).toolkit
    from evaluators.attacks.parts.transformations import split_words

    words = [(split_words(text.original), split_words(text.adversarial)) for text in rated]
    changed = np.array([Levenshtein.distance(*pair) for pair in words])
    embed = SentenceEmbedder(encoder, "cpu")
    before = unit_rows(embed([text.original for text in rated]))
    after = unit_rows(embed([text.adversarial for text in rated]))
    logits = Victim(Classifier.load(judge, max_length=512)).logits([t.adversarial for t in rated])
    margins = (logits[:, 1] - logits[:, 0]).numpy() * [2 * text.label - 1 for text in rated]
    return {
        "fewer words changed": -changed,
        "smaller share of the words changed": -changed / [len(first) for first, _ in words],
        "similarity": (before * after).sum(1),
        "passes keep_polarity": np.array([toolkit.polarity().allows(*pair) for pair in words]),
        "the judge keeps the label": margins > 0,
        "the judge's margin": margins,
    }


def auc(values: np.ndarray, kept: np.ndarray) -> float:
    """The chance that a kept text has the higher value than a changed one; ties count half."""
    count = kept.sum()
    return (rankdata(values)[kept].sum() - count * (count + 1) / 2) / (count * (~kept).sum())


def interval(values: np.ndarray, kept: np.ndarray, reviews: np.ndarray) -> np.ndarray:
    """95%, by resampling whole reviews, since the attacks on one review are not independent."""
    groups = [np.flatnonzero(reviews == review) for review in np.unique(reviews)]
    draws = np.random.default_rng(0).integers(len(groups), size=(RESAMPLES, len(groups)))
    samples = (np.concatenate([groups[group] for group in draw]) for draw in draws)
    return np.percentile([auc(values[rows], kept[rows]) for rows in samples], [2.5, 97.5])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratings", type=Path, help="the folder of Mozes et al.'s two files")
    parser.add_argument("--judge", default=JUDGE, help="its outputs are negative, then positive")
    parser.add_argument("--encoder", default=Resources.encoder)
    arguments = parser.parse_args()
    set_up()
    rated = read_ratings(arguments.ratings)
    kept, reviews = np.array([t.kept for t in rated]), np.array([t.review for t in rated])
    rows = []
    for name, values in proxies(rated, arguments.judge, arguments.encoder).items():
        low, high = interval(values, kept, reviews)
        shares = [
            f"{kept[side].mean():.0%} of {side.sum()}" if values.dtype == bool else ""
            for side in (values == 1, values == 0)
        ]
        rows.append([name, f"{auc(values, kept):.2f}", f"{low:.2f} to {high:.2f}", *shares])
    caption = f"People kept the label of {kept.sum()} of {len(rated)} successful attacks"
    show(caption, ["proxy", "AUC", "95% interval", "kept if yes", "kept if no"], rows)


if __name__ == "__main__":
    main()
