"""Finds the ops to export, and example calls of each, from the arguments of `export_library`."""

from __future__ import annotations

import contextlib
import functools
import operator
import os
import re
import reprlib
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from opweld.errors import Error
from opweld.kernels.user_warning import warn
from opweld.packaging.export import dynamic_shapes
from opweld.pytorch import call, handles, private
from opweld.pytorch.forward.native import Declared
from opweld.pytorch.handles import Op
from opweld.pytorch.ragged.array import Ragged
from opweld.pytorch.tensors import bind, map_tensors
from opweld.signature.dtypes import dtype_name
from opweld.signature.model import NUMBERS, Scalar

Arguments = tuple[Any, ...]
"""A call's flat arguments, in the dispatcher's order. Its tensors are uninitialized, and on the CPU."""

_TORCHS_OWN = ("aten", "prim", "prims", "profiler", "quantized", "quantized_decomposed", "_c10d_functional")
_NUMBERS: dict[str, Callable[[Any], Any]] = {"int": operator.index, "float": float, "bool": bool}


def collect(ops: Any, examples: Any) -> dict[Op, list[Arguments]]:
    items = list(ops) if isinstance(ops, list | tuple | set | frozenset | type({}.values())) else [ops]
    items = [_resolved(item) for item in items]
    calls = _Calls()
    for item, given in _with_examples(items, examples):
        if isinstance(item, Op):
            calls.add_op(item, given)
        elif isinstance(item, torch.export.ExportedProgram):
            calls.add_program(item, given)
        elif given:
            calls.add_function(item, given)
        else:
            raise Error(
                f"{_name(item)} is a function or a model, which has to be called to find the ops that it uses. Pass "
                "examples=, a list with a tuple of its arguments for each call, such as [(points,)]"
            )
    for name in calls.foreign:
        warn(f"{name} is not defined by ow.op, so it is left out. Load the library that defines it as well")
    if not calls.found:
        raise Error(
            f"there is nothing to export: {', '.join(map(_name, items)) or 'an empty list'} has no op of opweld"
        )
    return calls.found


def shown(value: Any) -> str:
    """Arguments for a message, such as `(float32[2, 3], 16)`."""
    if isinstance(value, torch.Tensor):
        return f"{dtype_name(value.dtype)}{list(value.shape)}"
    if isinstance(value, Mapping):
        return f"({', '.join(f'{name}={shown(item)}' for name, item in value.items())})"
    return f"({', '.join(map(shown, value))})" if isinstance(value, list | tuple) else reprlib.repr(value)


def _name(item: Any) -> str:
    if isinstance(item, torch.export.ExportedProgram):
        return "the program"
    return item.name if isinstance(item, Op) else getattr(item, "__name__", type(item).__name__)


def _resolved(item: Any) -> Any:
    """An op for its name, or for its object under `torch.ops`."""
    if isinstance(item, os.PathLike) or (isinstance(item, str) and re.search(r"/|\.(pt2?|so)$", item)):
        raise TypeError(f"ops cannot be a path. For a saved program, pass torch.export.load({os.fspath(item)!r})")
    if isinstance(item, (str, Op, *private.OP_TYPES)):
        name = item if isinstance(item, str) else item.name if isinstance(item, Op) else _torch_name(item)
        if not handles.is_defined(name):
            raise Error(f"{name} is not an op that opweld has defined in this process")
        return handles.handle(name)
    if not callable(item) and not isinstance(item, torch.export.ExportedProgram):
        raise TypeError(
            f"ops must be an op, an ExportedProgram, a function or model that calls ops, or a list of those; "
            f"got {type(item).__name__}"
        )
    return item


def _torch_name(op: Any) -> str:
    return "::".join(str(op).split(".")[:2])


def _with_examples(items: list[Any], examples: Any) -> list[tuple[Any, list[Any]]]:
    if examples is None:
        return [(item, []) for item in items]
    if not isinstance(examples, Mapping):
        if len(items) == 1:
            return [(items[0], _listed(examples))]
        if not isinstance(examples, list | tuple) or len(examples) != len(items):
            raise TypeError(
                f"for {len(items)} ops, examples must be a dict such as {{op: [(x, 64)]}}, or have an item for each"
            )
        return [(item, _listed(given)) for item, given in zip(items, examples, strict=True)]
    paired: list[tuple[Any, list[Any]]] = [(item, []) for item in items]
    for key, given in examples.items():
        wanted = key if isinstance(key, str) else _resolved(key)
        own = [listed for item, listed in paired if wanted in (item, _name(item), _name(item).rpartition(":")[2])]
        if not own:
            named = key if isinstance(key, str) else _name(wanted)
            raise ValueError(f"examples has {named}, which is not among the ops: {', '.join(map(_name, items))}")
        own[0] += _listed(given)
    return paired


def _listed(given: Any) -> list[Any]:
    """An example is a tuple of arguments, or a dict of them by name."""
    if given is None:
        return []
    if not isinstance(given, list | tuple):
        return [given if isinstance(given, Mapping) else (given,)]
    is_several = all(isinstance(item, tuple | Mapping | type(given)) for item in given)
    return list(given) if is_several else [given]


def _copied(value: Any) -> Any:
    """A deep copy, since the function that is called may write to its arguments."""
    if isinstance(value, Ragged):
        return value.with_values(_copied(value.values))
    if type(value) in (list, tuple):
        return type(value)(map(_copied, value))
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return value.detach().clone() if isinstance(value, torch.Tensor) else value


@contextlib.contextmanager
def _watching(note: Callable[[Op, Arguments], None]) -> Iterator[None]:
    """Reports this thread's op calls. It hooks the dispatcher, so it also sees compiled code and `torch.cond`."""
    thread, key = threading.get_ident(), torch.DispatchKey.BackendSelect

    def kernel(op: Op, keys: Any, *given: Any) -> Any:
        if threading.get_ident() == thread:
            note(op, op._definition.signature.complete(given))
        return op.torch_op.redispatch(keys.remove(key), *given)

    with contextlib.ExitStack() as stack:
        for op in handles.defined().values():
            library = torch.library.Library(op._definition.signature.namespace, "FRAGMENT")
            stack.callback(private.destroy, library)
            library.impl(
                op.torch_op,
                private.never_compiled(lambda *given, op=op: kernel(op, *given)),
                key.name,
                with_keyset=True,
            )
        yield


def _apply(function: Callable[..., Any], example: Any) -> Any:
    return function(**example) if isinstance(example, Mapping) else function(*example)


class _Calls:
    def __init__(self) -> None:
        self.found: dict[Op, list[Arguments]] = {}
        self.foreign: dict[str, None] = {}

    def add_op(self, op: Op, examples: Sequence[Any]) -> None:
        self.found.setdefault(op, [])
        for example in examples:
            self._add(op, _apply(functools.partial(call.flat_arguments, op._definition.signature), example))

    def add_function(self, function: Callable[..., Any], examples: Sequence[Any], is_retry: bool = False) -> None:
        copies, before = _copied(examples), handles.defined().keys()
        with torch.no_grad(), _watching(self._add):
            for example in copies:
                _apply(function, example)
        if handles.defined().keys() - before and not is_retry:  # it defined ops, which were not watched
            self.add_function(function, examples, is_retry=True)

    def add_program(self, program: torch.export.ExportedProgram, examples: Sequence[Any]) -> None:
        """Reads the shapes from the graph where it can, and otherwise runs the program to see them."""
        unknown: dict[Op, bool] = {}  # whether the op's code depends on a dynamic size
        for node in _nodes(program):
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), lambda each: each.meta.get("val"))
            is_wrapped = bool(args) and isinstance(args[0], private.OP_TYPES)  # a functionalized in-place op
            target = args[0] if is_wrapped else node.target
            if not (isinstance(target, private.OP_TYPES) and (op := self._ours(target))):
                continue
            self.found.setdefault(op, [])
            if is_wrapped:
                unknown[op] = bool(program.range_constraints)
            elif not self._add_node(
                op, flat := _in_order(op, args, kwargs), {} if examples else program.range_constraints
            ):
                unknown[op] = unknown.get(op) or _depends_on_dynamic_size(op, flat)
        if examples:
            self._add_inputs(program.module(), examples)
        elif any(map(_needs_examples, unknown)) and program.example_inputs:
            args, kwargs = program.example_inputs
            module = program.module()
            self.add_function(lambda *given: module(*given[0], **given[1]), [(args, kwargs)])
            if limited := [op for op, depends in unknown.items() if depends and _needs_examples(op)]:
                _warn_of_dynamic_shapes(limited)

    def _add_node(self, op: Op, flat: Arguments, ranges: Mapping[Any, Any]) -> bool:
        """Whether every call that the node can make is now covered."""
        if not dynamic_shapes.is_symbolic(flat):
            self._add(op, flat)
            return True
        calls = None if isinstance(op._definition.forward, Declared) else dynamic_shapes.expand(flat, ranges)
        for each in calls or ():
            with contextlib.suppress(ValueError):  # the op's signature rules this size out, in the library too
                self._add(op, each)
        return bool(calls)

    def _add_inputs(self, module: torch.nn.Module, examples: Sequence[Any]) -> None:
        for number, example in enumerate(examples, 1):
            try:
                self.add_function(module, [example])
            except (Error, OSError):
                raise
            except Exception as error:
                raise Error(f"the program does not accept example {number}, {shown(example)}: {error}") from error

    def _ours(self, target: Any) -> Op | None:
        name = _torch_name(target)
        if handles.is_defined(name):
            return handles.handle(name)
        if name.partition("::")[0] not in _TORCHS_OWN:
            self.foreign[name] = None
        return None

    def _add(self, op: Op, flat: Sequence[Any]) -> None:
        signature = op._definition.signature
        bind(signature, flat)
        plain = [
            _NUMBERS[item.kind](value)
            if isinstance(item, Scalar) and item.kind in NUMBERS and value is not None
            else value
            for item, value in zip(signature.arguments, flat, strict=True)
        ]
        empty = map_tensors(signature, plain, lambda _, x: torch.empty(x.shape, dtype=x.dtype, device="cpu"))
        self.found.setdefault(op, []).append(empty)


def _needs_examples(op: Op) -> bool:
    forward = op._definition.forward
    if not isinstance(forward, Declared):
        return True
    return any(name not in (*forward.variants, *forward.signature.tuned) for name in forward.builds.values)


def _depends_on_dynamic_size(op: Op, flat: Arguments) -> bool:
    forward = op._definition.forward
    if not isinstance(forward, Declared):
        return True
    values = bind(forward.signature, flat).values
    return dynamic_shapes.is_symbolic([values.get(name) for name in forward.builds.values])


def _warn_of_dynamic_shapes(ops: Sequence[Op]) -> None:
    advice = "Pass examples= (--examples to `opweld export`) with an input of each shape"
    if not any(isinstance(op._definition.forward, Declared) for op in ops):
        advice += (
            f", or bound the dimensions so that at most {dynamic_shapes.MAX_CALLS} shapes are possible, as with "
            'torch.export.Dim("batch", max=32)'
        )
    names = ", ".join(op.name for op in ops)
    warn(
        f"the program has dynamic shapes, but these ops will accept only those of its example input: {names}. {advice}"
    )


def _nodes(program: torch.export.ExportedProgram) -> Iterator[torch.fx.Node]:
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            yield from (node for node in module.graph.nodes if node.op == "call_function")


def _in_order(op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
    rest = op._definition.signature.arguments[len(args) :]
    return (*args, *(kwargs.get(item.name, item.default) for item in rest))
