"""ATen's functions and methods as C++ for the light headers, from the schemas that torch ships."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from types import MethodDescriptorType

import torch

FILE = Path(torch.__file__).parent.parent / "torchgen/packaged/ATen/native/native_functions.yaml"

# The light headers have their own code for these overloads.
_BY_HAND = re.compile(
    r"(empty|zeros|ones|full|rand|randn)(_like)?|empty\.memory_format|empty_strided|new_(empty|zeros|ones|full)"
    r"|arange(\.start|\.start_step)?|to\..*|clone|item|pin_memory|is_pinned"
)
_OPTIONS = r"ScalarType\? dtype=(\w+), Layout\? layout=None, Device\? device=None, bool\? pin_memory=\w+"
_PARAMETER = r"""(?:^|, )(?:(\*)|(\w+)(\([^)]*\))?(\S*) (\w+)(?:=(\[.*?\]|"(?:\\.|[^"])*"|'(?:\\.|[^'])*'|[^,]+))?)"""
_VALUES = {"int": "int64_t", "SymInt": "int64_t", "DeviceIndex": "int64_t", "float": "double"}
_VALUES |= {"str": "::std::string_view"}
_VALUES |= {same: same for same in ("bool", "Tensor", "Scalar", "ScalarType", "MemoryFormat", "Device", "Generator")}
_RESULTS = {"Tensor[]": "::std::vector<Tensor>", "int": "int64_t", "SymInt": "int64_t", "float": "double"}
_RESULTS |= {same: same for same in ("bool", "Tensor", "Scalar", "ScalarType")}
_DEFAULTS = {"None": "nullopt", "True": "true", "False": "false", "Mean": "1", "long": "kLong"}
_DEFAULTS |= {"contiguous_format": "MemoryFormat::Contiguous"}


@dataclass(frozen=True)
class Code:
    methods: str
    """Declarations, for the body of at::Tensor."""
    functions: str
    """Definitions of the methods and of the free functions."""


@dataclass(frozen=True)
class _Parameter:
    name: str
    cxx: str
    default: str
    by_keyword: bool
    written: str
    """Its alias set, such as `a!`, if the operation writes it."""

    @property
    def variable(self) -> str:
        return f"ow_{self.name}"

    @property
    def is_out(self) -> bool:
        return bool(self.written) and self.by_keyword


@dataclass(frozen=True)
class _Schema:
    name: str
    overload: str
    parameters: tuple[_Parameter, ...]
    results: tuple[str, ...]
    """Each one's C++ type, or the variable that it refers to."""
    variants: str

    @property
    def outs(self) -> list[_Parameter]:
        return [p for p in self.parameters if p.is_out]

    @property
    def inputs(self) -> list[_Parameter]:
        return [p for p in self.parameters if not p.is_out]


def code(calls: Iterable[str]) -> Code:
    """Every overload of the `calls` that are ATen's. One may be qualified, as `fft::rfft` is."""
    methods: dict[str, str] = {}
    functions: dict[str, str] = {}
    for call in sorted(calls):
        space, _, name = call.rpartition("::")
        stem, suffix = re.findall(r"(.*?)(_outf?)?$", call.replace("::", "_"))[0]
        for schema in filter(None, map(_schema, _entries().get(stem, ()))):
            if bool(schema.outs) != bool(suffix):
                continue
            listed = [*schema.outs, *schema.inputs]
            if suffix == "_outf":
                listed = [replace(p, default="") for p in schema.parameters]
            key = f"{call}({[p.cxx for p in listed]})"
            result, body = _result(schema), _body(schema)
            defined = f"inline {result} {name}({_declared(listed)}) {{ {body} }}"
            functions.setdefault(key, f"namespace {f'torch::{space}' if space else 'at'} {{ {defined} }}")
            if "method" in schema.variants and not space and key not in methods:
                rest = [p for p in listed if p.name != "self"]
                methods[key] = f"{result} {name}({_declared(rest)}) const;"
                head = f"inline {result} Tensor::{name}({_declared(rest, defaults=False)}) const"
                passed = ", ".join("*this" if p.name == "self" else p.variable for p in listed)
                functions[key] += f"\nnamespace at {{ {head} {{ return at::{name}({passed}); }} }}"
    text = "\n".join(functions.values())
    return Code("\n".join(methods.values()), ("#include <array>\n" if "::std::array" in text else "") + text)


def names() -> Collection[str]:
    return _entries().keys()


@functools.cache
def _entries() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for entry in FILE.read_text(encoding="utf-8").split("\n- func: ")[1:]:
        found.setdefault(entry.partition("(")[0].partition(".")[0], []).append(entry)
    return found


def _schema(entry: str) -> _Schema | None:
    """None if it is written by hand, or has a type that the light headers lack."""
    line, _, rest = entry.partition("\n")
    fields = dict(re.findall(r"^  (\w+): (.*)", rest, re.MULTILINE))
    full_name, listed, returned = re.findall(r"(.*?)\((.*)\) -> (.*)", line)[0]
    if _BY_HAND.fullmatch(full_name) or "manual_cpp_binding" in fields:
        return None
    try:
        parameters = tuple(_parameters(listed, re.findall(r"\w+", fields.get("cpp_no_default_args", ""))))
        written = {p.written: p.variable for p in parameters if p.written and p.cxx == "const Tensor&"}
        results = re.findall(r"(?:^\(?|, )(\w+)(\([^)]*\))?(\[\])?", returned)
        types = tuple(written.get(alias) or _RESULTS[kind + many] for kind, alias, many in results)
    except KeyError:
        return None
    name, _, overload = full_name.partition(".")
    return _Schema(name, overload or "default", parameters, types, fields.get("variants", ""))


def _parameters(listed: str, without_default: list[str]) -> Iterator[_Parameter]:
    by_keyword = False
    for star, kind, alias, shape, name, default in re.findall(_PARAMETER, re.sub(_OPTIONS, r"Options o=\1", listed)):
        if star:
            by_keyword = True
        elif kind == "Options":
            yield _Parameter(name, "TensorOptions", "{}" if default == "None" else _DEFAULTS[default], True, "")
        else:
            value = "" if name in without_default else _default(default)
            yield _Parameter(name, _type(kind, shape), value, by_keyword, alias if "!" in alias else "")


def _type(kind: str, shape: str) -> str:
    cxx = _VALUES[kind]
    if shape.startswith("?["):
        return f"ArrayRef<optional<{cxx}>>"
    if "[" in shape:
        cxx = f"::std::array<bool, {shape[1:-1]}>" if kind == "bool" else f"ArrayRef<{cxx}>"
    if shape.endswith("?"):
        return "OptionalIntArrayRef" if cxx == "ArrayRef<int64_t>" else f"const optional<{cxx}>&"
    return f"const {cxx}&" if cxx in ("Tensor", "Scalar") else cxx


def _default(text: str) -> str:
    if text.startswith("'"):
        return '"' + text[1:-1].replace('"', '\\"') + '"'
    return f"{{{text[1:-1]}}}" if text.startswith("[") else _DEFAULTS.get(text, text)


def _declared(parameters: list[_Parameter], defaults: bool = True) -> str:
    required = max((i for i, p in enumerate(parameters) if not (defaults and p.default)), default=-1)
    return ", ".join(
        f"{p.cxx} {p.variable}" + (f" = {p.default}" if i > required else "") for i, p in enumerate(parameters)
    )


def _result(schema: _Schema) -> str:
    types = ["Tensor&" if each.startswith("ow_") else each for each in schema.results] or ["void"]
    return types[0] if len(types) == 1 else f"::std::tuple<{', '.join(types)}>"


def _body(schema: _Schema) -> str:
    given = [p for p in schema.inputs if p.cxx != "TensorOptions"]
    options = ", &ow_o.given" if len(given) < len(schema.inputs) else ""
    is_method = not options and _is_python_method(schema)
    # Python's methods take some of the defaults by keyword only.
    first = next((i for i, p in enumerate(given) if p.by_keyword or (is_method and p.default)), len(given))
    values = [p.variable if i < first else f'{{{p.variable}, "{p.name}"}}' for i, p in enumerate(given)]
    values += [f'{{::std::tie({", ".join(p.variable for p in schema.outs)}), "out"}}'] if schema.outs else []
    # Options with no dtype do not mean the schema's default, which for randint is int64.
    values += ['{nullopt, "dtype"}'] if options else []
    in_aten = " ".join([f"aten::{schema.name}", schema.overload, *(p.name for p in schema.outs)])
    name = f".{schema.name}" if is_method else in_aten
    arguments = f'("{name}", {{{", ".join(values)}}}{options})'
    if not all(each.startswith("ow_") for each in schema.results):
        return f"return ow::extension::call<{_result(schema)}>{arguments};"
    kept = ", ".join(f"const_cast<Tensor&>({each})" for each in schema.results)
    return f"ow::extension::invoke{arguments}; return {f'{{{kept}}}' if len(schema.results) > 1 else kept};"


def _is_python_method(schema: _Schema) -> bool:
    """Whether `torch.Tensor` has a built-in method for this schema, which is faster to call than the op."""
    return (
        "method" in schema.variants
        and schema.parameters[0].name == "self"
        and isinstance(getattr(torch.Tensor, schema.name, None), MethodDescriptorType)
        and not any(p.cxx == "ArrayRef<optional<Tensor>>" for p in schema.parameters)
    )
