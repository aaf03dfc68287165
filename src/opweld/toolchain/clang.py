"""The clang that compiles kernels as warps: its steps from source to LLVM's text, and on to machine code."""

from __future__ import annotations

import platform
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from opweld.toolchain import host
from opweld.toolchain.request import INCLUDE

# Turns off the optimisations that make one thread's code harder to vectorise across a warp: vector code, duplicated
# blocks, calls of memcpy, and merging two branches' stores into one whose address follows no pattern.
_FOR_A_THREAD = (
    "-disable-vector-combine",
    "-disable-loop-idiom-all",
    "-indvars-widen-indvars=false",
    "-replexitval=never",
    "-jump-threading-threshold=0",
    "-simplifycfg-max-small-block-size=0",
    "-sink-common-insts=false",
    "-unroll-runtime=false",
    "-unroll-allow-partial=false",
    "-unroll-allow-peeling=false",
    "-unroll-allow-remainder=false",
    "-pragma-unroll-threshold=400",
)
_NO_VECTORS = ("-fno-vectorize", "-fno-slp-vectorize")
_UNOPTIMISED = ("-O2", "-g0", "-fno-finite-loops", "-Xclang", "-disable-llvm-passes")


class Clang(NamedTuple):
    """Each step raises `Rejected` if clang does."""

    package: str
    """The folder of `ziglang`."""
    instructions: Sequence[str]
    """Flags that choose the instruction set."""
    machine: str = platform.machine()

    @property
    def file(self) -> Path:
        return Path(self.package, "zig")

    def search_flags(self, searched: Sequence[Path]) -> list[str]:
        """Flags that make clang use the host compiler's C and C++ headers, so that their object files link together."""
        starts = (i for i, each in enumerate(searched) if (each / "cstddef").exists() and INCLUDE not in each.parents)
        folders = searched[next(starts, 0) :]
        own = [folder for folder in folders if (folder / "stddef.h").exists() and (folder / "float.h").exists()]
        first = folders.index(own[0]) if own else len(folders)
        others = (folder for folder in folders[first:] if folder not in own)
        ordered = [*folders[:first], Path(self.package, "lib", "include"), *others, *own]
        return ["-nostdinc", *(f"-isystem{folder}" for folder in ordered)]

    def preprocess(self, source: Path, flags: Sequence[str]) -> str:
        return self._step(source, ["-E", *flags, "-x", "c++"], source.parent / "expanded.ii")

    def translate(self, preprocessed: str, flags: Sequence[str], folder: Path) -> str:
        """Compiles preprocessed C++ to LLVM IR, with no optimisation."""
        source = _written(folder / "rewritten.ii", preprocessed)
        try:
            return self._step(source, [*flags, *_UNOPTIMISED, "-S", "-emit-llvm"], folder / "translated.ll")
        finally:
            source.unlink()

    def optimise(self, text: str, folder: Path) -> str:
        """Optimises the LLVM IR of one thread."""
        source = _written(folder / "thread.ll", text)
        options = [word for option in _FOR_A_THREAD for word in ("-mllvm", option)]
        try:
            return self._step(source, ["-O2", *_NO_VECTORS, *options, "-S", "-emit-llvm"], folder / "optimised.ll")
        finally:
            source.unlink()

    def assemble(self, text: str, output: Path, is_vector_code: bool = False) -> None:
        source = _written(output.with_suffix(".ll"), f'source_filename = "unit"\n{text}')
        level = ["-O2", *_NO_VECTORS, "-fno-unroll-loops"] if is_vector_code else ["-O3"]
        try:
            self._run(source, [*level, "-fPIC", "-ffunction-sections", "-c"], output)
        finally:
            source.unlink()

    def _step(self, source: Path, flags: Sequence[str], output: Path) -> str:
        try:
            self._run(source, flags, output)
            return output.read_bytes().decode(errors="surrogateescape")
        finally:
            output.unlink(missing_ok=True)

    def _run(self, source: Path, flags: Sequence[str], output: Path) -> None:
        words = [f"--target={self.machine}-linux-gnu", "-w", "-fno-crash-diagnostics", *self.instructions, *flags]
        host.Compiler((str(self.file), "clang")).run([*words, source, "-o", output], output.parent)


def _written(path: Path, text: str) -> Path:
    path.write_bytes(text.encode(errors="surrogateescape"))
    return path
