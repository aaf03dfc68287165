"""`jt.Var`, and the tensors, shapes and dtypes that Jittor's calls take."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import torch

from opweld import _native
from opweld.errors import Error
from opweld.pytorch import memory, private, tracing, unwritten

MAX_RANK = 10
MAX_INT_INDEX = 2**31 - 1
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES: dict[str, torch.dtype] = {
    name: getattr(torch, name) for name in ("bool", *_INTEGERS, "float16", "bfloat16", "float32", "float64")
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
_SHORT_NAMES = {"float": "float32", "double": "float64", "half": "float16", "int": "int32", "uint": "uint32"}

COMPILE_OPTIONS = (
    "opweld.jittor does not take Var.compile_options, since an op has run by the time it returns. "
    "Call it inside `with jt.flag_scope(compile_options=...)`"
)


class Var(torch.Tensor):
    """A torch tensor with Jittor's ways of fetching it. Arithmetic on one gives plain tensors."""

    __torch_function__ = torch.nn.Parameter.__torch_function__  # torch's marker for a disabled __torch_function__

    def fetch_sync(self) -> Any:
        """A copy of the values, as a NumPy array."""
        return self.as_subclass(torch.Tensor).detach().to("cpu", copy=True).numpy(force=True)

    def numpy(self, *, force: bool = True) -> Any:
        return self.fetch_sync()

    def sync(self) -> Var:
        """Nothing is lazy here, so there is nothing to wait for."""
        return self

    def detach(self) -> Var:
        return super().detach().as_subclass(Var)

    @property
    def data(self) -> Var:
        return super().data.as_subclass(Var)

    @data.setter
    def data(self, value: torch.Tensor) -> None:
        torch.Tensor.data.__set__(self, value)  # type: ignore[attr-defined]

    def _refuse_compile_options(self, *_: object) -> NoReturn:
        raise Error(COMPILE_OPTIONS)

    compile_options = property(None, _refuse_compile_options)

    def __eq__(self, other: Any) -> Any:
        return super().__eq__(self._comparable(other))

    def __ne__(self, other: Any) -> Any:
        return super().__ne__(self._comparable(other))

    __hash__ = torch.Tensor.__hash__

    def __deepcopy__(self, memo: dict[int, Any]) -> Var:
        copy = self.detach().clone().as_subclass(Var)
        copy.requires_grad_(self.requires_grad)
        return copy

    def _comparable(self, other: Any) -> Any:
        """Jittor's `data` is a NumPy array, which compares with a list element by element."""
        if not isinstance(other, list | tuple | range):
            return other
        return torch.tensor(other, device=self.device, dtype=self.dtype if self.is_floating_point() else None)


_PLAIN = (*private.PLAIN_TENSORS, Var)


def dtype_of(label: str, given: Any) -> torch.dtype:
    """From torch's, NumPy's or Jittor's spelling. `float` and `int` have 32 bits."""
    if isinstance(given, torch.dtype) and given in DTYPE_NAMES:
        return given
    spelt = getattr(given, "__name__", None) or str(given)
    if (name := _SHORT_NAMES.get(spelt, spelt)) not in DTYPES:
        raise TypeError(f"{label}: expected a dtype ({', '.join(DTYPES)}), got {given!r}")
    return DTYPES[name]


def shape_of(label: str, given: Any) -> tuple[int, ...]:
    if type(given) is torch.Size and len(given) <= MAX_RANK:
        return tuple(given)
    try:
        shape = tuple(map(operator.index, given)) if hasattr(given, "__iter__") else (operator.index(given),)
    except TypeError:
        raise TypeError(f"{label}: expected a shape such as [3, 4], got {given!r}") from None
    if len(shape) > MAX_RANK or (shape and max(map(abs, shape)) >= 2**63):
        raise ValueError(f"{label}: a shape has at most {MAX_RANK} sizes of 64 bits, got {list(shape)}")
    return shape


def tensors_of(label: str, given: Any) -> list[torch.Tensor]:
    if not isinstance(given, (list, tuple)):
        raise TypeError(f"{label} is a list of tensors, not {type(given).__name__}")
    return [tensor_of(f"{label}[{i}]", item) for i, item in enumerate(given)]


def tensor_of(label: str, given: Any) -> torch.Tensor:
    if not isinstance(given, torch.Tensor):
        raise TypeError(f"{label} must be a tensor, got {type(given).__name__}; jt.array makes one")
    if given.dtype not in DTYPE_NAMES or given.ndim > MAX_RANK or given.layout != torch.strided:
        raise TypeError(
            f"{label} is a {given.ndim}-D {given.layout} tensor of {given.dtype}; "
            f"Jittor's are dense and real, with at most {MAX_RANK} dimensions"
        )
    return given


def is_tracked(label: str, inputs: Sequence[torch.Tensor]) -> bool:
    """Whether autograd must record an op on `inputs`. Raises under torch.func, forward mode or a tracer."""
    if private.transforms_active() or private.in_forward_mode():
        raise Error(f"{label} does not run under torch.func or forward-mode autograd")
    if _native.changed_keys() & tracing.TRACER_KEYS and (tracer := tracing.tracer()):
        raise ValueError(f"{label}: {tracer}")
    return private.any_requires_grad(*inputs) and torch.is_grad_enabled()


def adopted(tensor: torch.Tensor) -> Var:
    """Turns a tensor into a Var in place, so nobody else may hold it. `as_subclass` costs as much as an allocation."""
    tensor.__class__ = Var
    return tensor  # type: ignore[return-value]


def packed(label: str, tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """The tensor as Jittor's code expects it: contiguous, aligned and at least 1-D. It is copied only if need be."""
    if type(tensor) not in _PLAIN or (address := tensor.data_ptr()) <= 8 * tensor.storage_offset():
        tensor = _with_memory(label, tensor)
        address = tensor.data_ptr()
    if tensor.device != device or not tensor.is_contiguous() or tensor.is_neg() or address % 16:
        tensor = tensor.to(device, memory_format=torch.contiguous_format, copy=True)
    return tensor if tensor.ndim else tensor.view(1)


def _with_memory(label: str, tensor: torch.Tensor) -> torch.Tensor:
    """Raises unless the tensor has memory to read.

    A subclass is cloned first, since its clone may be a plain tensor.
    """
    if memory.obstacle(tensor) and (type(tensor) not in _PLAIN or tensor.is_neg()):
        tensor = tensor.clone()
    if obstacle := memory.obstacle(tensor):
        raise ValueError(f"{label}: a tensor {obstacle}")
    return tensor


def run_checked(label: str, outputs: Sequence[torch.Tensor], run: Callable[[], None]) -> None:
    """For checked mode: `run` must write each of these new tensors, and before it reads them."""
    with unwritten.tracking() as tracker:
        for output in outputs:
            tracker.add(output)
        run()
        for i, output in enumerate(outputs):
            tracker.refuse(label, f"output {i}", output, "clear it first")


def index_type(counts: Iterable[int]) -> str:
    """The C++ type of `index_t`, for tensors with these numbers of elements."""
    return "int" if max(counts) < MAX_INT_INDEX else "long long"


def cut(label: str, index: int, output: torch.Tensor, shape: Sequence[int]) -> None:
    """Resizes an output to the shape that the op's code set."""
    if output.shape == tuple(shape):
        return
    if min(shape) < 0:
        raise Error(f"{label}: output {index} has only an upper bound for its shape, and set_shape was not called")
    if torch.Size(shape).numel() > output.numel() or max(shape) > max(output.numel(), *output.shape):
        raise Error(f"{label}: set_shape({list(shape)}) is larger than output {index}, of {list(output.shape)}")
    output.resize_(shape)
