"""The stub files that replace torch's headers while one source is compiled.

A stub includes the light headers for everything that the real header provides, except the parts that the source does
not use. The source is scanned to find what it uses. `retries.py` adds more if the compiler finds something missing.
"""

from __future__ import annotations

import contextlib
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from opweld.frontends.extension import dispatch_macros, gaps, header_parts, schemas, torch_headers
from opweld.frontends.extension.header_parts import HALF_NAMES, MOVED, SMALL, STANDARD_NAMES, Part, parts
from opweld.frontends.extension.sources import Extension, is_cuda
from opweld.frontends.extension.targets import LIGHT, REMOVED
from opweld.toolchain import implied_headers

_GENERATORS = (dispatch_macros, header_parts, schemas, torch_headers)
MADE_FROM = (*(Path(str(each.__file__)) for each in _GENERATORS), Path(__file__), schemas.FILE)
"""The files that the text of the stubs depends on."""

_THC = "THC/THC.h"
_STANDARD = "opweld/light/standard.h"
_HELPERS = r"ATen/native/.*|ATen/cuda/.*\.cuh|ATen/\w+Utils\.h|c10/util/.*|torch/headeronly/(util|cuda)/.*"
"""Headers of torch's that are mostly inline code, and so may work with the light headers."""
_COMMENT_OR_STRING = r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"' + r"|'(?:\\.|[^'\\\n])'"
_MISSED = (
    r"""(?:named|identifier|member) ['"](\w+)"""
    r"""|['":](\w+)['"] (?:is not a member|was not|has not|in namespace|does not name)"""
)
_CALL = r"\b((?:(?:fft|special|linalg)::)?\w+)\s*\("


class Stubs:
    def __init__(self, extension: Extension, source: Path, folder: Path) -> None:
        self.folder = folder.absolute()
        self._is_cuda = is_cuda(source)
        self._headers: set[str] = set()
        """Those of torch's that the source includes."""
        self._words: set[str] = set()
        self._calls: set[str] = set()
        self._wanted: set[Part] = set()
        self._scanned: set[Part] = set()
        self.helpers: list[Part] = []
        """The real headers that `add_helpers` has added."""
        self._needs_old_cub = False
        self._has_everything = False
        alone = replace(extension, sources=(source,), include_dirs=(*extension.include_dirs, REMOVED))
        self._own_texts = [each.text for each in alone.texts.values()]
        for text in self._own_texts:
            self._scan(text)

    @contextlib.contextmanager
    def written(self) -> Iterator[list[str]]:
        """The stubs are in `folder` for the length of the block. Yields the headers to include before the source."""
        try:
            for name, text in self._files().items():
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / name).write_text(text + "\n", encoding="utf-8", errors="surrogateescape")
            yield self._implicit_headers()
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)

    def inputs(self, read: Iterable[Path]) -> list[Path]:
        """The files that a compiler read, with the stubs replaced by the files that they are made from."""
        return [*(path for path in read if not path.is_relative_to(self.folder)), *MADE_FROM]

    def add_missing(self, log: str) -> bool:
        """Adds the names and headers in a compiler's errors, which macros can hide. Returns whether any was new."""
        before = self._files(), self._needs_old_cub
        errors = _errors(log)
        self._needs_old_cub |= any(re.search(pattern, log) for pattern in implied_headers.DROPPED_CUB.values())
        self._headers |= set(filter(_real, re.findall(torch_headers.HEADER, errors)))
        self._scan(" ".join(f"{name}()" for name in _missed(log)))
        self._scan(" ".join(re.findall("Bindable", errors)))
        # The first error may be in a header of the author's that the scan did not find.
        for file in map(Path, re.findall(r"^(.+?)(?::\d+:\d+|\(\d+\)): error", log, re.MULTILINE)[:1]):
            if file.is_file() and not any(map(file.is_relative_to, (LIGHT, *torch_headers.FOLDERS))):
                self._scan(file.read_text(errors="replace"))
        return (self._files(), self._needs_old_cub) != before

    def add_helpers(self, log: str) -> bool:
        """Adds torch's real helper headers that declare the missing names. Returns whether there were any."""
        missed = set(_missed(log)) - gaps.light_words()
        taken = {part.real for part in (*self.helpers, *parts())}
        reached = set[str]().union(*map(self._reach, self._headers)) - taken
        count = len(self.helpers)
        # Headers that the source includes directly are tried first.
        for header in sorted(reached, key=lambda header: (header not in self._headers, header)):
            if re.fullmatch(_HELPERS, header) and (found := missed & gaps.declared(torch_headers.text(header))):
                missed -= found
                self.helpers.insert(0, Part(header, ""))
        self._wanted.update(self.helpers)
        return len(self.helpers) > count

    def add_everything(self) -> bool:
        """Adds the whole standard library, and at::Tensor to the small headers. Returns whether that was new."""
        is_new, self._has_everything = not self._has_everything, True
        return is_new

    def is_gap(self, log: str) -> bool:
        """Whether the source might have compiled with torch's real headers."""
        return gaps.is_gap(log, map(_real, self._headers), self._words, self._own_texts)

    def _implicit_headers(self) -> list[str]:
        """Those that the source uses without including them."""
        patterns = {header: f"std::(?:{names})" for header, names in STANDARD_NAMES.items()}
        patterns |= HALF_NAMES if self._is_cuda else {}
        patterns = patterns if self._headers else {}
        patterns["texture_types.h"] = rf"(?:{implied_headers.TEXTURES})\w*"
        words = "".join(f"\n{word}" for word in self._words)
        return [
            *([_STANDARD] if self._has_everything else []),
            *(header for header, pattern in patterns.items() if re.search(f"\n(?:{pattern})$", words, re.MULTILINE)),
            *(implied_headers.DROPPED_CUB if self._needs_old_cub else []),
        ]

    def _files(self) -> dict[str, str]:
        if any(name.startswith("TH") for name in self._headers):
            self._scan((REMOVED / _THC).read_text())
        while fresh := {part for name in self._headers for part in self._parts(name)} - self._scanned:
            self._scanned |= fresh
            for part in fresh:
                self._scan(_file(part).read_text(errors="replace"))
        code = schemas.code(self._calls)
        generated = {"opweld/aten/methods.h": code.methods, "opweld/aten/functions.h": code.functions}
        generated["opweld/aten/dispatch.h"] = dispatch_macros.definitions(self._words)
        # Sizes are never symbolic, so each _symint function is the plain one.
        plain = (f"\n#define {word} {word[:-7]}" for word in sorted(self._words) if re.fullmatch(r"\w+_symint", word))
        generated["opweld/aten/dispatch.h"] += "".join(each for each in plain if each.split()[2] in schemas.names())
        files = {name: f'#line 1 "<ATen>"\n{text}' for name, text in generated.items()}
        return files | {name: "".join(map(_included_once, self._includes(name))) for name in self._headers}

    def _scan(self, text: str) -> None:
        self._headers |= set(filter(_real, re.findall(rf'[<"]({torch_headers.HEADER})[>"]', text)))
        code = re.sub(_COMMENT_OR_STRING, " ", text, flags=re.DOTALL)
        fresh = {*re.findall(r"\w+", code), *re.findall(r"\b(?=(\w+::\w+))", code)} - self._words
        fresh |= {f"namespace_{name}" for name in re.findall(r"using\s+namespace\s+(\w+)\s*;", code)} - self._words
        listed = "".join(f"\n{word}" for word in fresh)
        self._words |= fresh
        self._wanted |= {part for part in parts() if re.search(f"\n(?:{part.pattern})", listed, re.MULTILINE)}
        self._calls |= {call.removesuffix("_symint") for call in re.findall(_CALL, code)}

    def _reach(self, name: str) -> frozenset[str]:
        reach = torch_headers.reach(_real(name))
        if name == "ATen/cuda/CUDAContext.h" and "THC/THCDeviceUtils.cuh" in self._headers:
            return reach | {"ATen/cuda/DeviceUtils.cuh"}
        return reach

    def _parts(self, name: str) -> list[Part]:
        if name in SMALL and not self._has_everything:
            return []
        reach = self._reach(name)
        return [
            part
            for part in (*parts(), *self.helpers)
            if part.real in reach and ((part.real == name and not part.light) or part in self._wanted)
        ]

    def _includes(self, name: str) -> list[Path | str]:
        if name in SMALL and not self._has_everything:
            return [f"opweld/light/{SMALL[name]}"]
        reach, light = self._reach(name), ["aten.h"]
        light += ["module.h"] if name.startswith("pybind11/") or "pybind11/pybind11.h" in reach else []
        light += ["cuda.h"] if re.search("cuda|cudnn|ceil_div", _real(name), re.IGNORECASE) else []
        light += ["atomics.h"] if "ATen/cuda/Atomic.cuh" in reach else []
        files: list[Path | str] = [f"opweld/light/{each}" for each in light]
        return [*files, *map(_file, self._parts(name)), *([_THC] if name.startswith("TH") else [])]


def _errors(log: str) -> str:
    return "\n".join(re.findall(r"error[^:\n]*: (.*)", log))


def _missed(log: str) -> list[str]:
    return ["".join(name) for name in re.findall(_MISSED, _errors(log))]


def _real(name: str) -> str:
    """The header that torch ships for this name today, or "" if the name was never torch's."""
    if re.match("THC?/", name):
        return "ATen/ATen.h"
    return name if torch_headers.find(name) else MOVED.get(name, "")


def _included_once(file: Path | str) -> str:
    """An `#include` with its own guard, as not all of torch's headers have one."""
    guard = "OW_HAS_" + re.sub(r"\W", "_", "_".join(Path(file).parts[-3:]))
    line = f'#include "{file}"\n'
    if Path(file).is_relative_to(torch_headers.FOLDERS[0]):
        # It may declare the class TensorBase, which is an alias here.
        line = f'#pragma push_macro("TensorBase")\n#define TensorBase Tensor\n{line}#pragma pop_macro("TensorBase")\n'
    return f"#ifndef {guard}\n#define {guard}\n{line}#endif\n"


def _file(part: Part) -> Path:
    return LIGHT / "opweld/light" / part.light if part.light else torch_headers.FOLDERS[0] / part.real
