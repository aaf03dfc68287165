"""Binds a C++ function's template parameters and parameters to a signature's names."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, NoReturn

from opweld.errors import SignatureError
from opweld.signature.dtypes import DTYPES
from opweld.signature.model import Signature
from opweld.signature.reader import suggestion
from opweld.source.scan import Function, scan
from opweld.source.text import Source

MAX_PARAMETERS = 128


class Entry(NamedTuple):
    source: Source
    function: Function

    @staticmethod
    def find(signature: Signature, source: Source, name: str, is_cuda: bool) -> Entry:
        """The function called `name`, once every name that it uses is known to the signature."""
        functions = scan(source.text)
        matches = [function for function in functions if function.answers_to(name)]
        keyword = "source" if is_cuda else "cpu"
        if not matches:
            kernels = [function for function in functions if function.is_kernel] or functions
            others = list(dict.fromkeys(function.name for function in kernels))
            raise SignatureError(
                f"{source.place(1)}: {keyword}= of {signature.qualified_name} defines no function '{name}' "
                f"(it has: {', '.join(others) or 'none'}). Name it after the op, or pass "
                f"entry={repr(others[0]) if len(others) == 1 else ''}; it cannot come from a macro or a header"
            )
        entry = Entry(source, matches[0])
        for other in matches[1:]:
            is_specialisation = entry.function.template and not other.template
            if (other.name, other.parameters) != (
                entry.function.name,
                entry.function.parameters,
            ) and not is_specialisation:
                entry._fail(f"is defined again at {source.place(other.line)}; an entry cannot be overloaded")
        if entry.function.is_kernel and not is_cuda:
            entry._fail("is __global__, but cpu= is plain C++. Pass it as source=, which runs on the CPU too")
        if not entry.function.is_kernel and entry.function.mentions & {"threadIdx", "blockIdx"} and is_cuda:
            entry._fail("uses a thread's index, but is not marked __global__, so it would run only once")
        entry._check(signature)
        return entry

    def template_values(self, signature: Signature) -> list[str]:
        """The dimensions and scalars that are compiled in."""
        return [parameter.name for parameter in self.function.template if parameter.name in signature.integers]

    def template_arguments(self, dtypes: Mapping[str, str], values: Mapping[str, int]) -> tuple[str, ...]:
        arguments: dict[str, str] = {}
        for i, parameter in enumerate(self.function.template):
            if parameter.name in dtypes:
                text = DTYPES[dtypes[parameter.name]].cxx
            elif parameter.name in values:
                text = str(int(values[parameter.name]))
            else:
                text = " ".join(arguments.get(word, word) for word in parameter.default)
            arguments[parameter.name or str(i)] = text
        given = [i for i, p in enumerate(self.function.template) if p.name in dtypes or p.name in values]
        # Trailing defaults are left to the compiler, which knows the namespace that they are written in.
        return tuple(arguments.values())[: max(given, default=0) + 1]

    def _check(self, signature: Signature) -> None:
        for parameter in self.function.template:
            known = signature.types if parameter.is_type else signature.integers
            is_misused = parameter.name in (signature.integers if parameter.is_type else signature.types)
            if is_misused or (parameter.name not in known and not parameter.default):
                kind = "a type variable" if parameter.is_type else "a dimension, an int or a bool"
                if parameter.is_type:
                    remedy = f"Give both one name: types={{{parameter.name!r}: (...)}} declares a variable other than T"
                else:
                    remedy = f"Add `int {parameter.name}` to the signature, or give the template parameter a default"
                self._fail(
                    f"has the template parameter '{parameter.name}', which is not {kind} of "
                    f"{signature.qualified_name} (it has: {', '.join(known) or 'none'}). {remedy}"
                )
        tensors = [tensor.name for tensor in (*signature.inputs, *signature.results)]
        names = [*tensors, *(s.name for s in signature.scalars), *signature.dimensions]
        names += [f"{name}_numel" for name in tensors]
        if len(self.function.parameters) > MAX_PARAMETERS:
            self._fail(f"has more than {MAX_PARAMETERS} parameters")
        for i, name in enumerate(self.function.parameters):
            if not name:
                self._fail(f"does not name its parameter {i + 1}; parameters are bound by name")
            if name not in names:
                self._fail(
                    f"has the parameter '{name}', which {signature.qualified_name} does not have. "
                    f"It can take: {', '.join(names)}{suggestion(name, names)}"
                )

    def _fail(self, message: str) -> NoReturn:
        raise SignatureError(f"{self.source.place(self.function.line)}: {self.function.name} {message}")
