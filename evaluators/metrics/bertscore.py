"""BERTScore between two outputs of one model, by bert-score."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

BERTSCORE_MODEL = "FacebookAI/roberta-large"
MAX_TOKENS = 512
T5_TYPES = ("t5", "mt5")
TUNED_LAYERS = {
    "roberta-large": 17,
    "roberta-base": 10,
    "distilroberta-base": 5,
    "bert-base-uncased": 9,
    "bert-large-uncased": 18,
    "bert-base-multilingual-cased": 9,
    "distilbert-base-uncased": 5,
    "xlm-roberta-base": 9,
    "xlm-roberta-large": 17,
    "microsoft/deberta-xlarge-mnli": 40,
}
"""bert-score's choices for the usual models. Importing it to ask takes seconds."""


def library_name(model: str) -> str:
    """bert-score knows the older models by the names that they had before they got an owner."""
    owner, _, name = model.partition("/")
    return name if owner in ("FacebookAI", "google-bert", "distilbert") else model


def baseline_file(model: str) -> Path | None:
    """bert-score's English baselines for rescaling, if it has them for this model."""
    spec = find_spec("bert_score")
    assert spec is not None
    path = Path(str(spec.origin)).parent / "rescale_baseline/en" / f"{library_name(model)}.tsv"
    return path if path.is_file() and not Path(model).is_absolute() else None


def was_misread(source: str, model_type: str) -> bool:
    """Whether version 0.1.0 scored with a random T5 in this model's place.

    `source` is the folder that it was loaded from, and `model_type` is from its configuration.
    """
    return "t5" in source and model_type not in T5_TYPES


class _Source(str):
    """bert-score picks an architecture by `"t5" in name` and `name.startswith("scibert")`. This
    name answers from the model's configuration instead of its spelling."""

    is_t5 = False

    def __contains__(self, part: object) -> bool:
        return self.is_t5 if part == "t5" else str(part) in str(self)

    def startswith(self, prefix: Any, *bounds: Any) -> bool:
        return prefix != "scibert" and super().startswith(prefix, *bounds)


class BertScore:
    def __init__(
        self, source: str, layer: int, baseline: Path | None = None, device: str = "cpu"
    ) -> None:
        """With a `baseline_file`, scores are rescaled."""
        from bert_score import BERTScorer
        from transformers import AutoConfig, AutoTokenizer, GPT2Tokenizer, RobertaTokenizer

        name = _Source(source)
        name.is_t5 = AutoConfig.from_pretrained(source).model_type in T5_TYPES
        self._scorer = BERTScorer(
            model_type=name,
            num_layers=layer,
            device=device,
            lang="en",
            rescale_with_baseline=baseline is not None,
            baseline_path=baseline and str(baseline),
            # The library's default is the slow tokenizer, whose files some models lack.
            use_fast_tokenizer=_has_only_fast_tokenizer(Path(source)),
        )
        self._scorer._model.use_kernels = False
        tokenizer = self._scorer._tokenizer
        if isinstance(tokenizer, RobertaTokenizer | GPT2Tokenizer) and tokenizer.is_fast:
            # bert-score asks these for a leading space in a way that transformers 5 ignores.
            tokenizer = AutoTokenizer.from_pretrained(source, add_prefix_space=True)
            self._scorer._tokenizer = tokenizer
        positions = getattr(self._scorer._model.config, "max_position_embeddings", MAX_TOKENS)
        tokenizer.model_max_length = min(tokenizer.model_max_length, positions, MAX_TOKENS)

    def __call__(self, reference: str, candidate: str) -> float:
        """F1; 0 if either is empty. One pair at a time, since padding changes the score."""
        if not (reference.strip() and candidate.strip()):
            return 0.0
        return self._scorer.score([candidate], [reference], batch_size=1)[2].item()


def _has_only_fast_tokenizer(folder: Path) -> bool:
    return folder.is_dir() and not any((*folder.glob("vocab.*"), *folder.glob("*.model")))
