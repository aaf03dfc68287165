"""The CPU back end: the host compiler builds CUDA source or plain C++ as a shared library."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from opweld import _native
from opweld.source import launches
from opweld.toolchain import cache, host
from opweld.toolchain.request import Rejected, Request


class CpuBackend(NamedTuple):
    checked: bool = False
    target: tuple[str, ...] = host.NATIVE
    """Compiler flags that choose the instruction set."""

    def build(self, request: Request) -> cache.Entry:
        request = _with_cuda_flags(request) if request.is_cuda and request.options.flags else request
        flags = request.options.cpu_flags
        steps = host.Steps(host.find(), request.search_path, flags, self.checked, self.target)
        recipe = request.recipe() | steps.recipe() | {"unit": _unit(request)}
        label = f"{request.label} for the CPU{', checked' * self.checked}"
        return cache.cached(label, recipe, lambda folder: _build(request, steps, folder))

    def load(self, request: Request, entry: cache.Entry) -> _native.Kernel:
        path = entry.folder / entry.facts["library"]

        def locate(message: str) -> str:
            from opweld.toolchain import line_table

            return request.source.locate(line_table.name_lines(message, path))

        return _native.load_cpu(request.label, str(path), request.is_kernel, self.checked, locate)


def _with_cuda_flags(request: Request) -> Request:
    """Takes over those of the flags for CUDA's compiler that change what the source means."""
    options = request.options
    defines, flags = list(options.defines), []
    for flag in re.sub(r"(^|\0)(-[DUI])\0", r"\1\2", "\0".join(options.flags)).split("\0"):
        # A define comes after the prelude, whose own names -DT or -DN would replace.
        if define := re.fullmatch(r"-D(?!_|NDEBUG\b)([^=]+)(?:=(.*))?", flag):
            defines.append((define[1], "1" if define[2] is None else define[2]))
        elif re.match(r"-[DUI].|--?std=", flag):
            flags.append(flag.replace("--std", "-std"))
    return request._replace(options=options._replace(defines=tuple(defines), cpu_flags=(*flags, *options.cpu_flags)))


def _unit(request: Request) -> str:
    entry = f"ow::emulate::{'kernel' if request.is_kernel else 'host'}_entry<&{request.instance}>"
    glue = f'#line 1 "<opweld>"\nOW_EXPORT const ow::emulate::Entry ow_entry = {entry};\n'
    unit = request.unit(host.CUDA_PRELUDE if request.is_cuda else host.HOST_PRELUDE) + glue
    return launches.keep_kernel_types(unit, launches.kernel_names(unit)) if "cudaLaunch" in unit else unit


def _build(request: Request, steps: host.Steps, folder: Path) -> cache.Built:
    from opweld.backends import library

    def compile_and_link(source: Path, compiled: Path, output: Path) -> list[Path]:
        try:
            read = steps.compile(source, compiled, is_cuda=request.is_cuda, alone=True)
        except Rejected as error:
            raise Rejected(_explain_headers(error.log)) from None
        steps.link([compiled], output)
        return read

    return library.build(request, _unit(request), steps.compiler.name, compile_and_link, folder)


def _explain_headers(log: str) -> str:
    missing = r"error: '?((?:cub|cuda|thrust|cutlass|cute)/[\w./]+)(?:: No such file or directory|' file not found)"
    advice = "Put this #include, and the code that needs it, under #ifdef __CUDA_ARCH__, with plain code in the #else"
    return re.sub(missing, rf"error: <\1> cannot run on the CPU. {advice}", log)
