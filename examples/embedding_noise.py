"""A method of your own. Name this file under `plugins:` and `embedding_noise` under `methods:`."""

from collections.abc import Sequence

import torch
from pydantic import Field

from trainers import Batch, Method, StepContext


class EmbeddingNoise(Method):
    """Train on word embeddings with random noise: adversarial training without the adversary."""

    name = "embedding_noise"

    scale: float = Field(default=0.02, ge=0, description="The largest change to one entry.")

    def step(self, batches: Sequence[Batch], context: StepContext) -> dict[str, torch.Tensor]:
        table = context.task.word_embeddings.weight
        correct = []
        for batch in batches:
            draws = table.new_empty(int(batch.mask.sum()), table.shape[1])
            noise = table.new_zeros(*batch.mask.shape, table.shape[1])
            noise[batch.mask] = draws.uniform_(-self.scale, self.scale, generator=context.generator)

            output = context.task.forward(batch, noise)
            context.backward(output.losses)
            correct.append(output.logits.argmax(-1) == batch.labels)
        return {"accuracy_under_noise": context.mean(correct)}
