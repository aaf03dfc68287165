"""Turns a compiler's output into an error that leads with the user's own file and line."""

from __future__ import annotations

import re

from opweld.errors import CompileError, Error, ToolchainError
from opweld.source.scan import scan
from opweld.source.text import Source
from opweld.toolchain import cache, template_values
from opweld.toolchain.request import INCLUDE, Request

_PLACE = r"(?P<file>[^\n]*?)(?::(?P<line>\d+)(?::\d+)?|\((?P<nvidia_line>\d+)\))"
_ERROR = _PLACE + r": (?:fatal |catastrophic )?error(?: #[\w-]+)?: (?P<message>.*)"
_SHOWN_LINES = 30
_TORCH_HEADER = r"((?:torch|ATen|c10|pybind11|THC)/[\w./]+)"
_INT64 = "(?:int64_t|long int|long)"
_ASSEMBLER_ERROR = r"^(?!\{standard input\})(.*:\d+): Error: "
_EXPLANATIONS = {
    r"call to .ow_refused\w+. declared with attribute error: (.*)": r"\1",
    rf"""(?:'?{_TORCH_HEADER}(?:: No such file or directory|' file not found)|.*source file "{_TORCH_HEADER}".*)""": (
        r"<\1\2> is not available to ow.op and ow.Module, whose kernels take pointers and ow::Tensor: remove the "
        "#include. To build a torch extension as it is, use ow.load_extension"
    ),
    rf"""no (?:matching|instance of).* ['"](atomic[A-Z]\w+)(?:.*\s+argument types are: )?\({_INT64} ?\*.*""": (
        r"CUDA has no \1 for int64_t. Cast the pointer to unsigned long long*, which also adds negative numbers "
        "rightly, or for atomicMin and atomicMax to long long*"
    ),
    r'namespace "std" has no member "(\w+)"': (
        r"std::\1 is not in the small standard library that NVRTC has. For a kernel, see libcu++ (<cuda/std/...>); "
        "put host code under #ifndef __CUDACC_RTC__"
    ),
    'identifier "cudaDeviceSynchronize" is undefined': (
        "a kernel cannot call cudaDeviceSynchronize() since CUDA 12. Move what follows it into another kernel, "
        "and make that a tail launch: next<<<grid, block, 0, cudaStreamTailLaunch>>>(...)"
    ),
}


def request_error(request: Request, compiler: str, log: str) -> Error:
    """The error for a failed build of an op or a module. It explains common mistakes whose messages are obscure."""
    if (index := template_values.refused_index(log)) is not None:
        return _template_value_error(request, index)
    for pattern, words in _EXPLANATIONS.items():
        log = re.sub(f"error: {pattern}", f"error: {words}", log)
    return compile_error(request.label, compiler, request.source, log)


def _template_value_error(request: Request, index: int) -> CompileError:
    heads = [f for f in scan(request.source.text) if f.answers_to(request.entry) and index < len(f.template)]
    name = heads[0].template[index].name if heads else ""
    return CompileError(
        f"{request.source.place(heads[0].line if heads else 1)}: error: the template parameter "
        f"{repr(name) if name else index + 1} of {request.entry} cannot hold {request.template[index]}. "
        "Give it a type that can, such as int64_t"
    )


def compile_error(label: str, compiler: str, source: Source, log: str) -> Error:
    """The error for a failed build of `source`, with the whole `log` stored in the cache."""
    if re.search("No space left on device|Disk quota exceeded", log):
        return ToolchainError(
            f"{compiler} ran out of disk space while building {label}. Free some (`opweld cache clear`), "
            "or set OPWELD_CACHE_DIR and TMPDIR to folders on another disk"
        )
    located = source.locate(log).strip()
    lines = located.splitlines()
    parts = [_headline(source, log) or f"{source.place(1)}: {label} did not build"]
    parts += ["", f"{compiler}, building {label}:", *lines[:_SHOWN_LINES]]
    if len(lines) > _SHOWN_LINES:
        parts.append(f"... {len(lines) - _SHOWN_LINES} more lines")
    if path := cache.keep_log(located):
        parts.append(f"The full log is in {path}")
    return CompileError("\n".join(parts))


def _headline(source: Source, log: str) -> str | None:
    log = re.sub(_ASSEMBLER_ERROR, r"\1: error: ", log, flags=re.MULTILINE)
    first = re.search(f"^{_ERROR}", log, re.MULTILINE)
    if first is None:
        return None
    file, line = first["file"], int(first["line"] or first["nvidia_line"])
    if file.startswith((str(INCLUDE), "/usr/", "<opweld", "__nv_")) or "/nvidia/" in file:
        # The fault showed inside a library's header: lead with the line of the user's that got there.
        mention = re.escape(source.name) + r"(?::(\d+)|\((\d+)\))|at line (\d+) of \"?" + re.escape(source.name)
        before = list(re.finditer(mention, log[: first.start()]))
        if match := before[-1] if before else re.search(mention, log):
            file, line = source.name, int(match[1] or match[2] or match[3])
    if file != source.name:
        return f"{file}:{line}: error: {first['message']}"
    quoted = "".join(source.text.split("\n")[line - 1 : line]).strip()
    return f"{source.place(line)}: error: {first['message']}\n    {quoted[:200]}"
