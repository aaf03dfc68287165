"""An op's `onnx=`: the function of torch's own ops that is exported in its place."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch

from opweld.errors import Error, SignatureError
from opweld.pytorch import private
from opweld.pytorch.callbacks import picked, visible
from opweld.pytorch.onnx import private as exporter
from opweld.pytorch.ragged.array import Ragged, unchecked
from opweld.pytorch.tensors import bind, describe, given_tensors, map_tensors, pack, unpack
from opweld.signature.binding import Binding
from opweld.signature.expression import Expression
from opweld.signature.model import DEVICE, Signature, Tensor


def missing(name: str) -> Error:
    return Error(
        f"{name} cannot be exported to ONNX. Add onnx= to its ow.op: a function of the op's arguments, made of "
        "torch's own ops, that gives its results. If the op is not yours, call it inside an op that has onnx="
    )


class StandIn:
    def __init__(self, signature: Signature, function: Callable[..., Any]) -> None:
        self._signature = signature
        self._function = function
        self._about = f"the onnx= of {signature.qualified_name}"
        if not callable(function):
            raise SignatureError(f"{self._about} must be a function, got {function!r}")
        arguments, self._results = visible(signature)
        self._arguments = [argument.name for argument in arguments]
        offered = [*self._arguments, *signature.dimensions]
        is_in_order = _takes_in_order(function, self._arguments, offered)
        self._names = None if is_in_order else picked(function, offered, self._about)

    def __call__(self, arguments: Sequence[Any]) -> Any:
        """Has the op's dispatcher signature: the same flat arguments, results and in-place writes."""
        signature = self._signature
        with exporter.untraced():
            binding = bind(signature, [_plain(*pair) for pair in zip(signature.arguments, arguments, strict=True)])
        # The function gets copies of in-place arguments, since it may return one as the new value of another.
        copies = map_tensors(signature, arguments, lambda item, x: x.clone() if item.in_place else x)
        given = self._by_name(copies, binding)
        if self._names is None:
            returned = unpack(self._function(*(given[name] for name in self._arguments)))
        else:
            returned = unpack(self._function(**{name: given[name] for name in self._names}))

        count, targets = len(self._results), _written(signature, arguments)
        new_values = returned[count:] or _written(signature, copies)
        if len(returned) < count or len(new_values) != len(targets):
            expected = ", ".join(result.name for result in self._results) or "nothing"
            instead = ", or that and the new value of each tensor that is written in place" if targets else ""
            raise TypeError(f"{self._about} must return {expected}{instead}; got {len(returned)} values")
        results = self._checked(self._flattened(returned[:count]), binding)
        if exporter.is_tracing_fixed_shapes():
            results = [
                self._with_declared_shape(*pair, arguments) for pair in zip(signature.results, results, strict=True)
            ]
        for target, value in zip(targets, new_values, strict=True):
            self._write(target, value.values if isinstance(value, Ragged) else value)
        return pack(results)

    def _by_name(self, arguments: Sequence[Any], binding: Binding) -> dict[str, Any]:
        signature = self._signature
        given = dict(zip((argument.name for argument in signature.arguments), arguments, strict=True))
        if wanted := [name for name in self._names or () if name not in given]:
            sizes = self._traced_sizes(arguments) if torch.jit.is_tracing() else binding.values
            for name in wanted:
                if name not in sizes and binding.values[name]:
                    raise Error(
                        f"{self._about} takes '{name}', which the TorchScript exporter cannot trace. Compute it from "
                        "a tensor's shape, or export with dynamo=True"
                    )
                given[name] = sizes.get(name, 0)  # a dimension that only absent tensors have is 0
        for tensor in signature.inputs:
            if tensor.offsets and given[tensor.name] is not None:
                given[tensor.name] = unchecked(given[tensor.name], given[tensor.offsets])
        if signature.takes_device:
            given[DEVICE] = torch.device(binding.device)
        return given

    def _traced_sizes(self, arguments: Sequence[Any]) -> dict[str, Any]:
        """The dimensions as traced values. The TorchScript exporter would make constants of a binding's numbers."""
        signature = self._signature
        pairs = zip(signature.arguments, arguments, strict=True)
        sizes = {item.name: value for item, value in pairs if item.kind == "int"}
        actual = [
            (dim, tensor.shape[item.axis(place)] - item.excess if item.excess else tensor.shape[item.axis(place)])
            for item, _, tensor in given_tensors(signature, arguments)
            for place, dim in enumerate(item.dims)
        ]
        for dim, size in actual:
            if dim.name:
                sizes.setdefault(dim.name, size)
        for dim, size in actual * len(signature.equations):  # solving one name may let another be solved
            unknown = [name for name in dict.fromkeys(dim.names) if name not in sizes]
            if len(unknown) == 1 and _is_traceable(dim) and dim.is_linear_in(unknown[0]):
                at_zero, at_one = (dim.evaluate(sizes | {unknown[0]: n}) for n in (0, 1))
                with exporter.untraced():
                    is_solvable = bool(at_one != at_zero)
                if is_solvable:
                    sizes[unknown[0]] = (size - at_zero) // (at_one - at_zero)
        return sizes

    def _with_declared_shape(self, result: Tensor, value: torch.Tensor, arguments: Sequence[Any]) -> torch.Tensor:
        """Restores the sizes that the TorchScript exporter loses in a loop. A later pooling window may need one.

        This is only for fixed shapes: with dynamic axes the exporter would treat different sizes as equal.
        """
        shape, sizes = list(value.shape), self._traced_sizes(arguments)
        for place, dim in enumerate(result.dims):
            if _is_traceable(dim) and all(sizes.get(name) is not None for name in dim.names):
                size = dim.evaluate(sizes)
                shape[result.axis(place)] = size + result.excess if result.excess else size
        return value.reshape(shape).clone() if result.dims else value  # a view could not be written to

    def _flattened(self, returned: Sequence[Any]) -> list[Any]:
        flat = []
        for result, value in zip(self._results, returned, strict=True):
            if result.offsets != f"{result.name}_offsets":
                flat.append(value.values if result.offsets and isinstance(value, Ragged) else value)
            elif isinstance(value, Ragged):
                flat += [value.values, value.offsets]
            else:
                raise TypeError(f"{self._about} must give an ow.Ragged for '{result.name}', got {type(value).__name__}")
        return flat

    def _checked(self, values: Sequence[Any], binding: Binding) -> list[torch.Tensor]:
        """Checks the shapes, and returns contiguous copies in the declared dtypes."""
        results = []
        for result, value in zip(self._signature.results, values, strict=True):
            if not isinstance(value, torch.Tensor):
                raise TypeError(f"{self._about} must give a tensor for '{result.name}', got {type(value).__name__}")
            dtype = getattr(torch, result.resolve(binding.dtypes))
            cast = value.to(dtype) if value.dtype != dtype and torch.can_cast(value.dtype, dtype) else value
            results.append(cast.clone(memory_format=torch.contiguous_format))
        try:
            with exporter.untraced():
                binding.accept([describe(result) for result in results])
        except (TypeError, ValueError) as error:
            raise type(error)(f"{self._about} does not give the op's results. {error}") from None
        return results

    def _write(self, target: torch.Tensor, value: Any) -> None:
        with exporter.untraced():
            if not isinstance(value, torch.Tensor) or value.shape != target.shape:
                got = list(value.shape) if isinstance(value, torch.Tensor) else type(value).__name__
                raise ValueError(f"{self._about} must give a new value of shape {list(target.shape)}, got {got}")
        if not torch.jit.is_tracing():
            target.copy_(value)
        elif private.base_of(target) is None:
            value = value.reshape(target.shape) if exporter.is_tracing_fixed_shapes() else value
            exporter.retrace(target, value.to(target.dtype))
        else:
            raise Error(
                f"{self._signature.qualified_name} writes to a view, which the TorchScript exporter cannot follow. "
                "Export with dynamo=True, or pass a tensor that is not a view"
            )


def _is_traceable(dim: Expression) -> bool:
    """Whether evaluating it on traced sizes takes no branch on their values."""
    return all(step.operation in ("number", "name", "+", "-", "*") for step in dim.steps)


def _takes_in_order(function: Callable[..., Any], arguments: Sequence[str], offered: Sequence[str]) -> bool:
    """Whether to pass all the op's arguments by position, as for a function whose parameters have other names."""
    try:
        declared = inspect.signature(function)
        bound = declared.bind(*arguments).arguments
    except ValueError:  # a built-in such as torch.mul has no signature
        return True
    except TypeError:
        return False
    return all(bound.get(name) == name for name in declared.parameters if name in offered) and not any(
        parameter.kind == parameter.VAR_KEYWORD and not bound for parameter in declared.parameters.values()
    )


def _plain(item: Any, value: Any) -> Any:
    """The TorchScript exporter holds a scalar that varies in a tensor."""
    return value.item() if isinstance(value, torch.Tensor) and not isinstance(item, Tensor) else value


def _written(signature: Signature, arguments: Sequence[Any]) -> list[torch.Tensor]:
    return [value for item, _, value in given_tensors(signature, arguments) if item.in_place]
