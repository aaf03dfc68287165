"""A torch schema, as torch's own parser reads it."""

from __future__ import annotations

import functools
import keyword
import re
from dataclasses import dataclass
from typing import Any

import torch

from opweld.errors import SignatureError
from opweld.pytorch import private
from opweld.signature.dtypes import DTYPES
from opweld.signature.parse import MAX_ARGUMENTS
from opweld.signature.reader import MAX_LENGTH, suggestion

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
NUMBERS = ("int", "float", "bool", "Scalar")

_FULL_NAME = re.compile(rf"(?:({NAME})::)?({NAME})(?:\.({NAME}))?")
_TYPES = {*NUMBERS, "Tensor", "SymInt", "SymBool", "str", "ScalarType", "Layout", "Device", "DeviceIndex"}
_TYPES |= {"MemoryFormat", "Generator", "Storage", "Stream", "QScheme", "Dimname", "complex", "Any"}
_DEFAULTS: dict[str, Any] = {"int": int, "DeviceIndex": int, "bool": int, "str": str, "ScalarType": torch.dtype}
_DEFAULTS |= {"float": (int, float), "Scalar": (int, float, complex), "complex": (int, float, complex)}
_DTYPE_NAMES = {dtype.code: name for name, dtype in DTYPES.items()}


@dataclass(frozen=True)
class Argument:
    name: str
    kind: str
    """`Tensor`, `int`, `Scalar`, `ScalarType` and so on. For a list, the kind of its items."""
    is_list: bool
    optional: bool
    written: bool
    keyword_only: bool
    has_default: bool
    default: Any

    @property
    def is_tensor(self) -> bool:
        return self.kind == "Tensor" and not self.is_list

    @property
    def is_out(self) -> bool:
        return self.is_tensor and self.written and self.keyword_only

    @property
    def type(self) -> str:
        return self.kind + ("[]" if self.is_list else "") + ("?" if self.optional else "")

    @property
    def identifier(self) -> str:
        """The name, made fit to be a Python parameter."""
        return ("arg" if self.name.startswith("_") else "") + self.name + ("_" if keyword.iskeyword(self.name) else "")


@dataclass(frozen=True)
class Result:
    name: str
    type: str
    argument: int | None
    """For `Tensor(a!)`, the position of the argument that it returns."""
    is_view: bool


@dataclass(frozen=True)
class Schema:
    namespace: str
    name: str
    overload: str
    text: str
    """The schema's text, without the namespace."""
    arguments: tuple[Argument, ...]
    results: tuple[Result, ...]
    outline: str
    """The part that torch compares overloads by. It aborts the process when it removes two with the same outline."""

    @property
    def qualified_name(self) -> str:
        return f"{self.namespace}::{self.name}"

    @property
    def full_name(self) -> str:
        return self.qualified_name + (f".{self.overload}" if self.overload else "")

    @property
    def first_tensor(self) -> Argument | None:
        """A list of tensors counts, and stands for its first."""
        return next((a for a in self.arguments if a.kind == "Tensor" and not a.optional), None)


def is_signature(func: str) -> bool:
    """Whether `func` is an opweld signature: it has no `Tensor`, and has a dtype or dimensions that schemas lack."""
    func = func[:MAX_LENGTH]
    shapes = re.findall(r"\b(\w+)\)?\s*\[([^][]*)\]", func)
    return not re.search(r"\bTensor\b", func) and any(
        kind not in _TYPES or not re.fullmatch(r"\s*\d*\s*", dims) for kind, dims in shapes
    )


def split_name(text: str) -> tuple[str | None, str, str]:
    """The namespace, the name and the overload."""
    if len(text) > 200 or not (match := _FULL_NAME.fullmatch(text)):
        raise SignatureError(f"expected name, name.overload or namespace::name, found {text[:200]!r}")
    return match[1], match[2], match[3] or ""


def parse(func: str, namespace: str) -> Schema:
    head, bracket, rest = func.partition("(")
    own_namespace, name, overload = split_name(head.strip())
    if not bracket:
        raise SignatureError(f"a new op needs a whole schema, such as {name}(Tensor x) -> Tensor")
    text = name + (f".{overload}" if overload else "") + bracket + rest
    _check_text(text)
    try:
        parsed = private.parse_schema(text)
    except (RuntimeError, ValueError, IndexError) as error:
        raise SignatureError(f"torch rejects the schema: {_reason(str(error))}") from None
    schema = _convert(parsed, own_namespace or namespace, text)
    names = [argument.identifier for argument in schema.arguments]
    if len(names) + len(schema.results) > MAX_ARGUMENTS + 4:
        raise SignatureError(f"too many arguments and results; the limit is {MAX_ARGUMENTS + 4}")
    for repeated in (name for i, name in enumerate(names) if name in names[:i]):
        raise SignatureError(f"two arguments are named '{repeated}'")
    for argument in schema.arguments:
        if not _default_fits(argument):
            raise SignatureError(f"{argument.type} {argument.name} cannot have the default {argument.default!r}")
    for result in schema.results:
        if result.argument is not None and "Tensor" not in result.type:
            returned = schema.arguments[result.argument]
            raise SignatureError(f"the result that stands for '{returned.name}' must be a Tensor, not {result.type}")
    return schema


def of_aten(written: str) -> Schema:
    """The schema that this torch has for `name.overload`."""
    namespace, name, overload = split_name(written)
    if namespace not in (None, "aten"):
        raise SignatureError("this section is for ATen's ops; a new op goes under custom:")
    short = name + (f".{overload}" if overload else "")
    if short not in _aten_ops():
        near = [known for known in _aten_ops() if known[:3] == short[:3]]
        raise SignatureError(f"torch {torch.__version__} has no op aten::{short}{suggestion(short, near)}")
    parsed = private.schemas_of(f"aten::{name}")[overload]
    return _convert(parsed, "aten", str(parsed).removeprefix("aten::"))


@functools.cache
def _aten_ops() -> frozenset[str]:
    return frozenset(name[6:] for name in private.dispatcher_ops() if name.startswith("aten::"))


def _check_text(text: str) -> None:
    """Rejects text that would make torch's parser recurse too deeply, allocate too much, or misread it."""
    if len(text) > MAX_LENGTH:
        raise SignatureError(f"the schema has {len(text)} characters; the limit is {MAX_LENGTH}")
    if odd := re.search(r"[^ -~]", text):
        raise SignatureError(f"a schema is plain ASCII, and this one holds {odd[0]!r}")
    code = re.sub(r"\"[^\"]*\"|'[^']*'", "''", text)
    if "..." in code:
        raise SignatureError("the schema has a literal '...'; write out every argument and result")
    if size := re.search(r"[\w)?\]]\s*\[\s*(\w{4,})", code):
        raise SignatureError(f"a list's fixed length is a number below 1000, found {size[1]}")
    if re.search(r"(?:[(\[][^()\[\]]*){8}|#", code):
        raise SignatureError("the schema is nested too deeply, or holds a '#'")
    for word in re.findall(rf"[(,>]\s*({NAME})(?:\([^()]*\)|\[\d*\]|\?)*\s+{NAME}", code):
        if word not in _TYPES:
            raise SignatureError(f"torch rejects the schema: unknown type '{word}'{suggestion(word, _TYPES)}")


def _default_fits(argument: Argument) -> bool:
    """torch's parser takes any constant for a single value, and a call may then crash on it."""
    kind, default = argument.kind, argument.default
    if default is None or argument.is_list or kind in ("Device", "Any"):
        return True
    if kind in ("Layout", "MemoryFormat"):
        return type(default) is int and 0 <= default < 4
    return isinstance(default, _DEFAULTS.get(kind, ()))


def _reason(message: str) -> str:
    """torch's first sentence, and the text that it marks."""
    lines = message.strip().splitlines() or [""]
    reason = lines[0].split(". ")[0].removesuffix(":").removesuffix(" here")
    for text, marks in zip(lines, lines[1:], strict=False):  # noqa: RUF007
        if marked := re.match(r" *(~+) <--- HERE", marks):
            return f"{reason}, at '{text[marked.start(1) : marked.end(1) + 20].strip()}'"
    return reason


def _convert(parsed: Any, namespace: str, text: str) -> Schema:
    written = {
        frozenset(item.alias_info.before_set): i
        for i, item in enumerate(parsed.arguments)
        if item.alias_info and item.alias_info.is_write and item.alias_info.before_set
    }
    results = []
    for item in parsed.returns:
        argument = written.get(frozenset(item.alias_info.before_set)) if item.alias_info else None
        results.append(Result(item.name, _type(item), argument, bool(item.alias_info) and argument is None))
    name = parsed.name.removeprefix("aten::")
    arguments = tuple(map(_argument, parsed.arguments))
    outline = [f"{'*' if item.kwarg_only else ''}{item.type} {item.name}" for item in parsed.arguments]
    outline += [f"-> {item.type}" for item in parsed.returns]
    return Schema(namespace, name, parsed.overload_name, text, arguments, tuple(results), ", ".join(outline))


def _type(item: Any) -> str:
    """As a schema writes it: `Optional[List[number]]` is `Scalar[]?`."""
    text, suffix = str(item.real_type), ""
    while wrapped := re.fullmatch(r"(Optional|List)\[(.*)\]", text):
        text, suffix = wrapped[2], ("?" if wrapped[1] == "Optional" else "[]") + suffix
    return {"number": "Scalar", "SymInt": "int", "SymBool": "bool"}.get(text, text) + suffix


def _argument(item: Any) -> Argument:
    required = _type(item).removesuffix("?")
    default = item.default_value
    if required == "ScalarType" and isinstance(default, int) and default in _DTYPE_NAMES:
        default = getattr(torch, _DTYPE_NAMES[default])
    return Argument(
        name=item.name,
        kind=required.removesuffix("[]"),
        is_list=required.endswith("[]"),
        optional=required != _type(item),
        written=bool(item.alias_info and item.alias_info.is_write),
        keyword_only=item.kwarg_only,
        has_default=item.has_default_value(),
        default=default,
    )
