"""The Python functions and constants that the light headers look up. csrc/python/extension/host.cpp caches them."""

from __future__ import annotations

import functools
import operator
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch

from opweld.frontends.extension import blobs, classes, objects, operators
from opweld.pytorch import memory, tracing
from opweld.signature.dtypes import NAMES_BY_CODE

TRACER_KEYS = tracing.TRACER_KEYS
Instance = classes.Instance

# The numbers match opweld/light/host.h.
_ELLIPSIS, _DTYPE, _DEVICE, _MEMORY_FORMAT = 1, 3, 4, 5
_CPU, _CURRENT_CUDA, _META = -1, -2, -4
_FORMATS = (torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d)
_LAYOUTS = ("strided", "sparse_coo", "sparse_csr", "_mkldnn", "sparse_csc", "sparse_bsr", "sparse_bsc", "jagged")
_advancing = threading.Lock()
_DTYPES = {code: getattr(torch, name) for code, name in NAMES_BY_CODE.items()}


def constant(kind: int, value: int) -> object:
    if kind == _DTYPE:
        if value not in _DTYPES:
            raise TypeError(f"opweld's light headers do not know torch's dtype number {value}")
        return _DTYPES[value]
    if kind == _DEVICE:
        return torch.device({_CPU: "cpu", _CURRENT_CUDA: "cuda", _META: "meta"}.get(value, f"cuda:{value}"))
    return _FORMATS[value] if kind == _MEMORY_FORMAT else {_ELLIPSIS: ...}[kind]


def code_of(kind: int, given: object) -> int | None:
    if kind == _DEVICE and isinstance(given, torch.device) and given.type in ("cpu", "cuda"):
        return _CPU if given.type == "cpu" else _CURRENT_CUDA if given.index is None else given.index
    known = {_DTYPE: _DTYPES, _MEMORY_FORMAT: dict(enumerate(_FORMATS))}.get(kind, {})
    return next((code for code, each in known.items() if each is given), None)


def why_no_address(tensor: torch.Tensor) -> str | None:
    """Why `data_ptr()` must fail, or None. Called for tensors that are not plain, and while a tracer may be active."""
    if tracer := tracing.tracer():
        return tracer
    obstacle = memory.obstacle(tensor)
    return obstacle and f"a tensor whose data_ptr() it takes {obstacle}"


def resolve(name: str) -> Callable[..., Any]:
    if name in _OWN:
        return _OWN[name]
    if name in _ON_OBJECTS:
        return functools.partial(_ON_OBJECTS[name])  # it has no name, so checked mode does not try it on copies
    if name.startswith("aten::"):
        return _aten(*name.removeprefix("aten::").split())
    if name.startswith("@"):
        return operator.attrgetter(name[1:])
    return getattr(torch.Tensor, name[1:]) if name.startswith(".") else operator.attrgetter(name)(torch)


def _aten(name: str, overload: str, *outs: str) -> Callable[..., Any]:
    """Wraps one overload so that it takes `out` and `requires_grad`. Checked mode identifies it by `__name__`."""
    op = getattr(getattr(torch.ops.aten, name), overload)

    def call(*arguments: Any, out: tuple[Any, ...] = (), requires_grad: bool = False, **keywords: Any) -> Any:
        result = op(*arguments, **keywords, **dict(zip(outs, out, strict=True)))
        return result.requires_grad_() if requires_grad else result

    call.__name__ = name
    return call


def _default_generator(device: torch.device) -> torch.Generator:
    if device.type == "cpu":
        return torch.default_generator
    current = torch.cuda.current_device()  # which also makes the generators
    return torch.cuda.default_generators[current if device.index is None else device.index]


def _philox_state(generator: torch.Generator, count: int) -> tuple[int, int]:
    """Reserves `count` numbers and returns (seed, offset). A CPU generator has no offset, so it draws a new seed."""
    if generator.device.type == "cpu":
        return int(torch.randint(2**63 - 1, (), generator=generator, device="cpu")), 0
    with _advancing:
        offset = generator.get_offset()
        generator.set_offset(offset + (count + 3) // 4 * 4)
    return generator.initial_seed(), offset


def _alert_not_deterministic(caller: str) -> None:
    if torch.are_deterministic_algorithms_enabled():
        message = f"{caller} does not have a deterministic implementation, but you set use_deterministic_algorithms"
        if not torch.is_deterministic_algorithms_warn_only_enabled():
            raise RuntimeError(message)
        warnings.warn(message, stacklevel=2)


def _stream(device: int, address: int) -> torch.cuda.Stream:
    return torch.cuda.ExternalStream(address, device) if address else torch.cuda.default_stream(device)


def _set_stream(device: int, address: int) -> None:
    with torch.cuda.device(device):
        torch.cuda.set_stream(_stream(device, address))


def _gradients_of(outputs: Any, inputs: Any, gradients: Any, retains: bool | None, creates: bool, allows: bool) -> Any:
    return torch.autograd.grad(outputs, inputs, gradients or None, retains, creates, allow_unused=allows)


def _index_put_(x: torch.Tensor, indices: list[Any], value: Any) -> None:
    x[tuple(indices)] = value


def _is_dense(x: torch.Tensor) -> bool:
    return x.permute(sorted(range(x.dim()), key=x.stride, reverse=True)).is_contiguous()


def _suggest_memory_format(x: torch.Tensor) -> int:
    """Channels last if strides grow from the channels, through the last dimension, to the batch."""
    if x.dim() not in (4, 5) or x.stride(1) == 0:
        return 0
    least = x.stride(1)
    for d in (1, *range(x.dim() - 1, 1, -1), 0):
        if x.size(d) == 0 or x.stride(d) < least or (d == 0 and least == x.stride(1)):
            return 0
        least = x.stride(d) * x.size(d)
    return x.dim() - 2


def _to(x: torch.Tensor, requires_grad: bool = False, pin_memory: bool = False, **options: Any) -> torch.Tensor:
    return x.to(**options)


def _method(path: str) -> Callable[..., Any]:
    return lambda definitions, *arguments: operator.attrgetter(path)(definitions)(*arguments)


_ON_OBJECTS: dict[str, Callable[..., Any]] = {
    **objects.FUNCTIONS,
    **operators.FUNCTIONS,
    **{
        name: _method(name) for name in ("attach_backward", "name_in", "note_op", "open_module", "publish", "submodule")
    },
    **{name: _method(f"types.{name}") for name in vars(classes.Types) if not name.startswith("_")},
    "add_member": classes.add_member,
}
_OWN: dict[str, Callable[..., Any]] = {
    ".slice": torch.ops.aten.slice.Tensor,
    ".to": _to,
    "alert_not_deterministic": _alert_not_deterministic,
    "allows_tf32": lambda: torch.backends.cuda.matmul.allow_tf32,
    "gradients_of": _gradients_of,
    "index": lambda x, indices: x[tuple(indices)],
    "index_put_": _index_put_,
    "layout_number": lambda x: _LAYOUTS.index(str(x.layout).removeprefix("torch.")),
    "record_stream": lambda x, address: x.record_stream(_stream(x.get_device(), address)),
    "set_data": lambda x, other: setattr(x, "data", other),
    "complex_number": complex,
    "complex_parts": lambda given: (given.real, given.imag) if isinstance(given, complex) else None,
    "default_generator": _default_generator,
    "from_blob": blobs.from_blob,
    "generator_seed": lambda generator: generator.initial_seed(),
    "is_generator": lambda given: isinstance(given, torch.Generator),
    "new_generator": lambda device, seed: torch.Generator(device).manual_seed(seed),
    "philox_state": _philox_state,
    "seed_generator": lambda generator, seed: generator.manual_seed(seed),
    "new_stream": lambda device, is_urgent: torch.cuda.Stream(device, -is_urgent).cuda_stream,
    "set_stream": _set_stream,
    "share_storage": lambda a, b: a.untyped_storage() is b.untyped_storage(),
    "storage_bytes": lambda x: x.untyped_storage().nbytes(),
    "text": str,
    "broadcast_shapes": lambda a, b: list(torch.broadcast_shapes(a, b)),
    "data": operator.attrgetter("data"),
    "elu": torch.nn.functional.elu,
    "is_dense": _is_dense,
    "is_sparse": operator.attrgetter("is_sparse"),
    "requires_grad": operator.attrgetter("requires_grad"),
    "set_attribute": lambda definitions, name, value: definitions.attributes.update({name: value}),
    "slice": slice,
    "suggest_memory_format": _suggest_memory_format,
    "warn": lambda message: warnings.warn(message, stacklevel=2),
}
