"""The operands of a PTX instruction as C++: registers, numbers and addresses."""

from __future__ import annotations

import ctypes
import itertools
import re
import struct
from collections.abc import Mapping
from typing import NamedTuple

from opweld.source.ptx.parse import NAME, Unsupported
from opweld.source.ptx.table import SPECIAL_REGISTERS

PTX = "::ow::ptx::"

_INTEGER = r"(?:0[xX]0*[0-9a-fA-F]{1,16}|0[bB][01]{1,64}|0[0-7]{0,22}|[1-9][0-9]{0,19})U?"
_DECIMAL = r"[-+]?(?:[0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))(?:[eE][-+]?[0-9]+)?"
_HEXADECIMAL_REAL = r"(-?)0(?:[fF]([0-9a-fA-F]{8})|[dD]([0-9a-fA-F]{16}))"
_TERM = re.compile(rf"({_INTEGER})(?![\w.])|({NAME}(?:\.[xyz]\b)?)|(<<|>>|[-+*/&|^~!()])")
# An expression in which each number and register has been replaced by 0.
_EXPRESSION = r"[-+~!(]*0\)*(?:(?:<<|>>|[-+*/&|^])[-+~!(]*0\)*)*"


class Register(NamedTuple):
    variable: str
    bits: int
    """One for a predicate."""

    @property
    def type(self) -> str:
        return "bool" if self.bits == 1 else f"{PTX}u{self.bits}"


Scope = Mapping[str, Register]
"""The registers that an instruction can use, by their names in PTX."""


def cxx_type(type: str) -> str:
    if shape := re.fullmatch(r"m(\d+)n(\d+)k(\d+)", type):
        return f"{PTX}Shape<{', '.join(shape.groups())}>"
    return PTX + re.sub(r"^b(?=\d)", "u", type)


def register(name: str, scope: Scope) -> Register:
    if name not in scope:
        raise Unsupported(f"'{name}' is not a declared register, an operand or a special register that the CPU has")
    return scope[name]


def is_predicate(text: str, scope: Scope) -> bool:
    found = scope.get(text.removeprefix("!"))
    return found is not None and found.bits == 1


def bits(text: str, type: str, scope: Scope) -> str:
    """The operand's bits, as a C++ integer expression. A constant is first converted to `type`."""
    if (constant := _real_constant(text, type)) is not None:
        return f"{constant:#x}ull"
    if not _is_expression(text):
        raise Unsupported(f"its operand '{text}' is not understood")

    def term(match: re.Match[str]) -> str:
        if match[1]:
            return f"{match[1].removesuffix('U')}ll"
        if match[2] in SPECIAL_REGISTERS and match[2] not in scope:
            return f"({SPECIAL_REGISTERS[match[2]]})"
        return register(match[2], scope).variable if match[2] else f" {match[3]}"

    return f"({_TERM.sub(term, text)})"


def _real_constant(text: str, type: str) -> int | None:
    """The bits of a floating-point constant; None if the operand is something else."""
    is_real = type in ("f32", "f64")
    if match := re.fullmatch(_HEXADECIMAL_REAL, text):
        size = len(digits := match[2] or match[3]) * 4
        written = int(digits, 16) ^ (bool(match[1]) << size - 1)
        if not is_real or type == f"f{size}":
            return written
        (number,) = struct.unpack(">f" if size == 32 else ">d", written.to_bytes(size // 8, "big"))
    elif re.fullmatch(_DECIMAL, text) or (is_real and re.fullmatch(r"-?[1-9][0-9]*", text)):
        number = float(text)
    else:
        return None
    return int.from_bytes(bytes(ctypes.c_double(number) if type.endswith("64") else ctypes.c_float(number)), "little")


def _is_expression(text: str) -> bool:
    shape = _TERM.sub(lambda term: term[3] or "0", text)
    depths = list(itertools.accumulate(((letter == "(") - (letter == ")") for letter in text), initial=0))
    return bool(re.fullmatch(_EXPRESSION, shape)) and min(depths) == depths[-1] == 0


def value(text: str, type: str, scope: Scope, shift: int = 0) -> str:
    """The operand as a C++ value of `type`. `shift` selects the high half of a packed register."""
    shifted = f" >> {shift}" if shift else ""
    return f"{PTX}get<{cxx_type(type)}>({bits(text, type, scope)}{shifted})"


def address(text: str, is_shared: bool, scope: Scope) -> str:
    """An operand such as `[%1+4]` as a C++ pointer."""
    inside = text[1:-1]
    base = re.match(NAME, inside)
    is_short = is_shared and base and base[0] in scope and scope[base[0]].bits < 64
    return f"{PTX}{'in_shared' if is_shared else 'generic'}({PTX}u{32 if is_short else 64}{bits(inside, 'u64', scope)})"


def part(text: str) -> tuple[str, str]:
    """Splits a video instruction's operand into the register and the bits that its suffix, such as `.b0`, selects."""
    if not (match := re.fullmatch(r"(.*)\.(b[0-3]|h[01])", text)):
        return text, f"{PTX}Part{{0, 32}}"
    length = 8 if match[2][0] == "b" else 16
    return match[1], f"{PTX}Part{{{length * int(match[2][1])}, {length}}}"
