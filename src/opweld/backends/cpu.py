"""The CPU back end: the host compiler builds CUDA source or plain C++ as a shared library."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from opweld import _native
from opweld.source import launches
from opweld.toolchain import architectures, cache, engines, host
from opweld.toolchain.request import Rejected, Request


class CpuBackend(NamedTuple):
    checked: bool = False
    target: tuple[str, ...] = host.NATIVE
    """Compiler flags that choose the instruction set."""
    emulated: str = ""
    """The GPU architecture whose macros CUDA source sees, if any."""
    profiled: bool = False
    """Only with `checked`."""

    def build(self, request: Request) -> cache.CacheEntry:
        request = request._replace(on_cpu=True)
        given = request.flags
        flags = (*given.early_macros, *given.standard, *given.host)
        flags += architectures.macros(self.emulated) if request.is_cuda else ()
        folders = host.behind_stand_ins(request.search_path) if request.is_cuda else request.search_path
        steps = host.Steps(host.find(), folders, flags, self.checked, self.target, profiled=self.profiled)
        if request.is_cuda and not self.checked:
            steps = steps._replace(engines=engines.current())
        recipe = request.recipe() | steps.recipe() | {"unit": _unit(request)}
        label = f"{request.label} for the CPU{', profiled' if self.profiled else ', checked' if self.checked else ''}"
        return cache.cached(label, recipe, lambda folder: _build(request, steps, folder), request.source.locate)

    def load(self, request: Request, entry: cache.CacheEntry) -> _native.Kernel:
        return cache.use(entry, lambda held: self._load(request, held), lambda: self.build(request))

    def _load(self, request: Request, entry: cache.CacheEntry) -> _native.Kernel:
        engines.tell(request.label, entry.facts.get("engine"))
        path = entry.folder / entry.facts["library"]
        kept = path.read_bytes() if self.checked else b""  # a fault's lines are in the file, which may be evicted

        def locate(message: str) -> str:
            from opweld.toolchain import line_table

            if not kept or path.exists():
                return request.source.locate(line_table.name_lines(message, path))
            with tempfile.NamedTemporaryFile(prefix="opweld-", buffering=0) as copy:
                copy.write(kept)
                return request.source.locate(line_table.name_lines(message, Path(copy.name)))

        return _native.load_cpu(request.label, str(path), request.is_kernel, self.checked, locate)


def _unit(request: Request, implied: Sequence[str] = (), brackets: str = "") -> str:
    entry = f"{'kernel' if request.is_kernel else 'host'}_entry"
    unit = request.unit(host.CUDA_PRELUDE if request.is_cuda else host.HOST_PRELUDE, *implied)
    unit += request.before_glue(f"ow emulate Entry {entry} visibility used externally_visible")
    unit += f"OW_EXPORT const ::ow::emulate::Entry ow_entry = ::ow::emulate::{entry}<&{request.instance}{brackets}>;\n"
    return launches.naming_kernels([unit]) + unit if request.is_cuda and "cudaLaunch" in unit else unit


def _build(request: Request, steps: host.Steps, folder: Path) -> cache.Built:
    from opweld.backends import library
    from opweld.toolchain.idle_lint import IdleLint

    lint = IdleLint(request.source, request.entry)
    engine = None

    def compile_and_link(source: Path, compiled: Path, output: Path, steps: host.Steps = steps) -> list[Path]:
        nonlocal engine
        try:
            read, engine = steps.compile(source, compiled, is_cuda=request.is_cuda, entry=request.entry, lint=lint)
        except Rejected as error:
            raise Rejected(_explain_headers(error.log)) from None
        try:
            return read + steps.link([compiled], output)
        except Rejected:
            if engine or not request.is_cuda:
                raise
        read += compile_and_link(source, compiled, output, steps._replace(engines=engines.Engines()))
        engine = "on fibers, as the warp engine's code did not link"
        return read

    built = library.build(request, _unit, steps.compiler.name, compile_and_link, folder)
    facts = {**built.facts, "is_idle": bool(lint.warnings), "engine": engine}
    return built._replace(facts=facts, warnings=[*built.warnings, *lint.warnings])


def _explain_headers(log: str) -> str:
    """Adds advice to errors about a header or a name from CUDA's libraries that the CPU lacks."""
    advice = "under #ifdef __CUDA_ARCH__ (in host code, __NVCC__), with plain code in the #else"
    header = r"(?:cub|cuda|thrust|cutlass|cute)/[\w./]+|cudnn\w*\.h|nccl\.h"
    log = re.sub(
        rf"error: '?({header})(?:: No such file or directory|' file not found)",
        rf"error: <\1> cannot run on the CPU. Put this #include, and the code that needs it, {advice}",
        log,
    )
    unknown = "not a member|not name a|not (?:been )?declared|undeclared|unknown type|no (?:member|type|template) named"
    library = (
        r"(?:cub|thrust|cuda|nvcuda|wmma)(?:::|['’])|__nv_(?:fp[468]|cvt)|__pipeline_|__mbarrier_|memcpy_async"
        r"|(?i:cublas|curand|cusparse|cusolver|cufft|nvtx|nvml|nvrtc)"
    )
    return re.sub(
        rf"error: (?=.*(?:{unknown}))(?=[^;\n]*['‘](?:class |struct )?(?:{library}))([^;\n]*).*",
        rf"error: \1. The CPU has only a part of CUDA's libraries: check the name, or put this code {advice}",
        log,
    )
