"""A Gaussian around trained weights, as a PAC-Bayes certificate needs it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class Posterior:
    """A trained model with Gaussian noise on its weights, as the PAC-Bayes certificate needs it.

    `prior` has a value for every parameter that was trained; the others stay as they are.
    """

    def __init__(self, model: nn.Module, prior: Mapping[str, Tensor]) -> None:
        named = dict(model.named_parameters())
        self._parameters = [named[name] for name in sorted(prior)]
        self.squared_distance = sum(
            (named[name].detach().cpu().double() - value.double()).square().sum().item()
            for name, value in sorted(prior.items())
        )

    @contextmanager
    def drawn(self, deviation: float, seed: int) -> Iterator[None]:
        """Within the block, the model has one draw of the weights."""
        means = [parameter.data for parameter in self._parameters]
        generator = torch.Generator(means[0].device).manual_seed(seed)
        try:
            for parameter, mean in zip(self._parameters, means, strict=True):
                noise = torch.empty_like(mean).normal_(0, deviation, generator=generator)
                parameter.data = noise.add_(mean)
            yield
        finally:
            for parameter, mean in zip(self._parameters, means, strict=True):
                parameter.data = mean
