"""What an extension is built for, and the author's flags as that target's compilers take them."""

from __future__ import annotations

import dataclasses
import platform
import re
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from opweld.frontends.extension import symbols
from opweld.frontends.extension.sources import Extension, is_cuda
from opweld.toolchain import host, nvcc
from opweld.toolchain.request import INCLUDE

LIGHT = INCLUDE / "extension" / "light"
REMOVED = INCLUDE / "extension" / "removed"

# The light headers need C++17, and warnings are the author's business.
_OBSOLETE = r"--?std=(c|gnu)\+\+(98|03|0x|11|1y|14)|-Werror.*"
_TORCH_LIBRARY = r"-l(torch|c10|cudart|python).*"
_ARCHITECTURE = r"--?(gencode|generate-code|arch|gpu-architecture|code|gpu-code)(=|$)"
# torch defines these, so sources count on them.
_NO_HALF = ("HALF_OPERATORS", "HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS", "HALF2_OPERATORS")
# torch builds host code for plain x86-64, which cannot fuse a multiplication with an addition.
_AS_TORCH_ROUNDS = ["-ffp-contract=off"] * (platform.machine() == "x86_64")


@dataclass(frozen=True)
class Cpu:
    """CUDA source runs on the CPU. Needs only a C++ compiler."""

    instructions: tuple[str, ...] = host.NATIVE
    """Compiler flags that choose the instruction set."""
    checked: bool = False

    def __str__(self) -> str:
        return "the CPU" + ", checked" * self.checked

    def prelude(self, source: Path) -> str:
        return host.CUDA_PRELUDE if is_cuda(source) else host.HOST_PRELUDE

    def steps(self, extension: Extension, source: Path) -> host.Steps:
        flags = ["-DOW_ON_CPU", *_shared_flags(extension, source)]
        if is_cuda(source):
            flags += ["-DOW_SHARED_THREAD_STATE"] * (sum(map(is_cuda, extension.sources)) > 1)
            meaningful = [flag for flag in extension.cuda_cflags if re.match("-[DUI].|--?std=", flag)]
            flags += [flag.replace("--std", "-std") for flag in current(meaningful)]
        else:
            flags += ["-O2"] * (not self.checked) + _AS_TORCH_ROUNDS
            flags += current(extension.cflags, *[r"-O.*|-g.*|-fopenmp"] * self.checked)
        folders = (*extension.include_dirs, LIGHT, REMOVED)
        return host.Steps(host.find(), folders, tuple(flags), self.checked, self.instructions)

    def link(self, extension: Extension, objects: Mapping[Path, Path], output: Path) -> list[Path]:
        """`objects` are by source, the CUDA ones last. Returns the other files that it read."""
        flags = _link_flags(extension, r"-l(cu(da|blas|rand|sparse|solver|fft|dnn)|nv).*")
        steps = host.Steps(host.find(), flags=flags, checked=self.checked)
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
            steps.link(linked, output)
        return [*_named_files(flags), Path(symbols.__file__)]

    def prepare(self) -> None:
        """Builds what `link` will need, whatever the extension."""


@dataclass(frozen=True)
class Gpu:
    """Needs nvcc, and no GPU."""

    architectures: tuple[str, ...]
    """`sm_90` for machine code, `compute_90` for PTX."""

    def __str__(self) -> str:
        return ", ".join(self.architectures)

    def prelude(self, source: Path) -> str:
        return "opweld/kernel.h"

    def steps(self, extension: Extension, source: Path) -> nvcc.Steps:
        # The author's list of architectures is often older than any nvcc at hand. Only `sm_90a` and its like
        # say something of the source.
        asked = " ".join(extension.cuda_cflags)
        architectures = tuple(a + "a" * bool(re.search(rf"_{a.split('_')[-1]}a\b", asked)) for a in self.architectures)
        flags = [f"-D__CUDA_NO_{name}__" for name in _NO_HALF] + current(_without_architectures(extension.cuda_cflags))
        host_flags = _shared_flags(extension, source)
        if not is_cuda(source):
            host_flags += ["-O2", *current(extension.cflags)]
        folders = (*extension.include_dirs, LIGHT, REMOVED)
        return nvcc.Steps(nvcc.find(), host.find(), architectures, folders, tuple(flags), tuple(host_flags))

    def link(self, extension: Extension, objects: Mapping[Path, Path], output: Path) -> list[Path]:
        steps = dataclasses.replace(self.steps(extension, extension.sources[0]), host_flags=())
        flags = _link_flags(extension)
        steps.link(list(objects.values()), output, flags)
        return steps.link_inputs() + _named_files(flags)

    def prepare(self) -> None:
        nvcc.Steps(nvcc.find(), host.find(), self.architectures).redirection()


Target = Cpu | Gpu


def current(flags: Iterable[str], *unwanted: str) -> list[str]:
    """Without those that ask for a C++ older than 17, nor those that match a pattern."""
    return [flag for flag in flags if not re.fullmatch("|".join([_OBSOLETE, *unwanted]), flag)]


def _without_architectures(flags: Iterable[str]) -> list[str]:
    kept, words = [], iter(flags)
    for flag in words:
        if not (match := re.match(_ARCHITECTURE, flag)):
            kept.append(flag)
        elif not match[2]:
            next(words, None)
    return kept


def _shared_flags(extension: Extension, source: Path) -> list[str]:
    name = extension.name.rpartition(".")[2]
    flags = [f"-iquote{source.parent}", f"-DTORCH_EXTENSION_NAME={name}", "-DTORCH_API_INCLUDE_EXTENSION_H"]
    return flags + ["-DOW_STARTS_THREADS"] * extension.starts_threads


def _link_flags(extension: Extension, *unwanted: str) -> tuple[str, ...]:
    openmp = ["-fopenmp"] * ("-fopenmp" in " ".join([*extension.cflags, *extension.cuda_cflags]))
    return (*current(extension.ldflags, _TORCH_LIBRARY, *unwanted), *openmp)


def _named_files(flags: Iterable[str]) -> list[Path]:
    return [Path(flag) for flag in flags if not flag.startswith("-")]
