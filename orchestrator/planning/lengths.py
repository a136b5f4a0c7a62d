"""How many tokens a model makes of a dataset's texts, found without importing transformers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from evaluators.protocols import Text
from orchestrator.models import hub
from orchestrator.models.pretrained import Pretrained

CHARACTERS_PER_TOKEN = 30  # a generous limit, so that a long text is not tokenised whole


def token_counts(tokenizer: Any, texts: Sequence[Text], max_length: int) -> np.ndarray:
    """Exact up to `max_length`."""
    limit = CHARACTERS_PER_TOKEN * max_length
    cut = [t[:limit] if isinstance(t, str) else (t[0][:limit], t[1][:limit]) for t in texts]
    return np.array([*map(len, tokenizer.encode_batch_fast(cut))])


def tokenizer_of(model: Pretrained) -> Any:
    """None for one of an unusual kind."""
    from tokenizers import BertWordPieceTokenizer, Tokenizer

    if path := _file(model, "tokenizer.json"):
        try:
            tokenizer = Tokenizer.from_file(str(path))
        except Exception:  # the library raises nothing narrower; loading the model will tell
            return None
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer
    if model.config.get("model_type") in ("bert", "distilbert") and (
        path := _file(model, "vocab.txt")
    ):
        words = {word: n for n, word in enumerate(path.read_text(encoding="utf-8").split("\n"))}
        if words.keys() >= {"[CLS]", "[SEP]", "[UNK]"}:
            return BertWordPieceTokenizer(words, lowercase="The" not in words)._tokenizer
    return tokenizer_of(model.base) if model.base else None


def _file(model: Pretrained, name: str) -> Path | None:
    if model.revision is None:
        return path if (path := Path(model.source, name)).exists() else None
    return hub.optional_file(model.source, model.revision, name)
