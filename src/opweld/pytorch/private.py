"""The private Python names of torch that opweld uses: the file to read when torch changes.

Those of the ONNX exporters are in onnx/private.py. lookup.py says what happens if one is missing.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch

from opweld.errors import SignatureError
from opweld.pytorch.lookup import Missing, find, in_c, require

_Function = TypeVar("_Function", bound=Callable[..., Any])


# Python's view of ops and libraries.

EXTENSION_FILE: str = torch._C.__file__
AUTOCAST_KEYS = ("AutocastCPU", "AutocastCUDA", "AutocastPrivateUse1")
VMAP_KEYS = ("FuncTorchBatched", "FuncTorchVmapMode")
"""For a call with a batched tensor, and for any call under vmap."""
DTENSORS = "torch.distributed.tensor"
"""It takes a second to import, so that is left to those who use it."""
PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
OP_TYPES: tuple[type, ...] = (type(torch.ops.aten.relu.default), type(torch.ops.aten.relu))
"""An overload's, and that of the packet which holds an op's overloads."""

parse_schema: Callable[[str], Any] = in_c("parse_schema")
destroy: Callable[[torch.library.Library], None] = find("torch.library", "Library._destroy")
dispatcher_ops: Callable[[], list[str]] = in_c("_dispatch_get_all_op_names")
"""Every `namespace::name.overload` that can be given a kernel."""
_schemas = in_c("_jit_get_schemas_for_operator")
_fake_kernels = find("torch._library.simple_registry", "singleton")


def is_defined(qualified_name: str) -> bool:
    if _schemas:
        return bool(_schemas(qualified_name))
    namespace, name = qualified_name.split("::")
    return isinstance(getattr(getattr(torch.ops, namespace, None), name, None), OP_TYPES)


def is_free(namespace: str, name: str) -> bool:
    """Whether `torch.ops.namespace.name` could reach an op, and not some attribute of torch's own."""
    space = getattr(torch.ops, namespace, None)
    return type(space) is type(torch.ops.aten) and name not in vars(space) and namespace not in ("aten", "prim")


def schemas_of(qualified_name: str) -> dict[str, Any]:
    """An op's schemas, by overload name."""
    return {schema.overload_name: schema for schema in _schemas(qualified_name)}


def check_schema(schema: str) -> None:
    """Finds early what `Library.define` would refuse."""
    try:
        if parse_schema:  # type: ignore[truthy-function]
            parse_schema(schema)
    except (RuntimeError, ValueError, IndexError) as error:
        raise SignatureError(f"torch cannot take the schema {schema}: {str(error).strip()}") from None


def register_fake(library: torch.library.Library, name: str, fake: Callable[..., Any]) -> None:
    """`torch.library.register_fake`, without its walk up the stack, which imports much of torch."""
    qualified_name = f"{library.ns}::{name}"
    try:
        keep, register = library._registration_handles.append, _fake_kernels.find(qualified_name).fake_impl.register
        keep(register(fake, "opweld", library))
    except (AttributeError, TypeError):
        torch.library.register_fake(qualified_name, fake, lib=library)


def register_for_every_device(op: Any, kernel: Callable[..., Any]) -> Callable[[], None]:
    """Returns a function that removes the kernel."""
    library = torch.library.Library(op.namespace, "IMPL")
    library.impl(op, never_compiled(lambda *arguments: kernel(*arguments)), "CompositeExplicitAutograd")
    return functools.partial(destroy, library)


def forward_handles(old: Any, new: Any) -> None:
    """Points `torch.ops` objects that outlived their schema at its successor; they would crash otherwise."""
    for stale, fresh in ((old.overloadpacket, new.overloadpacket), (old, new)):
        _redirect_handle(stale, fresh)


def _redirect_handle(stale: Any, fresh: Any) -> None:
    """Makes both share the stale object's dict, which handles from earlier definitions share already."""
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
            _redirect_handle(handle, fresh[overload])
        else:
            handle._op = handle._op_dk = gone


# Dynamo and the compilers behind it.

_set_strategy = in_c("_dynamo.eval_frame.set_code_exec_strategy")
_strategy = in_c("_dynamo.eval_frame._FrameExecStrategy")
_SKIP = in_c("_dynamo.eval_frame._FrameAction.SKIP")


def never_compiled(function: _Function) -> _Function:
    """Keeps Dynamo out of a callback. After a graph break, it would otherwise trace the callback and all it calls."""
    if not (_set_strategy and _strategy) or isinstance(_SKIP, Missing):
        return torch.compiler.disable(function)
    _set_strategy(function.__code__, _strategy(_SKIP, _SKIP))
    return function


def forget_compiled_code() -> None:
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()


def never_merge(op: Any, writes: bool) -> None:
    """Keeps torch.compile from merging two calls with equal arguments. That pass ignores tags, and uses a list.

    An op that writes is hidden there behind a wrapper, so for it the wrapper goes on the list.
    """
    if "torch._functorch.compile_utils" not in sys.modules:
        return
    listed = require("torch._functorch.compile_utils", "rand_ops")
    wrappers = torch.ops.higher_order
    for target in (wrappers.auto_functionalized, wrappers.auto_functionalized_v2) if writes else (op.overloadpacket,):
        if target not in listed:
            listed.append(target)


def holds(condition: Any) -> bool:
    """Decides a condition on sizes. One that only the data could decide is left to the real call."""
    if isinstance(condition, bool):
        return condition
    return require("torch.fx.experimental.symbolic_shapes", "guard_or_true")(condition)


def is_faking() -> bool:
    return require("torch._guards", "detect_fake_mode")() is not None


def is_making_a_graph() -> bool:
    """Whether `make_fx` is recording this thread's calls."""
    module = "torch.fx.experimental.proxy_tensor"
    return module in sys.modules and require(module, "get_proxy_mode")() is not None


# Tensors.

register_pytree = find("torch.utils._pytree", "register_pytree_node") or (lambda *_, **__: None)
PytreeAttribute = find("torch.utils._pytree", "GetAttrKey")
increment_version: Callable[[Any], None] = in_c("_increment_version") or torch.autograd.graph.increment_version
assert_on_device = find("torch", "_assert_async") or (lambda holds, message: torch.empty(int(holds) - 1))
_storage_of, _storage_users = in_c("_storage_address"), in_c("_storage_Use_Count")
_keys_of, _bits_of = in_c("_dispatch_keys"), in_c("DispatchKeySet.raw_repr")


def _has_storage(tensor: torch.Tensor) -> bool:
    try:
        tensor.untyped_storage()
    except (RuntimeError, NotImplementedError):
        return False
    return True


has_storage: Callable[[torch.Tensor], bool] = in_c("_has_storage") or _has_storage


def version(tensor: torch.Tensor) -> int:
    """How many writes torch has counted. If this torch does not say, assume one."""
    return getattr(tensor, "_version", 1)


def may_share_memory(tensor: torch.Tensor) -> bool:
    return not (_storage_of and _storage_users) or _storage_users(_storage_of(tensor)) > 1


@never_compiled
def _classify(tensor: torch.Tensor) -> tuple[int, int, bool]:
    """A `Borrowed::Memory` of csrc/python/tensors.h, the dispatch keys if torch tells them, and `is_inference()`."""
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ or not has_storage(tensor):
        return 1, 0, False
    if tensor.is_neg() or tensor.is_conj():
        return 2, 0, False
    return 0, _bits_of(_keys_of(tensor)) if _keys_of and _bits_of else 0, tensor.is_inference()


_address = find("torch", "Tensor._cdata")
TENSOR_ACCESS = (
    *PLAIN_TENSORS,
    _address.__get__ if _address else _address,
    _classify,
    _storage_of or None,
    _storage_users or None,
    torch.empty(0, device="cpu"),
)
"""For csrc/python/tensors.cpp."""

# Autograd and the transforms of torch.func.

_single_level = find("torch.autograd.function", "_SingleLevelFunction")
SingleLevelFunction: Any = _single_level or torch.autograd.Function
compiled_autograd_key = find("torch.autograd", "Function._compiled_autograd_key")
BelowAutograd = in_c("_AutoDispatchBelowAutograd")
BelowInPlace = in_c("_AutoDispatchBelowADInplaceOrView")
transforms_active: Callable[[], bool] = in_c("_are_functorch_transforms_active")
any_requires_grad: Callable[..., bool] = in_c("_any_requires_grad") or (
    lambda *values: any(
        isinstance(item, torch.Tensor) and item.requires_grad
        for value in values
        for item in (value if isinstance(value, list | tuple) else [value])
    )
)
autocast_enabled: Callable[[], bool] = in_c("_is_any_autocast_enabled") or (
    lambda: torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")
)
without_autocast: Callable[[], contextlib.AbstractContextManager[None]] = in_c("_DisableAutocast")
forward_gradients_enabled: Callable[[], bool] = in_c("_is_fwd_grad_enabled")
"""They are off inside the `forward` of a `torch.autograd.Function`."""
set_forward_gradients: Callable[[bool], Any] = find("torch.autograd.forward_ad", "_set_fwd_grad_enabled")
_forward_ad: Any = torch.autograd.forward_ad
_AFTER_AUTOGRAD, _AFTER_IN_PLACE = in_c("_after_autograd_keyset"), in_c("_after_ADInplaceOrView_keyset")
_is_excluded = in_c("_dispatch_tls_is_dispatch_key_excluded")
_allow_single_level = in_c("_functorch.set_single_level_autograd_function_allowed")
_single_level_allowed = in_c("_functorch.get_single_level_autograd_function_allowed")
_LEADS_TO_KERNEL: dict[int, bool] = {}


def after_autograd(keyset: Any) -> Any:
    return keyset & (_AFTER_AUTOGRAD or _AFTER_AUTOGRAD())


def after_in_place(keyset: Any) -> Any:
    return keyset & (_AFTER_IN_PLACE or _AFTER_IN_PLACE())


def in_forward_mode() -> bool:
    """Also true if this torch does not say."""
    return getattr(_forward_ad, "_current_level", 0) >= 0


def below_autograd() -> bool:
    return _is_excluded(torch.DispatchKey.AutogradFunctionality)


def only_the_kernel_is_left(keyset: Any) -> bool:
    """Whether, after autograd, the dispatcher would go straight to the CPU's or CUDA's kernel."""
    bits = _bits_of(keyset)
    if bits not in _LEADS_TO_KERNEL:
        key = torch.DispatchKey
        rest = after_autograd(keyset).remove(key.ADInplaceOrView).remove(key.BackendSelect)
        _LEADS_TO_KERNEL[bits] = rest.highestPriorityTypeId() in (key.CPU, key.CUDA)
    return _LEADS_TO_KERNEL[bits]


@contextlib.contextmanager
def single_level_functions() -> Iterator[None]:
    """Lets a `SingleLevelFunction` run under torch.func."""
    before = _single_level_allowed() if _single_level else _single_level()
    _allow_single_level(True)
    try:
        yield
    finally:
        _allow_single_level(before)


def functionalizer() -> Any:
    """If the innermost transform is `torch.func.functionalize`, what wraps and unwraps its tensors; else None."""
    transform = require("torch._functorch.pyfunctorch", "retrieve_current_functorch_interpreter")()
    if transform.key().name != "Functionalize":
        return None
    return require("torch._subclasses.functional_tensor", "FunctorchFunctionalizeAPI")(transform)


innermost_transform: Callable[[], Any] = in_c("_functorch.peek_interpreter_stack")
"""None if there is none."""
pop_transform: Callable[[], Any] = in_c("_functorch.pop_dynamic_layer_stack")
push_transform: Callable[[Any], Any] = in_c("_functorch.push_dynamic_layer_stack")
unwrap_batched: Callable[[torch.Tensor, int], tuple[torch.Tensor, int | None]] = in_c("_functorch._unwrap_batched")
"""Takes a tensor and a vmap's level. Gives all its samples, and the dimension that counts them if it is batched."""
wrap_batched: Callable[[torch.Tensor, int, int], torch.Tensor] = in_c("_functorch._add_batch_dim")
"""Takes all the samples, that dimension and the level."""
as_vmap: Callable[[Any], Any] = in_c("_functorch.CVmapInterpreterPtr")
"""A view of a vmap with the methods `level`, `batchSize` and `randomness`. It does not keep the transform alive."""
VMAP = in_c("_functorch.TransformType.Vmap")
CAN_POP_TRANSFORMS = bool(innermost_transform and pop_transform and push_transform)  # type: ignore[truthy-function]


def outside_vmap() -> contextlib.AbstractContextManager[None]:
    """Inside a kernel for one of `VMAP_KEYS`: calls skip this vmap, and go on to the next transform."""
    return require("torch._C", "_ExcludeDispatchKeyGuard")(_vmap_keys())


@functools.cache
def _vmap_keys() -> Any:
    batched, mode = (torch.DispatchKeySet(require("torch._C", "_parse_dispatch_key")(name)) for name in VMAP_KEYS)
    return batched | mode


def base_of(tensor: torch.Tensor) -> torch.Tensor | None:
    """The tensor that it is a view of."""
    return getattr(tensor, "_base", None)


def handle_dtensors(op: Any, handler: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]) -> bool:
    """Gives it each call of the op that has a DTensor, below autograd. If it cannot, DTensor refuses the op."""
    handlers = find(DTENSORS, "DTensor._op_dispatcher._custom_op_handlers")
    if isinstance(handlers, dict):
        handlers[op] = handler
    return isinstance(handlers, dict)


def replace_functional(wrapper: torch.Tensor, value: torch.Tensor) -> None:
    """Gives a functionalized tensor, and all views of its memory, a new value."""
    require("torch", "_functionalize_replace")(wrapper, value)
    require("torch", "_functionalize_commit_update")(wrapper)
    require("torch", "_functionalize_sync")(wrapper)


# The shortcut past the dispatcher.

CAN_READ_DISPATCH_STATE = bool(_bits_of and hasattr(_forward_ad, "_current_level"))
without_function_modes: Callable[[], contextlib.AbstractContextManager[None]] = in_c("DisableTorchFunction")
_register_for_scripts = find("torch.jit._builtins", "_register_builtin")


def put_in_front(op: Any, wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> list[Callable[..., Any]]:
    """Wraps the function by which a new overload enters the dispatcher, and its packet's. Returns the wrappers."""
    packet = op.overloadpacket
    if not (_register_for_scripts and "_op" in vars(op) and "_op" in vars(packet)):
        return []
    op._op, packet._op = wrap(op._op), wrap(packet._op)
    _register_for_scripts(packet._op, op.name())
    return [op._op, packet._op]


def key_bits(*names: str) -> int:
    """The bits of these dispatch keys in a thread's sets; none if torch does not tell."""
    sets = (torch.DispatchKeySet(getattr(torch.DispatchKey, name)) for name in names)
    return functools.reduce(operator.or_, map(_bits_of, sets)) if _bits_of else 0


def key_numbers(names: Sequence[str]) -> tuple[int, ...]:
    """torch's numbers for these dispatch keys."""
    return tuple(int(getattr(torch.DispatchKey, name)) for name in names)
