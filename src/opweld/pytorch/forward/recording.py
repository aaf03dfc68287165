"""Records a host side for `replay=True`.

The function runs on placeholders for its arguments. Its allocations and views really happen, but its fills and
launches are only recorded. The runtime then replays them, so the first call runs the same code as every later one.
"""

from __future__ import annotations

import contextlib
import numbers
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import torch

from opweld import _native
from opweld.errors import Error
from opweld.kernels.parameters import Parameter
from opweld.kernels.record import Operand, Record, Window
from opweld.kernels.targets import CPU
from opweld.pytorch import private
from opweld.pytorch.unwritten import tensors
from opweld.signature.dtypes import DTYPES, dtype_name
from opweld.signature.model import Signature

_DESCRIPTIONS = """shape dtype device ndim layout itemsize nbytes is_cuda is_cpu is_meta is_sparse is_nested
    requires_grad size dim ndimension numel nelement stride element_size get_device __len__ __hash__ is_contiguous
    is_floating_point is_complex is_signed is_inference is_conj is_neg is_same_size result_type promote_types"""
# These are allowed only when they make no copy.
_VIEWS = """T mT data real imag view view_as reshape reshape_as flatten ravel unflatten squeeze unsqueeze t transpose
    permute movedim moveaxis swapaxes swapdims narrow select expand expand_as broadcast_to diagonal unfold split
    split_with_sizes tensor_split chunk unbind __getitem__ view_as_real view_as_complex detach contiguous to type_as
    float double half bfloat16 int long cpu cuda resolve_conj resolve_neg"""
_ALLOCATIONS = """empty empty_like empty_strided new_empty new_empty_strided zeros zeros_like new_zeros ones ones_like
    new_ones full full_like new_full"""
_FILLS = "zero_ fill_ __setitem__"
_KINDS = {name: kind for kind in (_DESCRIPTIONS, _VIEWS, _ALLOCATIONS, _FILLS) for name in kind.split()}
_ONLY = "may only allocate, fill, view and launch"
_INTERNAL_MODULES = re.compile(r"(?:torch|opweld\.(?:pytorch|frontends|kernels))(?:\.|$)")

# An attribute of a tensor: the recording that made it, its buffer, and where in its storage the buffer starts.
_ORIGIN = "_opweld_origin"


class Recording(torch.overrides.TorchFunctionMode):
    def __init__(self, signature: Signature, arguments: Sequence[Any]) -> None:
        super().__init__()
        self._name = signature.qualified_name
        self._signature = signature
        self._record = Record(len(signature.arguments), len(signature.results))
        self._mark = object()
        self._refusal: Error | None = None
        self._device = next((value.device for value in tensors(arguments)), torch.device("cpu"))
        self._inputs: dict[int, str] = {}  # the buffers that it may not write
        self._listed = 0
        self._generator = next((value for value in arguments if isinstance(value, torch.Generator)), None)
        self.arguments = [self._placeholder(i, value) for i, value in enumerate(arguments)]
        """What the host side is called with."""

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        before = _native.set_recording(self)
        try:
            with self:
                yield
        finally:
            _native.set_recording(before)
        if self._refusal:  # the host side caught it
            raise self._refusal

    def encode(self, results: Sequence[torch.Tensor]) -> tuple[Any, ...]:
        windows = [self._window(result, "returns") for result in results]
        for result, window in zip(self._signature.results, windows, strict=True):
            if self._record.is_untouched(window):
                raise Error(
                    f"{self._signature.about(result)} is not filled, nor passed to any launch of an ow.Module. "
                    f"With replay=True a host side {_ONLY}, and nothing else is repeated"
                )
        return self._record.encode(windows)

    def launch(
        self, name: str, kernel: _native.Kernel, device: int, geometry: Sequence[int], given: Sequence[tuple[Any, Any]]
    ) -> None:
        """The runtime calls it in place of the kernel."""
        if device != (CPU if self._device.index is None else self._device.index):
            self.refuse(f"launch {name} with no tensor on {self._device}")
        kinds = [
            kind for code in _native.parameter_codes(kernel) if (kind := Parameter("", code).kind) != "field_offset"
        ]
        with private.without_function_modes():
            operands = [self._operand(name, kind, *pair) for kind, pair in zip(kinds, given, strict=True)]
        self._record.launch(kernel, geometry, operands)

    def _operand(self, kernel: str, parameter: str, value: Any, extra: Any) -> Operand:
        """`extra` is a ragged tensor's offsets, or a tensor map's bytes."""
        windows = tuple(self._window(tensor, f"passes {kernel}") for tensor in tensors([value, extra]))
        if isinstance(value, tuple):
            return Operand("list", len(value), windows)
        if windows:
            return Operand("tensor", 0, windows, extra if isinstance(extra, bytes) else b"")
        if isinstance(value, bytes):
            return Operand("bytes", len(value), data=value)
        if parameter == "random" or value is None or value is ...:
            return Operand("generator" if parameter == "random" else "absent" if value is None else "blank")
        return Operand(type(value).__name__, value)

    def draw_from(self, generator: torch.Generator | None) -> None:
        """Checks a launch's generator. A replay always draws from the op's own argument."""
        if generator is not self._generator:
            self._fail("launches with a generator that is not its own argument, which replay=True cannot repeat")

    def depend_on(self, multiprocessors: int) -> None:
        self._record.multiprocessors = multiprocessors

    def refuse(self, what: str) -> NoReturn:
        self._fail(f"cannot {what}: with replay=True it {_ONLY}. Do that in a kernel, or leave replay=True out")

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, keywords = name_of(func), kwargs or {}
        kind = _KINDS.get(name)
        if kind is _DESCRIPTIONS:
            return func(*args, **keywords)
        given = list(tensors([args, list(keywords.values()), [(s.start, s.stop, s.step) for s in _slices(args)]]))
        # Any further tensor is a size, an index or a value.
        takes = 2 if name.endswith("_as") else 1 if kind is not _ALLOCATIONS or "_like" in name or "new_" in name else 0
        if kind is None or len(given) > takes or keywords.get("pin_memory"):
            self.refuse(f"call {name}" + (" with these arguments" if kind else ""))
        if kind is _ALLOCATIONS:
            return self._allocate(name, func, args, keywords)
        if kind is _VIEWS:
            return self._view(name, given[0], func(*args, **keywords))
        if name == "__setitem__":
            return self._fill(self._view(name, args[0], args[0][args[1]]), args[2])
        self._fill(given[0], (*args[1:], *keywords.values(), 0)[0] if name == "fill_" else 0)
        return given[0]

    def _placeholder(self, index: int, value: Any) -> Any:
        """A new object for each argument. Two arguments may be the same tensor in this call and differ in the next."""
        item = self._signature.arguments[index]
        if isinstance(value, list | tuple):
            return [self._placeholder(index, each) for each in value]
        if not isinstance(value, torch.Tensor):
            return value
        self._listed += item.kind == "list"
        buffer = -1 - self._listed if item.kind == "list" else index
        if not getattr(item, "in_place", False):
            self._inputs[buffer] = item.name
        is_dense = value.is_contiguous() and value.data_ptr() % 16 == 0
        return self._with_origin(value.detach() if is_dense else value.new_empty(value.shape), buffer)

    def _with_origin(self, tensor: torch.Tensor, buffer: int) -> torch.Tensor:
        setattr(tensor, _ORIGIN, (self._mark, buffer, int(tensor.storage_offset()) * tensor.element_size()))
        return tensor

    def _allocate(self, name: str, func: Callable[..., Any], args: Any, keywords: Mapping[str, Any]) -> torch.Tensor:
        value = 0 if "zeros" in name else 1 if "ones" in name else None
        if value is not None:
            func = getattr(
                torch.Tensor if "new_" in name else torch, name.replace("ones" if value else "zeros", "empty")
            )
        tensor = func(*args, **keywords)
        if tensor.device != self._device or tensor.layout != torch.strided:
            self.refuse(f"allocate anything but a dense tensor on {self._device}")
        self._with_origin(tensor, self._record.allocate(tensor.untyped_storage().nbytes()))
        if "full" in name:
            value = keywords["fill_value"] if "fill_value" in keywords else args[-1]
        if value is not None:
            self._fill(tensor, value)
        return tensor

    def _view(self, name: str, base: torch.Tensor, made: Any) -> Any:
        for view in tensors([made]):
            if view.untyped_storage() is not base.untyped_storage():
                self.refuse(f"call {name} where that makes a copy")
            setattr(view, _ORIGIN, getattr(base, _ORIGIN, None))
        return made

    def _fill(self, tensor: torch.Tensor, value: Any) -> None:
        if not isinstance(value, numbers.Real):
            self.refuse(f"fill a tensor with a {type(value).__name__}")
        window = self._window(tensor, "fills")
        if name := self._inputs.get(window.buffer):
            self._fail(f"fills its input '{name}'; mark that with ! in the signature to write it in place")
        held = torch.full((), value, dtype=tensor.dtype, device="cpu").item()  # type: ignore[call-overload]
        self._record.fill(window, held.real)

    def _window(self, tensor: torch.Tensor, verb: str) -> Window:
        mark, buffer, start = getattr(tensor, _ORIGIN, None) or (None, 0, 0)
        if mark is not self._mark:
            self._fail(
                f"{verb} a tensor that is not an argument, and that this call did not allocate. "
                "With replay=True no tensor is kept between calls: make it an argument"
            )
        if dtype_name(tensor.dtype) not in DTYPES:
            self._fail(f"{verb} a tensor of {tensor.dtype}, which kernels cannot take")
        offset = int(tensor.storage_offset()) * tensor.element_size() - start
        return Window(buffer, offset, dtype_name(tensor.dtype), tuple(tensor.shape), tensor.stride())

    def _fail(self, what: str) -> NoReturn:
        self._refusal = Error(f"{_users_line()}the host side of {self._name} {what}")
        raise self._refusal


def name_of(func: Callable[..., Any]) -> str:
    """An attribute arrives as its descriptor's `__get__`. An op under `torch.ops` has its full name."""
    name = getattr(func, "__name__", "")
    if name == "__get__":
        descriptor = getattr(func, "__self__", None)
        return getattr(getattr(descriptor, "fget", descriptor), "__name__", name)
    return str(func) if isinstance(func, private.OP_TYPES) else name


def _slices(args: Sequence[Any]) -> Iterator[slice]:
    flat = (item for value in args for item in (value if isinstance(value, tuple) else [value]))
    return (item for item in flat if isinstance(item, slice))


def _users_line() -> str:
    """`file:line: ` for the innermost frame outside torch and opweld's internals, to begin an error with."""
    frame: Any = sys._getframe()
    while frame and _INTERNAL_MODULES.match(frame.f_globals.get("__name__", "opweld.pytorch")):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}: " if frame else ""
