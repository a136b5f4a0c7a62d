"""Pretend CUDA graphs: the operators of a block are recorded, and replayed on the same memory.

As on a real card, capturing changes no tensor and draws no random number, Python does not run
again, and nothing may wait for the device meanwhile.
"""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


def _aliases(values):
    """A tensor may be pointed at other memory later, and a graph keeps the address."""
    return tree_map_only(torch.Tensor, torch.Tensor.detach, values)


class Stream:
    def wait_stream(self, other):
        """The pretend card does everything at once."""


class Graph(TorchDispatchMode):
    card = None

    def __init__(self):
        super().__init__()
        self.calls, self.generators, self._overwritten = [], [], []

    def register_generator_state(self, generator):
        self.generators.append(generator)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if (
            operator.is_view
            or torch.Tag.inplace_view in operator.tags
            or operator.namespace != "aten"
        ):
            return operator(*args, **kwargs)
        generator = kwargs.get("generator")
        if generator and generator._cdata not in {own._cdata for own in self.generators}:
            raise RuntimeError(
                "Attempt to increase offset for a CUDA generator not in capture mode."
            )
        declared = operator._schema.arguments
        given = dict(zip((argument.name for argument in declared), args, strict=False)) | kwargs
        written = [given.get(a.name) for a in declared if a.alias_info and a.alias_info.is_write]
        with torch._C.DisableTorchFunction():
            tensors = filter(torch.is_tensor, tree_leaves(written))
            self._overwritten += [(tensor.detach(), tensor.clone()) for tensor in tensors]
            inputs = _aliases((args, kwargs))
            result = operator(*args, **kwargs)
            self.calls.append((operator, *inputs, _aliases(tree_leaves(result))))
        return result

    @contextmanager
    def capturing(self):
        states = [(own, own.get_state()) for own in (self.card.random, *self.generators)]
        self.card.is_capturing = True
        try:
            with self:
                yield
        finally:
            self.card.is_capturing = False
            with torch._C.DisableTorchFunction():
                for tensor, values in reversed(self._overwritten):
                    tensor.data.copy_(values)
            for generator, state in states:
                generator.set_state(state)

    @torch.no_grad()
    def replay(self):
        with torch._C.DisableTorchFunction(), self.card.own_randomness():
            for operator, args, kwargs, outputs in self.calls:
                for output, new in zip(
                    outputs, tree_leaves(operator(*args, **kwargs)), strict=True
                ):
                    if torch.is_tensor(output) and output.data_ptr() != new.data_ptr():
                        output.copy_(new)
