"""The kernel of an op with a torch schema: torch's calling conventions, around the entry's core op."""

from __future__ import annotations

import numbers
from typing import Any

import torch

from opweld.errors import Error
from opweld.frontends.registry.contract import exact
from opweld.frontends.registry.results import Rule
from opweld.frontends.registry.schema import Argument, Schema
from opweld.pytorch import handles, private
from opweld.pytorch.forward.native import Declared
from opweld.pytorch.registration import Definition
from opweld.pytorch.tensors import pack, unpack
from opweld.signature.model import Scalar


class Facade:
    def __init__(self, schema: Schema, core: Definition, outs: tuple[Rule, ...]) -> None:
        self.schema = schema
        self._outs = outs
        self._names = [argument.name for argument in schema.arguments]
        pairs = list(enumerate(zip(schema.arguments, core.signature.arguments, strict=True)))
        self._lists = [
            (i, own)
            for i, (own, item) in pairs
            if own.is_list and own.kind.startswith("Tensor") and item.kind != "list"
        ]
        self._scalars = [
            (i, item.kind, f"{schema.full_name}: argument '{own.name}'")
            for i, (own, item) in pairs
            if isinstance(item, Scalar) and own.type == "Scalar" and item.kind != own.type
        ]
        # Calling the op directly is faster, but below an ATen op's own autograd it would record a second graph.
        op = handles.handle(core.signature.qualified_name)
        is_ragged = any(tensor.offsets for tensor in (*core.signature.inputs, *core.signature.results))
        is_direct = isinstance(core.forward, Declared) and schema.namespace != "aten" and not is_ragged
        self._core = op if is_direct else op.torch_op

    def __call__(self, /, *positional: Any, **keywords: Any) -> Any:
        schema = self.schema
        given = [*positional, *[keywords.get(a.name, a.default) for a in schema.arguments[len(positional) :]]]
        if schema.namespace == "aten":
            given = self._with_numbers_as_tensors(given)
        for i, kind, about in self._scalars:
            given[i] = exact(given[i], kind, about)
        for rule in self._outs:
            self._fit(rule, dict(zip(self._names, given, strict=True)))
        for i, argument in self._lists:
            self._track(argument, [tensor for tensor in given[i] or () if tensor is not None])
        fresh = iter(unpack(self._core(*given)))
        return pack([next(fresh) if result.argument is None else given[result.argument] for result in schema.results])

    def _with_numbers_as_tensors(self, given: list[Any]) -> list[Any]:
        """ATen lets a number, or a CPU tensor of no dimensions, stand for a tensor on any device."""
        tensors = [value for value in given if isinstance(value, torch.Tensor)]
        if not tensors:
            return given
        like = next((tensor for tensor in tensors if not tensor.is_cpu), tensors[0])

        def placed(value: Any) -> Any:
            if isinstance(value, numbers.Number):
                number: Any = value
                return torch.tensor(number, dtype=torch.result_type(like, number)).to(like.device)
            return value.to(like.device) if value is not None and value.is_cpu and value.ndim == 0 else value

        pairs = zip(self.schema.arguments, given, strict=True)
        return [placed(value) if argument.is_tensor and not argument.written else value for argument, value in pairs]

    def _fit(self, rule: Rule, values: dict[str, Any]) -> None:
        """An `out=` made by `torch.empty(0)` is resized. Any other must be what the entry says."""
        about, out = self.schema.full_name, values[rule.name]
        if out is None:
            return
        shape = rule.shape_for(values, about)
        if out.shape == (0,):
            out.resize_(shape)
        if rule.is_stated and out.shape != shape:
            raise ValueError(f"{about}: argument '{rule.name}' must have shape {list(shape)}, got {list(out.shape)}")
        if rule.is_stated and out.dtype != (dtype := rule.dtype_for(values)):
            raise TypeError(f"{about}: argument '{rule.name}' must be {dtype}, got {out.dtype}")

    def _track(self, argument: Argument, tensors: list[torch.Tensor]) -> None:
        """Handles a list of tensors for autograd, which the core op cannot: refuses gradients, and marks writes."""
        is_recording = torch.is_grad_enabled() and not private.below_autograd()
        if is_recording and any(tensor.requires_grad for tensor in tensors):
            raise Error(
                f"{self.schema.full_name} has no backward for the list '{argument.name}', "
                "which requires a gradient. Call it under torch.no_grad(), or detach the tensors"
            )
        if argument.written:
            torch.autograd.graph.increment_version(tensors)
