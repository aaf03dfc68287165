"""Overrides for `torch.cuda` that simulate one GPU on which all work is synchronous."""

from __future__ import annotations

import collections
import contextlib
import os
import resource
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from opweld.redirection.patches import Patches

CAPABILITY = (8, 0)
_NAME = "CPU (opweld)"
_PAGE = resource.getpagesize()
_NO_OPS = """empty_cache init ipc_collect reset_accumulated_memory_stats reset_max_memory_allocated
    reset_max_memory_cached reset_peak_memory_stats set_device set_device_idx set_device_index
    set_per_process_memory_fraction set_stream set_sync_debug_mode synchronize _lazy_init _sleep
    seed seed_all"""


class Event:
    def __init__(self, enable_timing: bool = False, *_: object, **__: object) -> None:
        self._time: float | None = None

    def record(self, stream: object = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end_event: Event) -> float:
        """In milliseconds."""
        if self._time is None or end_event._time is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return (end_event._time - self._time) * 1e3

    def query(self) -> bool:
        return True

    def wait(self, stream: object = None) -> None:
        pass

    def synchronize(self) -> None:
        pass


class Stream(contextlib.nullcontext[Any]):
    cuda_stream = stream_id = device_index = priority = 0
    device = torch.device("cuda", 0)

    def __init__(self, *_: object, **__: object) -> None:
        super().__init__(self)

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    def query(self) -> bool:
        return True

    def wait_event(self, event: object) -> None:
        pass

    def wait_stream(self, stream: object) -> None:
        pass

    def synchronize(self) -> None:
        pass


class Scope(contextlib.nullcontext[None], contextlib.ContextDecorator):
    """Replaces the context managers for devices, streams and profiler ranges. It does nothing."""

    def __init__(self, *_: object, **__: object) -> None:
        super().__init__()


def apply(patches: Patches) -> None:
    stream = Stream()
    values: dict[str, object] = {
        "is_available": True,
        "is_initialized": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "current_device_idx": 0,
        "current_device_index": 0,
        "utilization": 0,
        "current_stream": stream,
        "default_stream": stream,
        "get_device_name": _NAME,
        "get_device_capability": CAPABILITY,
        "get_device_properties": _properties(),
    }
    overrides: dict[str, object] = {
        name: _returning(value) for name, value in (dict.fromkeys(_NO_OPS.split()) | values).items()
    }
    overrides |= dict.fromkeys(("device", "device_of", "device_index", "stream", "StreamContext"), Scope)
    overrides |= {"Event": Event, "Stream": Stream, "ExternalStream": Stream}
    for name in ("memory_allocated", "memory_reserved", "memory_cached"):
        overrides |= {name: _in_use, f"max_{name}": _peak}
    overrides |= {
        "get_arch_list": lambda: ["sm_{}{}".format(*CAPABILITY)],
        "mem_get_info": lambda *_, **__: (_PAGE * os.sysconf("SC_AVPHYS_PAGES"), _total()),
        "memory_stats": _statistics,
        "memory_summary": lambda *_, **__: f"{_NAME}: the process holds {_in_use()} bytes, and held at most {_peak()}",
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "get_rng_state_all": lambda: [torch.get_rng_state()],
        "set_rng_state": lambda new_state, device=None: _set_state(new_state),
        "set_rng_state_all": lambda new_states: _set_state(next(iter(new_states))),
        "manual_seed": _seed,
        "manual_seed_all": _seed,
        "initial_seed": torch.initial_seed,
        "default_generators": (torch.default_generator,),
    }
    cuda: Any = torch.cuda
    for module in (cuda, cuda.memory, cuda.random, cuda.streams, torch.accelerator):
        patches.override(module, {name: value for name, value in overrides.items() if name in vars(module)})
    patches.override(torch.accelerator, {"current_accelerator": _returning(torch.device("cuda"))})
    marks = dict.fromkeys(("range_push", "range_pop", "range_start", "range_end", "mark"), _returning(0))
    patches.override(cuda.nvtx, {**marks, "range": Scope})
    patches.override(cuda.profiler, {"start": _returning(None), "stop": _returning(None), "profile": Scope})
    patches.override(torch.backends.cuda, {"is_built": _returning(True)})


def _returning(value: object) -> Callable[..., object]:
    return lambda *_, **__: value


def _seed(seed: int) -> None:
    torch.default_generator.manual_seed(int(seed))


def _set_state(state: torch.Tensor) -> None:
    """Ignores a state that was saved on a real GPU, which the CPU's generator cannot load."""
    if state.numel() == torch.get_rng_state().numel():
        torch.set_rng_state(state)


def _properties() -> SimpleNamespace:
    return SimpleNamespace(
        name=_NAME,
        major=CAPABILITY[0],
        minor=CAPABILITY[1],
        total_memory=_total(),
        multi_processor_count=len(os.sched_getaffinity(0)),
        warp_size=32,
        max_threads_per_block=1024,
        max_threads_per_multi_processor=2048,
        regs_per_multiprocessor=65536,
        shared_memory_per_block=48 * 1024,
        shared_memory_per_block_optin=163 * 1024,
        shared_memory_per_multiprocessor=164 * 1024,
        L2_cache_size=1 << 20,
        is_integrated=1,
        is_multi_gpu_board=0,
    )


def _total() -> int:
    return _PAGE * os.sysconf("SC_PHYS_PAGES")


def _in_use(device: object = None) -> int:
    with open("/proc/self/statm") as file:
        return _PAGE * int(file.read().split()[1])


def _peak(device: object = None) -> int:
    return max(_in_use(), 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def _statistics(device: object = None) -> dict[str, int]:
    now = {"current": _in_use(), "peak": _peak()}
    kinds = ("allocated", "reserved", "active", "requested")
    return collections.defaultdict(int, {f"{kind}_bytes.all.{when}": now[when] for kind in kinds for when in now})
