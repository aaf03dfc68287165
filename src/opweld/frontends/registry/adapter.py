"""Runs an op whose torch schema has arguments that a signature cannot take unchanged. All are passed by position."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from opweld.backends.ascend.descriptors import AclScalar, Array
from opweld.errors import Error, SignatureError
from opweld.frontends.registry.contract import convert
from opweld.frontends.registry.results import ResultRules
from opweld.frontends.registry.schema import NUMBERS, Argument, Schema
from opweld.pytorch.handles import Op
from opweld.pytorch.npu.kernel import AclnnCall, allocate
from opweld.pytorch.tensors import pack
from opweld.signature import model
from opweld.signature.model import Signature

_PASSED_BY_VALUE = ("int", "float", "bool", "ScalarType")


@dataclass(frozen=True)
class Refusal:
    """Stands in for the kernel of an op that has no implementation, and raises when it is called."""

    message: str

    def __call__(self, /, *_: Any, **__: Any) -> NoReturn:
        raise Error(self.message)


@dataclass(frozen=True)
class Adapter:
    schema: Schema
    rules: ResultRules
    contract: Signature | None
    kernel: Op | None
    """The op that has the contract as its signature."""
    call: AclnnCall | None

    def __post_init__(self) -> None:
        if self.call is None:
            return
        if self.schema.first_tensor is None:
            raise SignatureError("an aclnn operator needs a Tensor argument, to say which NPU it runs on")
        for argument in self.schema.arguments:
            kinds = (*NUMBERS, "Tensor", *(["Tensor?"] if argument.is_list else ["str", "ScalarType"]))
            if argument.name in self.call.operands and argument.kind not in kinds:
                raise SignatureError(
                    f"aclnn takes no {argument.type} such as '{argument.name}'; list the operator's arguments"
                )

    def signature(self, namespace: str, name: str) -> Signature:
        """A signature without shapes. Autograd and vmap only need to know the tensors, and autocast their dtypes."""
        dtypes = {tensor.name: tensor.dtype for tensor in (self.contract.inputs if self.contract else ())}
        types = self.contract.types if self.contract else {}
        arguments = tuple(_opaque(a, i, dtypes.get(a.name, "any")) for i, a in enumerate(self.schema.arguments))
        results = tuple(model.Tensor(result, "any", (), "Tensor") for result in self.result_names)
        text = f"{self.schema.namespace}::{self.schema.text} {self.rules} {self.contract and self.contract.text}"
        return Signature(text, namespace, name, arguments, results, types, dimensions=(), found=())

    @property
    def result_names(self) -> list[str]:
        return [result.name for result in (self.contract.results if self.contract else self.rules.fresh)]

    def fake(self, *given: Any) -> Any:
        return pack(self._allocate(self._named(given))[0])

    def on_kernel(self, *given: Any) -> Any:
        assert self.kernel and self.contract
        return self.kernel.torch_op(*convert(self.schema, self.contract, self._named(given)))

    def on_npu(self, *given: Any) -> Any:
        assert self.call
        values = self._named(given)
        results, dimensions = self._allocate(values)
        operands: dict[str, Any] = dimensions | dict(zip(self.result_names, results, strict=True))
        for argument in self.schema.arguments:
            if argument.name in self.call.operands:
                operands[argument.name] = self._operand(argument, values[argument.name])
        self.call(operands, [argument.name for argument in self.schema.arguments if argument.written])
        return pack(results)

    def _named(self, given: Sequence[Any]) -> dict[str, Any]:
        return {argument.name: value for argument, value in zip(self.schema.arguments, given, strict=True)}

    def _allocate(self, values: Mapping[str, Any]) -> tuple[list[torch.Tensor], dict[str, int]]:
        if self.contract:
            return allocate(self.contract, convert(self.schema, self.contract, values, filled=False))
        about, first = self.schema.full_name, self.schema.first_tensor
        assert first
        tensors = values[first.name] if first.is_list else [values[first.name]]
        if not tensors:
            raise ValueError(f"{about}: argument '{first.name}' must hold a tensor, got an empty list")
        return [
            tensors[0].new_empty(rule.shape_for(values, about), dtype=rule.dtype_for(values))
            for rule in self.rules.fresh
        ], {}

    def _operand(self, argument: Argument, value: Any) -> Any:
        if value is None:
            if argument.kind in _PASSED_BY_VALUE and not argument.is_list:
                raise ValueError(
                    f"{self.schema.full_name}: argument '{argument.name}' cannot be None on the NPU, "
                    f"where it is passed by value"
                )
            return None
        if argument.kind == "Scalar":
            value = [AclScalar(item) for item in value] if argument.is_list else AclScalar(value)
        return Array(argument.kind.removesuffix("?"), value) if argument.is_list else value


def _opaque(argument: Argument, position: int, dtype: str) -> model.Tensor | model.Scalar:
    if argument.is_tensor:
        optional, in_place = argument.optional, argument.written
        return model.Tensor(argument.identifier, dtype, (), argument.type, optional=optional, in_place=in_place)
    kind: Any = "SymInt" + argument.type[3:] if argument.kind == "int" else argument.type
    if argument.written:
        kind = kind.replace("Tensor", f"Tensor(a{position}!)", 1)
    return model.Scalar(argument.identifier, kind)
