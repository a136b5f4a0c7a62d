"""CUDA's rules, applied to the CPU's arithmetic.

A tensor is on the pretend device when its storage carries a mark. `Rules` marks results, answers
`.device`, refuses what CUDA refuses, and notes where the host would wait for the device.
"""

import re
import sys
import warnings
from collections import Counter
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
HostGenerator = torch.Generator
RANDOM = {"dropout", "scaled_dot_product_attention", "normal", "uniform", "bernoulli", "randperm"}
RANDOM |= {"multinomial", "rand", "randn", "randint", "rand_like", "randn_like", "randint_like"}
MAY_MIX = {"has_compatible_shallow_copy_type", "expand_as", "view_as", "reshape_as"}
MAY_MIX |= {"backward", "grad"}
READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "contains", "format"}
READS |= {"equal", "allclose"}
SHAPED_BY_VALUES = {"nonzero", "argwhere", "masked_select", "bincount"}
SHAPED_BY_VALUES |= {"unique", "unique_consecutive"}
ANSWERS = {"device": CUDA, "is_cuda": True, "is_cpu": False}


class Card:
    """The state of the pretend device, for tests to read and to set."""

    def __init__(self, memory=80 * 2**30, has_bf16=True):
        self.memory, self.has_bf16 = memory, has_bf16
        self.used = self.peak = 0
        self.is_dead = False
        """As after a device-side assert or an ECC error: every later call fails."""
        self.waits = Counter()
        """By the line that made the host wait."""
        self.warns_of_waits = self.is_capturing = False
        self.fraction = 1.0
        self.random = HostGenerator()

    def check_alive(self):
        if self.is_dead:
            kind = getattr(torch, "AcceleratorError", RuntimeError)
            raise kind("CUDA error: device-side assert triggered")

    def check_not_capturing(self):
        if self.is_capturing:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")

    def wait(self, why):
        self.wait_at(f"{_caller()} {why}")

    def wait_at(self, place):
        self.check_not_capturing()
        self.waits[place] += 1
        if self.warns_of_waits:
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)

    def wait_in_backward(self, result, why):
        if result.grad_fn:
            place = f"{_caller()} backward of {why}"
            result.grad_fn.register_prehook(lambda _: self.wait_at(place))

    def marked(self, result):
        for tensor in _tensors_in(result):
            if not on_card(tensor):
                storage = _storage_of(tensor)
                storage.allocation = _Allocation(self, storage.nbytes())
        return result

    @contextmanager
    def own_randomness(self):
        host = torch.get_rng_state()
        torch.set_rng_state(self.random.get_state())
        try:
            yield
        finally:
            self.random.set_state(torch.get_rng_state())
            torch.set_rng_state(host)


class _Allocation:
    def __init__(self, card, size):
        self.card, self.size = card, 0
        if card.used + size > card.memory * card.fraction:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        self.size = size
        card.used += size
        card.peak = max(card.peak, card.used)

    def __del__(self):
        self.card.used -= self.size


class _AnyGenerator(type(HostGenerator)):
    def __instancecheck__(cls, instance):
        return isinstance(instance, HostGenerator)


class Generator(HostGenerator, metaclass=_AnyGenerator):
    device = CUDA

    def __new__(cls, device="cpu"):
        return super().__new__(cls) if _is_cuda(device) else HostGenerator()


class Rules(TorchFunctionMode):
    def __init__(self, card):
        super().__init__()
        self.card = card

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name in ("__get__", "__set__"):
            return self._attribute(func, getattr(func.__self__, "__name__", ""), args)
        name = name if name in READS else name.strip("_")
        kwargs.pop("pin_memory", None)
        if name == "pin_memory":
            return args[0].clone()
        if name in ("device", "parse_to"):
            return func(*args, **kwargs)
        is_conversion = name == "as_tensor" and isinstance(args[0], Tensor)
        if is_conversion or name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, func, args, kwargs)

        inputs = list(_tensors_in((*args, *kwargs.values())))
        places, wanted = [on_card(tensor) for tensor in inputs], kwargs.get("device")
        there = any(places) if wanted is None else _is_cuda(wanted)
        if (generator := kwargs.get("generator")) and (type(generator) is Generator) != there:
            raise RuntimeError(f"Expected a generator of the tensor's device type (in {name})")
        if not (there or any(places)):
            return func(*args, **kwargs)
        if name in ("numpy", "array"):
            if not kwargs.get("force"):
                raise TypeError("can't convert cuda:0 device type tensor to numpy.")
            return self._moved(args[0].detach(), False).numpy()
        if name == "get_device":
            return 0
        self.card.check_alive()
        if wanted is None:
            there = self._place_of_result(name, func, args, kwargs, inputs, places)
        else:
            kwargs["device"] = CPU if there else wanted
        return self._compute(name, func, args, kwargs, there)

    def _compute(self, name, func, args, kwargs, there):
        card = self.card
        if _makes_host_wait(name, args, kwargs):
            card.wait(name)
        if there and torch.is_autocast_enabled("cuda") and not _is_in_place(func):
            args, kwargs = self._autocast(name, args, kwargs)
        with card.own_randomness() if there and name in RANDOM else nullcontext():
            result = func(*args, **kwargs)
        if name == "masked_scatter" or (name == "getitem" and _has_mask(args[1])):
            card.wait_in_backward(result, name)
        return card.marked(result) if there else result

    def _place_of_result(self, name, func, args, kwargs, inputs, places):
        if name in ("getitem", "setitem"):
            return self._check_index(*args)
        if name == "copy":
            if len(set(places)) > 1 and not (places[0] and kwargs.get("non_blocking")):
                self.card.wait("copy")
            return places[0]
        if name == "tensor" and not isinstance(args[0], Tensor):
            return False
        if name not in MAY_MIX and not all(places):
            # Only a CPU scalar may join in, and not as the tensor that is written to.
            strict = name in ("cat", "stack") or (_is_in_place(func) and not places[0])
            if strict or any(t.ndim for t, there in zip(inputs, places, strict=True) if not there):
                raise _mixed(name)
        return True

    def _attribute(self, func, name, args):
        if not (args and isinstance(args[0], Tensor)):
            return func(*args)
        there = on_card(args[0])
        if func.__name__ == "__set__":
            if name == "grad" and args[1] is not None and on_card(args[1]) != there:
                raise _mixed("grad")
            return func(*args)
        if there and name in ANSWERS:
            return ANSWERS[name]
        return self.card.marked(func(*args)) if there and name != "_base" else func(*args)

    def _move(self, name, func, args, kwargs):
        tensor, dtype = args[0], kwargs.get("dtype")
        to_card = {"cpu": False, "cuda": True}.get(name, on_card(tensor))
        for value in (*args[1:], kwargs.get("device"), kwargs.get("other")):
            if isinstance(value, Tensor):
                to_card, dtype = on_card(value), value.dtype
            elif isinstance(value, torch.dtype):
                dtype = value
            elif isinstance(value, str | int | torch.device) and not isinstance(value, bool):
                to_card = _is_cuda(value)
        if not (to_card or on_card(tensor)):
            return func(*args, **kwargs)
        self.card.check_alive()
        return self._moved(tensor, to_card, dtype, kwargs.get("copy"), kwargs.get("non_blocking"))

    def _moved(self, tensor, to_card, dtype=None, copy=False, non_blocking=False):
        crosses = on_card(tensor) != to_card
        if crosses and not (to_card and non_blocking):
            self.card.wait("upload" if to_card else "download")
        result = tensor.to(dtype or tensor.dtype, copy=crosses or bool(copy))
        return self.card.marked(result) if to_card else result

    def _check_index(self, tensor, index, value=None):
        there, is_advanced = on_card(tensor), False
        for part in index if isinstance(index, tuple) else (index,):
            if isinstance(part, Tensor) and part.ndim == 0:
                if on_card(part):
                    self.card.wait("scalar index")
            elif isinstance(part, Tensor | list):
                is_advanced, part_there = True, isinstance(part, Tensor) and on_card(part)
                if part_there and not there:
                    raise RuntimeError("indices should be either on cpu or on the same device")
                if there and not part_there and len(part):
                    self.card.wait("upload of an index")
                elif part_there and part.dtype == torch.bool:
                    self.card.wait("boolean mask")
        if isinstance(value, Tensor) and on_card(value) != there:
            if is_advanced and value.ndim:
                raise _mixed("index_put")
            self.card.wait("copy")
        return there

    def _autocast(self, name, args, kwargs):
        lowered, raised = _autocast_lists()
        if name in lowered:
            dtype = torch.get_autocast_dtype("cuda")
        elif name in raised and kwargs.get("dtype") is None:
            dtype = torch.float32
        else:
            return args, kwargs

        def cast(value):
            eligible = isinstance(value, Tensor) and value.is_floating_point()
            eligible = eligible and value.dtype != torch.float64 and on_card(value)
            return self.card.marked(value.to(dtype)) if eligible else value

        return tuple(map(cast, args)), {key: cast(value) for key, value in kwargs.items()}


def on_card(tensor):
    try:
        return hasattr(_storage_of(tensor), "allocation")
    except (RuntimeError, NotImplementedError):  # oneDNN's opaque weights
        return False


def _makes_host_wait(name, args, kwargs):
    if name in ("tensor", "as_tensor", "new_tensor"):  # from a list, through a blocking copy
        return not isinstance(args[name == "new_tensor"], Tensor)
    if name == "one_hot":
        return len(args) == 1 and "num_classes" not in kwargs
    if name == "repeat_interleave":
        repeats = kwargs.get("repeats", args[min(1, len(args) - 1)])
        return isinstance(repeats, Tensor) and "output_size" not in kwargs
    return name in READS | SHAPED_BY_VALUES or (name == "where" and len(args) + len(kwargs) == 1)


@cache
def _autocast_lists():
    """What CUDA runs in bfloat16 and in float32, from the header that torch ships."""
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()

    def listed(macro):
        body = header.split(f"#define AT_FORALL_{macro}(_)")[1].split("\n\n")[0]
        return set(re.findall(r"_\((\w+)", body))

    raised = listed("FP32") | listed("FP32_SET_OPT_DTYPE") | {"norm", "cross_entropy"}
    return listed("LOWER_PRECISION_FP"), raised


def _caller():
    """The nearest line outside torch and this file."""
    frame = sys._getframe(1)
    while frame.f_code.co_filename == __file__ or "/torch/" in frame.f_code.co_filename:
        frame = frame.f_back
    return f"{frame.f_globals['__name__']}:{frame.f_lineno}"


def _has_mask(index):
    return any(part.dtype == torch.bool for part in _tensors_in(index))


def _is_cuda(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"


def _is_in_place(func):
    return bool(re.search(r"[^_]_$|^__i(add|sub|mul|truediv|pow|and|or)__$", func.__name__))


def _mixed(name):
    return RuntimeError(f"Expected all tensors to be on the same device (in {name})")


def _storage_of(tensor):
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):  # masks are made with vmap
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def _tensors_in(value):
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple) and value and not isinstance(value[0], float | str):
        for item in value:
            if isinstance(item, Tensor | list | tuple):
                yield from _tensors_in(item)
