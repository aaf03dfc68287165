"""An extension's call under `ow.profile()`: it runs once on CPU copies of its tensors to count, then for real."""

from __future__ import annotations

import contextlib
import enum
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from opweld import _native
from opweld.kernels.targets import CPU
from opweld.profiler.session import Origin
from opweld.pytorch import profiling, unwritten
from opweld.pytorch.spreading import device_among

_COUNTING, _REAL = 1, 2  # `Pass` of csrc/python/extension/function.cpp
_LEAST_ADDRESS = 2**40


def call(
    origin: Origin,
    prepare: Callable[[], Callable[..., Any]] | None,
    real: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    """`prepare` builds the profiled library, and returns its function. It is None without CUDA sources."""
    given, launched = [*args, *kwargs.values()], []
    device = CPU if (found := device_among(given)) is None else found
    tensors = list(unwritten.tensors(given))
    session = profiling.session_for(device) if prepare else None
    if session and prepare and all(map(_can_be_copied, given)):

        def on_copies(function: Callable[..., Any]) -> None:
            storages: dict[int, torch.UntypedStorage] = {}
            with torch.no_grad(), torch.random.fork_rng([]), _in_pass(_COUNTING):
                function(*_copy(args, storages), **{key: _copy(value, storages) for key, value in kwargs.items()})

        def prepared() -> Callable[[], None]:
            function = prepare()
            return lambda: on_copies(function)

        shape = tuple((x.shape, x.dtype) for x in tensors) or repr(given)
        launched = session.count(origin, shape, prepared)
    elif session and tensors:
        session.note(f"{origin.label} is left out, as it has an argument that cannot be copied.")
    with profiling.timed(launched, device), _in_pass(_REAL):
        result = real(*args, **kwargs)
    for seen in launched:
        seen.tensor_bytes = sum(x.nbytes for x in [*tensors, *unwritten.tensors([result])] if x.layout is torch.strided)
    return result


@contextlib.contextmanager
def _in_pass(number: int) -> Iterator[None]:
    _native.set_profile_pass(number)
    try:
        yield
    finally:
        _native.set_profile_pass(0)


def _can_be_copied(value: Any) -> bool:
    """False for an object of a bound class, and for an int that looks like an address."""
    if isinstance(value, list | tuple):
        return all(map(_can_be_copied, value))
    if isinstance(value, torch.Tensor):
        return type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout is torch.strided
    if isinstance(value, int):
        return not _LEAST_ADDRESS <= value < 2**48
    is_constant = isinstance(value, numbers.Number | str | bytes | enum.Enum | torch.dtype | torch.device | None)
    return is_constant or hasattr(type(value), "__members__")


def _copy(value: Any, storages: dict[int, torch.UntypedStorage]) -> Any:
    """Copies tensors to the CPU, preserving shared storages and offsets."""
    if isinstance(value, list | tuple):
        return [_copy(item, storages) for item in value]
    if not isinstance(value, torch.Tensor):
        return torch.device("cpu") if isinstance(value, torch.device) else value
    own = value.untyped_storage()
    if own.data_ptr() not in storages:
        storages[own.data_ptr()] = unwritten.storage_bytes(own).to("cpu", copy=True).untyped_storage()
    empty = torch.empty(0, dtype=value.dtype, device="cpu")
    return empty.set_(storages[own.data_ptr()], value.storage_offset(), value.shape, value.stride())
