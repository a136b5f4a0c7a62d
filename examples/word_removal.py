"""An evaluation of your own: how much a model leans on any single word."""

from typing import ClassVar

from pydantic import Field

from evaluators import Evaluation, Example, Metric, Victim


class WordRemoval(Evaluation):
    """Leaves out each word in turn; of a pair, each word of the second text."""

    name = "word_removal"
    metrics: ClassVar = {
        "accuracy": Metric("accuracy", better="higher"),
        "largest_drop": Metric("largest drop", better="lower", format=".3f"),
    }

    words: int = Field(default=50, ge=1, description="How many words are tried, from the start.")

    def measure(self, victim: Victim, example: Example) -> dict[str, float]:
        text = example.text
        words = (text if isinstance(text, str) else text[1]).split()
        shorter = [" ".join(words[:n] + words[n + 1 :]) for n in range(len(words[: self.words]))]
        texts = [text, *(cut if isinstance(text, str) else (text[0], cut) for cut in shorter)]
        logits = victim.logits(texts)
        probabilities = logits.softmax(1)[:, example.label]
        return {
            "accuracy": float((logits.argmax(1) == example.label).all()),
            "largest_drop": float(probabilities[0] - probabilities.min()),
        }
