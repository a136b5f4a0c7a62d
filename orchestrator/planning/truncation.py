"""How many texts are longer than a model reads, without importing transformers."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from evaluators.models.architectures import WHOLE
from orchestrator.data.rows import Rows
from orchestrator.models import hub
from orchestrator.models.pretrained import Pretrained
from orchestrator.planning.study import Study

SAMPLE = 2000
CHARACTERS_PER_TOKEN = 30  # a generous limit, so that a long text is not tokenised whole


def truncated_shares(study: Study) -> dict[str, list[dict[str, Any]]]:
    """By dataset, from a sample of its training rows; None for a tokenizer of an unusual kind."""
    shares, tokenizers = defaultdict(list), {}
    setups = (
        (c.cell.dataset.display, c.cell.model.display, c.untrained.max_length) for c in study.cells
    )
    for dataset, model, max_length in dict.fromkeys(setups):
        if not isinstance(pretrained := study.models[model], Pretrained) or max_length == WHOLE:
            continue
        if model not in tokenizers:
            tokenizers[model] = _tokenizer(pretrained)
        splits = study.datasets[dataset].splits
        rows = splits["train"] or splits["test"]
        share = tokenizers[model] and _share_over(tokenizers[model], rows, max_length)
        shares[dataset].append({"model": model, "max_length": max_length, "share": share})
    return shares


def _share_over(tokenizer: Any, rows: Rows, max_length: int) -> float:
    limit = CHARACTERS_PER_TOKEN * max_length
    texts = [row.text for row in rows.rows[:SAMPLE]]  # they are sorted by a hash
    cut = [t[:limit] if isinstance(t, str) else (t[0][:limit], t[1][:limit]) for t in texts]
    return sum(len(encoded) > max_length for encoded in tokenizer.encode_batch_fast(cut)) / len(cut)


def _tokenizer(model: Pretrained) -> Any:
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
    return _tokenizer(model.base) if model.base else None


def _file(model: Pretrained, name: str) -> Path | None:
    if model.revision is None:
        return path if (path := Path(model.source, name)).exists() else None
    return hub.optional_file(model.source, model.revision, name)
