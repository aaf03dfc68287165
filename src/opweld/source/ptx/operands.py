"""The operands of a PTX instruction as C++: registers, numbers and addresses."""

from __future__ import annotations

import re
import struct
from collections.abc import Mapping
from typing import NamedTuple

from opweld.source.ptx.parse import NAME, Unsupported
from opweld.source.ptx.table import SPECIAL_REGISTERS

PTX = "::ow::ptx::"

_INTEGER = r"0[xX][\da-fA-F]+U?|0[bB][01]+U?|\d+U?"
_DECIMAL = r"-?(?:\d+\.\d*|\.\d+|\d+(?=[eE]))(?:[eE][-+]?\d+)?"
_TERM = re.compile(rf"({_INTEGER})(?![\w.])|({NAME}(?:\.[xyz]\b)?)|(<<|>>|[-+*/&|^~!()])")


class Register(NamedTuple):
    variable: str
    bits: int
    """One for a predicate."""

    @property
    def type(self) -> str:
        return "bool" if self.bits == 1 else f"{PTX}u{self.bits}"


Scope = Mapping[str, Register]


def cxx_type(type: str) -> str:
    if shape := re.fullmatch(r"m(\d+)n(\d+)k(\d+)", type):
        return f"{PTX}Shape<{', '.join(shape.groups())}>"
    return PTX + re.sub(r"^b(?=\d)", "u", type)


def register(name: str, scope: Scope) -> Register:
    if name not in scope:
        raise Unsupported(f"'{name}' is no register that it declares, nor one that the CPU has")
    return scope[name]


def is_predicate(text: str, scope: Scope) -> bool:
    found = scope.get(text.removeprefix("!"))
    return found is not None and found.bits == 1


def bits(text: str, type: str, scope: Scope) -> str:
    """An unsigned integer. A number takes the form of `type`."""
    if exact := re.fullmatch(r"(-?)0([fFdD])([\da-fA-F]{8}|[\da-fA-F]{16})", text):
        own = "f32" if len(exact[3]) == 8 else "f64"
        if type == own or type not in ("f32", "f64"):
            return f"{int(exact[3], 16) ^ (bool(exact[1]) << 4 * len(exact[3]) - 1):#x}ull"
        text = exact[1] + repr(struct.unpack(">f" if own == "f32" else ">d", bytes.fromhex(exact[3]))[0])
    if re.fullmatch(_DECIMAL, text) or (type in ("f32", "f64") and re.fullmatch(r"-?\d+", text)):
        return f"{PTX}bits_of({'double' if type.endswith('64') else 'float'}({text}))"
    if not text or _TERM.sub("", text):
        raise Unsupported(f"its operand '{text}' is not understood")

    def term(match: re.Match[str]) -> str:
        if match[1]:
            return f"{match[1].removesuffix('U')}ll"
        if match[2] in SPECIAL_REGISTERS and match[2] not in scope:
            return f"({SPECIAL_REGISTERS[match[2]]})"
        return register(match[2], scope).variable if match[2] else f" {match[3]}"

    return f"({_TERM.sub(term, text)})"


def value(text: str, type: str, scope: Scope, shift: int = 0) -> str:
    shifted = f" >> {shift}" if shift else ""
    return f"{PTX}get<{cxx_type(type)}>({bits(text, type, scope)}{shifted})"


def address(text: str, is_shared: bool, scope: Scope) -> str:
    inside = text[1:-1]
    base = re.match(NAME, inside)
    is_short = is_shared and base and base[0] in scope and scope[base[0]].bits < 64
    return f"{PTX}{'in_shared' if is_shared else 'generic'}({PTX}u{32 if is_short else 64}{bits(inside, 'u64', scope)})"


def part(text: str) -> tuple[str, str]:
    """A video instruction's operand without its suffix, and the bits which that picks."""
    if not (match := re.fullmatch(r"(.*)\.(b[0-3]|h[01])", text)):
        return text, f"{PTX}Part{{0, 32}}"
    length = 8 if match[2][0] == "b" else 16
    return match[1], f"{PTX}Part{{{length * int(match[2][1])}, {length}}}"
