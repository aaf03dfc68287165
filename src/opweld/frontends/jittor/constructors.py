"""Finds a custom op's constructors, and encodes Python's arguments as the words that include/jittor/call.h reads."""

from __future__ import annotations

import numbers
import re
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from opweld.frontends.jittor import var
from opweld.frontends.jittor.unit import Unit
from opweld.source.scan import split
from opweld.source.tokens import Token, tokenize

_BITS = {"int": 32, "short": 16, "long": 64, "long long": 64, "unsigned": 32, "unsigned int": 32, "uint": 32}
_BITS |= {f"{sign}int{bits}{end}": bits for sign in ("", "u") for bits in (8, 16, 32, 64) for end in ("", "_t")}
_BITS |= {"size_t": 64}
_REALS = ("float", "double", "float32", "float64")
_KINDS = {"Var*", "NanoVector", "NanoString", "string", "bool", *_REALS, *_BITS}


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: str
    """The C++ type, without `const`, references or namespaces."""
    default: str | None


@dataclass(frozen=True)
class Constructor:
    parameters: tuple[Parameter, ...]
    line: int
    returns_list: bool

    def bind(self, label: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        names = [parameter.name for parameter in self.parameters]
        given = dict(zip(names, arguments, strict=False))
        is_wrong = len(arguments) > len(names) or any(name in given or name not in names for name in keywords)
        given |= keywords
        if is_wrong or any(p.default is None and p.name not in given for p in self.parameters):
            got = ", ".join([f"{len(arguments)} by position", *keywords])
            form = ", ".join(
                f"{p.kind} {p.name}" + (f"={p.default}" if p.default is not None else "") for p in self.parameters
            )
            raise TypeError(f"{label}: expected the arguments ({form}), got {got}")
        return given

    def words(self, label: str, given: Mapping[str, Any], describe: Callable[[torch.Tensor], list[int]]) -> list[int]:
        """For each parameter, whether it was given and then its value."""
        words = []
        for parameter in self.parameters:
            value = given.get(parameter.name)
            is_given = parameter.name in given and not (value is None and parameter.default in ("nullptr", "NULL"))
            words.append(int(is_given))
            if is_given:
                words += _words(f"{label}: '{parameter.name}'", parameter.kind, value, describe)
        return words


def find(texts: Unit, struct_name: str) -> list[Constructor]:
    """The constructors that the header, the first part of `texts`, declares."""
    header = texts.parts[0].text
    tokens = [token for token in tokenize(header) if token.kind != "directive"]
    found = []
    for before, name, after in zip(tokens, tokens[1:], range(2, len(tokens)), strict=False):
        if name.text == struct_name and tokens[after].text == "(" and before.text in ("{", "}", ";", ":", "explicit"):
            line = header.count("\n", 0, name.start) + 1
            parts = [part for part in split(tokens, after)[0] if [t.text for t in part] != ["void"]]
            parameters = tuple(_parameter(texts, line, i, part) for i, part in enumerate(parts))
            found.append(Constructor(parameters, line, "multiple_outputs" in header[before.start : name.start]))
    if not found:
        first = next((token.start for token in tokens if token.text in ("struct", "class")), 0)
        message = f"the header declares no constructor of {struct_name}, the struct that the op's name stands for"
        raise texts.error(header.count("\n", 0, first) + 1, message)
    return found


def _parameter(texts: Unit, line: int, index: int, tokens: list[Token]) -> Parameter:
    words = [token.text for token in tokens]
    cut = words.index("=") if "=" in words else len(words)
    default = None
    if tokens[cut + 1 :]:
        default = texts.text[tokens[cut + 1].start : tokens[-1].start + len(words[-1])]
    declared = [word for word in words[:cut] if word not in ("const", "&", "std", "jittor", "::")]
    is_named = len(declared) > 1 and declared[-1].isidentifier() and declared[-1] not in _KINDS
    kind = re.sub(r" ?([<>*]) ?", r"\1", " ".join(declared[:-1] if is_named else declared))
    name = declared[-1] if is_named else f"argument {index + 1}"
    if (_item_kind(kind) or kind) not in _KINDS:
        raise texts.error(
            line,
            f"opweld.jittor cannot pass '{name}', of type {kind}. A constructor takes Var*, NanoVector, "
            "NanoString, string, bool, integers, floats, and vectors of these",
        )
    return Parameter(name, kind, default)


def _item_kind(kind: str) -> str | None:
    return kind[len("vector<") : -1] if kind.startswith("vector<") else None


def text_words(text: str) -> list[int]:
    return [len(data := text.encode(errors="replace")), *data]


def _words(label: str, kind: str, value: Any, describe: Callable[[torch.Tensor], list[int]]) -> list[int]:
    if kind == "Var*":
        return describe(var.tensor_of(label, value))
    if kind == "NanoVector":
        return [len(shape := var.shape_of(label, value)), *shape]
    if kind in ("NanoString", "string"):
        text = value if isinstance(value, str) else var.DTYPE_NAMES[var.dtype_of(label, value)]
        if kind == "NanoString" and not re.fullmatch(r"[a-z][a-z0-9_]{0,15}", text):
            raise ValueError(f"{label} names a dtype or an operation, got {value!r}")
        return text_words(text)
    if kind in _REALS and isinstance(value, numbers.Real):
        return list(struct.unpack("q", struct.pack("d", value)))
    if kind == "bool" and isinstance(value, numbers.Integral):
        return [int(bool(value))]
    if kind in _BITS and isinstance(value, numbers.Integral):
        bits, is_signed = _BITS[kind], not kind.startswith(("u", "size"))
        if not -is_signed * 2 ** (bits - 1) <= int(value) < 2 ** min(bits - is_signed, 63):
            raise ValueError(f"{label} is {kind}, which cannot hold {value}")
        return [int(value)]
    if (item_kind := _item_kind(kind)) and isinstance(value, list | tuple):
        return [len(value), *(word for item in value for word in _words(label, item_kind, item, describe))]
    raise TypeError(f"{label} is {kind}, got {type(value).__name__}")
