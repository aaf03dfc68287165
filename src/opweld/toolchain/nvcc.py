"""nvcc: finding it, and the steps from CUDA source with host code to a shared library for GPUs.

The library holds NVIDIA's runtime itself, so it needs only the driver, whichever CUDA torch was built for.
"""

from __future__ import annotations

import functools
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from opweld.errors import ToolchainError
from opweld.toolchain import architectures, build_log, cache, host, machines, resources, toolkits
from opweld.toolchain import flags as reading
from opweld.toolchain.request import INCLUDE, Rejected, is_architecture

_REDIRECT = INCLUDE / "opweld" / "nvcc" / "redirect.cpp"
_LAMBDAS = "--extended-lambda"
_FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "INCLUDES", "CUDAFE_FLAGS", "PTXAS_FLAGS")


@dataclass(frozen=True)
class Nvcc:
    """Which of the candidates is used shows only by running them, and a warm start does without."""

    candidates: tuple[Path, ...]

    @property
    def path(self) -> Path:
        return toolkits.choose(self.candidates).nvcc

    @property
    def top(self) -> Path:
        """The toolkit's folder."""
        return toolkits.choose(self.candidates).top


def find() -> Nvcc:
    if not (candidates := toolkits.nvcc_candidates()):
        raise ToolchainError(
            f"host code that launches kernels needs nvcc for the GPU, and none was found. {toolkits.advice()}"
        )
    return Nvcc(candidates)


def is_relocatable(flags: Sequence[str]) -> bool:
    """Whether the flags let one file's device code use another's."""
    return any(option.is_relocatable for option in reading.options(flags))


@dataclass(frozen=True)
class NvccSteps:
    """How a library's files are built, as `host.Steps` has it. Each step raises `Rejected` if a tool does."""

    nvcc: Nvcc
    compiler: host.Compiler
    architectures: tuple[str, ...]
    """`sm_90` for machine code, `compute_90` for PTX."""
    include_dirs: tuple[Path, ...] = ()
    flags: tuple[str, ...] = ()
    """The user's, for nvcc. Their architectures are dropped: such a list is often older than any nvcc at hand."""
    host_flags: tuple[str, ...] = ()
    """The user's, for the host compiler."""
    standard: int = reading.OLDEST_STANDARD
    """The C++ to use if the compilers have it, and the flags name no other."""
    for_wheel: bool = False
    """If not, the code must suit this machine's driver, and the nearest architectures will do."""
    expects_lambdas: bool = True
    """If False, `--extended-lambda` is added only after nvcc asks for it. It costs a fifth of a small build, because
    it makes cuda_runtime.h include <functional>."""

    def __post_init__(self) -> None:
        for arch in self.architectures:
            if not is_architecture(arch):
                raise ValueError(f"a GPU architecture is like 'sm_90' or 'compute_90', got {arch!r}")

    @functools.cached_property
    def toolkit(self) -> toolkits.Toolkit:
        return toolkits.choose(self.nvcc.candidates, self.architectures, for_wheel=self.for_wheel)

    def recipe(self) -> dict[str, object]:
        return self._host_steps().recipe() | {
            "nvcc": [str(path) for path in self.nvcc.candidates],
            "architectures": self.architectures,
            "driver": None if self.for_wheel else machines.driver_version() // 1000,
            "nvcc's flags": [str(option) for option in self._options],
            "lambdas": self.expects_lambdas,
            "nvcc's paths": [str(path) for path in self._named()],
            "nvcc's environment": [os.environ.get(name) for name in _FLAG_VARIABLES],
        }

    def compile(self, source: Path, output: Path, *, is_cuda: bool, keeps_ptx: bool = False) -> list[Path]:
        """Makes an object file, with the assembler's report beside it, and returns the files that it depends on.

        The source includes its own prelude.
        """
        tools = [*self.toolkit.files, *self._named(), Path(__file__)]
        plain = self._host_steps()._replace(cuda_headers=self.toolkit.headers)
        if not is_cuda:
            return plain.compile(source, output, is_cuda=False).read + tools
        # nvcc runs its tools through a shell, and quotes badly: so it is never shown a user's path.
        with tempfile.TemporaryDirectory(prefix="opweld-") as name:
            work = Path(name)
            shutil.copyfile(source, work / "unit.cu")
            words = [f"-I{folder}" for folder in (*self.include_dirs, INCLUDE)]
            words += [f"-idirafter{folder}" for folder in (*self.toolkit.headers, INCLUDE / "without_cublas")]
            words += ["-fPIC", "-fvisibility=hidden", "-ffunction-sections", *self.host_flags]
            (work / "options").write_bytes(os.fsencode("\n".join(re.sub(r"(\W)", r"\\\1", w) for w in words)))
            build_log.command(words, f"# {work}/options holds: ")
            arguments: list[str | Path] = ["-c", work / "unit.cu", "-o", work / "unit.o", "--keep", "--keep-dir", work]
            arguments += [resources.VERBOSE, "-Xcompiler", f"@{work}/options", *self._flags()]
            output.with_name(resources.REPORT).write_bytes(os.fsencode(self._compile(arguments, source, work)))
            for ptx in sorted(work.glob("unit*.ptx"))[-1:] if keeps_ptx else ():
                shutil.move(ptx, output.with_name(resources.PTX))
            shutil.move(work / "unit.o", output)
            texts = (os.fsdecode(expanded.read_bytes()) for expanded in work.glob("unit*.cpp[14].ii"))
            read = list({path for text in texts for path in host.included(text)})
            # The host compiler did the preprocessing, so it knows where headers are looked for.
            folders = (*self.include_dirs, *filter(Path.is_dir, self._named()))
            plain = plain._replace(compiler=self._ccbin, include_dirs=folders, flags=(*self.host_flags, *self.flags))
            said = plain.preprocess(Path(os.devnull), work / "nothing.ii", self.host_flags)
            return plain.inputs(source, read, said) + tools

    def _compile(self, arguments: list[str | Path], source: Path, work: Path) -> str:
        """Source that asks for the instructions which only one GPU has, or that fails without, gets them."""
        targets = self._targets()
        if self.toolkit.version >= 12000 and re.search(rb"__CUDA_ARCH_(?:FEAT_|SPECIFIC)", source.read_bytes()):
            targets = [architectures.usual(name) for name in targets]
        try:
            return self._run([*_codes(targets), *arguments], work)
        except Rejected as error:
            if _LAMBDAS not in arguments and re.search("extended.lambda", error.log, re.IGNORECASE):
                return self._compile([*arguments, _LAMBDAS], source, work)
            lacking = architectures.lacking_instructions(error.log)
            full = [architectures.in_full(n) if architectures.number_of(n) in lacking else n for n in targets]
            if full == targets:
                raise
            return self._run([*_codes(full), *arguments], work)

    def link(self, objects: Sequence[Path], output: Path, flags: Sequence[str] = ()) -> list[Path]:
        """Returns the other files that the result depends on.

        A function that nobody defines is an error here, not when the library is loaded.
        """
        from opweld.toolchain import linking

        wrapped = re.findall(r"^OW_WRAP\((\w+)", _REDIRECT.read_text(), re.MULTILINE)
        words = ["-shared", "-Wl,-z,defs", "-Wl,--gc-sections", "-Wl,--exclude-libs,ALL", "-Wl,-z,noexecstack"]
        words += [f"-Wl,--wrap={name}" for name in wrapped] + [f"-L{folder}" for folder in self.toolkit.libraries]
        libraries = ["-lcudadevrt"] if is_relocatable(self.flags) else []
        libraries += ["-lcudart_static", "-ldl", "-lrt", "-lpthread"]

        def with_wrappers(wrappers: cache.CacheEntry) -> list[Path]:
            with tempfile.TemporaryDirectory(prefix="opweld-") as name:
                redirect = shutil.copyfile(wrappers.folder / "redirect.o", Path(name, "redirect.o"))
                parts = [*objects, redirect, *self._device_link(objects, Path(name))]
                return linking.link(self.compiler, [*words, *parts], flags, libraries, output)

        ours = [_REDIRECT, INCLUDE / "opweld" / "emulate" / "runtime.h", Path(__file__)]
        return [*cache.use(self.redirection(), with_wrappers, self.redirection), *self.toolkit.files, *ours]

    def redirection(self) -> cache.CacheEntry:
        """The object file that every library has. Asking for it early lets it build beside the others."""
        steps = host.Steps(self.compiler, flags=("-O1",), target=())

        def build(folder: Path) -> cache.Built:
            return cache.Built([_REDIRECT, *steps.compile(_REDIRECT, folder / "redirect.o", is_cuda=False).read])

        recipe = steps.recipe() | {"source": str(_REDIRECT)}
        return cache.cached("the CUDA runtime's wrappers", recipe, build)

    @functools.cached_property
    def _options(self) -> list[reading.Option]:
        return list(reading.options(self.flags))

    @property
    def _ccbin(self) -> host.Compiler:
        return self.toolkit.host_compiler(self.compiler) or self.compiler

    def _host_steps(self) -> host.Steps:
        return host.Steps(self.compiler, self.include_dirs, self.host_flags, target=(), standard=self.standard)

    def _named(self) -> list[Path]:
        inherited = (word for name in _FLAG_VARIABLES for word in os.environ.get(name, "").split())
        return reading.named_paths([*map(str, self._options), *inherited])

    def _device_link(self, objects: Sequence[Path], work: Path) -> list[Path]:
        if not is_relocatable(self.flags):
            return []
        copies = [shutil.copyfile(path, work / f"{i}.o") for i, path in enumerate(objects)]
        folders = [f"-L{folder}" for folder in self.toolkit.libraries]
        arguments: list[str | Path] = ["-dlink", *copies, "-o", work / "linked.o", "-Xcompiler", "-fPIC", *folders]
        self._run([*arguments, *_codes(self._targets())], work)
        return [work / "linked.o"]

    def _targets(self) -> list[str]:
        return [architectures.as_asked(name, self._options) for name in self.toolkit.targets(self.architectures)]

    def _flags(self) -> list[str]:
        standard = self.standard if self.toolkit.version >= 12000 and self._ccbin.has_cxx20 else reading.OLDEST_STANDARD
        given = [option for option in self._options if not option.is_architecture]
        usual = [reading.Option("std", f"c++{standard}"), reading.Option("O", "2")]
        usual = [option for option in usual if all(option.name != other.name for other in given)]
        lambdas = [_LAMBDAS] if self.expects_lambdas else []
        return ["-w", "--expt-relaxed-constexpr", *lambdas, *map(str, usual + given)]

    def _run(self, arguments: Sequence[str | Path], work: Path) -> str:
        script = work / "c++"  # nvcc takes one word for the host compiler, and CXX may have several
        command = self._ccbin.command
        if len(command) > 1:
            script.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
            script.chmod(0o700)
        given = any(option.name == "ccbin" for option in self._options)
        chosen: list[str | Path] = [] if given else ["-ccbin", script if len(command) > 1 else command[0]]
        return self.toolkit.program.run([*chosen, *arguments], work)


def _codes(targets: Sequence[str]) -> Iterator[str]:
    """One pass over the source gives both the machine code and the PTX of an architecture."""
    for number in dict.fromkeys(arch.split("_")[1] for arch in targets):
        codes = ",".join(arch for arch in targets if arch.endswith(f"_{number}"))
        yield f"-gencode=arch=compute_{number},code=[{codes}]"
