"""The records through which the runtime finds a kernel's code: `KernelCode` and `Variant` of emulate/warp_runtime.h."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from opweld.warps import unit
from opweld.warps.layout import BlockLayout
from opweld.warps.reading.module import LlvmModule

EXPORTED = "@ow_variant"

_DISCARDABLE = ("internal", "private", "linkonce_odr", "available_externally", "external")


class Variant(NamedTuple):
    name: str
    """The name of its record. The runtime looks for `EXPORTED`; any other name is hidden in its library."""
    run: str
    scratch_bytes: int
    layout: BlockLayout
    note: str
    """How it runs, and why."""


def with_variant(module: LlvmModule, variant: Variant) -> LlvmModule:
    """Adds the variant's record, and drops everything that it does not need."""
    name, layout = variant.name, variant.layout
    fields = [f"ptr {variant.run}", f"i64 {variant.scratch_bytes}", f"ptr {name}.note"]
    fields += [f"i32 {number}" for number in (*layout.block, layout.step, layout.grid)]
    items = {name: _record(name, "constant" if name == EXPORTED else "hidden constant", fields)}
    items |= _string(f"{name}.note", variant.note.encode(errors="replace") + b"\0")
    return module.with_items(items).needed_by([name, *([unit.ATTACH] if unit.ATTACH in module.items else [])])


def with_kernels(
    module: LlvmModule,
    kernels: Sequence[unit.UnitKernel],
    variants: Mapping[str, Sequence[str]],
    source: bytes,
    is_alone: bool,
) -> LlvmModule:
    """The host code, with a record for each kernel.

    `variants` has the prebuilt variants by the name of a kernel's record. A kernel with none is built from `source`
    when it runs. If the file is its library's only one, `is_alone` drops all that the library does not export.
    """
    items = _string("@ow.source", source)
    for i, kernel in enumerate(kernels):
        built = variants.get(kernel.record)
        items |= {name: f"{name} = external hidden constant i8" for name in built or ()}
        items |= _table(f"@ow.variants{i}", built or ()) | _table(f"@ow.variables{i}", kernel.variables)
        loop = "null" if built is None and kernel.stands_alone else kernel.loop
        fields = [f"ptr {loop}", f"ptr @ow.variants{i}", f"ptr @ow.variables{i}"]
        fields += [f"ptr {'@ow.source' if built is None else 'null'}", f"i64 {len(source)}", f"i64 {i}", "ptr null"]
        items[kernel.record] = _record(kernel.record, "internal global", fields)
    module = unit.for_fibers(module).with_items(items)
    return module.needed_by(
        name for name, text in module.items.items() if name[0] == "@" and _is_kept(name, text, is_alone)
    )


def _is_kept(name: str, text: str, is_alone: bool) -> bool:
    words = (
        text.partition(name)[0].split()
        if text.startswith(("define", "declare"))
        else text[len(name) :][:80].split()[:4]
    )
    return not {"declare", *_DISCARDABLE, *(["hidden"] if is_alone else [])}.intersection(words)


def _record(name: str, kind: str, fields: list[str]) -> str:
    return f"{name} = {kind} {{ {', '.join(field.split()[0] for field in fields)} }} {{ {', '.join(fields)} }}, align 8"


def _table(name: str, pointers: Iterable[str]) -> dict[str, str]:
    return {name: _record(name, "private constant", [f"ptr {pointer}" for pointer in (*pointers, "null")])}


def _string(name: str, data: bytes) -> dict[str, str]:
    escaped = "\\" + data.hex("\\") if data else ""
    return {name: f'{name} = private constant [{len(data)} x i8] c"{escaped}"'}
