"""The C++ of a custom op: one unit without JIT, which constructs the op, and one with JIT for each set of defines."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opweld.frontends.jittor import branches, macros, prelude
from opweld.frontends.jittor.builds import ENTRY
from opweld.frontends.jittor.constructors import Constructor
from opweld.frontends.jittor.macros import Line
from opweld.frontends.jittor.unit import Unit, glue
from opweld.source.tokens import tokenize

_INCLUDE = r"\s*#\s*include\b"


@dataclass(frozen=True)
class OpClass:
    name: str
    texts: Unit
    """The header and the source."""
    warp: bool
    """Whether both are to be wrapped in the usual includes and namespace."""

    @property
    def struct(self) -> str:
        return "".join(word[:1].upper() + word[1:] for word in self.name.split("_")) + "Op"

    def defines_jit_run(self, is_cuda: bool) -> bool:
        source = branches.resolved(self.texts.parts[1].text, _jit_names(is_cuda))
        return any(token.text == "jit_run" for token in tokenize(source))

    def control(self, constructors: Sequence[Constructor]) -> Unit:
        """The unit without JIT. Its entry takes an action and an exchange, as `ow::jittor::act` does."""
        words = " ".join(token.text for token in tokenize(self.texts.text))
        prepare = re.search(r":: jit_prepare \( (\)|void)?", words)
        declaration = f"void jit_prepare({'' if prepare[1] else 'JK& jk'}) override;" if prepare else ""
        cases = [Line(c.line, f"case {i}: {{ {self._construction(c)} }}") for i, c in enumerate(constructors)]
        line = constructors[0].line
        construct = [
            *glue(line, "namespace jittor { Op* ow_construct(ow::jittor::Call& ow_call) { switch (ow_call.word()) {"),
            *cases,
            *glue(line, "} return nullptr; } }"),
        ]
        opening = [
            "namespace jittor { Op* ow_construct(ow::jittor::Call&); }",
            f"static void {ENTRY}(ow::jittor::Action action, int64_t exchange) "
            "{ ow::jittor::act(action, exchange, jittor::ow_construct); }",
        ]
        source = branches.lines(branches.resolved(self.texts.parts[1].text, ()), self.texts.first_line(1))
        return self._unit({"OW_JIT_PREPARE": declaration}, opening, construct, source, {})

    def jit(self, defines: dict[str, str], is_cuda: bool, parameters: Sequence[str]) -> Unit:
        """A unit with JIT.

        Its entry takes an exchange, then a pointer for each of `parameters`. Inputs start with `in`.
        """
        early = dict.fromkeys(_jit_names(is_cuda), "1") | {n: v for n, v in defines.items() if n.startswith("JIT")}
        source = self.texts.expanded(1, early | defines)
        pointers = "".join(f", {'const ' if name.startswith('in') else ''}void* {name}" for name in parameters)
        entry = (
            f"static void {ENTRY}(int64_t exchange{pointers}) "
            f"{{ ow::jittor::jit_run<jittor::{self.struct}>(exchange, {{{', '.join(parameters)}}}); }}"
        )
        late = {name: value for name, value in defines.items() if name not in early}
        return self._unit(early | ({"IS_CUDA": "1"} if is_cuda else {}), [], glue(1, entry), source, late)

    def _construction(self, constructor: Constructor) -> str:
        statements, arguments = [], []
        for i, parameter in enumerate(constructor.parameters):
            kind, default = parameter.kind, parameter.default or "{}"
            otherwise = f"[]() -> {kind} {{ return {default}; }}()"
            statements.append(f"auto ow_{i} = ow_call.word() ? ow_call.read<{kind}>() : {otherwise};")
            arguments.append(f"static_cast<{kind}&&>(ow_{i})")
        return f"{' '.join(statements)} return new {self.struct}({', '.join(arguments)});"

    def _unit(
        self, early: dict[str, str], opening: list[str], entry: list[Line], source: list[Line], late: dict[str, str]
    ) -> Unit:
        """`entry` follows the header. The `late` defines, with names such as T, are undefined around each #include."""
        first, last = self.texts.first_line(1), self.texts.last_line
        header = branches.lines(self.texts.parts[0].text, 1)
        own = rf'{_INCLUDE}\s*"(?:[^"]*/)?{self.name}_op\.h"'
        at = 0 if self.warp else next((i for i, line in enumerate(source) if re.match(own, line.text)), 0)
        before, after = source[:at], [line for line in source[at:] if not re.match(own, line.text)]
        everything = [*header, *before, *after, *macros.definitions(late, first)]
        includes = prelude.includes("jittor/ops/op_register.h", everything)
        if self.warp:
            if any(re.match(_INCLUDE, line.text) for line in everything):  # inside a namespace, only a repeat works
                includes.insert(0, "#include <jittor/standard.h>")
            header = [*glue(1, "namespace jittor {"), *header, *glue(first - 1, "}")]
            after = [*glue(first, "namespace jittor {"), *after, *glue(last, "}")]
        lines = [*macros.definitions(early | {"HAS_CUDA": "1"}, 1), *glue(1, *includes, *opening)]
        return self.texts.holding([*lines, *before, *header, *entry, *_with_defines(late, after, first)])


def _jit_names(is_cuda: bool) -> tuple[str, str]:
    return "JIT", "JIT_cuda" if is_cuda else "JIT_cpu"


def _with_defines(defines: dict[str, str], lines: list[Line], first: int) -> Iterator[Line]:
    yield from macros.definitions(defines, first)
    for line in lines:
        is_include = re.match(_INCLUDE, line.text)
        yield from glue(line.number, *(f"#undef {name}" for name in defines if is_include))
        yield line
        yield from macros.definitions(defines if is_include else {}, line.number)
