"""Parses a user's compiler flags, for NVRTC, nvcc and the host compiler alike."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from opweld.errors import CompileError

OLDEST_STANDARD = 17
"""opweld's headers need it, so a flag that asks for less gets this."""
HEADER_PATHS = ("CPATH", "CPLUS_INCLUDE_PATH")

# nvcc's long option names, and the short ones that are used here.
_SHORT = {
    "define-macro": "D",
    "undefine-macro": "U",
    "include-path": "I",
    "system-include": "isystem",
    "pre-include": "include",
    "options-file": "optf",
    "compiler-options": "Xcompiler",
    "linker-options": "Xlinker",
    "ptxas-options": "Xptxas",
    "nvlink-options": "Xnvlink",
    "library": "l",
    "library-path": "L",
    "compiler-bindir": "ccbin",
    "gpu-architecture": "arch",
    "gpu-code": "code",
    "generate-code": "gencode",
    "relocatable-device-code": "rdc",
    "optimize": "O",
    "Ofast-compile": "Ofc",
    "optimization-info": "opt-info",
    "jump-table-density": "jtd",
    "threads": "t",
    "machine": "m",
}
_WITH_A_VALUE = {
    *_SHORT.values(),
    *("std", "x", "Xcudafe", "Xfatbin", "Werror", "cudart", "default-stream", "keep-dir", "compress-mode", "dopt"),
    *("maxrregcount", "ftz", "prec-div", "prec-sqrt", "fmad", "split-compile", "static-global-template-stub"),
    *("diag-error", "diag-suppress", "diag-warn", "ftemplate-depth", "ftemplate-backtrace-limit"),
}
# Flags whose value may follow with nothing between.
_FOLDERS = ("-I", "-isystem", "-iquote", "-idirafter")
_PREPROCESSOR_FLAGS = (*_FOLDERS, "-D", "-U", "-include", "-imacros")
_NVCC_JOINED = ("-D", "-U", "-I", "-L", "-isystem", "-include")
_JOINED = (*_PREPROCESSOR_FLAGS, "-L", "-B", "-T")
_NOT_LIBRARIES = ("-lineinfo", "-lto", "-ltoir", "-lib", "-link", "-ldir")
_ARCHITECTURE = ("arch", "code", "gencode")
_DRAFTS = {"0x": "11", "1y": "14", "1z": "17", "2a": "20", "2b": "23", "2c": "26"}
_DEEPEST_FILE = 16

Macro = tuple[str, str | None]
"""A name, with its parameters if it has any; and its value, or None to undefine it."""


class Option(NamedTuple):
    """One flag of nvcc's, however it was spelled."""

    name: str
    """nvcc's short name for one that takes a value; else the word as it was given."""
    value: str | None = None

    def __str__(self) -> str:
        if self.value is None:
            return self.name
        return (
            f"-{self.name}{self.value}" if self.name in ("O", "D", "U", "I", "L", "l") else f"-{self.name}={self.value}"
        )

    @property
    def is_architecture(self) -> bool:
        return self.name in _ARCHITECTURE

    @property
    def is_relocatable(self) -> bool:
        return self == ("rdc", "true") or self.name in ("-dc", "--device-c")


class Flags(NamedTuple):
    """Parsed flags. The first four fields change the meaning of the source, so they apply to every target."""

    macros: tuple[Macro, ...] = ()
    """In order. The last definition of a name wins."""
    folders: tuple[Path, ...] = ()
    pre_includes: tuple[str, ...] = ()
    standards: tuple[str, ...] = ()
    """Like `c++20`. The last one wins."""
    host: tuple[str, ...] = ()
    """The other flags for the host compiler."""
    device: tuple[Option, ...] = ()
    """The other flags for CUDA's compiler."""

    def then(self, later: Flags) -> Flags:
        return Flags._make(mine + theirs for mine, theirs in zip(self, later, strict=True))

    @property
    def standard(self) -> list[str]:
        """The host compiler's `-std=` flag, if a standard was asked for."""
        return [f"-std={name}" for name in self.standards[-1:]]

    @property
    def cuda_standard(self) -> list[str]:
        """The same for CUDA's compilers, which do not accept `gnu++`."""
        return [flag.replace("gnu++", "c++") for flag in self.standard]

    @property
    def early_macros(self) -> list[str]:
        """Flags for the macros that configure headers, and so must precede them. `lines` has the other macros."""
        early = filter(_is_early, self.macros)
        return [f"-U{name}" if value is None else f"-D{name}={value}" for name, value in early]

    @property
    def lines(self) -> list[str]:
        """The other macros and the pre-includes. They follow opweld's headers, which -DT or -DN would break."""
        lines = []
        for name, value in (macro for macro in self.macros if not _is_early(macro)):
            lines.append(f"#undef {name.partition('(')[0]}\n")
            lines += [] if value is None else [f"#define {name} {value}\n"]
        return lines + [f"#include <{name}>\n" if '"' in name else f'#include "{name}"\n' for name in self.pre_includes]


def for_cuda(words: Sequence[str], *, as_nvcc: bool = False) -> Flags:
    """Reads nvcc's and NVRTC's flags. Relative paths start at the working folder.

    nvcc takes `-DA=1,B` for two macros, and NVRTC for one. `as_nvcc` chooses nvcc's reading.
    """
    flags, hosts, last = Flags(), Flags(), Flags()
    for option in options(words):
        name, value = option.name, option.value or ""
        if name == "Xcompiler":
            hosts = hosts.then(for_host([word for item in _items(value) for word in _split(item, "-Xcompiler")]))
        elif name in ("D", "U", "I", "isystem", "include", "std"):
            items = _definitions(value, as_nvcc) if name == "D" else _items(value)
            for item in [value] if name != "D" and os.path.exists(value) else items:
                if name == "isystem":
                    last = last.then(_meaning("I", item))
                else:
                    flags = flags.then(_meaning(name, item))
        else:
            flags = flags.then(Flags(device=(option,)))
    # The host compiler sees the source first under nvcc, so its folders count for device code too.
    searched = [Path(value).absolute() for name, value in _host_options(hosts.host) if name in _FOLDERS]
    return hosts._replace(folders=tuple(searched)).then(flags).then(last)


def for_host(words: Sequence[str]) -> Flags:
    """Reads the host compiler's flags. Include folders stay in `host`, as there are several kinds of them."""
    flags = Flags()
    for name, value in _host_options(_expanded(words)):
        if name in ("-D", "-U", "-include", "-std="):
            flags = flags.then(_meaning(name.strip("-="), value))
        else:
            flags = flags.then(Flags(host=(name, value) if name else (value,)))
    return flags


def options(words: Sequence[str], depth: int = 0) -> Iterator[Option]:
    """nvcc's flags one by one, with those of its options files."""
    waiting = list(words)[::-1]
    while waiting:
        word = waiting.pop()
        head, equals, value = word.partition("=")
        first = head.split()[0] if head.strip() else ""
        if first != head and word.startswith("-") and (first in _JOINED or not first.startswith(_JOINED)):
            waiting += _split(word, "a flag")[::-1]  # several flags in one string
            continue
        name = _SHORT.get(head.lstrip("-"), head.lstrip("-"))
        if word.startswith("@"):
            option = Option("optf", word[1:])
        elif word.startswith("-") and name in _WITH_A_VALUE:
            if not equals and not waiting:
                raise CompileError(f"the flag {word} needs a value after it")
            option = Option(name, value if equals else waiting.pop())
        elif joined := next((start for start in _NVCC_JOINED if word.startswith(start)), None):
            option = Option(joined[1:], word.removeprefix(joined))
        elif word.startswith("-l") and word not in _NOT_LIBRARIES:
            option = Option("l", word[2:])
        else:
            option = Option("O", word[2:]) if word[:2] == "-O" and word[2:].isdigit() else Option(word)
        if option.name == "optf":
            for file in _items(option.value or ""):
                yield from options(_in_file(file, depth), depth + 1)
        elif word:
            yield option


def named_paths(words: Iterable[str], depth: int = 0) -> list[Path]:
    """The files and folders that exist and that any compiler's flags may name, as absolute paths."""
    found: list[Path] = []
    is_macro = False
    for word in words:
        was_macro, is_macro = is_macro, word in ("-D", "--define-macro")
        if was_macro or word.startswith(("-D", "--define-macro")):
            continue
        pieces = [word, word.partition("=")[2], *word.replace("=", ",").split(",")]
        pieces += word.partition("=")[2].split()
        for piece in dict.fromkeys(pieces):
            name = piece.removeprefix(next((start for start in ("@", *_JOINED) if piece.startswith(start)), ""))
            if name and not name.startswith("-") and os.path.exists(name):
                found.append(Path(name).absolute())
                found += named_paths(_in_file(name, depth), depth + 1) if piece.startswith("@") else []
    return found


def folders_in(*variables: str) -> list[Path]:
    """The folders of search paths such as CPATH that exist. An empty item is the working folder."""
    items = (item for name in variables if (value := os.environ.get(name)) for item in value.split(os.pathsep))
    return [Path(item).absolute() for item in items if os.path.isdir(item or ".")]


def behind(stand_ins: Path, folders: Sequence[Path], marks: Sequence[str]) -> tuple[Path, ...]:
    """A search path: `folders`, then `stand_ins`. Folders that have one of the files `marks` go after `stand_ins`."""
    replaced = [folder for folder in folders if any(os.path.exists(folder / mark) for mark in marks)]
    return *(folder for folder in folders if folder not in replaced), stand_ins, *replaced


def year_of(standard: str) -> int:
    """17 for `c++17`, `gnu++1z` and the like."""
    dialect, _, year = standard.partition("++")
    year = _DRAFTS.get(year, year)
    if dialect not in ("c", "gnu") or not (len(year) == 2 and year.isascii() and year.isdigit()):
        raise CompileError(f"-std= takes a C++ standard such as c++20, got {standard!r}")
    return 0 if year == "98" else int(year)


def _is_early(macro: Macro) -> bool:
    return macro[0].startswith(("_", "CUDA_", "OW_")) or macro[0] == "NDEBUG"


def _meaning(name: str, value: str) -> Flags:
    if name == "I":
        return Flags(folders=(Path(value).absolute(),))
    if name == "include":
        return Flags(pre_includes=(str(Path(value).absolute()) if os.path.isfile(value) else value,))
    if name == "std":
        year = year_of(value)
        return Flags(standards=(f"{value.partition('++')[0]}++{max(year, OLDEST_STANDARD)}",))
    macro, equals, text = value.strip().partition("=")
    is_whole = "\n" not in value and "\r" not in value and not text.endswith("\\")
    if not (is_whole and macro.partition("(")[0].strip().isidentifier()) or (name == "U" and equals):
        raise CompileError(f"the flag -{name} takes a macro's name, with any value on one line; got {value!r}")
    return Flags(macros=((macro, None if name == "U" else text if equals else "1"),))


def _host_options(words: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Pairs of a preprocessor flag and its value. Any other word is paired with an empty flag."""
    waiting = iter(words)
    for word in waiting:
        if word.startswith(("-std=", "--std=")):
            yield "-std=", word.partition("=")[2]
        elif word.startswith("-X") or word == "-mllvm":
            yield word, next(waiting, "")
        elif word != "-include-pch" and (name := next((s for s in _PREPROCESSOR_FLAGS if word.startswith(s)), None)):
            yield name, word.removeprefix(name) or next(waiting, "")
        else:
            yield "", word


def _items(value: str) -> list[str]:
    """The items of a comma-separated value. A comma in quotes or after a backslash belongs to its item."""
    if "," not in value:
        return [value]
    return [item.replace("\\,", ",") for item in re.findall(r'(?:\\.|"[^"]*"|[^,])+', value)]


def _definitions(value: str, as_nvcc: bool) -> list[str]:
    """`A,B` and `A=1,B=2` are two macros each; `SHAPE=2,3` and `F(a,b)=a` are one."""
    start = r"[A-Za-z_]\w*(=(?!=)|$)" if as_nvcc else r"[A-Za-z_]\w*=(?!=)"
    found: list[str] = []
    for item in _items(value):
        is_open = bool(found) and sum(map(found[-1].count, "([{")) > sum(map(found[-1].count, ")]}"))
        if is_open or (found and "=" in found[-1] and not re.match(start, item)):
            found[-1] += f",{item}"
        else:
            found.append(item)
    return found


def _expanded(words: Iterable[str], depth: int = 0) -> Iterator[str]:
    for word in words:
        yield from _expanded(_in_file(word[1:], depth), depth + 1) if word.startswith("@") else [word]


def _in_file(name: str, depth: int) -> list[str]:
    if depth > _DEEPEST_FILE:
        raise CompileError(f"the file of flags {name} includes itself")
    try:
        text = Path(name).read_text("utf-8-sig", "surrogateescape")
    except OSError as error:
        raise CompileError(f"cannot read the file of flags {Path(name).absolute()}: {error.strerror}") from None
    if "\0" in text:
        raise CompileError(f"the file of flags {name} holds a NUL character: save it as UTF-8")
    return _split(text, f"the file of flags {name}")


def _split(text: str, what: str) -> list[str]:
    import shlex

    try:
        return shlex.split(text)
    except ValueError as error:
        raise CompileError(f"{what} holds {text[:200]!r}: {error}") from None
