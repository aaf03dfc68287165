"""nvcc: finding it, and the steps from CUDA source with host code to a shared library for GPUs.

The library holds NVIDIA's runtime itself, so it needs only the driver, whichever CUDA torch was built for.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from opweld.errors import ToolchainError
from opweld.toolchain import cache, host
from opweld.toolchain.request import INCLUDE, RELOCATABLE, Rejected, is_architecture

_REDIRECT = INCLUDE / "opweld" / "nvcc" / "redirect.cpp"
_INSTALL = "`pip install 'opweld[nvcc]'` brings NVIDIA's wheels; or set CUDA_HOME to a CUDA toolkit"


@dataclass(frozen=True)
class Nvcc:
    path: Path

    @property
    def program(self) -> host.Compiler:
        return host.Compiler((str(self.path),))

    @functools.cached_property
    def top(self) -> Path:
        """The toolkit's folder. nvcc is asked, as what is on the PATH may be a script."""
        try:
            plan = self.program.run(["--dryrun", "-x", "cu", "-E", os.devnull])
        except Rejected as error:
            plan = error.log
        if not (match := re.search(r"^#\$ TOP=(.*)", plan, re.MULTILINE)):
            raise ToolchainError(f"{self.path} does not work: {plan.strip()[-300:]}. {_INSTALL}")
        return Path(os.path.normpath(match[1]))

    @functools.cached_property
    def headers(self) -> list[Path]:
        """The toolkit's own, then those of NVIDIA's wheels: a CUDA torch brings cuRAND's and cuBLAS's."""
        folders = [self.top / "include", self.top / "include" / "cccl"]
        folders += [folder for wheels in _wheels() for folder in sorted(wheels.glob("*/include"))]
        return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]

    @functools.cached_property
    def libraries(self) -> list[Path]:
        return [folder for folder in (self.top / "lib64", self.top / "lib") if folder.is_dir()]


def find() -> Nvcc:
    """The nvcc of CUDA_HOME, of the PATH, of NVIDIA's wheels or of /usr/local/cuda. It is not run."""
    return _find(os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"), os.environ.get("PATH"))


@functools.cache
def _find(home: str | None, path: str | None) -> Nvcc:
    candidates = [home and Path(home, "bin", "nvcc"), shutil.which("nvcc", path=path)]
    candidates += [found for wheels in _wheels() for found in sorted(wheels.glob("*/bin/nvcc"), reverse=True)]
    for candidate in (*candidates, "/usr/local/cuda/bin/nvcc"):
        if candidate and os.access(candidate, os.X_OK):
            return Nvcc(Path(candidate).absolute())
    raise ToolchainError(f"host code that launches kernels needs nvcc for the GPU, and none was found. {_INSTALL}")


def is_relocatable(flags: Sequence[str]) -> bool:
    """Whether the flags let one file's device code use another's."""
    return any(flag in RELOCATABLE for flag in " ".join(flags).replace(" true", "=true").split())


def _wheels() -> list[Path]:
    spec = importlib.util.find_spec("nvidia")
    return [Path(folder) for folder in (spec and spec.submodule_search_locations) or ()]


@dataclass(frozen=True)
class Steps:
    """How a library's files are built, as `host.Steps` has it. Each step raises `Rejected` if a tool does."""

    nvcc: Nvcc
    compiler: host.Compiler
    architectures: tuple[str, ...]
    """`sm_90` for machine code, `compute_90` for PTX."""
    include_dirs: tuple[Path, ...] = ()
    flags: tuple[str, ...] = ()
    """The user's, for nvcc."""
    host_flags: tuple[str, ...] = ()
    """The user's, for the host compiler."""

    def __post_init__(self) -> None:
        for arch in self.architectures:
            if not is_architecture(arch):
                raise ValueError(f"a GPU architecture is like 'sm_90' or 'compute_90', got {arch!r}")

    def recipe(self) -> dict[str, object]:
        return {
            "compiler": [str(self.nvcc.path), *self.compiler.command],
            "architectures": self.architectures,
            "flags": [self.flags, self.host_flags],
            "environment": [os.environ.get(name) for name in ("CPATH", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")],
        }

    def compile(self, source: Path, output: Path, *, is_cuda: bool) -> list[Path]:
        """Makes an object file, and returns the files that it depends on. The source includes its own prelude."""
        tools = [self.nvcc.path, self.nvcc.top / "bin" / "nvcc", *self.compiler.files, Path(__file__)]
        if not is_cuda:
            folders = (*self.include_dirs, *self.nvcc.headers)
            plain = host.Steps(self.compiler, folders, self.host_flags, target=())
            return plain.compile(source, output, is_cuda=False) + tools
        # nvcc runs its tools through a shell, and quotes badly: so it is never shown a user's path.
        with tempfile.TemporaryDirectory(prefix="opweld-") as name:
            work = Path(name)
            shutil.copyfile(source, work / "unit.cu")
            words = [f"-I{folder}" for folder in (*self.include_dirs, INCLUDE)]
            words += [f"-idirafter{folder}" for folder in self.nvcc.headers]
            words += ["-fPIC", "-fvisibility=hidden", "-ffunction-sections", *self.host_flags]
            (work / "options").write_bytes(os.fsencode("\n".join(re.sub(r"(\W)", r"\\\1", w) for w in words)))
            arguments: list[str | Path] = ["-c", work / "unit.cu", "-o", work / "unit.o", "--keep", "--keep-dir", work]
            self._run([*arguments, "-Xcompiler", f"@{work}/options", *self._flags()], work)
            shutil.move(work / "unit.o", output)
            texts = (os.fsdecode(expanded.read_bytes()) for expanded in work.glob("unit*.cpp[14].ii"))
            return [*{path for text in texts for path in host.included(text)}, *tools]

    def link(self, objects: Sequence[Path], output: Path, flags: Sequence[str] = ()) -> None:
        """A function that nobody defines is an error here, not when the library is loaded."""
        wrapped = re.findall(r"^OW_WRAP\((\w+)", _REDIRECT.read_text(), re.MULTILINE)
        words = ["-shared", "-Wl,-z,defs", "-Wl,--gc-sections", "-Wl,--exclude-libs,ALL", "-Wl,-z,noexecstack"]
        words += [f"-Wl,--wrap={name}" for name in wrapped] + [f"-L{folder}" for folder in self.nvcc.libraries]
        libraries = ["-lcudadevrt"] * is_relocatable(self.flags) + ["-lcudart_static", "-ldl", "-lrt", "-lpthread"]
        with tempfile.TemporaryDirectory(prefix="opweld-") as name:
            parts = [*objects, self.redirection(), *self._device_link(objects, Path(name))]
            self.compiler.run([*words, *parts, *flags, *libraries, "-o", output], Path(name))

    def redirection(self) -> Path:
        """The object file that every library has. Asking for it early lets it build beside the others."""
        steps = host.Steps(self.compiler, flags=("-O1",), target=())

        def build(folder: Path) -> cache.Built:
            return cache.Built([_REDIRECT, *steps.compile(_REDIRECT, folder / "redirect.o", is_cuda=False)])

        recipe = steps.recipe() | {"source": str(_REDIRECT)}
        return cache.cached("the CUDA runtime's wrappers", recipe, build).folder / "redirect.o"

    def link_inputs(self) -> list[Path]:
        """What a link reads beside the objects that it is given."""
        return [_REDIRECT, INCLUDE / "opweld" / "emulate" / "runtime.h", self.nvcc.path, Path(__file__)]

    def _device_link(self, objects: Sequence[Path], work: Path) -> list[Path]:
        if not is_relocatable(self.flags):
            return []
        copies = [shutil.copyfile(path, work / f"{i}.o") for i, path in enumerate(objects)]
        folders = [f"-L{folder}" for folder in self.nvcc.libraries]
        arguments: list[str | Path] = ["-dlink", *copies, "-o", work / "linked.o", "-Xcompiler", "-fPIC", *folders]
        self._run([*arguments, *self._codes()], work)
        return [work / "linked.o"]

    def _codes(self) -> Iterator[str]:
        """One pass over the source gives both the machine code and the PTX of an architecture."""
        for number in dict.fromkeys(arch.split("_")[1] for arch in self.architectures):
            codes = ",".join(arch for arch in self.architectures if arch.endswith(f"_{number}"))
            yield f"-gencode=arch=compute_{number},code=[{codes}]"

    def _flags(self) -> list[str]:
        def unless_given(flag: str, pattern: str) -> list[str]:
            return [] if any(re.match(pattern, given) for given in self.flags) else [flag]

        flags = [*self._codes(), "-w", "--expt-relaxed-constexpr", "--extended-lambda"]
        flags += unless_given("-std=c++17", "--?std") + unless_given("-O2", r"-O\d|--optimize")
        return [*flags, *self.flags]

    def _run(self, arguments: Sequence[str | Path], work: Path) -> None:
        script = work / "c++"  # nvcc takes one word for the host compiler, and CXX may have several
        command = self.compiler.command
        if len(command) > 1:
            script.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
            script.chmod(0o700)
        given = any(re.match("-ccbin|--compiler-bindir", flag) for flag in self.flags)
        chosen: list[str | Path] = [] if given else ["-ccbin", script if len(command) > 1 else command[0]]
        self.nvcc.program.run([*chosen, *arguments], work)
