"""Replaces each asm statement that holds PTX with a block of C++. Each instruction stays on its own line."""

from __future__ import annotations

import re
from collections import ChainMap, defaultdict

from opweld.source.code import Code, users_spans
from opweld.source.ptx import calls, operands, parse, statements
from opweld.source.ptx.operands import PTX, Register
from opweld.source.ptx.parse import Brace, Instruction, Label, Registers, Unsupported
from opweld.source.ptx.statements import Asm

WITH_PTX = "-DOW_PTX"

_CONSTRAINT_BITS = {"c": 8, "h": 16, "r": 32, "f": 32, "l": 64, "d": 64, "n": 64, "i": 64}
_TYPE_BITS = {"pred": 1, "f16x2": 32, "bf16x2": 32, "tf32": 32, "bf16": 16}
_ADVICE = "Put it under #ifdef __CUDA_ARCH__, with plain code in the #else"


def macros_for(text: str) -> list[str]:
    """Flags that bring in what its PTX needs, which other source is spared."""
    templates = [asm.template for asm in statements.find(Code(text))] if _may_have_ptx(text) else []
    if any("wgmma.mma" in each for each in templates):
        return [WITH_PTX, "-DOW_WGMMA"]
    return [WITH_PTX] if templates else []


def _may_have_ptx(text: str) -> bool:
    keyword = re.compile(r"\b(?:__)?asm(?:__)?\b")
    return any(keyword.search(text, start, end) for start, end in users_spans(text))


def translate(text: str, *, refuses_late: bool) -> str:
    """An instruction that the CPU lacks is a compile error if the entry reaches it.

    With `refuses_late`, it is an error only when a thread comes to it.
    """
    if not _may_have_ptx(text):
        return text
    code = Code(text)
    lasting: dict[int, dict[str, Register]] = defaultdict(dict)
    for asm in statements.find(code):
        scopes = [scope := code.scope[asm.first]]
        while scope >= 0:
            scopes.append(scope := code.scope[scope])
        _Block(asm, ChainMap(*(lasting[scope] for scope in scopes)), refuses_late).replace_in(code)
    return code.edited()


class _Block:
    def __init__(self, asm: Asm, lasting: ChainMap[str, Register], refuses_late: bool) -> None:
        """`lasting` has the registers that earlier statements declared and left open, and gains this one's."""
        self._asm, self._lasting, self._refuses_late = asm, lasting, refuses_late
        self._items = list(parse.items(asm.template))
        self._operands = {
            f"%{i}": Register(f"ow_register{i}", bits)
            for i, each in enumerate(asm.operands)
            if (bits := _CONSTRAINT_BITS.get(each.constraint.lstrip("=+&")))
        }
        self._declared: list[Register] = []
        self._labels: dict[int, str] = {}

    def replace_in(self, code: Code) -> None:
        asm = self._asm
        if code.scope[asm.first] < 0:  # outside any function, it can only declare
            return code.replace(asm.first, "", through=asm.last)
        lines, left_open = self._lines()
        if code.words[asm.first - 1] not in (";", "{", "}"):
            left_open = {}
        self._lasting.update(left_open)
        outer = [each for each in self._declared if each in left_open.values()]
        inner = [each for each in self._declared if each not in outer]
        labels = "".join(f"__label__ {name}; " for name in self._labels.values())
        start = f"{_declarations(outer)}{{ {labels}{self._read_operands()}{_declarations(inner)}"
        code.replace(asm.first, start, through=asm.last)
        by_token: dict[int, str] = defaultdict(str)
        for offset, text in lines:
            token, line = asm.place_of(offset)
            by_token[token] += "\n" * (line - by_token[token].count("\n")) + f"{text} "
        for token, text in by_token.items():
            code.replace(token, text)
        return code.replace(asm.last, f"{self._write_operands()}}}")

    def _read_operands(self) -> str:
        """A result that an instruction may skip keeps its value."""
        may_skip = any(isinstance(item, Instruction) and (item.guard or "bra" in item.opcode) for item in self._items)
        text = ""
        for i, each in enumerate(self._asm.operands):
            if register := self._operands.get(f"%{i}"):
                source = f"ow_operand{i}" if each.is_output else each.expression
                text += f"auto&& {source} = {each.expression}; " if each.is_output else ""
                is_read = may_skip or not each.constraint.startswith("=")
                text += f"{register.type} {register.variable} = {f'{PTX}from_operand({source})' if is_read else 0}; "
        return text

    def _write_operands(self) -> str:
        return "".join(
            f"{PTX}to_operand(ow_operand{i}, {register.variable}); "
            for i, each in enumerate(self._asm.operands)
            if each.is_output and (register := self._operands.get(f"%{i}"))
        )

    def _lines(self) -> tuple[list[tuple[int, str]], dict[str, Register]]:
        """The C++ for each offset in the template, and the registers whose scope it does not close."""
        scope = ChainMap[str, Register]({}, self._operands, *self._lasting.maps)
        path, paths = [-1], []
        for i, item in enumerate(self._items):
            if isinstance(item, Brace):
                path = [*path, i] if item.opens else path[:-1] or path
            elif isinstance(item, Label):
                self._labels[i] = f"ow_label{i}"
            paths.append(path)
        lines, depth = [], 0
        for i, item in enumerate(self._items):
            if isinstance(item, Brace):
                if item.opens or depth:
                    scope, depth = (scope.new_child(), depth + 1) if item.opens else (scope.parents, depth - 1)
            elif isinstance(item, Registers):
                self._declare(item, scope)
            elif isinstance(item, Label):
                lines.append((item.offset, f"{self._labels[i]}:;"))
            elif item.opcode != ".pragma":
                lines.append((item.offset, self._instruction(i, item, scope, paths)))
        return lines, dict(ChainMap(*scope.maps[: depth + 1]))

    def _declare(self, registers: Registers, scope: ChainMap[str, Register]) -> None:
        """One of a type that the CPU lacks stays unknown, and its uses are refused."""
        sized = re.fullmatch(r"[bsuf](8|16|32|64)", registers.type)
        if bits := int(sized[1]) if sized else _TYPE_BITS.get(registers.type):
            for name in registers.names:
                scope[name] = Register(f"ow_own{self._asm.first}_{len(self._declared)}", bits)
                self._declared.append(scope[name])

    def _instruction(self, index: int, item: Instruction, scope: operands.Scope, paths: list[list[int]]) -> str:
        guard = ""
        try:
            guard = f"if {operands.bits(item.guard, 'pred', scope)} " if item.guard else ""
            is_jump = item.opcode in ("bra", "bra.uni") and len(item.operands) == 1
            text = self._jump(index, item.operands[0], paths) if is_jump else calls.statement(item, scope)
        except Unsupported as cause:
            text = self._refusal(item, str(cause))
        return f"{guard}{{ {text} }}" if guard else text

    def _jump(self, index: int, name: str, paths: list[list[int]]) -> str:
        """To the label of that name in the innermost braces. A loop that reads memory may be waiting for it."""
        named = [i for i in self._labels if self._items[i][-1] == name and paths[i][-1] in paths[index]]
        if not named:
            raise Unsupported(f"the label '{name}' is not in the same asm statement")
        target = max(named, key=lambda i: len(paths[i]))
        loop = (item for item in self._items[target:index] if isinstance(item, Instruction))
        may_wait = any(item.opcode.startswith(("ld.", "atom.")) for item in loop)
        return f"{'::ow::emulate::poll(); ' if may_wait else ''}goto {self._labels[target]};"

    def _refusal(self, item: Instruction, cause: str) -> str:
        message = (
            f"the inline PTX instruction {item.opcode} cannot run on the CPU{': ' if cause else ''}{cause}. {_ADVICE}"
        )
        literal = '"' + re.sub(r'["\\]', r"\\\g<0>", message) + '"'
        if self._refuses_late:
            return f"::ow::emulate::refuse({literal});"
        name = f"ow_refused{self._asm.first}_{item.offset}"
        return f"{{ extern void {name}() __attribute__((__error__({literal}))); {name}(); }}"


def _declarations(registers: list[Register]) -> str:
    return "".join(f"{each.type} {each.variable} = 0; " for each in registers)
