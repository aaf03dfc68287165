"""From what the user passed, to the ops of a library and example calls of each."""

from __future__ import annotations

import contextlib
import functools
import operator
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from opweld.errors import Error
from opweld.kernels.user_warning import warn
from opweld.pytorch import call, handles, private
from opweld.pytorch.forward.native import Declared
from opweld.pytorch.handles import Op
from opweld.pytorch.ragged.array import Ragged
from opweld.pytorch.tensors import bind, map_tensors
from opweld.signature.model import NUMBERS, Scalar

Arguments = tuple[Any, ...]
"""As the dispatcher has them. Tensors are empty ones on the CPU."""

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
                f"{_name(item)} is not an op, so it is called to find the ops that it uses. Give it examples=, "
                "such as [(points, 64)]"
            )
    for name in calls.foreign:
        warn(f"{name} is not defined by ow.op, so it is left out: load its own library beside this one")
    if not calls.found:
        raise Error(
            f"there is nothing to export: {', '.join(map(_name, items)) or 'an empty list'} has no op of opweld"
        )
    return calls.found


def _name(item: Any) -> str:
    if isinstance(item, torch.export.ExportedProgram):
        return "the program"
    return item.name if isinstance(item, Op) else getattr(item, "__name__", type(item).__name__)


def _resolved(item: Any) -> Any:
    """An op for its name, or for its object under `torch.ops`."""
    if isinstance(item, (str, Op, *private.OP_TYPES)):
        name = item if isinstance(item, str) else item.name if isinstance(item, Op) else _torch_name(item)
        if not handles.is_defined(name):
            raise Error(f"{name} is not an op that opweld has defined in this process")
        return handles.handle(name)
    if not callable(item) and not isinstance(item, torch.export.ExportedProgram):
        raise TypeError(
            f"ops is an op, an ExportedProgram, a function that calls ops, or a list; got {type(item).__name__}"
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
                f"for {len(items)} ops, examples is a dict such as {{op: [(x, 64)]}}, or has an item for each"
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
    """The function may write it."""
    if isinstance(value, Ragged):
        return value.with_values(_copied(value.values))
    if type(value) in (list, tuple):
        return type(value)(map(_copied, value))
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return value.detach().clone() if isinstance(value, torch.Tensor) else value


@contextlib.contextmanager
def _watching(note: Callable[[Op, Arguments], None]) -> Iterator[None]:
    """Hears of this thread's calls just before the ops' kernels, so also inside compiled code and `torch.cond`."""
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

    def add_function(self, function: Callable[..., Any], examples: Sequence[Any], is_again: bool = False) -> None:
        copies, before = _copied(examples), handles.defined().keys()
        with torch.no_grad(), _watching(self._add):
            for example in copies:
                _apply(function, example)
        if handles.defined().keys() - before and not is_again:  # it defined ops, which were not watched
            self.add_function(function, examples, is_again=True)

    def add_program(self, program: torch.export.ExportedProgram, examples: Sequence[Any]) -> None:
        """Shapes that are fixed are read from its graph. For the others it is run."""
        varying: dict[Op, None] = {}
        for node in _nodes(program):
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), lambda each: each.meta.get("val"))
            is_wrapped = bool(args) and isinstance(args[0], private.OP_TYPES)  # as an op that writes may be
            target = args[0] if is_wrapped else node.target
            if isinstance(target, private.OP_TYPES) and (op := self._ours(target)):
                self.found.setdefault(op, [])
                flat = _in_order(op, args, kwargs) if not is_wrapped else ()
                if is_wrapped or _is_symbolic(flat):
                    varying[op] = None
                else:
                    self._add(op, flat)
        needy = [op.name for op in varying if needs_examples(op)]
        if needy and not examples and program.example_inputs:
            args, kwargs = program.example_inputs
            module = program.module()
            self.add_function(lambda *given: module(*given[0], **given[1]), [(args, kwargs)])
            if program.range_constraints:
                warn(
                    f"the program has dynamic shapes, but the library takes only those of its example inputs for "
                    f"{', '.join(needy)}. Pass examples= with inputs of each shape that it will be given"
                )
        elif examples:
            self.add_function(program.module(), examples)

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


def needs_examples(op: Op) -> bool:
    forward = op._definition.forward
    if not isinstance(forward, Declared):
        return True
    return any(name not in (*forward.variants, *forward.signature.tuned) for name in forward.builds.values)


def _nodes(program: torch.export.ExportedProgram) -> Iterator[torch.fx.Node]:
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            yield from (node for node in module.graph.nodes if node.op == "call_function")


def _in_order(op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
    rest = op._definition.signature.arguments[len(args) :]
    return (*args, *(kwargs.get(item.name, item.default) for item in rest))


def _is_symbolic(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return _is_symbolic(tuple(value.shape))
    if isinstance(value, list | tuple):
        return any(map(_is_symbolic, value))
    return isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)
