"""Patches for creating tensors on a GPU, moving them between devices and querying their device."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any

import torch
from torch import Tensor
from torch.utils import _device

from opweld.frontends.extension import device_trials
from opweld.redirection.cpu import device_queries
from opweld.redirection.cpu.device_names import CPU, DualName, is_gpu, on_cpu
from opweld.redirection.cpu.device_queries import Answer
from opweld.redirection.patches import Patches, is_internal

_FACTORIES = """arange as_tensor asarray bartlett_window blackman_window empty empty_like empty_permuted empty_strided
    eye from_file full full_like hamming_window hann_window kaiser_window linspace logspace normal ones ones_like rand
    rand_like randint randint_like randn randn_like randperm range scalar_tensor sparse_bsc_tensor sparse_bsr_tensor
    sparse_compressed_tensor sparse_coo_tensor sparse_csc_tensor sparse_csr_tensor tensor tril_indices triu_indices
    zeros zeros_like"""
_FACTORY_METHODS = "new new_empty new_empty_strided new_full new_ones new_tensor new_zeros"
_KINDS = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")
_PLAIN = (Tensor, torch.nn.Parameter)
_MARK = "_opweld_on_gpu"
"""Set on a storage that was created on the GPU or moved there. The results of operations do not inherit it."""

_BASE: Any = Tensor.__base__
_is_cuda, _is_cpu, _device_of = _BASE.is_cuda.__get__, _BASE.is_cpu.__get__, _BASE.device.__get__
_REAL = Answer.REAL


def apply(patches: Patches) -> None:
    _device._device_constructors()  # torch caches this set, so fill it before the functions are patched
    builtins = torch.jit._builtins._get_builtin_table()
    for module, names in ((torch, _FACTORIES), (torch.fft, "fftfreq rfftfreq")):
        for name in names.split():
            if original := getattr(module, name, None):
                patches.set(module, name, ours := _factory(original))
                if id(original) in builtins:  # TorchScript knows a function by its id
                    builtins[id(ours)] = builtins[id(original)]
                    patches.callback(builtins.pop, id(ours))
    methods: dict[str, Callable[..., Any]] = {
        name: _factory(getattr(Tensor, name)) for name in _FACTORY_METHODS.split()
    }
    methods |= {"to": _to, "cuda": _cuda, "cpu": _cpu, "type": _type, "get_device": _get_device}
    methods |= {"pin_memory": lambda tensor, *_, **__: tensor, "record_stream": lambda *_, **__: None}
    for name, method in methods.items():
        patches.set(Tensor, name, _Method(getattr(Tensor, name), method))
    patches.set(Tensor, "is_cuda", _IsCuda())
    patches.set(Tensor, "device", _Device())
    patches.set(device_trials, "caller_expects_kernels", device_queries.branches_later)

    patches.wrap(torch._C._nn, "_parse_to", _with_first_on_cpu)
    patches.wrap(torch, "set_default_device", _with_first_on_cpu)
    patches.wrap(_device.DeviceContext, "__init__", lambda init, self, device: init(self, on_cpu(device)))
    patches.wrap(torch, "set_default_tensor_type", lambda original, t: original(_cpu_type(t)))
    patches.wrap(torch.serialization, "default_restore_location", _restore)
    patches.wrap(torch.jit, "load", _load_script)
    for storage in (torch.UntypedStorage, torch.TypedStorage):
        patches.set(storage, "cuda", lambda self, *_, **__: self)
    patches.override(torch.cuda, {f"{kind}Tensor": _tensor_type(f"{kind}Tensor") for kind in _KINDS})
    patches.set(torch, "Generator", Generator)


def _storage(tensor: object) -> Any:
    """The tensor's storage, or None if it has none of its own or is being traced."""
    if torch.compiler.is_compiling() or not isinstance(tensor, Tensor) or type(tensor) not in _PLAIN:
        return None
    try:
        return tensor.untyped_storage()
    except RuntimeError:
        return None


def _marked(tensor: Any) -> Any:
    if (storage := _storage(tensor)) is not None:
        setattr(storage, _MARK, True)
    return tensor


def _moved(tensor: Tensor, result: Tensor, *, to_gpu: bool) -> Tensor:
    """Copies the tensor where a real move between devices would, since programs rely on that.

    A tensor that requires a gradient is not copied: it may count as on the GPU already, and must then stay a leaf.
    """
    if result is tensor and (storage := _storage(tensor)) is not None and hasattr(storage, _MARK) != to_gpu:
        if tensor.requires_grad and torch.is_grad_enabled():
            return _marked(result) if to_gpu else result
        result = tensor.clone()
    return _marked(result) if to_gpu else result


def _factory(original: Callable[..., Any]) -> Callable[..., Any]:
    shares_memory = original.__name__ in ("as_tensor", "asarray")

    @functools.wraps(original)
    def make(*args: Any, **keywords: Any) -> Any:
        if "pin_memory" in keywords:
            keywords["pin_memory"] = False
        if "device" not in keywords or not is_gpu(keywords["device"]):
            return original(*args, **keywords)
        keywords["device"] = CPU
        made = original(*args, **keywords)
        return _moved(made, made, to_gpu=True) if shares_memory else _marked(made)

    make.__qualname__ = make.__name__  # so that pickle finds it
    return make


def _with_first_on_cpu(original: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    if "device" in keywords:
        keywords["device"] = on_cpu(keywords["device"])
    return original(*map(on_cpu, args[:1]), *args[1:], **keywords)


def _restore(original: Callable[..., Any], storage: object, location: str) -> Any:
    return original(storage, "cpu" if is_gpu(location) else location)


def _load_script(original: Callable[..., Any], f: object, map_location: object = None, *args: Any, **more: Any) -> Any:
    return original(f, CPU if map_location is None else on_cpu(map_location), *args, **more)


def _to(tensor: Tensor, *args: Any, **keywords: Any) -> Tensor:
    device = keywords.get("device", args[0] if args else None)
    if is_gpu(device):
        return _moved(tensor, _with_first_on_cpu(MethodType(_BASE.to, tensor), *args, **keywords), to_gpu=True)
    result = _BASE.to(tensor, *args, **keywords)
    # Only the string counts as a move: a torch.device may come from another tensor that counts as on the GPU.
    return _moved(tensor, result, to_gpu=False) if isinstance(device, str) and device == "cpu" else result


def _cuda(tensor: Tensor, device: object = None, non_blocking: bool = False, **keywords: Any) -> Tensor:
    return _moved(tensor, _BASE.to(tensor, CPU, **keywords), to_gpu=True)


def _cpu(tensor: Tensor, **keywords: Any) -> Tensor:
    return _moved(tensor, _BASE.cpu(tensor, **keywords), to_gpu=False)


def _type(tensor: Tensor, dtype: Any = None, *args: Any, **keywords: Any) -> Any:
    if dtype is not None:
        return _BASE.type(tensor, _cpu_type(dtype), *args, **keywords)
    name = _BASE.type(tensor)
    reports_gpu = tensor.is_cpu and not is_internal(sys._getframe(1))
    return DualName(name.replace("torch.", "torch.cuda.", 1), name) if reports_gpu else name


def _get_device(tensor: Tensor) -> int:
    return 0 if tensor.is_cpu and not is_internal(sys._getframe(1)) else _BASE.get_device(tensor)


class _Method:
    """A patched method. torch's own code still gets the original from the class, because it uses it as a table key."""

    def __init__(self, original: object, ours: Callable[..., Any]) -> None:
        self._original, self._ours = original, ours

    def __get__(self, tensor: Tensor | None, owner: type | None = None) -> Any:
        if tensor is not None:
            return MethodType(self._ours, tensor)
        return self._original if is_internal(sys._getframe(1)) else self._ours


class _IsCuda:
    def __get__(self, tensor: Tensor | None, owner: type | None = None) -> Any:
        real = _is_cuda(tensor, owner)
        if real is not False:
            return real
        return device_queries.answer(sys._getframe(1), "is_cuda") is not _REAL and _is_cpu(tensor)


class _Device:
    def __get__(self, tensor: Tensor | None, owner: type | None = None) -> Any:
        real = _device_of(tensor, owner)
        if tensor is None or (said := device_queries.answer(sys._getframe(1), "device")) is _REAL or real != CPU:
            return real
        return _DEVICE_PROXIES[said]


class _DeviceProxy:
    """The value of `x.device` for a line that only inspects or compares it."""

    index = 0

    def __init__(self, is_either: bool) -> None:
        self._is_either = is_either
        self.type = DualName("cuda", "cpu") if is_either else "cuda"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _DeviceProxy | torch.device) and self.type == other.type

    def __hash__(self) -> int:
        return hash(CPU)

    def __str__(self) -> str:
        return DualName("cuda:0", "cpu") if self._is_either else "cuda:0"


_DEVICE_PROXIES = {Answer.GPU: _DeviceProxy(False), Answer.EITHER: _DeviceProxy(True)}


class _ProxyType(type):
    """A metaclass that forwards construction, `isinstance` and attributes to the class `original`."""

    original: Any

    def __call__(cls, *args: Any, **keywords: Any) -> Any:
        if cls is Generator:
            return _with_first_on_cpu(cls.original, *args, **keywords)
        keywords.pop("device", None)
        made = cls.original(*args, **keywords)
        return _moved(made, made, to_gpu=True)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.original)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return subclass is cls or issubclass(subclass, cls.original)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.original, name)


Generator = _ProxyType("Generator", (), {"original": torch.Generator, "__module__": "torch"})


def _tensor_type(name: str) -> type:
    return _ProxyType(name, (), {"original": getattr(torch, name), "is_cuda": True, "__module__": "torch.cuda"})


def _cpu_type(given: Any) -> Any:
    if isinstance(given, str):
        return given.replace("torch.cuda.", "torch.")
    if isinstance(given, _ProxyType):
        return given.original
    return getattr(torch, given.__name__) if isinstance(given, type) and given.__module__ == "torch.cuda" else given
