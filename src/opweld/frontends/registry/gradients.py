"""Builds the backward function that `ow.op` takes from the entry that `backward:` names."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from opweld.errors import SignatureError
from opweld.frontends.registry.entries import unknown
from opweld.frontends.registry.schema import Schema
from opweld.pytorch import handles
from opweld.pytorch.autograd.backward import Backward
from opweld.pytorch.callbacks import outputs, visible
from opweld.pytorch.tensors import unpack
from opweld.signature.dtypes import DTYPES
from opweld.signature.model import Signature, Tensor


def backward_of(forward: Signature, target: Signature, schema: Schema | None) -> Backward:
    """`target` is the other entry's core op, and `schema` its torch schema if it was written as one."""
    if not outputs(forward) or not target.results or target.writes:
        raise SignatureError("the op must return or write a tensor; its backward must return new ones, and write none")
    parameters = visible(target)[0]
    if schema is None:
        defaults = {item.name: item.default for item in parameters if item.has_default}
    else:
        defaults = {item.identifier: item.default for item in schema.arguments if item.has_default}
    available = _argument_sources(forward)
    sources = {item.name: available[item.name] for item in parameters if item.name in available}
    for item in parameters:
        if item.name not in sources and item.name not in defaults:
            raise SignatureError(f"its backward has an {unknown('argument', item.name, available)}")
    names = [item.name for item in parameters]
    inputs = _inputs(forward, target)
    op, is_flat = handles.handle(target.qualified_name), schema is not None

    def function(**named: Any) -> Mapping[str, Any]:
        given = [named[sources[name]] if name in sources else defaults[name] for name in names]
        return dict(zip(inputs, unpack((op.torch_op if is_flat else op)(*given)), strict=True))

    return Backward(forward, _with_parameters(function, sources.values()))


def _with_parameters(function: Any, names: Any) -> Callable[..., Any]:
    kind = inspect.Parameter.KEYWORD_ONLY
    function.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in sorted(set(names))])
    return function


def _argument_sources(forward: Signature) -> dict[str, str]:
    """Maps each name that a backward's argument may have to `ow.op`'s name for it. torch's usual names are included."""
    arguments, results = visible(forward)
    first = outputs(forward)[0].name
    own = [*(item.name for item in (*arguments, *results)), *forward.dimensions]
    own += [f"grad_{tensor.name}" for tensor in outputs(forward)]
    torch_names = dict.fromkeys(("grad", "grad_out", "grad_output"), f"grad_{first}")
    torch_names |= dict.fromkeys(("result", "output"), first)
    return torch_names | {name: name for name in own}


def _inputs(forward: Signature, target: Signature) -> list[str]:
    """The input that each result is the gradient of: by name if all are `grad_<input>`, else in order."""
    tensors = [item for item in visible(forward)[0] if isinstance(item, Tensor)]
    inputs = [t.name for t in tensors if t.dtype not in DTYPES or "float" in t.dtype or "complex" in t.dtype]
    named = [result.name.removeprefix("grad_") for result in visible(target)[1]]
    if len(set(named) & set(inputs)) == len(named):
        return named
    misplaced = any(name in inputs and name != at for name, at in zip(named, inputs, strict=False))
    if len(named) > len(inputs) or misplaced:
        raise SignatureError(
            f"its backward's results must be the gradients of {', '.join(inputs)}: "
            "in that order, or each named grad_<input>"
        )
    return inputs[: len(named)]
