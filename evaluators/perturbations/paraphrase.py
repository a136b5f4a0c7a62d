from random import Random

from pydantic import Field

from evaluators.metrics.rouge import sentences
from evaluators.perturbations.base import Perturbation, Perturber

LONGEST_SENTENCE = 60  # words; paraphrasers are trained on short texts, and cut long ones short


class Paraphrase(Perturbation):
    """Rewrite a text sentence by sentence, with the model of `evaluation.paraphraser`.

    Of the beams, the likeliest that differs from the sentence is taken. A sentence stays as it is
    if none differs, or if it is too long for the paraphraser to read or write whole. One of over
    60 words is rewritten in pieces.
    """

    name = "paraphrase"
    uses = frozenset({"paraphraser"})

    rate: float = Field(default=1.0, ge=0, le=1, description="Chance of a rewrite, per sentence.")
    beams: int = Field(default=4, ge=1)
    instruction: str = Field(default="paraphrase: {text}", pattern=r"\{text\}")
    max_words: int | None = Field(
        default=None, ge=1, description="Rewrite only this far, to skip what no model reads."
    )

    def apply(self, text: str, random: Random, perturber: Perturber) -> str:
        lines = [_pieces(line) for line in text.split("\n")]
        chosen, words = [], 0
        for line in lines:
            for index, piece in enumerate(line):
                if random.random() < self.rate and not (self.max_words and words >= self.max_words):
                    chosen.append((line, index))
                words += len(piece.split())
        if not chosen:
            return text
        prompts = [self.instruction.replace("{text}", line[index]) for line, index in chosen]
        rewrites = perturber.paraphraser.rewrite(prompts, self.beams)
        for (line, index), options in zip(chosen, rewrites, strict=True):
            same = ("", _letters(line[index]))
            line[index] = next((o for o in options if _letters(o) not in same), line[index])
        return "\n".join(" ".join(line) for line in lines)


def _pieces(line: str) -> list[str]:
    return [
        " ".join(words[start : start + LONGEST_SENTENCE])
        for words in map(str.split, sentences(line))
        for start in range(0, len(words), LONGEST_SENTENCE)
    ]


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
