"""Three kinds of model that are quick enough to attack by brute force."""

import random
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import trainers
from benchmarks.common import TINY_BERT
from evaluators import Example
from trainers.methods import FineTune

KINDS = ("bert-tiny", "cnn", "lstm")
WIDTH, EPOCHS, BATCH = 64, 3, 32


class OverEmbeddings(nn.Module):
    """A convolution or a two-way LSTM over the two-layer BERT's frozen word pieces."""

    deterministic = True

    def __init__(self, kind: str, classes: int) -> None:
        from transformers import AutoModel, AutoTokenizer

        super().__init__()
        tokenizer = AutoTokenizer.from_pretrained(TINY_BERT)
        self._pieces = cache(lambda word: tokenizer.encode(word, add_special_tokens=False))
        table = AutoModel.from_pretrained(TINY_BERT).get_input_embeddings().weight.detach()
        self._table, size = table / table.std(), table.shape[1]
        self.body: nn.Module = nn.Conv1d(size, WIDTH, 3, padding=1)
        if kind == "lstm":
            self.body = nn.LSTM(size, WIDTH // 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(WIDTH, classes)

    def forward(self, rows: Sequence[list[int]]) -> Tensor:
        """For rows of one length."""
        inputs = nn.functional.dropout(self._table[torch.tensor(rows)], 0.2, self.training)
        if isinstance(self.body, nn.LSTM):
            return self.head(self.body(inputs)[0].mean(1))
        return self.head(self.body(inputs.mT).relu().amax(2))

    def by_length(self, texts: Sequence[Any]) -> list[dict[int, list[int]]]:
        groups: dict[int, dict[int, list[int]]] = defaultdict(dict)
        for index, text in enumerate(texts):
            row = [piece for word in text.split() for piece in self._pieces(word)] or [0]
            groups[len(row)][index] = row
        return list(groups.values())

    @torch.no_grad()
    def logits(self, texts: Sequence[Any]) -> Tensor:
        logits = torch.empty(len(texts), self.head.out_features)
        for group in self.by_length(texts):
            logits[list(group)] = self(list(group.values()))
        return logits

    def fit(self, examples: Sequence[Example]) -> None:
        batches = []
        for group in self.by_length([example.text for example in examples]):
            items = list(group.items())
            batches += [dict(items[at : at + BATCH]) for at in range(0, len(items), BATCH)]
        optimiser, draw = torch.optim.Adam(self.parameters(), 2e-3), random.Random(0)
        for _ in range(EPOCHS):
            for batch in draw.sample(batches, len(batches)):
                labels = torch.tensor([examples[index].label for index in batch])
                loss = nn.functional.cross_entropy(self([*batch.values()]), labels, reduction="sum")
                optimiser.zero_grad()
                (loss / BATCH).backward()
                optimiser.step()


def small_victim(kind: str, examples: Sequence[Example], folder: Path) -> Any:
    """Trained on the examples, unless the folder holds it already."""
    classes = len({example.label for example in examples})
    if kind == "bert-tiny":
        if not folder.exists():
            settings = trainers.TrainingSettings(
                epochs=2, learning_rate=3e-4, batch_size=BATCH, max_length=64, group_by_length=True
            )
            task = trainers.ClassificationTask.load(
                TINY_BERT, [*map(str, range(classes))], settings
            )
            rows = [trainers.Example(example.text, example.label) for example in examples]
            trainers.train(task, FineTune(), settings, rows, rows[:100], folder)
        return trainers.Classifier.load(max(folder.glob("epoch-*")), max_length=64)
    torch.manual_seed(0)
    model, weights = OverEmbeddings(kind, classes), folder / "weights.pt"
    if not weights.exists():
        model.fit(examples)
        folder.mkdir(parents=True, exist_ok=True)
        torch.save(model.state_dict(), weights)
    model.load_state_dict(torch.load(weights))
    return model.eval()
