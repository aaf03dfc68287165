"""The C++ around the body of a `jt.code`."""

from __future__ import annotations

import re
from typing import NamedTuple

from opweld.frontends.jittor import macros, prelude
from opweld.frontends.jittor.builds import ENTRY
from opweld.frontends.jittor.macros import Line
from opweld.frontends.jittor.unit import Unit, glue
from opweld.source.tokens import tokenize

_DEFINITION = r"template|__(?:global|device|host|constant|inline|forceinline|inline_static|attribute|launch_bounds)__"


class Operand(NamedTuple):
    dtype: str
    rank: int
    is_bound: bool = False
    """Whether the first size is an upper bound."""


class Layout(NamedTuple):
    """The properties of a call that its build depends on."""

    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    data: tuple[str, ...]
    index_type: str
    may_overlap: bool
    aliases: tuple[tuple[str, str], ...]

    @property
    def operands(self) -> dict[str, Operand]:
        inputs = {f"in{i}": operand for i, operand in enumerate(self.inputs)}
        return inputs | {f"out{i}": operand for i, operand in enumerate(self.outputs)}

    @property
    def parameters(self) -> tuple[str, ...]:
        """The entry's parameters. `shapes` is the address at which to report the outputs' final shapes, or zero."""
        return (*self.operands, *(f"data{i}" for i in range(len(self.data))), "shapes")


def assemble(texts: Unit, layout: Layout, is_cuda: bool) -> Unit:
    """`texts` has two parts: the header and the body."""
    names = _names(layout) | {"JIT": "1"}
    names |= dict.fromkeys(("JIT_cuda", "HAS_CUDA", "IS_CUDA") if is_cuda else ("JIT_cpu",), "1")
    first, last = texts.first_line(1), texts.last_line
    defined = macros.definitions({name: text for name, text in names.items() if "_" in name or name.isupper()}, first)
    header = texts.expanded(0, names)
    functions, body = _split_functions(texts.expanded(1, names))
    return texts.holding(
        [
            *glue(first, *prelude.includes("jittor/code.h", [*defined, *header, *functions, *body]), _entry(layout)),
            *defined,
            *header,
            *glue(first, "namespace jittor {"),
            *functions,
            *glue(first, "void ow_body(Var* ow_vars, OwData ow_data) {", _locals(layout, header + functions), "{"),
            *body,
            *glue(last, "}}}"),
        ]
    )


def _names(layout: Layout) -> dict[str, str]:
    names = {"IN_SIZE": str(len(layout.inputs)), "OUT_SIZE": str(len(layout.outputs)), "index_t": layout.index_type}
    declared, passed, strides = [], [], []
    for name, (dtype, rank, _) in layout.operands.items():
        names |= {f"{name}_dim": str(rank), f"{name}_type": dtype, f"{name}_stride{rank - 1}": "1"}
        sizes = [f"{name}_shape{d}" for d in range(rank)]
        declared += [f"{name}_type* {_restrict(layout)} {name}_p", *(f"index_t {size}" for size in sizes)]
        passed += [f"{name}_p", *sizes]
        strides += [
            f"index_t {name}_stride{d - 1} = {name}_stride{d} * {name}_shape{d};" for d in range(rank - 1, 0, -1)
        ]
    names |= {"ARGS_DEF": ", ".join(declared), "ARGS": ", ".join(passed), "PRECALC": " ".join(strides)}
    for alias, tensor in (("out", "out0"), *layout.aliases):
        names |= macros.alias_names(alias, tensor, names)
    return names


def _restrict(layout: Layout) -> str:
    return "" if layout.may_overlap else "__restrict__"


def _entry(layout: Layout) -> str:
    """The entry function.

    It comes before the user's text, so no macro changes it. Inputs are const for checked mode.
    """
    parameters, variables = [], []
    for name, (dtype, rank, is_bound) in layout.operands.items():
        element = dtype if dtype == "bool" else f"jittor::{dtype}"
        parameters.append(f"ow::Tensor<{'const ' if name.startswith('in') else ''}{element}, {rank}> {name}")
        variables.append(f"ow::jittor::var_of({name}, jittor::ns_{dtype}, {int(is_bound)})")
    parameters += [f"double data{i}" for i in range(len(layout.data))]
    items = [f"{{{_literal(key)}, data{i}}}, " for i, key in enumerate(layout.data)]
    return (
        f"static void {ENTRY}({', '.join(parameters)}, int64_t shapes) {{ "
        f"jittor::Var vars[] = {{{', '.join(variables)}}}; "
        f"ow::jittor::Data::Item items[] = {{{''.join(items)}{{}}}}; "
        "jittor::ow_body(vars, {items}); "
        f"if (shapes) ow::jittor::report_shapes(vars + {len(layout.inputs)}, {len(layout.outputs)}, shapes); }}"
    )


def _literal(text: str) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in text.encode(errors="replace")) + '"'


def _locals(layout: Layout, before: list[Line]) -> str:
    """Declares the names that a body may use, except those that the lines `before` define as macros."""
    taken = {match[1] for line in before if (match := re.match(r"\s*#\s*define\s+(\w+)", line.text))}
    parts = [] if "data" in taken else ["auto data = ow_data;"]
    for i, (name, operand) in enumerate(layout.operands.items()):
        parts += [f"Var* {name} = ow_vars + {i};"]
        parts += [f"auto* {_restrict(layout)} {name}_p = ow_pointer<{name}_type>({name});"]
        parts += [f"index_t {name}_shape{d} = ow_size({name}, {d});" for d in range(operand.rank)]
    parts += [f"Var* {alias} = {tensor};" for alias, tensor in (("out", "out0"), *layout.aliases) if alias not in taken]
    return " ".join([*parts, "PRECALC"])


def _split_functions(lines: list[Line]) -> tuple[list[Line], list[Line]]:
    """A body may open with kernels and device functions, which must stand outside the function around it."""
    text = "\n".join(line.text for line in lines)
    end, depth, inside = 0, 0, False
    for token in tokenize(text):
        if token.kind == "directive":
            if not inside and end and re.match(r"\s*#\s*endif", token.text):
                end = token.start + len(token.text)
        elif inside or re.fullmatch(_DEFINITION, token.text):
            depth += (token.text in ("{", "(")) - (token.text in ("}", ")"))
            inside = bool(depth) or token.text not in ("}", ";")
            end = token.start + len(token.text)
        elif token.text not in ("static", "inline", ";"):
            break
    for i, (number, line) in enumerate(lines):
        if end <= len(line):
            return [*lines[:i], Line(number, line[:end])], [Line(number, line[end:]), *lines[i + 1 :]]
        end -= len(line) + 1
    return [], lines
