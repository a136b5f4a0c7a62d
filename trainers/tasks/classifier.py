"""Predicting with a saved classifier."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from trainers.errors import TrainingError
from trainers.examples import Text
from trainers.lora import base_of
from trainers.tasks.classification import load_with_head
from trainers.tasks.tokens import Tokens, load_tokenizer, pad, tokenise

BATCH_SIZE = 32


class Classifier:
    """Texts → logits, in float32 and without dropout."""

    def __init__(self, model: Any, tokenizer: Any, max_length: int) -> None:
        self.model = model.eval().requires_grad_(False)
        self.tokenizer = tokenizer
        self.max_length = max_length

    @classmethod
    def load(
        cls,
        path: str | Path,
        *,
        max_length: int = 128,
        base: str | Path | None = None,
        device: str = "cpu",
        allow_pickle: bool = False,
        trust_remote_code: bool = False,
        merge: bool = True,
        outputs: int | None = None,
    ) -> Self:
        """Load a checkpoint or Hub id. For adapters, `base` says where their model now is, and
        `outputs` how many classes their head has, if they were saved without a configuration."""
        from transformers import AutoConfig

        trained_on = base_of(path)
        source = path if trained_on is None else base or trained_on

        def own_or_base(file: str) -> str | Path:
            return path if Path(path, file).exists() else source

        tokenizer = load_tokenizer(own_or_base("tokenizer_config.json"), trust_remote_code)
        names = AutoConfig.from_pretrained(
            own_or_base("config.json"), trust_remote_code=trust_remote_code
        ).id2label
        labels = [names.get(index, f"LABEL_{index}") for index in range(outputs or len(names))]
        model, untrained = load_with_head(
            source, labels, tokenizer.pad_token_id, allow_pickle, trust_remote_code
        )
        if trained_on is not None:
            from peft import load_peft_weights

            saved = load_peft_weights(str(path), device="cpu")
            untrained -= {name.removeprefix("base_model.model.") for name in saved}
        if untrained:
            raise TrainingError(
                f"{path} has no trained value for {', '.join(sorted(untrained))}, so its "
                "predictions would be random. Train it first."
            )
        if trained_on is not None:
            from peft import PeftModel

            model = PeftModel.from_pretrained(model, path)
            if merge and model.active_peft_config.peft_type == "LORA":
                model = model.merge_and_unload()
        return cls(model.to(device), tokenizer, max_length)

    def tokenise(self, texts: Sequence[Text]) -> list[Tokens]:
        return tokenise(self.tokenizer, texts, self.max_length)

    def tokens_read(self, text: Text) -> list[int]:
        """What the model gets to see of the text."""
        special = set(self.tokenizer.all_special_ids) - {self.tokenizer.unk_token_id}
        return [token for token in self.tokenise([text])[0]["input_ids"] if token not in special]

    @torch.no_grad()
    def logits(self, texts: Sequence[Text]) -> Tensor:
        rows = self.tokenise(texts)
        order = sorted(range(len(rows)), key=lambda index: len(rows[index]["input_ids"]))
        logits = torch.empty(len(rows), self.model.config.num_labels)
        for start in range(0, len(order), BATCH_SIZE):
            chosen = order[start : start + BATCH_SIZE]
            inputs = pad([rows[i] for i in chosen], self.tokenizer.pad_token_id, self.model.device)
            logits[chosen] = self.model(**inputs).logits.float().cpu()
        return logits
