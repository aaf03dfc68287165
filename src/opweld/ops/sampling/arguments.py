"""Sampling's arguments that have a number for each cloud, as tensors on the clouds' device."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any, cast

import torch

import opweld as ow
from opweld.ops._clouds import Clouds

_OP = "farthest_point_sample"
_MOST_SAMPLES = 2**31 - 1
_INTS = (int, torch.SymInt)  # a number that is computed from a traced size must stay symbolic


def is_one_number(given: Any) -> bool:
    if isinstance(given, _INTS):
        return True
    return not isinstance(given, list | tuple | range) and getattr(given, "ndim", 0) == 0


def starts_of(start: Any, clouds: Clouds) -> torch.Tensor:
    """int64 ``[B]``. Where checking the range would wait for a GPU, the kernels check it instead."""
    if isinstance(start, torch.Tensor):
        return _checked(start.expand(clouds.clouds) if start.dim() == 0 else start, "start", clouds)
    is_shared = is_one_number(start)
    listed = _integers([start], "start", 1) if is_shared else _integers(start, "start", clouds.clouds)
    is_known = clouds.bounds is None and not torch.compiler.is_compiling()
    for index in listed if is_known and clouds.size > 0 else ():
        if not 0 <= index < clouds.size:
            raise IndexError(f"{_OP}: start {index} is out of range for a cloud of {clouds.size} points")
    if is_shared:
        return torch.full((clouds.clouds,), listed[0], dtype=torch.int64, device=clouds.values.device)
    return _on_device(listed, clouds.values.device)


def places_of(m: Any, clouds: Clouds) -> tuple[torch.Tensor, int]:
    """The offsets of each cloud's samples, and their total. If the counts are on a GPU, this waits for it once."""
    if isinstance(m, torch.Tensor) and torch.jit.is_tracing():  # a trace would freeze any number that is read
        places = torch.nn.functional.pad(_checked(m, "m", clouds), (1, 0)).cumsum(0)
        return places, cast(int, places[-1])
    if isinstance(m, torch.Tensor) and (m.is_cuda or torch.compiler.is_compiling()):
        counts = torch.nn.functional.pad(_checked(m, "m", clouds), (1, 0))
        if _is_capturing(counts.device):
            raise ow.Error(f"{_OP}: reading m waits for the GPU, which a CUDA graph cannot capture. Pass a list")
        places = counts.clamp(max=_MOST_SAMPLES + 1).cumsum(0)
        least, total = torch.stack([counts.min(), places[-1]]).tolist()
        if torch.compiler.is_compiling():
            torch._check(least >= 0)
            torch._check(total >= 0)
        else:
            _check_counts(least, total)
        return places, total
    listed = _integers(m, "m", clouds.clouds)
    if torch.compiler.is_compiling():  # comparing counts with each other would tie a graph to their order
        for count in listed:
            torch._check(count >= 0)
    else:
        _check_counts(min(listed, default=0), sum(listed))
    return _on_device([0, *itertools.accumulate(listed)], clouds.values.device), sum(listed)


def _check_counts(least: int, total: int) -> None:
    if least < 0:
        raise ValueError(f"{_OP}: each count in m must be zero or more, got {least}")
    if total > _MOST_SAMPLES:
        raise ValueError(f"{_OP}: the counts in m may add up to {_MOST_SAMPLES}, got {total}")


def _checked(given: torch.Tensor, name: str, clouds: Clouds) -> torch.Tensor:
    if given.is_floating_point() or given.is_complex() or given.dtype == torch.bool:
        raise TypeError(f"{_OP}: {name} must hold integers, got {given.dtype}")
    if given.dim() != 1 or given.shape[0] != clouds.clouds:
        raise ValueError(
            f"{_OP}: {name} must have a number for each of {clouds.clouds} clouds, got {list(given.shape)}"
        )
    return given.to(clouds.values.device, torch.int64)


def _integers(given: Any, name: str, clouds: int) -> list[Any]:
    listed = given.tolist() if hasattr(given, "tolist") else list(given)
    if len(listed) != clouds:
        raise ValueError(f"{_OP}: {name} must have a number for each of {clouds} clouds, got {len(listed)}")
    for number in listed:
        if isinstance(number, bool) or not (isinstance(number, _INTS) or hasattr(number, "__index__")):
            raise TypeError(f"{_OP}: {name} must hold integers, got {number!r}")
    return [number if isinstance(number, _INTS) else operator.index(number) for number in listed]


def _is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and not torch.compiler.is_compiling() and torch.cuda.is_current_stream_capturing()


def _on_device(numbers: Sequence[int], device: torch.device) -> torch.Tensor:
    if numbers and _is_capturing(device):  # a graph would copy from host memory that has since been freed
        return torch.stack([torch.full((), number, dtype=torch.int64, device=device) for number in numbers])
    return torch.tensor(numbers, dtype=torch.int64, device="cpu").to(device, non_blocking=True)
