"""`ow.load_inline`: writes source strings to files and loads them as an extension."""

from __future__ import annotations

import json
import os
import re
import sys
import traceback
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from opweld.frontends.extension.load import load_extension
from opweld.frontends.extension.sources import Text
from opweld.source.text import INLINE, Caller, Source
from opweld.toolchain import cache

_CPP_HEADERS = ("torch/extension.h",)
_CUDA_HEADERS = ("torch/types.h", "cuda.h", "cuda_runtime.h")
_CALLERS_SEARCHED = 4

_in_use: dict[Path, cache.CacheEntry] = {}
"""Protected from eviction: checked mode and a first call on a GPU read the files again."""


def load_inline(
    name: str,
    cpp_sources: str | Sequence[str],
    cuda_sources: str | Sequence[str] | None = None,
    sycl_sources: str | Sequence[str] | None = None,
    functions: str | Sequence[str] | Mapping[str, str] | None = None,
    extra_cflags: Iterable[str] | None = None,
    extra_cuda_cflags: Iterable[str] | None = None,
    extra_sycl_cflags: Iterable[str] | None = None,
    extra_ldflags: Iterable[str] | None = None,
    extra_include_paths: Iterable[Text] | None = None,
    build_directory: Text | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    with_pytorch_error_handling: bool = True,
    keep_intermediates: bool = True,
    use_pch: bool = False,
    no_implicit_headers: bool = False,
    gil_not_used: bool = False,
) -> Any:
    """As `load_extension`, from strings. The arguments are those of `torch.utils.cpp_extension.load_inline`.

    Errors are always translated as torch does it, and `use_pch` and `gil_not_used` change nothing.
    """
    callers = _callers()
    texts = {"main.cpp": _unit("cpp_sources", cpp_sources, () if no_implicit_headers else _CPP_HEADERS, callers)}
    if functions is not None:
        texts["main.cpp"] += _module(functions, callers)
    if cuda_sources:
        texts["cuda.cu"] = _unit("cuda_sources", cuda_sources, () if no_implicit_headers else _CUDA_HEADERS, callers)

    def write(folder: Path) -> cache.Built:
        for file, text in texts.items():
            (folder / file).write_text(text, encoding="utf-8")
        return cache.Built([])

    entry = cache.cached(f"the sources of {name}", {"inline": texts}, write)
    _in_use[entry.folder] = entry
    if build_directory and not isinstance(extra_include_paths, str):
        # torch writes the sources to that folder, so they find the headers in it.
        extra_include_paths = [*(extra_include_paths or ()), build_directory]
    return load_extension(
        name,
        [entry.folder / file for file in texts],
        extra_cflags,
        extra_cuda_cflags,
        extra_sycl_cflags,
        extra_ldflags,
        extra_include_paths,
        build_directory,
        verbose,
        with_cuda,
        with_sycl or bool(sycl_sources),
        is_python_module,
        keep_intermediates=keep_intermediates,
    )


def _callers() -> list[Caller]:
    """The Python files that may hold the text, the nearest first. Notebook cells are left out: their names change."""
    found: dict[str, Caller] = {}
    for frame, line in traceback.walk_stack(sys._getframe()):
        file, package = frame.f_code.co_filename, frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("opweld", "torch") and os.path.isfile(file) and "ipykernel_" not in file:
            found.setdefault(file, Caller(os.path.abspath(file), line))
    return list(found.values())[:_CALLERS_SEARCHED]


def _strings(keyword: str, given: object) -> list[str]:
    listed: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    for each in listed:
        if not isinstance(each, str):
            raise TypeError(f"{keyword} is a string or a list of strings, but it has a {type(each).__name__}")
    return listed


def _unit(keyword: str, given: object, headers: Sequence[str], callers: Sequence[Caller]) -> str:
    parts = [f"#include <{header}>" for header in headers]
    is_marked = False
    for text in _strings(keyword, given):
        mark = None if parts and parts[-1].endswith("\\") else _mark(text, callers)
        if mark or (is_marked and not parts[-1].endswith("\\")):
            parts.append(mark or f'#line 1 "<{keyword}>"')
            is_marked = bool(mark)
        parts.append(text)
    return "\n".join([*parts, ""])


def _mark(text: str, callers: Sequence[Caller]) -> str | None:
    """A `#line` for the place where the text is written, if one of the callers' files has it."""
    numbers = "\n".join(f"{INLINE}:{i + 1}" for i in range(text.count("\n") + 1))
    for caller in callers:
        for i, place in enumerate(Source(text, INLINE, caller.folder, caller).locate(numbers).split("\n")):
            if found := re.fullmatch(re.escape(caller.file) + r":(\d+)", place):
                return _line(int(found[1]) - i, caller.file)
    return None


def _line(number: int, file: str) -> str:
    return f"#line {number} {json.dumps(file, ensure_ascii=False)}"


def _module(functions: object, callers: Sequence[Caller]) -> str:
    """The PYBIND11_MODULE for `functions`. It is on one line, so that errors point to the Python call."""
    if not isinstance(functions, str | list | tuple | Mapping):
        raise ValueError(f"functions is a name, a list of names, or a dict of names and docstrings; got {functions!r}")
    docs = functions if isinstance(functions, Mapping) else {name: name for name in _strings("functions", functions)}
    lines = [f'm.def("{name}", {name}, {json.dumps(str(doc), ensure_ascii=False)});' for name, doc in docs.items()]
    place = _line(callers[0].line, callers[0].file) if callers else ""
    return f"{place}\nPYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{ {' '.join(lines)} }}\n"
