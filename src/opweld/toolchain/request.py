"""A request to build one function, the user's options for it, and the exception for a failed step."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from opweld import _native
from opweld.errors import SignatureError
from opweld.source import heads
from opweld.source.launches import launches_from_host
from opweld.source.text import Source
from opweld.toolchain import template_values
from opweld.toolchain.flags import Flags, for_cuda, for_host

INCLUDE = Path(__file__).parent.parent / "include"

_HEADERS_BY_NAME = {"cuda_fp16.h": ("__half", "__float2half"), "cuda_bf16.h": ("__nv_bfloat16", "__float2bfloat16")}
_HEADERS_BY_NAME |= {"cuda_fp8.h": ("__nv_fp8", "__nv_cvt_"), "opweld/random.h": ("ow::Random", "using namespace ow")}


class Rejected(Exception):
    """A step failed; `log` is what the compiler said."""

    def __init__(self, log: str) -> None:
        super().__init__(log)
        self.log = log


def is_architecture(name: str) -> bool:
    """Whether it is like `sm_90`, `sm_90a` or `compute_90`."""
    kind, _, number = name.partition("_")
    number = number[:-1] if number.endswith(("a", "f")) else number
    return kind in ("sm", "compute") and number.isascii() and number.isdigit() and len(number) in (2, 3)


def is_real_architecture(name: object) -> bool:
    """Whether it names a GPU, as `sm_90` does, and not PTX."""
    return isinstance(name, str) and name.startswith("sm_") and is_architecture(name)


class Options(NamedTuple):
    """The user's settings for the compilers."""

    defines: tuple[tuple[str, str], ...] = ()
    include_dirs: tuple[Path, ...] = ()
    flags: tuple[str, ...] = ()
    cpu_flags: tuple[str, ...] = ()

    @staticmethod
    def of(
        folder: Path,
        defines: Mapping[str, object] | None,
        include_dirs: Iterable[str | os.PathLike[str]],
        flags: Iterable[str],
        cpu_flags: Iterable[str],
    ) -> Options:
        """Validates the user's options. Relative folders start at `folder`."""
        if not isinstance(defines, Mapping | None):
            raise TypeError(f"defines is a dict such as {{'TILE': 32}}, not {type(defines).__name__}")
        return Options(
            tuple(_define(name, value) for name, value in (defines or {}).items()),
            tuple(folder / path for path in _strings("include_dirs", include_dirs)),
            _strings("flags", flags),
            _strings("cpu_flags", cpu_flags),
        )


class Request(NamedTuple):
    """One entry of a source, with its template arguments."""

    label: str
    """What errors call it."""
    source: Source
    options: Options
    entry: str
    template: tuple[str, ...]
    is_kernel: bool
    """A `__global__` function, rather than one for the host."""
    is_cuda: bool
    """CUDA source, rather than the plain C++ of `cpu=`."""
    on_cpu: bool = False
    """Whether it is built for the CPU, so that `cpu_flags` apply."""
    compiled: heads.Compiled | None = None
    """What the compiler gets in place of the source's text and of `template`."""

    @property
    def written_instance(self) -> str:
        """The entry as a wheel names it."""
        return self._with(self.template)

    @property
    def instance(self) -> str:
        """The entry as a C++ expression."""
        return self._with(self._arguments)

    @property
    def _arguments(self) -> tuple[str, ...]:
        return self.compiled.template if self.compiled else self.template

    def _with(self, arguments: tuple[str, ...]) -> str:
        if not all(map(_is_name, self.entry.split("::"))):
            raise SignatureError(f"{self.entry!r} is not the name of a C++ function")
        return f"{self.entry}<{', '.join(arguments)}>" if arguments else self.entry

    def head_in(self, code: bytes) -> int:
        """Which of the entry's heads this built code has."""
        return heads.tagged(code) if self.compiled else 0

    @property
    def has_host_code(self) -> bool:
        """If so, a GPU build needs nvcc: NVRTC cannot read host code, even to build a kernel in the same file."""
        return not self.is_kernel or launches_from_host(self.source.text)

    @property
    def flags(self) -> Flags:
        """The options that apply. `cpu_flags` override `flags`, and `defines` override both."""
        options = self.options
        if not (options.flags or options.cpu_flags):
            return Flags(options.defines, options.include_dirs)
        read = for_cuda(options.flags) if self.is_cuda else Flags()
        if self.on_cpu:
            read = read._replace(host=(), device=()).then(for_host(options.cpu_flags))
        return Flags(folders=options.include_dirs).then(read).then(Flags(options.defines))

    @property
    def search_path(self) -> tuple[Path, ...]:
        """The user's include folders. The source's own is left out if unused, so that copies share a cache entry."""
        text, flags = self.source.text, self.flags
        looks_beside = "include" in text and re.search(r"#\s*include\s*[^<\s]|__has_include", text)
        return ((self.source.folder,) if looks_beside or flags.pre_includes else ()) + flags.folders

    def unit(self, *prelude: str) -> str:
        """A translation unit: the `prelude` headers, those for the types that it names, the options, the source."""
        flags = self.flags
        mentioned = " ".join([self.instance, self.source.text, *(value or "" for _, value in flags.macros)])
        named = [header for header, names in _HEADERS_BY_NAME.items() if any(name in mentioned for name in names)]
        lines = [f"#include <{header}>\n" for header in (*prelude, *named)]
        source = replace(self.source, text=self.compiled.text) if self.compiled else self.source
        return "".join([*lines, *template_values.declarations(self._arguments), *flags.lines]) + source.marked()

    def before_glue(self, names: str) -> str:
        """Text for between the unit and generated code. It undefines `names`, which the source may use as macros."""
        words = self.instance.replace("::", " ").replace("<", " ").split()
        freed = [f"#undef {name}\n" for name in names.split() if name not in words]
        return "".join(['#line 1 "<opweld>"\n', template_values.check(self.entry, self._arguments), *freed])

    def recipe(self) -> dict[str, object]:
        """The request's share of a cache key, which each back end completes with its unit and compiler."""
        return {
            "abi": _native.ABI_VERSION,
            "entry": self.instance,
            "include": [str(folder) for folder in (INCLUDE, *self.search_path)],
        }


def _is_name(text: str) -> bool:
    return text.isascii() and text.isidentifier()


def _define(name: object, value: object) -> tuple[str, str]:
    if not isinstance(name, str) or not _is_name(name):
        raise SignatureError(f"the define {name!r} is not a C++ name")
    if not isinstance(value, str | int | float | None):
        raise TypeError(f"the define {name} is a number, a bool or text, not {type(value).__name__}")
    text = "1" if value is None else str(int(value) if isinstance(value, bool) else value)
    if re.search(r"[\n\r\0]|\\\s*$", text):
        raise SignatureError(f"the value of the define {name} must fit on one line, got {text!r}")
    return name, text


def _strings(keyword: str, values: Iterable[str | os.PathLike[str]]) -> tuple[str, ...]:
    if isinstance(values, str | os.PathLike) or not isinstance(values, Iterable):
        raise TypeError(f"{keyword} is a list, such as [{values!r}]")
    listed = tuple(values)
    for value in listed:
        if not isinstance(value, str | os.PathLike) or "\0" in os.fspath(value):
            raise TypeError(f"{keyword} holds strings, not {value!r}")
    return tuple(os.fspath(value) for value in listed)
