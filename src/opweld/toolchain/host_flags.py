"""The flags that opweld gives the host compiler, for plain, checked and profiled builds."""

from __future__ import annotations

from opweld.toolchain.request import INCLUDE

STEP_HOOK = INCLUDE / "opweld" / "emulate" / "step_hook.cpp"
_ALWAYS = (
    "-std=c++17",
    "-fPIC",
    "-fvisibility=hidden",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-w",
    "-pipe",
)
# CUDA source puns types freely, and a large frame must not step over a fiber's guard page.
_FOR_CUDA = ("-fno-strict-aliasing", "-ffp-contract=fast", "-fstack-clash-protection")
# Checked mode has the compiler instrument every access, and links no sanitiser: emulate/checked.h has the hooks.
_CHECKED = ("-DOW_CHECKED", "-Og", "-g1", "-gdwarf-4", "-gz=none", "-fsanitize=thread", "-U_FORTIFY_SOURCE")
_CHECKED_GCC = (
    "-gstatement-frontiers",
    "-fno-reorder-blocks",  # a fault in inlined code is reported at the user's line that precedes it
    "--param=tsan-distinguish-volatile=1",
    "--param=tsan-instrument-func-entry-exit=0",
)
_CHECKED_CLANG = (
    "-fdebug-compilation-dir=/",
    "-mllvm",
    "-tsan-distinguish-volatile",
    "-mllvm",
    "-tsan-instrument-read-before-write",
    "-mllvm",
    "-tsan-instrument-func-entry-exit=0",
)
_WRAPPED = ("memcpy", "memmove", "memset", "printf", "malloc", "calloc", "free")
_NEW_AND_DELETE = ("_Znwm", "_Znam", "_ZdlPv", "_ZdaPv", "_ZdlPvm", "_ZdaPvm")


def for_compiling(*, is_cuda: bool, checked: bool, is_clang: bool, profiled: bool = False) -> list[str]:
    """A profiled build is a checked one that reports basic blocks, and has no checks of its own."""
    flags = [*_ALWAYS, "-ffunction-sections", *(_CHECKED if checked else ["-O3"])]
    if is_cuda:
        flags += _FOR_CUDA
        # nvcc lets a function end without its `return`; g++ would run on into other code.
        flags += ["-fno-strict-return" if is_clang else "-fsanitize=return"]
    if checked:
        flags += _CHECKED_CLANG if is_clang else _CHECKED_GCC
        flags += [f"-fno-builtin-{name}" for name in _WRAPPED]
        flags += ["-fsanitize=alignment"] if is_cuda and not profiled else []
        flags += ["-DOW_PROFILED"] if profiled else []
        if is_cuda and profiled:
            flags += [f"-fsanitize-coverage={'bb,no-prune,' if is_clang else ''}trace-pc"]
        elif is_cuda and not is_clang:  # clang also objects to mere pointer arithmetic
            flags += ["-fsanitize=bounds", "-DOW_CHECK_INDICES"]
    if not is_clang:
        flags += ["-fno-gnu-unique"]  # or two libraries would share a template's statics
    return flags


def for_linking(*, checked: bool, profiled: bool = False) -> list[str]:
    flags = ["-shared", "-Wl,-z,defs", "-Wl,--gc-sections", "-Wl,-z,noexecstack"]
    # The relocations show where each basic block starts.
    flags += ["-Wl,--emit-relocs", "-O2", "-fPIC", str(STEP_HOOK)] if profiled else []
    return flags + [f"-Wl,--wrap={name}" for name in (*_WRAPPED, *_NEW_AND_DELETE) if checked]
