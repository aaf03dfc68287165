"""Splits a source file's LLVM module into its host code and, for each kernel, the code of one thread or of fibers.

The module is clang's unoptimised output for CUDA source that has been rewritten as it is for fibers.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterable
from typing import NamedTuple

from opweld.warps.graph import reached
from opweld.warps.ir import Declined
from opweld.warps.layout import BlockLayout
from opweld.warps.reading.calls import PRIMITIVE
from opweld.warps.reading.module import NAME, LlvmModule, variable
from opweld.warps.reading.symbols import DYNAMIC_SHARED, INDICES, RUNTIME

THREAD = "@ow.thread"
ATTACH = "@ow_attach"

_SWITCH = "@ow_warps_enabled"
_SECTION = 'section "ow_kernels"'
_ADDRESS = re.compile(rf"call [^@\n]*@llvm\.threadlocal\.address\.p0\(ptr [^@]*(@{NAME})\).*")
_DYNAMIC_CALL = re.compile(r"(?:call|invoke) [^@\n]*@_ZN2ow7emulate14dynamic_shared")
_REFERENCE = re.compile(rf"(%{NAME}) = {_DYNAMIC_CALL.pattern}.*\n(?:.*\n){{0,5}}?  store ptr \1, ptr ([@%]{NAME})")
_MEMBER = re.compile(rf"  (%{NAME}) = getelementptr (?:inbounds |nuw )*(%{NAME}), ptr (%{NAME})((?:, i32 \d+)+)")
_STORE = re.compile(rf"  store ptr ([@%]{NAME}), ptr ([@%]{NAME})")
_INDIRECT = re.compile(rf"^  (?:%{NAME} = )?(?:\w+ )?(?:call|invoke) [^@\n]*%{NAME}\(", re.MULTILINE)
_SERVICE = '%"struct.ow::emulate::Runtime", ptr'
_LINKAGE = re.compile(
    r"^define (?:(?:internal|private|linkonce\w*|weak\w*|available_externally|dso_local|hidden|protected) )*"
)
_ATTRIBUTES = re.compile(r" (#\d+)((?: .*)?) \{$")


class UnitKernel(NamedTuple):
    record: str
    """Its `KernelCode` of emulate/warp_runtime.h."""
    loop: str
    """The function that runs a block as a loop, or as fibers."""
    thread: str
    variables: tuple[str, ...]
    """The library's variables that it names."""
    missing: tuple[str, ...]
    """The functions that it calls and that another file defines."""
    stands_alone: bool
    """Whether its loop could be built into a separate library, since it needs nothing of this one."""


def kernels(module: LlvmModule, system_functions: Container[str]) -> list[UnitKernel]:
    """The kernels that the file launches."""
    found, follows_pointers, bare = [], False, _without_kernels(module)
    for record, text in module.items.items():
        if _SECTION in text and record[0] == "@":
            loop, thread = re.findall(rf"ptr (@{NAME})", text)
            items = bare.needed_by([thread]).items
            names = [name for name in items if name[0] == "@" and not name.startswith(("@llvm.", PRIMITIVE, RUNTIME))]
            known = {name: variable(items[name]) for name in names if not _is_own_table(bare, name)}
            variables = tuple(
                n for n, v in known.items() if v and not v.is_thread_local and not (v.is_constant and v.is_defined)
            )
            declared = (name for name in names if items[name].startswith("declare"))
            missing = tuple(name for name in declared if name[1:] not in system_functions)
            found.append(UnitKernel(record, loop, thread, variables, missing, not variables and not missing))
            follows_pointers |= any(len(_INDIRECT.findall(text)) > text.count(_SERVICE) for text in items.values())
    # A function that is called through a pointer reads the thread indices of its own library.
    return [kernel._replace(stands_alone=False) for kernel in found] if follows_pointers else found


def _is_own_table(module: LlvmModule, name: str) -> bool:
    """A static that one of opweld's functions fills at its first call, or its guard. A variant can have a copy.

    Such a function must be `noinline`, so that the lanes call it one after another.
    """
    match = re.fullmatch(r"@_Z(?:GV)?(ZN2ow.*)", name)
    return bool(match and f"@_ZGV{match[1]}" in module.items)


def _without_kernels(module: LlvmModule) -> LlvmModule:
    """A kernel that launches another needs its record, and not its code."""
    return module.with_items(
        {name: f"{name} = external global i8" for name, text in module.items.items() if _SECTION in text}
    )


def device_code(module: LlvmModule, found: Iterable[UnitKernel]) -> LlvmModule:
    """All that `for_warps` and `for_fibers` need."""
    return _without_kernels(module).needed_by(
        [ATTACH, *(name for kernel in found for name in (kernel.loop, kernel.thread))]
    )


def for_fibers(module: LlvmModule) -> LlvmModule:
    return module.with_items({_SWITCH: f"{_SWITCH} = private constant i8 0"})


def for_warps(module: LlvmModule, kernel: UnitKernel, layout: BlockLayout) -> LlvmModule:
    """One function, `THREAD`, into which clang's optimiser will inline all that it can."""
    if kernel.missing:
        raise Declined(f"it calls {kernel.missing[0][1:]}, which another file defines")
    module = module.needed_by([kernel.thread])
    if any(name.startswith("@_ZGV") for name in kernel.variables):
        raise Declined("it has a static variable that is initialised as it runs")
    renamed = {name: f"@ow.{index}" for index in INDICES for name in (f"@{index}", f"@_ZL{len(index)}{index}")}
    items = {name: f"{name} = external hidden global i8" for name in (*kernel.variables, RUNTIME)}
    items |= {f"@ow.{index}": f"@ow.{index} = external hidden constant [3 x i32], align 4" for index in INDICES}
    items |= {
        name: _thread_local(name, text)
        for name, text in module.items.items()
        if name[0] == "@" and "thread_local" in text[: len(name) + 60]
    }
    items |= {name: f"{name} = private constant ptr {DYNAMIC_SHARED}" for name in _dynamic_references(module)}
    items |= {name: f"{name} = private constant ptr {member}" for name, member in _union_references(module).items()}
    items[DYNAMIC_SHARED] = f"{DYNAMIC_SHARED} = external hidden thread_local global [0 x i8], align 1024"
    items[_SWITCH] = f"{_SWITCH} = private constant i8 1"
    of_a_thread = _users(module, (name for name, text in module.items.items() if _belongs_to_a_thread(name, text)))
    for name, text in module.items.items():
        if text.startswith("define"):
            head, _, body = text.partition("\n")
            body = _ADDRESS.sub(lambda match: f"getelementptr i8, ptr {renamed.get(match[1], match[1])}, i64 0", body)
            items[name] = f"{_inlinable(module, head, body, name in of_a_thread)}\n{body}"
    items[THREAD] = _thread(module.items[kernel.thread], kernel.thread, layout)
    items["@llvm.assume"] = "declare void @llvm.assume(i1)"
    return module.with_items(items).needed_by([THREAD])


def require_inlined(module: LlvmModule, kernel: UnitKernel) -> None:
    """Declines a kernel if, after optimisation, a function other than `THREAD` needs a thread's state.

    Functions that were not inlined are called for one lane at a time, without that state.
    """
    for name, text in module.needed_by([THREAD]).items.items():
        if name.startswith("@_ZN2ow7emulate") and "thread_local" in text[: len(name) + 60]:
            raise Declined("it uses a part of the CPU's runtime that only fibers have")
        if name[0] == "@" and name != THREAD:
            special = (other for other in module.mentions(name) if other[0] == "@")
            if any(
                other in (*kernel.variables, RUNTIME) or _belongs_to_a_thread(other, module.items[other])
                for other in special
            ):
                raise Declined(
                    f"{name[1:]} is recursive or is reached through a pointer, and uses a thread's indices, shared "
                    "memory, a barrier or a __device__ variable"
                )


def _belongs_to_a_thread(name: str, text: str) -> bool:
    found = variable(text)
    return name.startswith((PRIMITIVE, "@ow.")) or bool(found and found.is_thread_local)


def _users(module: LlvmModule, names: Iterable[str]) -> set[str]:
    users: dict[str, list[str]] = {}
    for name in (name for name in module.items if name[0] == "@"):
        for other in module.mentions(name):
            users.setdefault(other, []).append(name)
    return reached(names, lambda name: users.get(name, ()))


def _thread_local(name: str, text: str) -> str:
    """Makes a shared variable external, so that the optimiser assumes no initial value. A GPU gives it none either."""
    if name.startswith(("@_ZGV", "@__tls_guard")):
        return f"{name} = private constant i8 1"
    found = variable(text)
    return f"{name} = external hidden thread_local global {found.type}, align {found.alignment}" if found else text


def _dynamic_references(module: LlvmModule) -> set[str]:
    """source/variables.py makes `extern __shared__ T name[]` a reference, which is bound when it is first reached."""
    found = set()
    for text in (text for text in module.items.values() if "14dynamic_shared" in text):
        bindings = _REFERENCE.findall(text)
        if len(bindings) != len(_DYNAMIC_CALL.findall(text)):
            raise Declined("the engine cannot find the name of its dynamic shared memory")
        for _, address in bindings:
            direct = re.search(rf"{re.escape(address)} = {_ADDRESS.pattern}", text)
            found.add(direct[1] if direct else address)
    return found


def _union_references(module: LlvmModule) -> dict[str, str]:
    """The members of an anonymous `__shared__` union are such references too. Gives their addresses as constants."""
    found = {}
    for text in (text for text in module.items.values() if "ow_union_" in text and text.startswith("define")):
        variables: dict[str, str] = {}
        members: dict[str, str] = {}
        for line in text.split("\n"):
            if match := re.match(rf"  (%{NAME}) = {_ADDRESS.pattern}", line):
                (members if "ow_union_" in match[2] else variables)[match[1]] = match[2]
            elif (match := _MEMBER.match(line)) and match[3] in members:
                members[match[1]] = f"getelementptr ({match[2]}, ptr {members[match[3]]}{match[4]})"
            elif (match := _STORE.match(line)) and (match[1] in members or "ow_union_" in match[1]):
                found[variables.get(match[2], match[2])] = members.get(match[1], match[1])
    return found


def _inlinable(module: LlvmModule, head: str, body: str, belongs_to_a_thread: bool) -> str:
    """The function's first line, marked for inlining.

    One that uses long double has no vector form, and stays a call.
    """
    head = re.sub(rf" comdat(?:\(\${NAME}\))?", "", _LINKAGE.sub("define internal ", head))
    if not (match := _ATTRIBUTES.search(head)):
        return head
    group = module.items[match[1]].partition("{")[2].removesuffix("}")
    is_wide = ("x86_fp80" in body or "fp128" in body) and " alwaysinline " not in group
    if belongs_to_a_thread and " noinline " in group:
        attributes = f"alwaysinline convergent {re.sub(' (?:noinline|optnone)', '', group)}"
    elif belongs_to_a_thread or not (is_wide or " noinline " in group):
        attributes = f"alwaysinline convergent {match[1]}"
    else:
        attributes = f"noinline {match[1]}"
    return f"{head[: match.start()]} {attributes}{match[2]} {{"


def _thread(definition: str, name: str, layout: BlockLayout) -> str:
    """Tells the optimiser the bounds of the indices, and that nothing writes the kernel's arguments."""
    head = definition.partition("\n")[0]
    known = " ".join(re.findall(r"align \d+|dereferenceable\(\d+\)", head.partition(f"{name}(")[2].partition("%")[0]))
    lines = []
    for index, axis in ((index, axis) for index in INDICES for axis in range(3)):
        (least, most), value = layout.bounds(index, axis), f"%{index}.{axis}"
        lines.append(f"{value} = load i32, ptr getelementptr (i32, ptr @ow.{index}, i64 {axis})")
        for test in ("eq",) if least == most else ("uge", "ule"):
            lines.append(f"{value}.{test} = icmp {test} i32 {value}, {most if test == 'ule' else least}")
            lines.append(f"call void @llvm.assume(i1 {value}.{test})")
    lines += [f"call void {name}(ptr %closure)", "ret void"]
    attributes = _ATTRIBUTES.search(head)
    body = "".join(f"  {line}\n" for line in lines)
    group = attributes[1] if attributes else ""
    return f"define void {THREAD}(ptr noalias readonly {known} %closure) {group} {{\nstart:\n{body}}}"
