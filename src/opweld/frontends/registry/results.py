"""The sizes and dtypes of a torch schema's results: like its first tensor, or as `gen_opapi` says."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from opweld.errors import SignatureError
from opweld.frontends.registry.document import Fault, Node
from opweld.frontends.registry.entries import split, unknown
from opweld.frontends.registry.schema import NAME, Argument, Schema
from opweld.signature.dtypes import ATEN_NAMES, DTYPES, dtype_name

Dimension = int | str | tuple[str, int]
"""A number, an `int` argument, or one of a tensor's sizes."""


@dataclass(frozen=True)
class Rule:
    """The shape and dtype of one result. A string in `size` or `dtype` names the argument to take it from."""

    name: str
    size: str | tuple[Dimension, ...]
    dtype: str | torch.dtype
    is_stated: bool = True

    def shape_for(self, values: Mapping[str, Any], about: str) -> tuple[Any, ...]:
        if isinstance(self.size, str):
            source = _first(values[self.size])
            shape = tuple(source.shape if isinstance(source, torch.Tensor) else source)
        else:
            shape = tuple(_size(dimension, values, about) for dimension in self.size)
        if any(isinstance(size, int) and size < 0 for size in shape):
            raise ValueError(f"{about}: result '{self.name}' cannot have the shape {list(shape)}")
        return shape

    def dtype_for(self, values: Mapping[str, Any]) -> torch.dtype:
        source = _first(values[self.dtype]) if isinstance(self.dtype, str) else self.dtype
        return source if isinstance(source, torch.dtype) else source.dtype


@dataclass(frozen=True, kw_only=True)
class _MetaRule(Rule):
    """The `out=` of an ATen op, sized by torch's own meta function."""

    schema: Schema

    def shape_for(self, values: Mapping[str, Any], about: str) -> tuple[Any, ...]:
        on_meta = {name: _on_meta(value) for name, value in values.items()}
        on_meta |= {out.name: on_meta[out.name].new_empty(0) for out in self.schema.arguments if out.is_out}
        getattr(getattr(torch.ops.aten, self.schema.name), self.schema.overload or "default")(**on_meta)
        return tuple(on_meta[self.name].shape)


def _on_meta(value: Any) -> Any:
    if isinstance(value, list):
        return [_on_meta(item) for item in value]
    return torch.empty_like(value, device="meta") if isinstance(value, torch.Tensor) else value


def _first(value: Any) -> Any:
    """A list of tensors stands for its first."""
    if isinstance(value, list) and value and isinstance(value[0], torch.Tensor):
        return value[0]
    return value


def _size(dimension: Dimension, values: Mapping[str, Any], about: str) -> Any:
    if not isinstance(dimension, tuple):
        return values[dimension] if isinstance(dimension, str) else dimension
    name, index = dimension
    shape = values[name].shape
    if not -len(shape) <= index < len(shape):
        raise ValueError(f"{about}: argument '{name}' must have a dimension {index}, got shape {list(shape)}")
    return shape[index]


@dataclass(frozen=True)
class ResultRules:
    fresh: tuple[Rule, ...]
    """The rules for the results that the op allocates."""
    outs: tuple[Rule, ...]
    """The rules for its `out=` arguments."""

    @staticmethod
    def of(schema: Schema, stated: Mapping[str, Node] | None, is_structured: bool) -> ResultRules:
        """`stated` has `gen_opapi`'s map for each result. A structured entry leaves its `out=` to ATen instead."""
        for result in schema.results:
            if result.argument is None and (result.type != "Tensor" or result.is_view):
                kind = "a view of an argument" if result.is_view else result.type
                raise SignatureError(f"a kernel's results are new tensors or its Tensor(a!) arguments, not {kind}")
        fresh = [result.name for result in schema.results if result.argument is None]
        outs = [argument.name for argument in schema.arguments if argument.is_out]
        if stated is None:
            return ResultRules(_like_first(schema, _names(schema, fresh)), _like_first(schema, outs))
        written = [argument.name for argument in schema.arguments if argument.written]
        new = [name for name in stated if name not in written]
        if len(new) != len(fresh):
            raise SignatureError(
                f"gen_opapi describes {len(new)} new results ({', '.join(new) or 'none'}), "
                f"and the schema has {len(fresh)}"
            )
        for name in new:
            if not re.fullmatch(NAME, name) or any(name == argument.name for argument in schema.arguments):
                raise Fault(stated[name].line, f"'{name}' cannot name a new result")
        by_meta = [name for name in outs if name not in stated and is_structured and schema.namespace == "aten"]
        return ResultRules(
            tuple(_stated(schema, name, stated[name], None) for name in new),
            (
                *(_stated(schema, name, stated[name], name) for name in outs if name in stated),
                *(_MetaRule(name, name, name, schema=schema) for name in by_meta),
            ),
        )


def _names(schema: Schema, given: list[str]) -> list[str]:
    taken = {argument.name for argument in schema.arguments}
    stem = "result" if "out" in taken else "out"
    names = [name or (f"{stem}{i}" if len(given) > 1 else stem) for i, name in enumerate(given)]
    return [name + ("_out" if name in taken else "") for name in names]


def _like_first(schema: Schema, names: list[str]) -> tuple[Rule, ...]:
    first = schema.first_tensor
    return tuple(Rule(name, first.name if first else (), first.name if first else "", False) for name in names)


def _stated(schema: Schema, name: str, node: Node, fallback: str | None) -> Rule:
    fields = node.items(f"gen_opapi's '{name}'")
    for key in fields.keys() - {"size", "dtype", "name"}:
        raise Fault(fields[key].line, unknown("key", key, ("size", "dtype", "name")))
    if fallback is None and not fields.keys() >= {"size", "dtype"}:
        raise Fault(node.line, f"gen_opapi's '{name}' needs a size: and a dtype:")
    required = {argument.name: argument for argument in schema.arguments if not argument.optional}
    return Rule(
        name,
        _read_size(fields["size"], required) if "size" in fields else name,
        _read_dtype(fields["dtype"], required) if "dtype" in fields else name,
    )


def _type_of(name: str, arguments: Mapping[str, Argument]) -> str:
    return arguments[name].type if name in arguments else ""


def _source(text: str, arguments: Mapping[str, Argument], other_type: str) -> str | None:
    """The argument that `x` or `xs[0]` names."""
    name = text.removesuffix("[0]")
    return name if _type_of(name, arguments) in (("Tensor", other_type) if name == text else ("Tensor[]",)) else None


def _read_size(node: Node, arguments: Mapping[str, Argument]) -> str | tuple[Dimension, ...]:
    # Without quotes, YAML reads `{a, b}` as a map, which would lose a size that is written twice.
    if not isinstance(node.value, str):
        raise node.unexpected("size:", "an argument's name, or sizes in quotes such as '{x.size(0), 4}'")
    text = node.text("size:")
    if source := _source(text.removesuffix(".sizes()"), arguments, "int[]"):
        return source
    if not (listed := re.fullmatch(r"\{(.*)\}", text, re.DOTALL)):
        raise _not_understood(node, "size", arguments)
    dimensions: list[Dimension] = []
    for word in split(listed[1]) if listed[1].strip() else ():
        size = re.fullmatch(rf"({NAME})\.size\((-?[0-9]{{1,2}})\)", word)
        if re.fullmatch(r"(0|[1-9][0-9]{0,17})L?", word):
            dimensions.append(int(word.removesuffix("L")))
        elif _type_of(word, arguments) == "int":
            dimensions.append(word)
        elif size and _type_of(size[1], arguments) == "Tensor":
            dimensions.append((size[1], int(size[2])))
        else:
            raise _not_understood(node, "size", arguments)
    return tuple(dimensions)


def _read_dtype(node: Node, arguments: Mapping[str, Argument]) -> str | torch.dtype:
    text = node.text("dtype:")
    if source := _source(text.removesuffix(".scalar_type()"), arguments, "ScalarType"):
        return source
    constant = re.fullmatch(r"(?:at|c10|torch)::(?:k|ScalarType::)(\w+)", text)
    name = ATEN_NAMES.get(constant[1], "") if constant else dtype_name(text)
    if name not in DTYPES:
        raise _not_understood(node, "dtype", arguments)
    return getattr(torch, name)


def _not_understood(node: Node, key: str, arguments: Mapping[str, Argument]) -> Fault:
    text = " ".join(node.text(key).split())
    if re.fullmatch(NAME, text):
        tensors = [name for name, argument in arguments.items() if argument.is_tensor]
        return Fault(node.line, f"{key}: names an {unknown('required tensor', text, tensors)}")
    return Fault(
        node.line,
        f"{key}: holds C++, which is not run: {text[:120]}. Describe the results in signature:, "
        "with npu: in place of gen_opapi:",
    )
