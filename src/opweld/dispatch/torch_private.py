"""Every private name of torch that opweld leans on: the one file to read when torch changes."""

from __future__ import annotations

import contextlib
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
import torch.autograd.forward_ad
import torch.autograd.profiler
import torch.utils._python_dispatch
import torch.utils._pytree

from opweld.errors import SignatureError

_Function = TypeVar("_Function", bound=Callable[..., Any])
_C: Any = torch._C
_AUTOGRAD = _C.DispatchKey.AutogradFunctionality
_LEADS_TO_KERNEL: dict[int, bool] = {}

EXTENSION_FILE: str = _C.__file__
SingleLevelFunction: Any = torch.autograd.function._SingleLevelFunction
OpOverload = torch._ops.OpOverload
OP_TYPES = (OpOverload, torch._ops.OpOverloadPacket)
BelowAutograd = _C._AutoDispatchBelowAutograd
BelowInPlace = _C._AutoDispatchBelowADInplaceOrView
AFTER_AUTOGRAD = _C._after_autograd_keyset
AFTER_IN_PLACE = _C._after_ADInplaceOrView_keyset
any_requires_grad: Callable[..., bool] = _C._any_requires_grad
transforms_active: Callable[[], bool] = _C._are_functorch_transforms_active
increment_version: Callable[[Any], None] = _C._increment_version
storage_of: Callable[[torch.Tensor], int] = _C._storage_address
parse_schema: Callable[[str], Any] = _C.parse_schema
storage_users: Callable[[int], int] = _C._storage_Use_Count
compiled_autograd_key = torch.autograd.Function._compiled_autograd_key
assert_on_device = torch._assert_async
register_pytree = torch.utils._pytree.register_pytree_node
PytreeAttribute = torch.utils._pytree.GetAttrKey

AUTOCAST_KEYS = ("AutocastCPU", "AutocastCUDA", "AutocastPrivateUse1")
PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
autocast_enabled: Callable[[], bool] = _C._is_any_autocast_enabled

has_storage: Callable[[torch.Tensor], bool] = _C._has_storage
# For csrc/from_python.cpp. None is written in Python, so Dynamo never sees the runtime call them.
TENSOR_ACCESS = (
    *PLAIN_TENSORS,
    operator.attrgetter("_cdata"),
    _C._dispatch_keys,
    _C.DispatchKeySet.raw_repr,
    operator.methodcaller("has", _C.DispatchKey.Python),
    has_storage,
    torch.Tensor.is_neg,
    torch.Tensor.is_conj,
    operator.attrgetter("requires_grad"),
    storage_of,
    storage_users,
    torch.Tensor(),
)

# The modes, transforms, tracers and profilers that make a call need the dispatcher, as source text for an op's
# generated `__call__`.
WATCHED = (
    "_modes._is_in_torch_dispatch_mode or _profiler._is_profiler_enabled or _forward._current_level >= 0"
    " or _own_modes() or _transforms() or _function_mode() or _tracing()"
)
WATCHED_NAMES = {
    "_modes": torch.utils._python_dispatch,
    "_profiler": torch.autograd.profiler,
    "_forward": torch.autograd.forward_ad,
    "_own_modes": _C._len_torch_dispatch_stack,  # another thread can clear the flag, which alone knows pre-dispatch
    "_transforms": transforms_active,
    "_function_mode": _C._is_torch_function_mode_enabled,
    "_tracing": _C._is_tracing,
}


def never_compiled(function: _Function) -> _Function:
    """For what torch or the runtime calls. In a frame that Dynamo gave up on, it would trace that and all below."""
    frames = _C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def in_forward_mode() -> bool:
    return torch.autograd.forward_ad._current_level >= 0


def below_autograd() -> bool:
    return _C._dispatch_tls_is_dispatch_key_excluded(_AUTOGRAD)


def only_the_kernel_is_left(keyset: Any) -> bool:
    """Whether, after autograd, the dispatcher would go straight to the CPU's or CUDA's kernel."""
    bits = keyset.raw_repr()
    if bits not in _LEADS_TO_KERNEL:
        key = _C.DispatchKey
        rest = (keyset & AFTER_AUTOGRAD).remove(key.ADInplaceOrView).remove(key.BackendSelect)
        _LEADS_TO_KERNEL[bits] = rest.highestPriorityTypeId() in (key.CPU, key.CUDA)
    return _LEADS_TO_KERNEL[bits]


def without_autocast() -> contextlib.AbstractContextManager[None]:
    return _C._DisableAutocast()


@contextlib.contextmanager
def single_level_functions() -> Iterator[None]:
    """Lets a `SingleLevelFunction` run under torch.func."""
    before = _C._functorch.get_single_level_autograd_function_allowed()
    _C._functorch.set_single_level_autograd_function_allowed(True)
    try:
        yield
    finally:
        _C._functorch.set_single_level_autograd_function_allowed(before)


def with_forward_gradients() -> contextlib.AbstractContextManager[None]:
    return torch.autograd.forward_ad._set_fwd_grad_enabled(True)


def is_defined(qualified_name: str) -> bool:
    return bool(_C._jit_get_schemas_for_operator(qualified_name))


def is_free(namespace: str, name: str) -> bool:
    """Whether `torch.ops.namespace.name` could reach an op, and not some attribute of torch's own."""
    space = getattr(torch.ops, namespace, None)
    return type(space) is torch._ops._OpNamespace and name not in vars(space) and namespace not in ("aten", "prim")


def check_schema(schema: str) -> None:
    try:
        parse_schema(schema)
    except (RuntimeError, ValueError, IndexError) as error:
        raise SignatureError(f"torch cannot take the schema {schema}: {str(error).strip()}") from None


def register_fake(library: torch.library.Library, name: str, fake: Callable[..., Any]) -> None:
    """`torch.library.register_fake`, without its walk up the stack, which imports much of torch."""
    from torch._library.simple_registry import singleton

    holder = singleton.find(f"{library.ns}::{name}").fake_impl
    handle = holder.register(fake, "opweld", library)
    library._registration_handles.append(handle)


def destroy(library: torch.library.Library) -> None:
    library._destroy()


def forward_handles(old: OpOverload, new: OpOverload) -> None:
    """Points `torch.ops` objects that outlived their schema at its successor; they would crash otherwise."""
    for stale, fresh in ((old.overloadpacket, new.overloadpacket), (old, new)):
        _succeed(stale, fresh)


def _succeed(stale: Any, fresh: Any) -> None:
    """The stale object's dict is the one kept, since its own predecessors share it."""
    state = dict(fresh.__dict__)
    stale.__dict__.clear()
    stale.__dict__.update(state)
    fresh.__dict__ = stale.__dict__


def handles_of(qualified_name: str) -> dict[str, Any]:
    """The `torch.ops` objects of a name: its overloads, and under "" the packet that holds them."""
    namespace, name = qualified_name.split("::")
    if not is_defined(qualified_name):
        return {}
    packet = getattr(getattr(torch.ops, namespace), name)
    return {"": packet} | {overload: getattr(packet, overload) for overload in packet.overloads()}


def forward_all_handles(stale: dict[str, Any], qualified_name: str) -> None:
    """`forward_handles` for what `handles_of` gave. Calling one that has no successor is an error."""

    def gone(*_: Any, **__: Any) -> None:
        raise SignatureError(f"this overload of {qualified_name} is no longer defined")

    fresh = handles_of(qualified_name) if stale else {}
    for overload, handle in stale.items():
        if overload in fresh:
            _succeed(handle, fresh[overload])
        else:
            handle._op = handle._op_dk = gone


def schemas_of(qualified_name: str) -> dict[str, Any]:
    """An op's schemas, by overload name."""
    return {schema.overload_name: schema for schema in _C._jit_get_schemas_for_operator(qualified_name)}


def dispatcher_ops() -> list[str]:
    """Every `namespace::name.overload` that can be given a kernel."""
    return _C._dispatch_get_all_op_names()


def forget_compiled_code() -> None:
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()


def holds(condition: Any) -> bool:
    """Decides a condition on sizes. One that only the data could decide is left to the real call."""
    if isinstance(condition, bool):
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_true

    return guard_or_true(condition)


def is_faking() -> bool:
    return torch._guards.detect_fake_mode() is not None


def register_for_every_device(op: OpOverload, kernel: Callable[..., Any]) -> Callable[[], None]:
    """Returns what undoes it."""
    library = torch.library.Library(op.namespace, "IMPL")
    library.impl(op, never_compiled(lambda *arguments: kernel(*arguments)), "CompositeExplicitAutograd")
    return library._destroy
