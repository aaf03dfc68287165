"""Signature text to a `Signature`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from opweld.errors import SignatureError
from opweld.signature.dtypes import DTYPES, FLOATING, can_hold, clamped, dtype_name
from opweld.signature.expression import Expression, Step, read_expression, read_number
from opweld.signature.model import DEVICE, MAX_RANK, MULTIPROCESSORS, NUMBERS, Equation, Scalar, Signature, Tensor
from opweld.signature.names import Names, check_names
from opweld.signature.reader import Reader, Word, suggestion
from opweld.signature.tune import read_tune

MAX_ARGUMENTS = 60
"""Results count too, and a ragged tensor counts twice. The dispatcher itself stops at 64."""
_HINTS = {
    "Tensor": ". A tensor is a dtype and dimensions, such as float32[N, 3] or T[...], and a list is List[T[...]]",
    "list": ". A list of tensors is written List[T[...]]",
    "List": ". A list holds tensors, and not lists",
    "Optional": ". An optional argument has a '?', as in float? cap or T[N]? bias",
}
_CXX_SCALARS = dict.fromkeys(("long", "unsigned", "size_t", "int32_t", "int64_t", "int32", "int64", "SymInt"), "int")
_CXX_SCALARS |= dict.fromkeys(("double", "Scalar"), "float")


def parse(
    text: str,
    types: Mapping[str, Iterable[object]] | None = None,
    requires: str | None = None,
    defines: Iterable[str] = (),
    scratch: str | None = None,
    tune: Mapping[str, Iterable[int]] | None = None,
) -> Signature:
    if isinstance(text, str) and "__global__" in text:
        raise SignatureError("the signature comes first and the source second, as in ow.op(signature, source)")
    parser = _Parser(Reader(text, "the signature"), _declared_types(types), defines)
    signature = parser.signature()
    if tune is not None:
        signature = parser.with_tune(signature, tune)
    if scratch is not None:
        signature = parser.with_scratch(signature, Reader(scratch, f"scratch= of {signature.qualified_name}"))
    if requires is None:
        return signature
    reader = Reader(requires, f"requires= of {signature.qualified_name}")
    condition = read_expression(reader, condition=True)
    reader.expect("", "an operator or the end")
    known = list(dict.fromkeys([*signature.integers, *(s.name for s in signature.scalars if s.kind in NUMBERS)]))
    check_names(reader, condition, known + [f"{t.name}_numel" for t in signature.inputs], signature.types)
    return replace(signature, requires=condition)


def _declared_types(types: Mapping[str, Iterable[object]] | None) -> dict[str, tuple[str, ...]]:
    if not isinstance(types, Mapping | None):
        raise SignatureError("types= is a dict such as {'W': ('float16', 'int32')}")
    declared = {}
    for variable, dtypes in (types or {}).items():
        is_one = isinstance(dtypes, str) or not isinstance(dtypes, Iterable) or getattr(dtypes, "ndim", 1) == 0
        listed = [dtypes] if is_one else dtypes
        declared[variable] = tuple(dict.fromkeys(map(dtype_name, listed)))
        if not declared[variable] or dtype_name(variable) in DTYPES:
            raise SignatureError(f"types=: '{variable}' must be a new name, with at least one dtype")
        for dtype in declared[variable]:
            if dtype not in DTYPES:
                raise SignatureError(f"types=: '{dtype}' is not a dtype that kernels take{suggestion(dtype, DTYPES)}")
    return declared


class _Parser:
    def __init__(self, reader: Reader, declared: dict[str, tuple[str, ...]], defines: Iterable[str]) -> None:
        self.reader = reader
        self.names = Names(reader, defines)
        self.declared = declared
        self.variables: dict[str, Word] = {}
        self.found: list[str] = []
        self.rows: dict[str, Tensor] = {}  # the offsets that go with each ragged dimension
        self.arguments: list[Tensor | Scalar] = []
        self.results: list[Tensor] = []
        self.is_in_scratch = False

    def signature(self) -> Signature:
        reader = self.reader
        namespace, name = "custom", reader.name("the op's name")
        if reader.accept("::"):
            namespace, name = name.text, reader.name("the op's name")
        if name.text.startswith("__") or namespace.startswith("_"):
            reader.fail("names that begin with an underscore are reserved", name.start)
        reader.expect("(")
        self.listed(self.argument)
        dimensions, equations = self.bind_dimensions()
        reader.expect("->", "'->' and the results, or '-> ()' for none")
        if reader.accept("("):
            self.listed(self.result)
        else:
            self.result()
        reader.expect("", "the end (several results go in parentheses)")

        inputs = [argument for argument in self.arguments if isinstance(argument, Tensor)]
        for variable, token in self.variables.items():
            if all(tensor.dtype != variable for tensor in inputs) and all(a.name != variable for a in self.arguments):
                reader.fail(f"no argument has the type '{variable}', so nothing decides it", token.start)
        for variable in self.declared.keys() - self.variables.keys():
            raise SignatureError(f"types= declares '{variable}', which the signature does not use")
        takes_device = all(tensor.optional for tensor in inputs)
        if takes_device:
            self.names.claim(name, "the keyword that places an op with no tensor argument", DEVICE)
            empty = Expression((Step("number", 0),), "0")
            self.arguments.append(Tensor(DEVICE, "uint8", (empty,), "uint8[0]?", optional=True, has_default=True))

        signature = Signature(
            text=" ".join(reader.text.split()),
            namespace=namespace,
            name=name.text,
            arguments=tuple(self.arguments),
            results=tuple(self.results),
            types={variable: self.declared.get(variable, FLOATING) for variable in self.variables},
            dimensions=dimensions,
            found=tuple(self.found),
            takes_device=takes_device,
            equations=equations,
        )
        for_results = (*signature.integers, *self.found, *(f"{tensor.name}_numel" for tensor in inputs))
        for dim in (dim for tensor in inputs for dim in tensor.dims):
            check_names(reader, dim, signature.integers, signature.types)
        for dim in (dim for tensor in self.results for dim in tensor.dims):
            advice = f". Write ?{dim.name} if only the data decides it" if dim.name else ""
            check_names(reader, dim, for_results, signature.types, advice)
        return signature

    def with_tune(self, signature: Signature, given: Mapping[str, Iterable[int]]) -> Signature:
        label = signature.qualified_name
        tune = read_tune(label, given, {*self.names.roles, *signature.own_names, *signature.integers, MULTIPROCESSORS})
        if len(self.arguments) + len(self.results) + len(tune) > MAX_ARGUMENTS:
            raise SignatureError(f"{label}: the limit is {MAX_ARGUMENTS} arguments, results and names in tune=")
        self.names.roles |= {name: "in tune=" for name, _ in tune}
        return replace(signature, tune=tune)

    def with_scratch(self, signature: Signature, reader: Reader) -> Signature:
        """Scratch is written as results are, and its names join the signature's."""
        self.reader = self.names.reader = reader
        known = (*signature.integers, *(f"{tensor.name}_numel" for tensor in signature.tensors))
        known += () if MULTIPROCESSORS in signature.own_names else (MULTIPROCESSORS,)
        scratch: list[Tensor] = []
        self.is_in_scratch = True
        while reader.peek().text:
            start = reader.peek().start
            tensor = self.tensor(is_result=True)[0]
            if tensor.kind != "tensor" or len(self.found) > len(signature.found):
                reader.fail("scratch is dense, and the arguments decide its size: it cannot have '*' or '?'", start)
            if tensor.variable not in (*DTYPES, *signature.types):
                reader.fail(f"no argument has the type '{tensor.variable}', so nothing decides it", start)
            for dim in tensor.dims:
                check_names(reader, dim, known, signature.types)
            scratch.append(tensor)
            if len(self.arguments) + len(self.results) + len(signature.tune) + len(scratch) > MAX_ARGUMENTS:
                reader.fail(f"too many tensors; the limit is {MAX_ARGUMENTS}, with arguments and results", start)
            if reader.peek().text:
                reader.expect(",", "',' or the end")
        return replace(signature, scratch=tuple(scratch))

    def listed(self, item: Callable[[], None]) -> None:
        while not self.reader.accept(")"):
            item()
            if len(self.arguments) + len(self.results) > MAX_ARGUMENTS:
                self.reader.fail(f"too many arguments; the limit is {MAX_ARGUMENTS}", self.reader.peek().start)
            if self.reader.peek().text != ")":
                self.reader.expect(",", "',' or ')'")

    def argument(self) -> None:
        reader = self.reader
        start = reader.peek().start
        follows_default = bool(self.arguments) and self.arguments[-1].has_default
        word = reader.peek().text if reader.peek(1).text != "[" else None
        if word in NUMBERS:
            self.arguments.append(self.scalar())
        elif word == "dtype":
            self.arguments.append(self.dtype_argument())
        elif word == "Generator":
            self.arguments.append(self.generator())
        elif reader.peek().text in _CXX_SCALARS and reader.peek(1).kind == "name":
            kind = _CXX_SCALARS[reader.peek().text]
            reader.fail(f"write this scalar as '{kind}': it has 64 bits, and the kernel chooses its own type", start)
        else:
            self.arguments += self.tensor(is_result=False)
        if follows_default and not self.arguments[-1].has_default:
            reader.fail("an argument without a default cannot follow one with a default", start)

    def result(self) -> None:
        self.results += self.tensor(is_result=True)

    def scalar(self) -> Scalar:
        reader = self.reader
        kind: Any = reader.take().text
        optional = bool(reader.accept("?"))
        name = reader.name("the argument's name")
        self.names.claim(name, "an argument")
        if not reader.accept("="):
            return Scalar(name.text, kind, optional=optional)
        start = reader.peek().start
        if reader.accept("None"):
            if not optional:
                reader.fail(f"only an optional scalar can be None: write {kind}? {name.text}", start)
            return Scalar(name.text, kind, optional=True, is_none_by_default=True)
        value = self.literal()
        if type(value).__name__ not in (kind, ("int" if kind == "float" else "")) or not math.isfinite(value):
            reader.fail(f"this default is not a finite {kind}", start)
        if kind == "int" and not -(2**63) < value < 2**63:
            reader.fail("this number does not fit in 64 bits", start)
        return Scalar(name.text, kind, float(value) if kind == "float" else value, optional)

    def dtype_argument(self) -> Scalar:
        reader = self.reader
        reader.take()
        if reader.peek().text == "?":
            reader.fail("a dtype is not optional; give it a default, as in dtype O = float32", reader.peek().start)
        name = reader.name("the name of the type variable that it chooses")
        if dtype_name(name.text) in DTYPES or any(argument.name == name.text for argument in self.arguments):
            reader.fail(f"'{name.text}' is already a dtype or an argument", name.start)
        allowed = self.declared.setdefault(name.text, FLOATING)
        self.use_variable(name)
        if not reader.accept("="):
            return Scalar(name.text, "dtype")
        default = reader.name("a dtype")
        if default.text == "torch":
            reader.fail("write the dtype without 'torch.'", default.start)
        if dtype_name(default.text) not in allowed:
            message = f"{name.text} is one of {', '.join(allowed)}, and not {default.text}; types= says what it can be"
            reader.fail(message, default.start)
        return Scalar(name.text, "dtype", dtype_name(default.text))

    def generator(self) -> Scalar:
        reader = self.reader
        start = reader.take().start
        if any(argument.kind == "generator" for argument in self.arguments):
            reader.fail("an op has at most one Generator", start)
        reader.expect("?", "'?', as in Generator? generator = None")
        name = reader.name("the argument's name")
        self.names.claim(name, "an argument")
        if has_default := bool(reader.accept("=")):
            reader.expect("None", "None, a generator's only default")
        return Scalar(name.text, "generator", optional=True, is_none_by_default=has_default)

    def literal(self) -> int | float:
        if word := self.reader.accept("True", "False", "true", "false"):
            return word.lower() == "true"
        sign = -1 if self.reader.accept("-") else 1
        word = self.reader.accept("inf", "nan")
        return sign * (float(word) if word else read_number(self.reader, 2**64))

    def tensor(self, is_result: bool) -> list[Tensor]:
        reader = self.reader
        start = reader.peek().start
        is_list = "List" not in self.declared and bool(reader.accept("List"))
        if is_list:
            if is_result:
                reader.fail("only an argument can be a list; pass one to be written, as in List[T[...]]! outs", start)
            reader.expect("[")
        dtype = self.dtype()
        dims, ellipsis, ragged = self.shape(is_result)
        if is_list:
            reader.expect("]", "']' (a list's ! goes after it)")
        marks = [reader.accept("?", "!"), reader.accept("?", "!")]
        if is_list and (ragged or "?" in marks):
            reader.fail("a list holds dense tensors, and is not optional; it may be empty", start)
        if is_result and marks[0]:
            reader.fail("a result cannot be optional or in place", reader.peek(-1).start)
        text = reader.text[start : reader.peek().start].strip()
        name = reader.name(f"the {'result' if is_result else 'argument'}'s name")
        if reader.peek().text in ("!", "?") and not is_result:
            reader.fail(f"this mark goes before the name: {text}{reader.peek().text} {name.text}", reader.peek().start)
        self.names.claim(name, "a result" if is_result else "an argument")
        self.names.claim(name, f"the size of '{name.text}'", f"{name.text}_numel")
        tensor = Tensor(name.text, dtype, tuple(dims), text, ellipsis, "?" in marks, "!" in marks)
        tensor = tensor._replace(kind="list") if is_list else tensor
        if reader.accept("="):
            tensor = self.with_fill(tensor) if is_result else self.with_default(tensor)
        return self.with_offsets(tensor, name, is_result) if ragged else [tensor]

    def with_default(self, tensor: Tensor) -> Tensor:
        if tensor.kind == "list":
            self.reader.fail("a list has no default; a call may pass an empty one", self.reader.peek().start)
        if not tensor.optional:
            self.reader.fail(f"only an optional tensor has a default: write {tensor.text}?", self.reader.peek().start)
        self.reader.expect("None", "None, a tensor's only default")
        return tensor._replace(has_default=True)

    def with_fill(self, tensor: Tensor) -> Tensor:
        start = self.reader.peek().start
        fill = self.literal()
        choices = self.declared.get(tensor.variable, FLOATING) if tensor.variable in self.variables else ("",)
        for choice in choices:
            dtype = tensor.resolve({tensor.variable: choice or tensor.variable})
            if not can_hold(dtype, fill) or (isinstance(fill, int) and float(fill) != fill and "int" not in dtype):
                self.reader.fail(f"{dtype} cannot be filled with {fill}", start)
            fill = clamped(dtype, fill)
        return tensor._replace(fill=fill)

    def with_offsets(self, tensor: Tensor, name: Word, is_result: bool) -> list[Tensor]:
        rows, items = tensor.dims[0], tensor.dims[1].name or ""
        own = tensor._replace(name=f"{tensor.name}_offsets", dtype="int64", dims=(rows,), ellipsis=None)
        own = own._replace(in_place=False, fill=None, kind="offsets")
        self.names.claim(name, f"the offsets of '{tensor.name}'", own.name)
        if is_result and items not in self.found and (items not in self.rows or self.rows[items].optional):
            message = f"no required argument has the rows *{items}; write *?{items} if only the data decides them"
            self.reader.fail(message, tensor.dims[1].steps[0].start)
        first = self.rows.setdefault(items, own)
        if first.dims[0].text != rows.text:
            self.reader.fail(f"*{items} already has {first.dims[0].text} rows", rows.steps[0].start)
        if first.optional and not own.optional:
            self.rows[items] = own
        offsets = first if is_result else own
        ellipsis = None if tensor.ellipsis is None else tensor.ellipsis - 1
        values = tensor._replace(dims=tensor.dims[1:], ellipsis=ellipsis, offsets=offsets.name, kind="ragged")
        return [values, own] if offsets is own else [values]

    def dtype(self) -> str:
        reader = self.reader
        token = reader.name("a type, such as float32[N] or int")
        accumulated = token.text == "acc" and reader.accept("(")
        if accumulated:
            token = reader.name("a type variable")
            reader.expect(")")
        if dtype_name(token.text) in DTYPES and not accumulated:
            return dtype_name(token.text)
        if token.text != "T" and token.text not in self.declared:
            hint = (
                suggestion(token.text, [*DTYPES, *self.declared]) or ". Declare type variables other than T in types="
            )
            reader.fail(f"'{token.text}' is not a dtype or a type variable{_HINTS.get(token.text, hint)}", token.start)
        self.use_variable(token)
        return f"acc({token.text})" if accumulated else token.text

    def use_variable(self, token: Word) -> None:
        if token.text not in self.variables:
            self.names.claim(token, "a type variable")
            self.variables[token.text] = token

    def shape(self, is_result: bool) -> tuple[list[Expression], int | None, bool]:
        reader = self.reader
        reader.expect("[", "'[' and the tensor's dimensions (scalars are int, float or bool)")
        dims: list[Expression] = []
        ellipsis, ragged = None, False
        while not reader.accept("]"):
            start = reader.peek().start
            if len(dims) == MAX_RANK:
                reader.fail(f"too many dimensions; the limit is {MAX_RANK}", start)
            if reader.accept("..."):
                if ellipsis is not None:
                    reader.fail("a tensor has at most one '...'", start)
                having = {a.kind for a in self.arguments if getattr(a, "ellipsis", None) is not None}
                if is_result and having <= {"list"}:
                    but = " but a list, whose tensors have one each" if having else ""
                    reader.fail(f"no argument has '...'{but}, so nothing decides it", start)
                ellipsis = len(dims)
            else:
                star = reader.accept("*")
                if star and (len(dims) != 1 or ellipsis is not None):
                    reader.fail("a ragged dimension comes second, after the number of rows: [B, *N]", start)
                ragged |= bool(star)
                dims.append(self.dimension(is_result, bool(star)))
            if reader.peek().text != "]":
                reader.expect(",", "',' or ']'")
        return dims, ellipsis, ragged

    def dimension(self, is_result: bool, ragged: bool) -> Expression:
        reader = self.reader
        start = reader.peek().start
        unknown = reader.accept("?")
        dim = read_expression(reader, is_shape=not self.is_in_scratch)
        if (unknown or ragged) and not dim.name:
            reader.fail("'*' and '?' must be followed by a single name", start)
        if unknown and not is_result:
            reader.fail("only a result can have a size that the data decides", start)
        if unknown and dim.text not in self.found:
            self.names.claim(Word("name", dim.name or "", start + 1), "a size that the data decides")
            self.found.append(dim.name or "")
        return dim

    def bind_dimensions(self) -> tuple[tuple[str, ...], tuple[Equation, ...]]:
        """A name that stands alone is a dimension, unless it is an int argument or a list's size. So is the one
        unknown name of a dimension that is linear in it.
        """
        given = {argument.name for argument in self.arguments if argument.kind == "int"}
        given |= {f"{a.name}_{size}" for a in self.arguments if a.kind == "list" for size in ("len", "max_numel")}
        tensors = [(i, argument) for i, argument in enumerate(self.arguments) if isinstance(argument, Tensor)]
        dims = [(i, d, dim) for i, tensor in tensors for d, dim in enumerate(tensor.dims)]
        dimensions: list[str] = []

        def bind(step: Step) -> None:
            self.names.claim(Word("name", step.operand, step.start), "a dimension")
            dimensions.append(step.operand)

        for _, _, dim in dims:
            if dim.name and dim.name not in (*given, *dimensions):
                bind(dim.steps[0])
        compound = [dim for _, _, dim in dims if not dim.name]
        for dim in compound * len(compound):  # several passes, as one may need a name that a later one binds
            unknown = {name for name in dim.names if name not in given and name not in self.names.roles}
            if len(unknown) == 1 and dim.is_linear_in(name := unknown.pop()):
                bind(next(step for step in dim.steps if step.operand == name))
        sure = {dim.name for _, t in tensors if not t.optional and t.kind != "list" for dim in t.dims}
        loose = [name for name in dimensions if name not in sure]
        equations = (Equation(n, i, d) for n in loose for i, d, dim in dims if not dim.name and dim.is_linear_in(n))
        return tuple(dimensions), tuple(equations)
