"""Replaces each asm statement that holds PTX with a block of C++. Each instruction stays on its own line."""

from __future__ import annotations

import bisect
import re
from collections import ChainMap, defaultdict

from opweld.source.code import Code, users_spans
from opweld.source.ptx import calls, operands, parse, statements
from opweld.source.ptx.operands import PTX, Register
from opweld.source.ptx.parse import Brace, Declaration, Instruction, Label, Unsupported
from opweld.source.ptx.statements import Asm

WITH_PTX = "-DOW_PTX"

_CONSTRAINT_BITS = {"c": 8, "h": 16, "r": 32, "f": 32, "l": 64, "d": 64, "n": 64, "i": 64}
_TYPE_BITS = {"pred": 1, "f16x2": 32, "bf16x2": 32, "tf32": 32, "bf16": 16}
_TYPE_BITS |= {f"{kind}{bits}": bits for kind in "bsuf" for bits in (8, 16, 32, 64)}
_ADVICE = "Put it under #ifdef __CUDA_ARCH__, with plain code in the #else"
_MAX_DEPTH = 64
_MAX_REGISTERS = 10_000


def macros_for(text: str) -> list[str]:
    """The flags that include the headers which the text's PTX needs. Source without PTX builds faster without them."""
    templates = [asm.template for asm in statements.find(Code(text))] if _may_have_ptx(text) else []
    if any("wgmma.mma" in each for each in templates):
        return [WITH_PTX, "-DOW_WGMMA"]
    return [WITH_PTX] if templates else []


def _may_have_ptx(text: str) -> bool:
    keyword = re.compile(r"\b(?:__)?asm(?:__)?\b")
    return any(keyword.search(text, start, end) for start, end in users_spans(text))


def translate(text: str, *, refuses_late: bool) -> str:
    """An instruction that the CPU lacks becomes a compile error in any function that is built.

    With `refuses_late`, it is an error only when a thread executes it.
    """
    if not _may_have_ptx(text):
        return text
    code = Code(text)
    by_cxx_scope: dict[int, dict[str, Register]] = defaultdict(dict)
    for asm in statements.find(code):
        if (scope := code.scope[asm.first]) < 0:  # outside any function, it can only declare
            code.replace(asm.first, "", through=asm.last)
            continue
        outer = ChainMap[str, Register]()
        while scope >= 0:
            outer.maps.append(by_cxx_scope[scope])
            scope = code.scope[scope]
        by_cxx_scope[code.scope[asm.first]] |= _Block(asm, outer, refuses_late).replace_in(code)
    return code.edited()


class _Block:
    """The C++ for one asm statement. Each PTX register and each operand becomes a local variable."""

    def __init__(self, asm: Asm, outer: ChainMap[str, Register], refuses_late: bool) -> None:
        """`outer` has the registers that earlier statements declared, and whose scope is still open."""
        self._asm, self._outer, self._refuses_late = asm, outer, refuses_late
        self._items = list(parse.items(asm.template))
        self._operands = {
            f"%{i}": Register(f"ow_register{i}", bits)
            for i, operand in enumerate(asm.operands)
            if (bits := _CONSTRAINT_BITS.get(operand.letter))
        }
        self._declared: list[Register] = []
        self._labels: dict[tuple[int, str], int] = {}
        """The index of each label among the items, by the index of the brace around it and its name."""
        self._loads = [
            i
            for i, item in enumerate(self._items)
            if isinstance(item, Instruction) and item.opcode.startswith(("ld.", "atom."))
        ]

    def replace_in(self, code: Code) -> dict[str, Register]:
        """Returns the registers that later statements can use."""
        asm = self._asm
        try:
            lines, left_open = self._lines()
        except Unsupported as cause:
            code.replace(asm.first, self._refusal("statement", 0, str(cause)), through=asm.last)
            return {}
        if code.words[asm.first - 1] not in (";", "{", "}"):  # such as the body of an `if`, which is one statement
            left_open = {}
        outer = dict.fromkeys(left_open.values())
        inner = [register for register in self._declared if register not in outer]
        labels = "".join(f"__label__ ow_label{i}; " for i in self._labels.values())
        start = f"{_declarations(list(outer))}{{ {labels}{self._read_operands()}{_declarations(inner)}"
        code.replace(asm.first, start, through=asm.last)
        by_token: dict[int, str] = defaultdict(str)
        line_reached: dict[int, int] = defaultdict(int)
        for offset, text in lines:
            token, line = asm.place_of(offset)
            by_token[token] += "\n" * (line - line_reached[token]) + f"{text} "
            line_reached[token] = line
        for token, text in by_token.items():
            code.replace(token, text)
        code.replace(asm.last, f"{self._write_operands()}}}")
        return left_open

    def _read_operands(self) -> str:
        """Outputs are read too if the instruction that writes them may be skipped, so that they keep their values."""
        may_skip = any(isinstance(item, Instruction) and (item.guard or "bra" in item.opcode) for item in self._items)
        text = ""
        for i, operand in enumerate(self._asm.operands):
            if register := self._operands.get(f"%{i}"):
                source = f"ow_operand{i}" if operand.is_output else operand.expression
                text += f"auto&& {source} = {operand.expression}; " if operand.is_output else ""
                is_read = may_skip or not operand.constraint.startswith("=")
                text += f"{register.type} {register.variable} = {f'{PTX}from_operand({source})' if is_read else 0}; "
        return text

    def _write_operands(self) -> str:
        return "".join(
            f"{PTX}to_operand(ow_operand{i}, {register.variable}); "
            for i, operand in enumerate(self._asm.operands)
            if operand.is_output and (register := self._operands.get(f"%{i}"))
        )

    def _lines(self) -> tuple[list[tuple[int, str]], dict[str, Register]]:
        """The C++ for each offset in the template, and the registers whose scope the statement does not close."""
        scope = ChainMap[str, Register]({}, self._operands, *self._outer.maps)
        lines, depth, braces = [], 0, self._find_labels()
        for i, item in enumerate(self._items):
            if isinstance(item, Brace):
                if item.opens or depth:
                    scope, depth = (scope.new_child(), depth + 1) if item.opens else (scope.parents, depth - 1)
            elif isinstance(item, Declaration):
                self._declare(item, scope)
            elif isinstance(item, Label):
                lines.append((item.offset, f"ow_label{i}:;"))
            elif item.opcode != ".pragma":
                lines.append((item.offset, self._instruction(i, item, scope, braces[i])))
        return lines, dict(ChainMap(*scope.maps[: depth + 1]))

    def _find_labels(self) -> list[list[int]]:
        """Returns the indices of the braces that are open at each item, innermost first. -1 is the statement itself."""
        around, braces = [-1], []
        for i, item in enumerate(self._items):
            if isinstance(item, Brace):
                around = [i, *around] if item.opens else around[1:] or around
            elif isinstance(item, Label) and self._labels.setdefault((around[0], item.name), i) != i:
                raise Unsupported(f"it has the label '{item.name}' twice")
            if len(around) > _MAX_DEPTH:
                raise Unsupported(f"its braces are nested more than {_MAX_DEPTH} deep")
            braces.append(around)
        return braces

    def _declare(self, declaration: Declaration, scope: ChainMap[str, Register]) -> None:
        """A register of a type that the CPU lacks is not declared, so instructions that use it are refused."""
        if len(self._declared) + len(declaration.names) > _MAX_REGISTERS:
            raise Unsupported(f"it declares more than {_MAX_REGISTERS} registers")
        if bits := _TYPE_BITS.get(declaration.type):
            for name in declaration.names:
                scope[name] = Register(f"ow_own{self._asm.first}_{len(self._declared)}", bits)
                self._declared.append(scope[name])

    def _instruction(self, index: int, item: Instruction, scope: operands.Scope, braces: list[int]) -> str:
        guard = ""
        try:
            guard = f"if ({operands.bits(item.guard, 'pred', scope)}) " if item.guard else ""
            is_jump = item.opcode in ("bra", "bra.uni") and len(item.operands) == 1
            text = self._jump(index, item.operands[0], braces) if is_jump else calls.statement(item, scope)
        except Unsupported as cause:
            text = self._refusal(f"instruction {item.opcode}", item.offset, str(cause))
        return f"{guard}{{ {text} }}" if guard else text

    def _jump(self, index: int, name: str, braces: list[int]) -> str:
        """A loop that reads memory may be waiting for another thread, so it lets the others run."""
        target = next((self._labels[brace, name] for brace in braces if (brace, name) in self._labels), None)
        if target is None:
            raise Unsupported(f"the label '{name}' is not in the same asm statement")
        may_wait = bisect.bisect(self._loads, target) < bisect.bisect(self._loads, index)
        return f"{'::ow::emulate::poll(); ' if may_wait else ''}goto ow_label{target};"

    def _refusal(self, what: str, offset: int, cause: str) -> str:
        message = f"the inline PTX {what} cannot run on the CPU{': ' if cause else ''}{cause}. {_ADVICE}"
        printable = "".join(letter if letter.isprintable() else "?" for letter in message)
        literal = '"' + re.sub(r'["\\]', r"\\\g<0>", printable) + '"'
        if self._refuses_late:
            return f"::ow::emulate::refuse({literal});"
        name = f"ow_refused{self._asm.first}_{offset}"
        return f"{{ extern void {name}() __attribute__((__error__({literal}))); {name}(); }}"


def _declarations(registers: list[Register]) -> str:
    return "".join(f"{register.type} {register.variable} = 0; " for register in registers)
