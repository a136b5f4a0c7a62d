"""Letting several passes share their dropout masks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class KeptMasks(TorchFunctionMode):
    """For a captured step, which cannot set a generator back. It keeps the masks instead."""

    current: ClassVar["KeptMasks | None"] = None

    def __init__(self) -> None:
        super().__init__()
        self.masks: list[Tensor] = []
        self.position: int | None = None
        """That of the next mask, from the first `DropoutReplay` on."""

    @classmethod
    @contextmanager
    def in_use(cls) -> Iterator[None]:
        cls.current = cls()
        try:
            with cls.current:
                yield
        finally:
            cls.current = None

    @classmethod
    def are_needed(cls) -> bool:
        return cls.current is not None and cls.current.position is not None

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        drops = function is functional.dropout and options["training"] and 0 < options["p"] < 1
        if self.position is None or not drops:
            return function(*arguments, **options)
        if self.position == len(self.masks):
            self.masks.append(torch.rand_like(arguments[0], dtype=torch.float32) >= options["p"])
        self.position += 1
        return arguments[0] * self.masks[self.position - 1] / (1 - options["p"])


class DropoutReplay:
    """Remembers the random state, so that several passes can share their dropout masks."""

    def __init__(self, device: torch.device, state: Tensor | None = None) -> None:
        self._gpu, self._kept = device if device.type == "cuda" else None, KeptMasks.current
        if self._kept:
            self._position = self._kept.position = self._kept.position or 0
        elif state is not None:
            self.state = state
        else:
            self.state = torch.cuda.get_rng_state(device) if self._gpu else torch.get_rng_state()

    def rewind(self) -> None:
        if self._kept:
            self._kept.position = self._position
        elif self._gpu:
            torch.cuda.set_rng_state(self.state, self._gpu)
        else:
            torch.set_rng_state(self.state)
