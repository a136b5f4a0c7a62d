"""Predicting with a saved classifier."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from evaluators.models.architectures import (
    SEE_PADDING,
    accepted,
    input_limit,
    vocabulary_of,
    word_embeddings_of,
)
from evaluators.models.loading import (
    base_of,
    learns_prompt,
    load_adapters,
    load_config,
    load_tokenizer,
    load_with_head,
    refuse_untrained,
    weights_in,
    with_tokenizer,
)
from evaluators.models.tokens import ClassifierInputs, Tokens, own_pad_id, spare_pad_id, token_spans
from evaluators.protocols import Span, Text

BATCH_SIZE = 32


class Classifier:
    """Texts → logits, in float32 and without dropout. The model is left as the caller has it.

    `gives` and `deterministic` describe this class's `logits`. A subclass that overrides it counts
    as declaring neither, until it does so itself.
    """

    gives = "gradients"
    deterministic = True

    def __init__(self, model: Any, tokenizer: Any, max_length: int) -> None:
        self.model = model
        self.tokenizer = tokenizer
        self.max_length = max_length

    @classmethod
    def load(
        cls,
        path: str | Path,
        *,
        max_length: int | None = None,
        base: str | Path | None = None,
        device: str = "cpu",
        allow_pickle: bool = False,
        trust_remote_code: bool = False,
        merge: bool = True,
        outputs: int | None = None,
    ) -> Self:
        """Load a checkpoint or Hub id. For adapters, `base` says where their model now is, and
        `outputs` how many classes their head has, if they were saved without a configuration.
        With `outputs=2`, a head of one output is read as a sigmoid for the second class.
        Unless `max_length` is given, it reads as many tokens as its positions allow."""
        source = base_of(path, base) or path
        has_config = source == path or Path(path, "config.json").exists()
        config = load_config(path if has_config else source, trust_remote_code)
        names = config.id2label
        is_sigmoid = len(names) == 1 and outputs == 2 and has_config
        count = 1 if is_sigmoid else outputs or len(names)
        labels = [names.get(index, f"LABEL_{index}") for index in range(count)]
        trust = {"allow_pickle": allow_pickle, "trust_remote_code": trust_remote_code}
        # Adapters that bring no configuration were trained with their tokenizer's padding.
        pad_id = own_pad_id(config) if has_config else None
        fits = source == path or vocabulary_of(config) == vocabulary_of(
            load_config(source, trust_remote_code)
        )
        model, untrained = load_with_head(source, labels, pad_id if fits else None, **trust)
        refuse_untrained(path, untrained if source == path else untrained - weights_in(path))
        whole = model.config
        if source != path:
            model = load_adapters(model, path, merge)
        if is_sigmoid:
            _add_zero_logit(model)
        tokenizer = load_tokenizer(with_tokenizer(path, source), trust_remote_code, whole)
        if pad_id is None:
            pad_id = spare_pad_id(tokenizer, whole, is_chosen=not has_config)
        whole.pad_token_id = whole.get_text_config().pad_token_id = pad_id
        max_length = max_length or input_limit(config.to_dict())
        return cls(model.to(device).eval().requires_grad_(False), tokenizer, max_length)

    def tokenise(self, texts: Sequence[Text]) -> list[Tokens]:
        return self._inputs.tokenise(texts, self.max_length)

    @cached_property
    def _inputs(self) -> ClassifierInputs:
        return ClassifierInputs(self.model, self.tokenizer)

    def is_truncated(self, text: Text) -> bool:
        """Whether the model reads only a part of the text."""
        return self._inputs.is_truncated(text, self.max_length)

    def tokens_read(self, text: Text) -> list[int]:
        """What the model gets to see of the text."""
        special = set(self.tokenizer.all_special_ids) - {self.tokenizer.unk_token_id}
        return [token for token in self.tokenise([text])[0]["input_ids"] if token not in special]

    @torch.no_grad()
    def logits(self, texts: Sequence[Text]) -> Tensor:
        """A tensor with one row for each text or pair, and one column for each class."""
        rows = self.tokenise(texts)
        logits = torch.empty(len(rows), self.model.config.num_labels)
        with _without_dropout(self.model):
            for chosen in self._batches([len(row["input_ids"]) for row in rows]):
                logits[chosen] = self._forward([rows[index] for index in chosen]).cpu()
        return logits

    @torch.no_grad()
    def own_logits(self, texts: Sequence[Text]) -> Tensor:
        """The same from the model's own forward pass, one text at a time and so unpadded."""
        with _without_dropout(self.model):
            return torch.cat([self._forward([row]).cpu() for row in self.tokenise(texts)])

    def token_spans(self, text: Text) -> list[Span | None]:
        """For each token that the model reads, its field, start and end; None if it is special."""
        ids = self.tokenise([text])[0]["input_ids"]
        return token_spans(self.tokenizer, text, ids, self.max_length)

    def token_gradients(self, text: Text, label: int, of: str = "margin") -> Tensor:
        """One row per token: the gradient, at its input embedding, of the `loss` (cross-entropy)
        or the `margin` (the label's logit less the highest other one)."""
        if of not in ("margin", "loss"):
            raise ValueError(f"`of` should be 'margin' or 'loss', not {of!r}.")
        embeddings: list[Tensor] = []

        def track(module: Any, inputs: Any, output: Tensor) -> Tensor:
            embeddings.append(output.detach().requires_grad_())
            return embeddings[-1].clone()

        hook = word_embeddings_of(self.model).register_forward_hook(track)
        with hook, torch.enable_grad(), _without_dropout(self.model):
            logits = self._forward(rows := self.tokenise([text]))[0]
            if of == "loss":
                value = -functional.log_softmax(logits, 0)[label]
            else:
                value = logits[label] - torch.cat([logits[:label], logits[label + 1 :]]).max()
            # One text's tokens, whichever axis comes first and however far the model has padded.
            gradients = torch.autograd.grad(value, embeddings[0])[0].flatten(0, -2)
            return gradients[: len(rows[0]["input_ids"])].float().cpu()

    @torch.no_grad()
    def word_vectors(self, words: Sequence[str]) -> Tensor:
        """For each word, as it would stand after a space, the mean embedding of its tokens."""
        layer = self.model.get_input_embeddings()
        vectors = torch.zeros(len(words), layer.weight.shape[1])
        spaced = [f" {word}" for word in words]
        rows = self.tokenizer(spaced, add_special_tokens=False)["input_ids"] if words else []
        for index, ids in enumerate(rows):
            if ids:
                vectors[index] = layer(torch.tensor(ids, device=self.model.device)).mean(0).cpu()
        return vectors

    def _batches(self, lengths: Sequence[int]) -> Iterator[list[int]]:
        """Rows of like length; of equal length, where padding would change the logits."""
        order = sorted(range(len(lengths)), key=lengths.__getitem__)
        groups = [order]
        if self.model.config.model_type in SEE_PADDING or learns_prompt(self.model):
            groups = [list(group) for _, group in groupby(order, lengths.__getitem__)]
        for group in groups:
            yield from (group[at : at + BATCH_SIZE] for at in range(0, len(group), BATCH_SIZE))

    def _forward(self, rows: Sequence[Tokens]) -> Tensor:
        inputs = self._inputs.padded(rows, self.model.device)
        return self.model(**accepted(inputs, self.model.config.model_type)).logits.float()


@contextmanager
def _without_dropout(model: Any) -> Iterator[None]:
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


def _add_zero_logit(model: Any) -> None:
    """The softmax of 0 and z is the sigmoid of z."""
    linear = (layer for layer in model.modules() if isinstance(layer, torch.nn.Linear))
    *_, head = (layer for layer in linear if layer.out_features == 1)
    for name, values in list(head.named_parameters()):
        setattr(head, name, torch.nn.Parameter(torch.cat([torch.zeros_like(values), values])))
    head.out_features = model.num_labels = model.config.num_labels = 2
