"""One PTX instruction as a call of the function that the table names."""

from __future__ import annotations

import re

from opweld.source.ptx import operands, table
from opweld.source.ptx.operands import PTX, Scope
from opweld.source.ptx.parse import Instruction, Unsupported, split
from opweld.source.ptx.table import PACKED, Form

_KEYWORDS = ("and", "or", "xor", "not", "volatile")


def form_of(instruction: Instruction, scope: Scope) -> Form:
    forms = list(table.forms(instruction.opcode))
    for form in forms:
        kinds, given = form.row.operands.split(), instruction.operands
        has_count = sum("?" not in kind for kind in kinds) <= len(given) <= len(kinds)
        if has_count and all(_fits(form, kind, text, scope) for kind, text in zip(kinds, given, strict=False)):
            return form
    raise Unsupported("the CPU has it only with other operands" if forms else "")


def _fits(form: Form, kind: str, text: str, scope: Scope) -> bool:
    if kind == "pred" and form.row.function == "cp_async_unless":
        return operands.is_predicate(text, scope)
    if form.row.names == "mov":
        return ("{" in kind) == ("," in text)
    return kind.startswith("[") == text.startswith("[") and ("{" in kind or "," not in text or "[" in kind)


def statement(instruction: Instruction, scope: Scope) -> str:
    form = form_of(instruction, scope)
    pairs = list(zip(form.row.operands.split(), instruction.operands, strict=False))
    kind, target = pairs[0] if pairs and pairs[0][0].startswith(("=", "+")) else ("", "")
    pairs = pairs[1:] if kind.startswith("=") else pairs
    if "{" in kind or "|" in kind:
        names = _listed(target) if "{" in kind else target.split("|")
        stores = (_store(name, f"{PTX}bits_of(ow_all.at[{i}])", scope) for i, name in enumerate(names))
        check = f'static_assert(sizeof ow_all.at >= {len(names)} * sizeof ow_all.at[0], "too many results");'
        return f"{{ const auto ow_all = {_call(form, pairs, scope, len(names))}; {check} {' '.join(stores)} }}"
    if not kind:
        return f"{_call(form, pairs, scope)};"
    if kind.endswith("."):
        target, part = operands.part(target)
        pairs.insert(0, ("", part))
    if len(form.types) == 1 and (half := PACKED.get(form.types[0])):
        form, shift = form._replace(types=[half]), int(half[-2:])
        low, high = (f"{PTX}bits_of({_call(form, pairs, scope, shift=at)})" for at in (0, shift))
        return _store(target, f"{PTX}u{shift}({low}) | {high} << {shift}", scope)
    return _store(target, f"{PTX}bits_of({_call(form, pairs, scope)})", scope)


def _store(name: str, bits: str, scope: Scope) -> str:
    name = name.strip("{}")
    return f"(void){bits};" if name == "_" else f"{operands.register(name, scope).variable} = {bits};"


def _listed(text: str) -> list[str]:
    return split(text[1:-1]) if text.startswith("{") else [text]


def _cxx_name(word: str) -> str:
    return f"{word}_" if word in _KEYWORDS else word


def _call(form: Form, pairs: list[tuple[str, str]], scope: Scope, results: int = 0, shift: int = 0) -> str:
    modifiers = ", ".join(f"{PTX}mod::{_cxx_name(word)}" for word in form.modifiers)
    chosen = [f"{PTX}With<{modifiers}>", *([str(results)] if results else []), *map(operands.cxx_type, form.types)]
    arguments = ", ".join(_argument(form, kind, text, scope, shift) for kind, text in pairs)
    return f"{PTX}{_cxx_name(form.function)}<{', '.join(chosen)}>({arguments})"


def _argument(form: Form, kind: str, text: str, scope: Scope, shift: int) -> str:
    if not kind:
        return text
    if kind == "[t]":
        tensor_map, *corner = split(text[1:-1])
        coordinates = _argument(form, "{s32}", ",".join(corner), scope, shift)
        return f"{operands.address(f'[{tensor_map}]', False, scope)}, {coordinates}"
    if kind.startswith("["):
        is_shared = kind == "[s]" or (kind == "[]" and any(word.startswith("shared") for word in form.words))
        return operands.address(text, is_shared, scope)
    type = kind.strip("+{}?.")
    if type == "wide":
        type = re.sub(r"\d+", lambda match: str(2 * int(match[0])), form.types[0])
    type = form.types[int(type)] if type.isdigit() else type
    if "{" in kind:
        literal = "f32" if type == "u64" and "f32" in form.types else type  # for an mma's zeros
        values = [
            f"{PTX}get<{operands.cxx_type(type)}>({operands.bits(each, literal, scope)})" for each in _listed(text)
        ]
        return f"{PTX}Several<{operands.cxx_type(type)}, {len(values)}>{{{{{', '.join(values)}}}}}"
    if kind.endswith("."):
        text, part = operands.part(text)
        return f"{operands.value(text, type, scope)}, {part}"
    return operands.value(text.strip("{}"), type, scope, shift)
