"""An encoder-decoder that rewrites sentences."""

from collections.abc import Sequence

import torch

from evaluators.models.loading import load_generator, load_tokenizer

BATCH_SIZE = 16
MAX_TOKENS = 256


class Paraphraser:
    def __init__(self, source: str, device: str) -> None:
        self._tokenizer = load_tokenizer(source)
        # Planning has refused pickled weights unless the grid allows them.
        self._model = load_generator(source, allow_pickle=True).to(device)

    @torch.no_grad()
    def rewrite(self, prompts: Sequence[str], beams: int) -> list[list[str]]:
        """For each prompt, the beams that came to an end, likeliest first."""
        tokenizer = self._tokenizer
        encoded = tokenizer(list(prompts), verbose=False)["input_ids"]
        fitting = [index for index, ids in enumerate(encoded) if len(ids) <= MAX_TOKENS]
        order = sorted(fitting, key=lambda index: len(encoded[index]))
        rewrites: list[list[str]] = [[] for _ in prompts]
        for start in range(0, len(order), BATCH_SIZE):
            chosen = order[start : start + BATCH_SIZE]
            inputs = tokenizer.pad({"input_ids": [encoded[i] for i in chosen]}, return_tensors="pt")
            generated = self._model.generate(
                **inputs.to(self._model.device),
                do_sample=False,
                num_beams=beams,
                num_return_sequences=beams,
                max_new_tokens=inputs["input_ids"].shape[1] * 3 // 2 + 8,
                no_repeat_ngram_size=3,
            )
            for row, ids in enumerate(generated):
                if tokenizer.eos_token_id in ids[1:]:
                    text = tokenizer.decode(ids, skip_special_tokens=True)
                    rewrites[chosen[row // beams]].append(text.strip())
        return rewrites
