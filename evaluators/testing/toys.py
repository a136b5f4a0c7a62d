"""A classifier that needs no training or download, and reviews for it to judge."""

import json
import re
import tempfile
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from evaluators.attacks.resources import Resources
from evaluators.protocols import Example, Span, Text

WEIGHTS = {"good": 2.0, "funny": 1.3, "great": 2.5, "bad": -2.2, "dull": -1.6, "slow": -0.9}
SYNONYMS = (
    "good decent fine", "funny comic droll", "great grand large", "bad poor lousy",
    "dull flat tedious", "slow sluggish", "film movie picture", "story tale plot",
)  # fmt: skip
REVIEWS = (
    ("a good film with a slow story", 1),
    ("the story is dull and the acting is bad", 0),
    ("a great and funny film", 1),
    ("a dull film", 1),
    ("the film is funny, but bad", 0),
)
ODD_TEXTS = ("", " ", "ok", "!!!", "🙂 naïve", "[MASK] 好电影 <b>", "two\nlines\tand  spaces")


class ToyClassifier:
    """Class 1 if the weights of the text's words add up to more than 0. It gives gradients."""

    gives = "gradients"
    deterministic = True

    def logits(self, texts: Sequence[Text]) -> Tensor:
        sums = [sum(WEIGHTS.get(word[0].lower(), 0.0) for _, word in _words(t)) for t in texts]
        return torch.tensor([[0.05, total] for total in sums])

    def token_spans(self, text: Text) -> list[Span | None]:
        return [(field, *word.span()) for field, word in _words(text)]

    def token_gradients(self, text: Text, label: int, of: str = "margin") -> Tensor:
        slope = 1.0 if label else -1.0
        if of == "loss":
            slope = self.logits([text])[0].softmax(0)[1].item() - label
        return torch.full((len(_words(text)), 1), slope)

    def word_vectors(self, words: Sequence[str]) -> Tensor:
        return torch.tensor([WEIGHTS.get(word.lower(), 0.0) for word in words]).reshape(-1, 1)

    @cached_property
    def tokenizer(self) -> Any:
        """For a defence that looks at the vocabulary or the special tokens."""
        from tokenizers import Tokenizer, models, pre_tokenizers
        from transformers import PreTrainedTokenizerFast

        known = re.findall(r"\w+", " ".join([*(text for text, _ in REVIEWS), *SYNONYMS]))
        words = dict.fromkeys(["[UNK]", "[MASK]", *known])
        core = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "[UNK]"))
        core.pre_tokenizer = pre_tokenizers.Whitespace()
        return PreTrainedTokenizerFast(
            tokenizer_object=core, unk_token="[UNK]", mask_token="[MASK]"
        )


def toy_examples(pairs: bool = False) -> list[Example]:
    """The toy classifier is right on all but the fourth."""
    return [
        Example(f"toy-{index}", ("how was the picture?", text) if pairs else text, label)
        for index, (text, label) in enumerate(REVIEWS)
    ]


@cache
def toy_resources() -> Resources:
    """Synonyms for the toy reviews and a tagger, without a download. The models are the usual."""
    groups = [group.split() for group in SYNONYMS]
    path = Path(_scratch().name, "synonyms.json")
    path.write_text(json.dumps({w: [o for o in g if o != w] for g in groups for w in g}))
    return Resources(synonyms=str(path), tagger="textblob")


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="evaluators-toys-")


def _words(text: Text) -> list[tuple[int, re.Match[str]]]:
    fields = [text] if isinstance(text, str) else text
    return [(n, word) for n, field in enumerate(fields) for word in re.finditer(r"\w+", field)]
