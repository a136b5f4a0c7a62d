"""TextAttack's own recipes, with nothing replaced but the resources that they would download.

The reference for speed and for sameness. It shares no attack code with `evaluators`.
"""

import hashlib
import json
import random
import sys
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import evaluators.attacks.parts  # noqa: F401  (imports TextAttack without its downloads)

# isort: split
import numpy as np
import torch
import transformers
from sentence_transformers import SentenceTransformer
from textattack import attack_recipes as recipes
from textattack.constraints.pre_transformation import InputColumnModification
from textattack.constraints.semantics.sentence_encoders import UniversalSentenceEncoder
from textattack.models.wrappers import HuggingFaceModelWrapper, ModelWrapper
from textattack.shared import AbstractWordEmbedding, AttackedText, WordEmbedding
from textattack.transformations import WordSwapMaskedLM
from textattack.transformations.word_swaps import word_swap_homoglyph_swap, word_swap_wordnet
from textblob.en import parser

from evaluators import Example, Record, Resources
from evaluators.attacks.parts.constraints import UNIVERSAL_TAGS
from evaluators.attacks.parts.swaps import wordnet
from evaluators.attacks.parts.toolkit import Toolkit

RECIPES = {
    "textfooler": recipes.TextFoolerJin2019,
    "textbugger": recipes.TextBuggerLi2018,
    "bert_attack": recipes.BERTAttackLi2020,
    "deepwordbug": recipes.DeepWordBugGao2018,
    "pwws": recipes.PWWSRen2019,
    "a2t": recipes.A2TYoo2021,
    "bae": recipes.BAEGarg2019,
}
OUTCOMES = {"Successful": "succeeded", "Failed": "failed", "Skipped": "skipped"}


class Ending(NamedTuple):
    outcome: str
    text: Any
    queries: int

    @classmethod
    def of(cls, record: Record) -> "Ending":
        outcome = record["outcome"].replace("out_of_budget", "failed")
        return cls(outcome, record.get("perturbed_text"), record.get("queries", -1))


class UnpaddedWrapper(ModelWrapper):
    """The wrapper that a careful user writes: each batch padded only to its longest text."""

    def __init__(self, model: Any, tokenizer: Any, max_length: int = 512) -> None:
        self.model, self.tokenizer, self.max_length = model, tokenizer, max_length

    @torch.no_grad()
    def __call__(self, texts: list[Any]) -> torch.Tensor:
        return self.model(**self._encode(texts)).logits

    def get_grad(self, text: Any) -> dict[str, Any]:
        """As TextAttack's wrapper gives it, but without dropout."""
        inputs = self._encode([text])
        embedded = self.model.get_input_embeddings()(inputs.pop("input_ids")).requires_grad_()
        logits = self.model(inputs_embeds=embedded, **inputs).logits
        loss = torch.nn.functional.cross_entropy(logits, logits.argmax(1))
        return {"gradient": torch.autograd.grad(loss, embedded)[0][0].numpy()}

    def _tokenize(self, texts: list[Any]) -> list[list[str]]:
        return [self._encode([text]).tokens() for text in texts]

    def _encode(self, texts: list[Any]) -> Any:
        return self.tokenizer(
            texts, padding=True, truncation=True, max_length=self.max_length, return_tensors="pt"
        )


class SteadyWrapper(UnpaddedWrapper):
    """Equal tokens get equal logits, as they would without rounding.

    On some processors a row's last bits depend on its place in the batch, and TextAttack then
    prefers one of two texts that the model cannot tell apart.
    """

    def __init__(self, model: Any, tokenizer: Any, max_length: int = 512) -> None:
        super().__init__(model, tokenizer, max_length)
        self._first_seen: dict[tuple[int, ...], torch.Tensor] = {}

    def __call__(self, texts: list[Any]) -> torch.Tensor:
        tokens = self.tokenizer(texts, truncation=True, max_length=self.max_length)["input_ids"]
        rows = zip(tokens, super().__call__(texts), strict=True)
        return torch.stack([self._first_seen.setdefault(tuple(ids), row) for ids, row in rows])


def padded_wrapper(model: Any, tokenizer: Any) -> ModelWrapper:
    return HuggingFaceModelWrapper(model, tokenizer)


class ListedEmbedding(AbstractWordEmbedding):
    """A JSON file of neighbours. A word is its own index, and listed neighbours are all near."""

    def __init__(self, path: str) -> None:
        self.neighbours = json.loads(Path(path).read_bytes())

    def __getitem__(self, index: str) -> None:
        return None

    def word2index(self, word: str) -> str:
        return word

    def index2word(self, index: str) -> str:
        return index

    def nearest_neighbours(self, index: str, topn: int) -> list[str]:
        return self.neighbours[index][:topn]

    def get_cos_sim(self, a: str, b: str) -> float:
        return 1.0

    def get_mse_dist(self, a: str, b: str) -> float:
        return 0.0


class StockAttack:
    def __init__(
        self,
        name: str,
        wrapper: ModelWrapper,
        resources: Resources,
        *,
        masked_lm_length: int = 512,
        candidates: int | None = None,
        query_budget: int | None = None,
        protect: str | None = None,
        **options: Any,
    ) -> None:
        """`name` is ours or the class's. `candidates` replaces those of the masked LM."""

        def masked_lm_swap(method: str, max_candidates: int, **options: Any) -> WordSwapMaskedLM:
            return WordSwapMaskedLM(
                **{"masked_language_model": resources.masked_lm} | options,
                method=method,
                max_length=masked_lm_length,
                max_candidates=candidates or (48 if name == "bert_attack" else max_candidates),
            )

        def sentence_bert(model_name: str, **options: Any) -> UniversalSentenceEncoder:
            return UniversalSentenceEncoder(**options)

        def converted(threshold: float, metric: str = "angular", **options: Any) -> Any:
            threshold = Toolkit(resources, "cpu").converted(threshold, metric)
            return UniversalSentenceEncoder(threshold=threshold, metric=metric, **options)

        def from_masked_lm(loader: Any) -> SimpleNamespace:
            return SimpleNamespace(
                from_pretrained=lambda _: loader.from_pretrained(resources.masked_lm)
            )

        recipe = RECIPES.get(name) or getattr(recipes, name)
        self._stand_ins = partial(_stand_ins, resources, recipe)
        downloaders = {
            "WordSwapMaskedLM": masked_lm_swap,
            "SBERT": sentence_bert,
            "UniversalSentenceEncoder": converted,
            "transformers": SimpleNamespace(
                AutoModelForCausalLM=from_masked_lm(transformers.AutoModelForMaskedLM),
                AutoTokenizer=from_masked_lm(transformers.AutoTokenizer),
            ),
        }
        with self._stand_ins(), mock.patch.dict(vars(sys.modules[recipe.__module__]), downloaders):
            self.attack = recipe.build(wrapper, **options)
        if query_budget:
            self.attack.goal_function.query_budget = query_budget
        if protect:
            protection = InputColumnModification(["text", "text_pair"], {protect})
            self.attack.pre_transformation_constraints.append(protection)

    def __call__(self, examples: Sequence[Example]) -> list[Ending]:
        with self._stand_ins():
            return [self._attack(example) for example in examples]

    def _attack(self, example: Example) -> Ending:
        seed = int.from_bytes(hashlib.sha256(example.id.encode()).digest()[:4])
        random.seed(seed)
        np.random.seed(seed)
        text: Any = example.text
        if not isinstance(text, str):
            text = OrderedDict(text=text[0], text_pair=text[1])
        result = self.attack.attack(text, example.label)
        outcome = OUTCOMES[type(result).__name__.removesuffix("AttackResult")]
        return Ending(
            outcome, result.perturbed_result.attacked_text.tokenizer_input, result.num_queries
        )


def with_short_words(examples: Sequence[Example], tokenizer: Any, pieces: int = 2) -> list[Example]:
    """Stock BERT-Attack scores 48^pieces combinations for a word: hours, beyond three."""
    from textattack.shared.utils import words_from_text

    def is_short(text: Any) -> bool:
        words = words_from_text(text if isinstance(text, str) else " ".join(text))
        return all(len(tokenizer.tokenize(word)) <= pieces for word in words)

    return [example for example in examples if is_short(example.text)]


@cache
def _encoder(source: str) -> SentenceTransformer:
    return SentenceTransformer(source, device="cpu")


def _textblob_tags(words: list[str], **_: Any) -> list[tuple[str, str]]:
    return [(word, UNIVERSAL_TAGS.get(tag, "X")) for word, tag in parser.find_tags(words)]


def _tag_of_word(text: AttackedText, index: int) -> str:
    return _textblob_tags(text.words)[index][1]


@contextmanager
def _stand_ins(resources: Resources, recipe: type) -> Iterator[None]:
    encoder = _encoder(resources.encoder)
    patches: list[Any] = [
        mock.patch("nltk.download"),
        mock.patch.object(word_swap_homoglyph_swap, "open", mock.mock_open(), create=True),
        mock.patch.object(
            UniversalSentenceEncoder, "encode", lambda _, texts: encoder.encode(texts)
        ),
    ]
    if resources.synonyms != "counter-fitted":
        listed = partial(ListedEmbedding, resources.synonyms)
        patches.append(mock.patch.object(WordEmbedding, "counterfitted_GLOVE_embedding", listed))
    if resources.tagger == "textblob":
        patches.append(mock.patch("nltk.pos_tag", _textblob_tags))
        patches.append(mock.patch.object(AttackedText, "pos_of_word_index", _tag_of_word))
    if recipe in (recipes.PWWSRen2019, recipes.LEAP2023):
        patches.append(mock.patch.dict(vars(word_swap_wordnet), wordnet=wordnet()))
    with ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch)
        yield
