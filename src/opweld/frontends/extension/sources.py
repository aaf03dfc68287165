"""An extension as its author describes it: files and compiler flags."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from opweld.source import launches
from opweld.source.text import Source

Text = str | os.PathLike[str]

_CUDA_SUFFIXES = (".cu", ".cuh")


class LaunchesByAddress(NamedTuple):
    """What the CPU's build needs to run `cudaLaunchKernel` and its variants."""

    prelude: str
    kernels_in_host_files: set[str]


@dataclass(frozen=True)
class Extension:
    name: str
    sources: tuple[Path, ...]
    cflags: tuple[str, ...] = ()
    cuda_cflags: tuple[str, ...] = ()
    ldflags: tuple[str, ...] = ()
    include_dirs: tuple[Path, ...] = ()
    has_cuda: bool = False

    @staticmethod
    def of(
        name: str,
        sources: Text | Iterable[Text],
        cflags: Iterable[str] | None = None,
        cuda_cflags: Iterable[str] | None = None,
        ldflags: Iterable[str] | None = None,
        include_dirs: Iterable[Text] | None = None,
        with_cuda: bool | None = None,
    ) -> Extension:
        """Validates the user's arguments. As in torch, relative paths start at the working folder."""
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", name, re.ASCII):
            raise ValueError(f"an extension's name is like 'my_ops' or 'package.my_ops', got {name!r}")
        files = _paths("sources", [sources] if isinstance(sources, str | os.PathLike) else sources)
        if not files:
            raise ValueError(f"the extension {name} has no sources")
        return Extension(
            name,
            files,
            _words("extra_cflags", cflags),
            _words("extra_cuda_cflags", cuda_cflags),
            _words("extra_ldflags", ldflags),
            _paths("extra_include_paths", include_dirs),
            bool(with_cuda) or any(map(is_cuda, files)),
        )

    @cached_property
    def texts(self) -> dict[Path, Source]:
        """The sources, and the author's headers that they seem to include. No `#if` is evaluated."""
        found: dict[Path, Source] = {}
        flagged = [flag[2:] for flag in (*self.cflags, *self.cuda_cflags) if flag.startswith("-I")]
        folders = [*self.include_dirs, *(Path(folder).absolute() for folder in flagged)]
        waiting = list(self.sources)
        for path in waiting:
            if path in found:
                continue
            found[path] = Source.read(path)
            for mark, name in re.findall(r'^\s*#\s*include\s*(["<])([^">\n]+)', found[path].text, re.MULTILINE):
                candidates = (folder / name for folder in ([path.parent] if mark == '"' else []) + folders)
                waiting += [Path(os.path.realpath(file)) for file in candidates if os.path.isfile(file)][:1]
        return found

    @cached_property
    def launches_by_address(self) -> LaunchesByAddress | None:
        texts = [source.text for source in self.texts.values()]
        if not any("cudaLaunch" in text for text in texts):
            return None
        host_texts = (self.texts[path].text for path in self.sources if not is_cuda(path))
        names = {name for text in host_texts for name in launches.erased_names(text)}
        return LaunchesByAddress(launches.naming_kernels(texts), names)

    @cached_property
    def own_thc_names(self) -> list[str]:
        """The THC functions that the extension defines itself, as many do since torch removed them."""
        defined = r"\w[\s*&]+(THC\w+)\s*\([^;{}()]*\)\s*\{"
        texts = [source.text for source in self.texts.values() if "THC" in source.text]
        return sorted({name for text in texts for name in re.findall(defined, text, re.ASCII)})

    @cached_property
    def starts_threads(self) -> bool:
        signs = r"pragma\s+omp|std::(j?thread|async)\b|<(thread|future|pthread\.h|tbb/.*)>"
        return any(re.search(signs, source.text) for source in self.texts.values())


def is_cuda(path: Path) -> bool:
    return path.suffix in _CUDA_SUFFIXES


def _listed(keyword: str, values: Iterable[Text] | None) -> list[str]:
    if isinstance(values, str | os.PathLike) or not isinstance(values, Iterable | None):
        raise TypeError(f"{keyword} is a list, such as [{values!r}]")
    listed = list(values or ())
    for value in listed:
        if not isinstance(value, str | os.PathLike) or "\0" in os.fspath(value):
            raise TypeError(f"{keyword} holds strings, not {value!r}")
    return [os.fspath(value) for value in listed]


def _paths(keyword: str, values: Iterable[Text] | None) -> tuple[Path, ...]:
    return tuple(dict.fromkeys(Path(value).absolute() for value in _listed(keyword, values)))


def _words(keyword: str, flags: Iterable[str] | None) -> tuple[str, ...]:
    """Splits flags as the shell does in torch's build, and joins `-I dir` or `-D name` into one word."""
    words: list[str] = []
    for flag in _listed(keyword, flags):
        try:
            whole = os.path.exists(re.sub("^-[IL]", "", flag)) or re.fullmatch(r'-D\w+="[^"\\]*"', flag)
            parts = [flag] if whole else shlex.split(flag)
        except ValueError as error:
            raise ValueError(f"{keyword} holds {flag!r}: {error}") from None
        for part in parts:
            words.append(words.pop() + part if words and words[-1] in ("-I", "-D", "-U", "-L", "-l") else part)
    return tuple(word[:2] + os.path.abspath(word[2:]) if re.match("-[IL].", word) else word for word in words)
