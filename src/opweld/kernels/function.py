"""Binds a C++ function's template parameters and parameters to a signature's names."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple, NoReturn

from opweld.errors import SignatureError
from opweld.signature.dtypes import DTYPES
from opweld.signature.model import Signature
from opweld.signature.reader import suggestion
from opweld.source import heads, structs
from opweld.source.heads import Compiled, Insertion
from opweld.source.scan import Function
from opweld.source.structs import Fields, Structs
from opweld.source.text import Source

MAX_PARAMETERS = 128


class Head(NamedTuple):
    function: Function
    conditions: list[str]
    """Preprocessor conditions. This head is the one that is compiled if any of them holds."""
    fields: Fields
    """The fields of the parameters that are structs."""


class EntryFunction(NamedTuple):
    source: Source
    heads: list[Head]
    """The function's head in each `#if` branch. The first always fits the signature."""
    marks: list[Insertion]

    @staticmethod
    def find(signature: Signature, source: Source, name: str, is_cuda: bool, known: Structs) -> EntryFunction:
        """The function called `name`. Raises unless it fits the signature."""
        try:
            readings, marks = heads.readings(source.text, name)
        except OverflowError:
            raise SignatureError(
                f"{source.place(1)}: the #if branches around and inside the head of {name} combine in more than "
                f"{heads.MOST_READINGS} ways, and parameters are bound by name. Give it one head"
            ) from None
        found: dict[object, Head] = {}
        for functions, condition in readings:
            if function := _definition(signature, source, [f for f in functions if f.answers_to(name)]):
                kind = function.name, function.is_kernel, function.template, function.parameters, function.start
                head = Head(_with_type_variable(signature, function), [], known.of(function, but=_names(signature)))
                found.setdefault(kind, head).conditions.append(condition)
        if not found:
            functions = [function for reading in readings for function in reading.functions]
            kernels = [function for function in functions if function.is_kernel] or functions
            others = list(dict.fromkeys(function.name for function in kernels))
            likely = others if len(others) == 1 else [other for other in others if name in other]
            raise SignatureError(
                f"{source.place(1)}: {'source' if is_cuda else 'cpu'}= of {signature.qualified_name} defines no "
                f"function '{name}' (it has: {', '.join(others) or 'none'}). Name it after the op, or pass "
                f"entry={repr(likely[0]) if len(likely) == 1 else ''}; it cannot come from a macro or a header"
            )
        listed = sorted(found.values(), key=lambda head: bool(_mismatch(signature, head, is_cuda)))
        entry = EntryFunction(source, listed, marks)
        entry.head(signature, 0, is_cuda)
        return entry

    @property
    def function(self) -> Function:
        return self.heads[0].function

    @property
    def names_taken(self) -> set[str]:
        """The names of its template parameters, its parameters and their fields, in every head."""
        names = {name for head in self.heads for name in head.function.parameters}
        names |= {parameter.name for head in self.heads for parameter in head.function.template}
        paths = (path for head in self.heads for paths in head.fields.values() for path in paths)
        return names | {path.rpartition(".")[2] for path in paths}

    def head(self, signature: Signature, number: int, is_cuda: bool) -> Head:
        """The head with this number, which the compiler chose. Raises unless it fits the signature."""
        if mismatch := _mismatch(signature, self.heads[number], is_cuda):
            _fail(self.source, self.heads[number].function, mismatch)
        return self.heads[number]

    def template_values(self, signature: Signature) -> list[str]:
        """The dimensions and scalars that are compiled in."""
        return [parameter.name for parameter in self.function.template if parameter.name in signature.integers]

    def template_arguments(self, dtypes: Mapping[str, str], values: Mapping[str, int]) -> tuple[str, ...]:
        """The template arguments, with any defaults spelled as in the source."""
        return _template_arguments(self.function, dtypes, values, in_place=False)[0]

    def compiled(self, dtypes: Mapping[str, str], values: Mapping[str, int]) -> Compiled | None:
        """The source with the additions that the compiler needs; None if it needs none."""
        template, defaults = _template_arguments(self.function, dtypes, values, in_place=True)
        if not self.marks and not defaults:
            glue = structs.glue(self.heads[0].fields)
            return Compiled(self.source.text + glue, template) if glue else None
        insertions, ending = list(self.marks), ""
        for number, (function, conditions, fields) in enumerate(self.heads):
            is_alike = (function.name, function.is_kernel) == (self.function.name, self.function.is_kernel)
            is_alike &= [p[:2] for p in function.template] == [p[:2] for p in self.function.template]
            own_template, own_defaults = _template_arguments(function, dtypes, values, in_place=True)
            ending += f"#{'el' if number else ''}if ({') || ('.join(conditions)})\n"
            if is_alike and own_template == template and dict(insertions).get(function.start) in (None, own_defaults):
                insertions += [(function.start, own_defaults)] if own_defaults else []
                ending += heads.tag(number) + structs.glue(fields)
            else:
                ending += _refusal(function, "has another template head or kind in another #if branch. Give it one")
        ending += "#else\n" + _refusal(self.function, "is left out of this build by an #if") + "#endif\n"
        return Compiled(f"{heads.with_insertions(self.source.text, insertions)}\n\n{ending}", template)


def _with_type_variable(signature: Signature, function: Function) -> Function:
    """Renames a type parameter such as `scalar_t` to the signature's variable, if each is the only one left over."""
    head = function.words[: function.head_length]
    unbound = [p.name for p in function.template if p.is_type and not p.default and p.name not in signature.types]
    unused = [variable for variable in signature.types if variable not in head]
    if len(unbound) != 1 or len(unused) != 1 or head.count(unbound[0]) < 2 or unbound[0] in signature.integers:
        return function
    renamed = {unbound[0]: unused[0]}
    template = (
        p._replace(name=renamed.get(p.name, p.name), default=tuple(renamed.get(word, word) for word in p.default))
        for p in function.template
    )
    return function._replace(template=tuple(template))


def _refusal(function: Function, why: str) -> str:
    return f'#line {function.line}\n#error "{function.name} {why}"\n'


def _template_arguments(
    function: Function, dtypes: Mapping[str, str], values: Mapping[str, int], in_place: bool
) -> tuple[tuple[str, ...], str]:
    """Returns the template arguments, and the declarations to insert before the function.

    Trailing defaults are left to the compiler, but earlier ones must be spelled out. Names in a default have to be
    looked up at the function's head, so with `in_place` each default becomes an alias that is declared there.
    """
    given = [i for i, p in enumerate(function.template) if p.name in dtypes or p.name in values]
    arguments: dict[str, str] = {}
    aliases = ""
    for i, parameter in enumerate(function.template[: max(given, default=0) + 1]):
        if parameter.name in dtypes:
            text = DTYPES[dtypes[parameter.name]].cxx
        elif parameter.name in values:
            text = str(int(values[parameter.name]))
        else:
            text = " ".join(arguments.get(word, word) for word in parameter.default)
            if in_place and re.search(r"\b[^\W\d]", text):
                written = "".join(_spaced(arguments.get(word, word)) for word in parameter.default)
                kind = "using" if parameter.is_type else "constexpr auto"
                aliases += f"{kind} ow_default_{i} = {written}; "
                text = "::".join([" ", *function.name.split("::")[:-1], f"ow_default_{i}"])
        arguments[parameter.name or str(i)] = text
    return tuple(arguments.values()), aliases


def _spaced(word: str) -> str:
    """Puts spaces around names but not around symbols, so that `<<` and `>=` join up again."""
    return f" {word} " if word[-1].isalnum() or word[-1] == "_" else word


def _definition(signature: Signature, source: Source, matches: list[Function]) -> Function | None:
    """The primary definition among `matches`. Raises if an overload or a specialisation conflicts with it."""
    function = next((match for match in matches if not match.is_specialisation), None)
    if function is None:
        return None
    for other in matches:
        if other.is_specialisation:
            pairs = zip(function.parameters, other.parameters, strict=False)
            if moved := [own for usual, own in pairs if own != usual and own in _names(signature)]:
                _fail(
                    source,
                    other,
                    f"is specialised with '{moved[0]}' in another place than at {source.place(function.line)}. "
                    "Parameters are bound by name, so give them the same names in the same order",
                )
        elif (other.name, other.parameters) != (function.name, function.parameters) and (
            other.template or not function.template  # template arguments rule out a plain function
        ):
            _fail(source, function, f"is defined again at {source.place(other.line)}; an entry cannot be overloaded")
    return function


def _names(signature: Signature) -> list[str]:
    """The names that a parameter may have."""
    tensors = [tensor.name for tensor in signature.tensors]
    scalars = [scalar.name for scalar in signature.scalars if scalar.kind != "dtype"]
    named = [*tensors, *scalars, *signature.integers, *(f"{name}_numel" for name in tensors)]
    return [*dict.fromkeys(named), *signature.strides]


def _mismatch(signature: Signature, head: Head, is_cuda: bool) -> str | None:
    """Why the function cannot be the op's entry."""
    function = head.function
    if function.is_kernel and not is_cuda:
        return "is __global__, but cpu= is plain C++. Pass it as source=, which runs on the CPU too"
    if not function.is_kernel and is_cuda and {"threadIdx", "blockIdx"}.intersection(function.words):
        return "uses a thread's index, but is not marked __global__, so it would run only once"
    for parameter in function.template:
        known = signature.types if parameter.is_type else signature.integers
        is_misused = parameter.name in (signature.integers if parameter.is_type else signature.types)
        if is_misused or (parameter.name not in known and not parameter.default):
            kind = "a type variable" if parameter.is_type else "a dimension, an int or a bool"
            if parameter.is_type:
                remedy = (
                    "Give both one name: rename the template parameter, or use it in the signature and list its "
                    f"dtypes in types={{{parameter.name!r}: (...)}}"
                )
            else:
                remedy = f"Add `int {parameter.name}` to the signature, or give the template parameter a default"
            return (
                f"has the template parameter '{parameter.name}', which is not {kind} of "
                f"{signature.qualified_name} (it has: {', '.join(known) or 'none'}). {remedy}"
            )
    if len(function.parameters) + sum(map(len, head.fields.values())) > MAX_PARAMETERS:
        return f"has more than {MAX_PARAMETERS} parameters"
    names = _names(signature)
    for i, name in enumerate(function.parameters):
        if not name and i not in head.fields:
            return f"does not name its parameter {i + 1}; parameters are bound by name"
        for path in head.fields.get(i, [name]):
            if (own := path.rpartition(".")[2]) not in names:
                what = (
                    f"the field '{path}' in its parameter '{name}'" if i in head.fields else f"the parameter '{name}'"
                )
                listed = [each for each in names if each not in signature.strides or each.startswith(own[:-1] or "-")]
                return (
                    f"has {what}, which {signature.qualified_name} does not have. "
                    f"It can take: {', '.join(listed)}{suggestion(own, listed)}"
                )
    return None


def _fail(source: Source, function: Function, message: str) -> NoReturn:
    raise SignatureError(f"{source.place(function.line)}: {function.name} {message}")
