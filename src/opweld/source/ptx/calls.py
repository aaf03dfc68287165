"""Translates one PTX instruction to a call of the C++ function that the table names for it.

A `kind` is one word of `table.Row.operands`, which explains its marks.
"""

from __future__ import annotations

import re

from opweld.source.ptx import operands, table
from opweld.source.ptx.operands import PTX, Scope
from opweld.source.ptx.parse import Instruction, Unsupported, split
from opweld.source.ptx.table import PACKED, Form

_CXX_KEYWORDS = ("and", "or", "xor", "not", "volatile")
_VECTOR_MODIFIERS = ("v2", "v4", "v8", "x1", "x2", "x4")
_MOVES_DATA = ("ld", "ldu", "st", "atom", "red", "ldmatrix", "stmatrix")


def form_of(instruction: Instruction, scope: Scope) -> Form:
    """The first form in the table that fits both the opcode and the operands."""
    forms, given = list(table.forms(instruction.opcode)), instruction.operands
    for form in forms:
        kinds = form.row.operands.split()
        has_count = sum("?" not in kind for kind in kinds) <= len(given) <= len(kinds)
        if has_count and all(_fits(form, kind, text, scope) for kind, text in zip(kinds, given, strict=False)):
            return form
    raise Unsupported("the CPU supports it only with other operands" if forms else "")


def _fits(form: Form, kind: str, text: str, scope: Scope) -> bool:
    if kind == "pred" and form.row.function == "cp_async_unless":
        return operands.is_predicate(text, scope)
    if kind.startswith("["):
        return bool(re.fullmatch(r"\[[^,]+,.+\]" if kind == "[t]" else r"\[.+\]", text))
    if "{" not in kind:
        return not text.startswith("[") and "," not in text
    length = len(_vector(text))
    if form.words[0] == "mov":
        return length in (2, 4)
    if form.words[0] in _MOVES_DATA and text != "_":
        return length == next((int(word[1]) for word in form.words if word in _VECTOR_MODIFIERS), 1)
    return length > 0


def statement(instruction: Instruction, scope: Scope) -> str:
    form = form_of(instruction, scope)
    inputs = list(zip(form.row.operands.split(), instruction.operands, strict=False))
    if not inputs or not inputs[0][0].startswith(("=", "+")):
        return f"{_call(form, inputs, scope)};"
    kind, target = inputs.pop(0) if inputs[0][0].startswith("=") else inputs[0]
    if "{" in kind or "|" in kind:
        names = _vector(target) if "{" in kind else target.split("|")
        stores = (_store(name, f"{PTX}bits_of(ow_all.at[{i}])", scope) for i, name in enumerate(names))
        check = f'static_assert(sizeof ow_all.at >= {len(names)} * sizeof ow_all.at[0], "too many results");'
        return f"{{ const auto ow_all = {_call(form, inputs, scope, len(names))}; {check} {' '.join(stores)} }}"
    if kind.endswith("."):
        target, part = operands.part(target)
        inputs.insert(0, ("", part))
    if len(form.types) == 1 and (half := PACKED.get(form.types[0])):
        form, shift = form._replace(types=[half]), int(half[-2:])
        low, high = (f"{PTX}bits_of({_call(form, inputs, scope, shift=at)})" for at in (0, shift))
        return _store(target, f"{PTX}u{shift}({low}) | {high} << {shift}", scope)
    return _store(target, f"{PTX}bits_of({_call(form, inputs, scope)})", scope)


def _store(name: str, bits: str, scope: Scope) -> str:
    name = name.strip("{}")
    return f"(void){bits};" if name == "_" else f"{operands.register(name, scope).variable} = {bits};"


def _vector(text: str) -> list[str]:
    """The elements of `{a, b}`. A single operand needs no braces."""
    return split(text[1:-1]) if text.startswith("{") and text.endswith("}") else [text]


def _cxx_name(word: str) -> str:
    return f"{word}_" if word in _CXX_KEYWORDS else word


def _call(form: Form, inputs: list[tuple[str, str]], scope: Scope, results: int = 0, shift: int = 0) -> str:
    """`inputs` has the kind and the text of each operand. An empty kind marks text that is C++ already."""
    modifiers = ", ".join(f"{PTX}mod::{_cxx_name(word)}" for word in form.modifiers)
    template = [f"{PTX}With<{modifiers}>", *([str(results)] if results else []), *map(operands.cxx_type, form.types)]
    arguments = ", ".join(_argument(form, kind, text, scope, shift) if kind else text for kind, text in inputs)
    return f"{PTX}{_cxx_name(form.function)}<{', '.join(template)}>({arguments})"


def _argument(form: Form, kind: str, text: str, scope: Scope, shift: int) -> str:
    if kind == "[t]":
        tensor_map, _, corner = text[1:-1].partition(",")
        coordinates = _argument(form, "{s32}", corner, scope, shift)
        return f"{operands.address(f'[{tensor_map}]', False, scope)}, {coordinates}"
    if kind.startswith("["):
        is_shared = kind == "[s]" or (kind == "[]" and any(word.startswith("shared") for word in form.words))
        return operands.address(text, is_shared, scope)
    type = kind.strip("+{}?.")
    if type == "wide":
        type = re.sub(r"\d+", lambda match: str(2 * int(match[0])), form.types[0])
    type = form.types[int(type)] if type.isdigit() else type
    if "{" in kind:
        of_constants = "f32" if type == "u64" and "f32" in form.types else type  # an mma may be given 0.0
        element = operands.cxx_type(type)
        values = [f"{PTX}get<{element}>({operands.bits(each, of_constants, scope)})" for each in _vector(text)]
        return f"{PTX}Several<{element}, {len(values)}>{{{{{', '.join(values)}}}}}"
    if kind.endswith("."):
        text, part = operands.part(text)
        return f"{operands.value(text, type, scope)}, {part}"
    return operands.value(text.strip("{}"), type, scope, shift)
