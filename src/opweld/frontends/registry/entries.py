"""A registry's sections and entries, and the keys that they may have."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from opweld.frontends.registry.document import Fault, Node
from opweld.signature.reader import suggestion

FORMAT = 1
"""The newest format that this opweld reads. A file that names no format is always read as format 1."""

CUSTOM_SECTIONS = ("custom", "custom_autograd")
ATEN_SECTIONS = ("supported", "official", "autograd")
# They mark ops for torch_npu's own build, and define none.
_MARKING_SECTIONS = ("symint", "quant", "tocpu", "unsupported")
_HEADINGS = ("backend", "cpp_namespace", "all_version", "opweld_format")

KERNEL_KEYS = ("entry", "threads", "grid", "block", "shared", "defines", "include_dirs", "flags", "cpu_flags")
CONTRACT_KEYS = ("signature", "types", "requires", "batch")
IMPLEMENTING_KEYS = ("source", "cpu", "npu", "gen_opapi")
_OWN_KEYS = ("func", "variants", "backward", *IMPLEMENTING_KEYS, *CONTRACT_KEYS, *KERNEL_KEYS)
# These steer torch_npu's and op-plugin's code generators.
_IGNORED_KEYS = """acl_op op_api bscpp_op device_check dispatch dvm exposed internal_format_opapi sparse structured
    structured_delegate tags use_const_ref_for_mutable_tensors""".split()  # noqa: SIM905

_BACKENDS = {"npu": "NPU", "privateuse1": "NPU", "cpu": "CPU", "cuda": "CUDA"}


@dataclass(frozen=True)
class Declaration:
    section: str
    line: int
    func: str
    keys: dict[str, Node]

    @property
    def name(self) -> str:
        """As written, with any namespace and overload."""
        return self.func.partition("(")[0].strip()

    @property
    def is_structured(self) -> bool:
        return "structured" in self.keys and str(self.keys["structured"].value).lower() in ("true", "yes", "on")

    def has(self, *keys: str) -> bool:
        return any(key in self.keys for key in keys)

    def fault(self, key: str, reason: str) -> Fault:
        return Fault(self.keys[key].line if key in self.keys else self.line, reason)

    def check_keys(self) -> None:
        for key in self.keys:
            if key not in _OWN_KEYS and key not in _IGNORED_KEYS:
                raise self.fault(key, unknown("key", key, _OWN_KEYS, _IGNORED_KEYS))
        if self.section in _MARKING_SECTIONS and self.has(*IMPLEMENTING_KEYS):
            raise Fault(self.line, f"an entry under '{self.section}' takes no implementation")
        for key in KERNEL_KEYS:
            needed = ("source",) if key in ("threads", "grid", "block", "shared") else ("source", "cpu")
            if self.has(key) and not self.has(*needed):
                raise self.fault(key, f"{key}: needs {' or '.join(f'{name}:' for name in needed)}")

    def text(self, key: str) -> str | None:
        return self.keys[key].text(f"{key}:") if key in self.keys else None

    def texts(self, key: str) -> list[str]:
        return self.keys[key].texts(f"{key}:") if key in self.keys else []

    def map(self, key: str) -> dict[str, Node]:
        return self.keys[key].items(f"{key}:") if key in self.keys else {}

    def defines(self) -> dict[str, str | None]:
        given = self.map("defines").items()
        return {name: None if node.value is None else node.text(f"the define {name}") for name, node in given}

    def sizes(self, key: str) -> list[str] | None:
        """YAML splits `[cdiv(N, 8), B]` at every comma, so the list is split again, outside parentheses."""
        return split(", ".join(self.texts(key))) if key in self.keys else None

    def types(self) -> dict[str, list[str]]:
        return {name: split(",".join(node.texts("a dtype"))) for name, node in self.map("types").items()}

    def variants(self) -> tuple[bool, dict[str, Any]]:
        """Whether it is a method too, and its template values: torch and `ow.op` each have a `variants`."""
        is_method = False
        values: dict[str, Any] = {}
        node = self.keys.get("variants", Node([], 0))
        for item in node.value if isinstance(node.value, list) else [node]:
            if isinstance(item.value, dict):
                values |= {name: _integers(listed) for name, listed in item.value.items()}
                continue
            for word in split(item.text("variants:")):
                if word not in ("function", "method"):
                    raise Fault(item.line, unknown("variant", word, ("function", "method")))
                is_method |= word == "method"
        return is_method, values


@dataclass(frozen=True)
class Contents:
    backend: str | None
    """`NPU`, `CPU` or `CUDA`."""
    entries: list[Declaration]
    faults: list[Fault]
    """The faults of items that could not be read as entries at all."""


def read(root: Node) -> Contents:
    sections = root.items("a registry")
    _check_format(sections.get("opweld_format"))
    entries: list[Declaration] = []
    faults: list[Fault] = []
    for section, node in sections.items():
        known = (*CUSTOM_SECTIONS, *ATEN_SECTIONS, *_HEADINGS)
        if section not in (*known, *_MARKING_SECTIONS):
            faults.append(Fault(node.line, unknown("section", section, known, _MARKING_SECTIONS)))
        elif section not in _HEADINGS:
            for found in _entries(section, node):
                if isinstance(found, Fault):
                    faults.append(found)
                else:
                    entries.append(found)
    return Contents(_backend(sections), entries, faults)


def _check_format(node: Node | None) -> None:
    if node is None:
        return
    if not re.fullmatch(r"[1-9][0-9]{0,8}", written := node.text("opweld_format:")):
        raise node.unexpected("opweld_format:", f"a whole number such as {FORMAT}")
    if int(written) > FORMAT:
        raise Fault(
            node.line, f"the file is in format {written}, and this opweld reads formats up to {FORMAT}. Upgrade opweld"
        )


def _backend(sections: dict[str, Node]) -> str | None:
    node = sections.get("backend")
    if node is None or node.value is None:
        return "NPU" if "all_version" in sections else None  # op-plugin's files name none
    name = node.text("backend:")
    if name.lower() not in _BACKENDS:
        raise Fault(node.line, unknown("backend", name, ("NPU", "CPU", "CUDA")))
    return _BACKENDS[name.lower()]


def _entries(section: str, node: Node) -> Iterator[Declaration | Fault]:
    if not isinstance(node.value, list | None):
        yield node.unexpected(f"{section}:", "a list, each entry starting with '- '")
        return
    for item in node.value or ():
        keys = item.value if isinstance(item.value, dict) else {"func": item}
        if "func" not in keys:
            close = next((key for key in keys if suggestion(key.lower(), ["func"])), None)
            yield Fault(item.line, unknown("key", close, ["func"]) if close else "this entry has no func:")
        elif isinstance(func := keys["func"].value, str):
            yield Declaration(section, keys["func"].line, " ".join(func.split()), keys)
        elif item.value is not None:
            yield keys["func"].unexpected("func:", "a name or a schema")


def unknown(what: str, word: str, known: Collection[str], rare: Collection[str] = ()) -> str:
    word = word[:60]
    hint = suggestion(word.lower(), [*known, *rare]) or f"; expected one of {', '.join(known)}"
    return f"unknown {what} '{word}'{hint}"


def split(text: str) -> list[str]:
    """Splits at the commas outside parentheses."""
    parts, start, depth = [], 0, 0
    for mark in re.finditer(r"[(),]", text):
        depth += {"(": 1, ")": -1, ",": 0}[mark[0]]
        if mark[0] == "," and depth == 0:
            parts.append(text[start : mark.start()].strip())
            start = mark.end()
    return [*parts, text[start:].strip()]


def _integers(node: Node) -> tuple[int, ...]:
    words = [word.lower() for word in split(",".join(node.texts("a template value")))]
    for word in words:
        if not re.fullmatch(r"-?[0-9]{1,18}|true|false", word):
            raise Fault(node.line, f"a template value is an integer, true or false, found '{word}'")
    return tuple(word == "true" if word.isalpha() else int(word) for word in words)
