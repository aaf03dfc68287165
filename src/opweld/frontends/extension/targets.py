"""The targets that an extension is built for, with the compiler and linker flags for each."""

from __future__ import annotations

import platform
import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from opweld.frontends.extension import standards, symbols
from opweld.frontends.extension.sources import Extension, is_cuda
from opweld.toolchain import architectures, elf, engines, host, nvcc
from opweld.toolchain import flags as reading
from opweld.toolchain.request import INCLUDE

LIGHT = INCLUDE / "extension" / "light"
REMOVED = INCLUDE / "extension" / "removed"

_DEFAULT_TEMPLATE_DEPTH = 900
_CUDA_LIBRARY = r"-l(cu(da|blas|rand|sparse|solver|fft|dnn)|nv).*"
_TORCH_LIBRARY = r"-l(torch|c10|cudart|python).*"
# torch defines these, so sources count on them.
_NO_HALF = ("HALF_OPERATORS", "HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS", "HALF2_OPERATORS")
# torch builds host code for plain x86-64, which cannot fuse a multiplication with an addition.
_AS_TORCH_ROUNDS = ["-ffp-contract=off"] if platform.machine() == "x86_64" else []


@dataclass(frozen=True)
class Cpu:
    """CUDA source runs on the CPU. Needs only a C++ compiler."""

    instructions: tuple[str, ...] = host.NATIVE
    """Compiler flags that choose the instruction set."""
    checked: bool = False
    may_use_warps: bool = True
    stays_here: bool = False
    """Passed on to `host.Steps`."""
    emulated: str = ""
    """The GPU architecture to emulate, if any."""
    profiled: bool = False
    """Only with `checked`."""

    def __str__(self) -> str:
        return "the CPU" + (", profiled" if self.profiled else ", checked" if self.checked else "")

    def prelude(self, extension: Extension, source: Path) -> list[str]:
        if not is_cuda(source):
            return [f"#include <{host.HOST_PRELUDE}>\n"]
        return [f"#include <{host.CUDA_PRELUDE}>\n", *_cuda_flags(extension).lines]

    def steps(self, extension: Extension, source: Path) -> host.Steps:
        flags = ["-DOW_ON_CPU", *_shared_flags(extension, source)]
        flags += architectures.macros(self.emulated, is_cuda(source))
        if is_cuda(source):
            flags += ["-DOW_SHARED_THREAD_STATE"] if sum(map(is_cuda, extension.sources)) > 1 else []
            given = _cuda_flags(extension)
            flags += [*given.early_macros, *(f"-I{folder}" for folder in given.folders), *given.standard]
            flags += _template_depth(given)
        else:
            flags += (["-O2"] if not self.checked else []) + _AS_TORCH_ROUNDS
            flags += current(extension.cflags, *([r"-O.*|-g.*|-fopenmp"] if self.checked else []))
        folders = (*extension.include_dirs, LIGHT, REMOVED)
        folders = host.behind_stand_ins(folders) if extension.has_cuda else folders
        steps = host.Steps(host.find(), folders, tuple(flags), self.checked, self.instructions, standards.usual())
        steps = steps._replace(profiled=self.profiled)
        has_choice = is_cuda(source) and self.may_use_warps and not self.checked
        return steps._replace(engines=engines.current(), stays_here=self.stays_here) if has_choice else steps

    def link_recipe(self, extension: Extension) -> dict[str, object]:
        return self._linker(extension).recipe() | {"relocatable": nvcc.is_relocatable(extension.cuda_cflags)}

    def link(self, extension: Extension, objects: Mapping[Path, Path], output: Path) -> list[Path]:
        """`objects` maps each source to its object file, CUDA sources last. Returns the other files that were read."""
        keeps_apart = not nvcc.is_relocatable(extension.cuda_cflags)
        linked, taken = [], set[bytes]()
        with tempfile.TemporaryDirectory(dir=output.parent) as folder:
            for i, (source, built) in enumerate(objects.items()):
                image = built.read_bytes()
                if keeps_apart and is_cuda(source):
                    image = symbols.kept_apart(image, taken, b".%d" % i)
                taken |= symbols.defined(image)
                linked.append(Path(folder, f"{i}-{source.name}.o"))
                linked[-1].write_bytes(image)
            return [*self._linker(extension).link(linked, output), Path(symbols.__file__), Path(elf.__file__)]

    def prepare(self) -> None:
        """Builds the support code that `link` needs. The CPU has none."""

    def _linker(self, extension: Extension) -> host.Steps:
        return host.Steps(
            host.find(), flags=_link_flags(extension, _CUDA_LIBRARY), checked=self.checked, profiled=self.profiled
        )


@dataclass(frozen=True)
class Gpu:
    """Needs nvcc, and no GPU."""

    architectures: tuple[str, ...]
    """`sm_90` for machine code, `compute_90` for PTX."""
    for_wheel: bool = False

    def __str__(self) -> str:
        return ", ".join(self.architectures)

    def prelude(self, extension: Extension, source: Path) -> list[str]:
        return ["#include <opweld/kernel.h>\n"]

    def steps(self, extension: Extension, source: Path) -> nvcc.NvccSteps:
        host_flags = _shared_flags(extension, source)
        if not is_cuda(source):
            host_flags += ["-O2", *current(extension.cflags)]
        return self._steps(extension, host_flags)

    def link_recipe(self, extension: Extension) -> dict[str, object]:
        return self._steps(extension, _link_flags(extension)).recipe()

    def link(self, extension: Extension, objects: Mapping[Path, Path], output: Path) -> list[Path]:
        steps = self._steps(extension, ())
        # torch has loaded these, so its extensions call them without linking them.
        code = b"".join(path.read_bytes() for path in objects.values())
        used = dict.fromkeys(
            name.decode() for name in re.findall(rb"\0(cu(?:blasLt|blas|fft|rand|solver|sparse))[A-Z]", code)
        )
        found = (
            sorted(file for top in steps.toolkit.libraries for file in top.glob(f"lib{name}.so*")) for name in used
        )
        libraries = ["-Wl,--as-needed", *(str(files[0]) for files in found if files)]
        return steps.link(list(objects.values()), output, [*_link_flags(extension), *libraries])

    def prepare(self) -> None:
        nvcc.NvccSteps(nvcc.find(), host.find(), self.architectures).redirection()

    def _steps(self, extension: Extension, host_flags: Iterable[str]) -> nvcc.NvccSteps:
        flags = (*(f"-D__CUDA_NO_{name}__" for name in _NO_HALF), *current_for_nvcc(extension.cuda_cflags))
        folders = (*extension.include_dirs, LIGHT, REMOVED)
        return nvcc.NvccSteps(
            nvcc.find(),
            host.find(),
            self.architectures,
            folders,
            flags,
            tuple(host_flags),
            standards.usual(),
            self.for_wheel,
            expects_lambdas=any("__CUDACC_EXTENDED_LAMBDA__" in source.text for source in extension.texts.values()),
        )


Target = Cpu | Gpu


def current(flags: Iterable[str], *unwanted: str, oldest: int = reading.OLDEST_STANDARD) -> list[str]:
    """Drops -Werror, C++ standards older than `oldest`, and flags that match one of the `unwanted` patterns."""

    def is_obsolete(flag: str) -> bool:
        standard = re.fullmatch(r"--?std=(\w+\+\+\w+)", flag)
        return standard is not None and reading.year_of(standard[1]) < oldest

    pattern = "|".join(["-Werror.*", *unwanted])
    return [flag for flag in flags if not (is_obsolete(flag) or re.fullmatch(pattern, flag))]


def current_for_nvcc(flags: Sequence[str], oldest: int = reading.OLDEST_STANDARD) -> list[str]:
    """As `current`, with each flag and its value as one word."""
    return current(map(str, reading.options(flags)), oldest=oldest)


def _cuda_flags(extension: Extension) -> reading.Flags:
    return reading.for_cuda(current_for_nvcc(extension.cuda_cflags), as_nvcc=True)


def _template_depth(given: reading.Flags) -> list[str]:
    """nvcc's --ftemplate-depth for the CPU's compiler. It is added to g++'s default, as opweld's headers nest too."""
    depths = [option.value or "" for option in given.device if option.name == "ftemplate-depth"]
    return [f"-ftemplate-depth={_DEFAULT_TEMPLATE_DEPTH + int(depth)}" for depth in depths[-1:] if depth.isdecimal()]


def _shared_flags(extension: Extension, source: Path) -> list[str]:
    name = extension.name.rpartition(".")[2]
    flags = [f"-iquote{source.parent}", f"-DTORCH_EXTENSION_NAME={name}", "-DTORCH_API_INCLUDE_EXTENSION_H"]
    flags += [f"-DOW_OWN_{name}" for name in extension.own_thc_names]
    return flags + (["-DOW_STARTS_THREADS"] if extension.starts_threads else [])


def _link_flags(extension: Extension, *unwanted: str) -> tuple[str, ...]:
    openmp = ["-fopenmp"] if "-fopenmp" in " ".join([*extension.cflags, *extension.cuda_cflags]) else []
    return (*current(extension.ldflags, _TORCH_LIBRARY, *unwanted), *openmp)
