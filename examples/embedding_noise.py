"""A method of your own. Name this file under `plugins:` and `embedding_noise` under `methods:`."""

from collections.abc import Sequence

import torch
from pydantic import Field

from trainers import Batch, Method, StepContext
from trainers.methods.ascent import token_noise


class EmbeddingNoise(Method):
    """Train on word embeddings with random noise: adversarial training without the adversary."""

    name = "embedding_noise"

    scale: float = Field(default=0.02, ge=0, description="The largest change to one entry.")

    def step(self, batches: Sequence[Batch], context: StepContext) -> dict[str, torch.Tensor]:
        correct = []
        for batch in batches:
            output = context.task.forward(batch, self.scale * token_noise(batch, context))
            context.backward(output.losses)
            correct.append(output.logits.argmax(-1) == batch.labels)
        return {"accuracy_under_noise": context.mean(correct)}
