"""A pretend `cuda:0` for a torch that has none: `with pretend_gpu() as card:`.

It finds tensors on the wrong device, the wrong generator, what CUDA's autocast does differently,
and waits. It knows nothing of kernels, their speed or their rounding. It holds for one thread.
"""

import sys
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import torch
import torch.utils.checkpoint

from tests.gpu.graphs import Graph, Stream
from tests.gpu.rules import Card, Generator, Rules

NO_KERNELS = SimpleNamespace(events=list)


@contextmanager
def pretend_gpu(**properties):
    """Gives the `Card`, which takes these properties."""
    card = Card(**properties)
    run_backward = torch.autograd._engine_run_backward
    group = torch._C._group_tensors_by_device_and_dtype

    def backward_under_rules(*args, **kwargs):  # gradient checkpointing runs Python in there
        with Rules(card):
            return run_backward(*args, **kwargs)

    def group_by_pretended_device(lists, *more):
        device = lists[0][0].device
        return {(device, dtype): found for (_, dtype), found in group(lists, *more).items()}

    with ExitStack() as stack:
        stack.callback(_forget_answers)
        for patch in (
            mock.patch.multiple(torch.cuda, **_cuda_functions(card)),
            mock.patch.object(torch.profiler, "profile", return_value=nullcontext(NO_KERNELS)),
            mock.patch.object(torch, "Generator", Generator),
            mock.patch.object(torch.autograd, "_engine_run_backward", backward_under_rules),
            mock.patch.object(
                torch._C, "_group_tensors_by_device_and_dtype", group_by_pretended_device
            ),
            mock.patch.dict(  # this check runs outside the rules, where it sees the true device
                torch.utils.checkpoint._allowed_determinism_checks_to_fns,
                default=lambda tensor: {"shape": tensor.shape, "dtype": tensor.dtype},
            ),
            Rules(card),
        ):
            stack.enter_context(patch)
        yield card


def _cuda_functions(card):
    def reset_peak(device=None):
        card.peak = card.used

    def random_state(device=None):
        card.check_not_capturing()
        return card.random.get_state()

    return {
        "CUDAGraph": type("CUDAGraph", (Graph,), {"card": card}),
        "graph": lambda graph, pool, stream, capture_error_mode: graph.capturing(),
        "graph_pool_handle": lambda: None,
        "Stream": Stream,
        "current_stream": Stream,
        "stream": lambda stream: nullcontext(),
        "max_memory_reserved": lambda device=None: card.peak,
        "set_per_process_memory_fraction": lambda share: setattr(card, "fraction", share),
        "get_sync_debug_mode": lambda: "warn" if card.warns_of_waits else "default",
        "_initialized": True,
        "is_available": lambda: True,
        "is_initialized": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "set_device": lambda device: None,
        "device": lambda index: nullcontext(),
        "is_current_stream_capturing": lambda: card.is_capturing,
        "synchronize": lambda device=None: card.check_alive(),
        "empty_cache": card.check_alive,
        "get_device_name": lambda device=None: "pretend GPU",
        "get_device_capability": lambda device=None: (9 if card.has_bf16 else 7, 0),
        "get_device_properties": lambda device=None: SimpleNamespace(
            name="pretend GPU",
            major=9 if card.has_bf16 else 7,
            minor=0,
            multi_processor_count=108,
            total_memory=card.memory,
        ),
        "is_bf16_supported": lambda including_emulation=True: card.has_bf16 or including_emulation,
        "mem_get_info": lambda device=None: (card.memory - card.used, card.memory),
        "memory_allocated": lambda device=None: card.used,
        "max_memory_allocated": lambda device=None: card.peak,
        "reset_peak_memory_stats": reset_peak,
        "set_sync_debug_mode": lambda mode: setattr(card, "warns_of_waits", mode == "warn"),
        "get_rng_state": random_state,
        "set_rng_state": lambda state, device=None: card.random.set_state(state),
        "manual_seed_all": card.random.manual_seed,
    }


def _forget_answers():
    """transformers remembers whether there was a GPU."""
    remembering = sys.modules.get("transformers.utils.import_utils")
    for name, function in vars(remembering).items() if remembering else ():
        if any(part in name for part in ("cuda", "gpu", "tf32")):
            getattr(function, "cache_clear", lambda: None)()
