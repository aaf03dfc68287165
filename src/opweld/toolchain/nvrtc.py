"""NVRTC: CUDA source to a cubin, in this process, with no nvcc and no CUDA_HOME."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
import signal
import threading
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int
from pathlib import Path
from typing import NamedTuple

from opweld.errors import ToolchainError
from opweld.source.tokens import tokenize
from opweld.toolchain import (
    architectures,
    build_log,
    device_link,
    flags,
    headers,
    implied_headers,
    nvrtc_options,
    resources,
    stack_limit,
)
from opweld.toolchain.cache import Built
from opweld.toolchain.diagnostics import request_error
from opweld.toolchain.request import INCLUDE, Rejected, Request

IMAGE = "kernel.bin"
_PRELUDE = ("cmath", "opweld/abi.h", "opweld/gpu.h")

_RELOCATABLE = "--relocatable-device-code=true"
# NVRTC looks for a quoted header beside the program, which for a bare name means in the working folder.
_NAME = os.fsencode(os.devnull) + b"/opweld"
# It ends any declaration that the source has left open: NVRTC crashes if it reads the names inside one.
_LAST_LINE = "; namespace ow { struct EndOfUnit; }"
_GLIBC_HEADER = "gnu-versions.h"
# A folder with one of these is CUDA's, CCCL's or the C library's, and has headers that include/nvrtc replaces.
_REPLACED = ("cuda_runtime.h", "cuda/std/version", _GLIBC_HEADER)

_BEYOND_MINIMAL = r"include(?! <opweld/)|tex|surf|cuda|<<<"
_MISSING = r'open source file "(.*?)"|needs? NVIDIA'
_LAUNCHES = r'separate compilation|<<<|"cuda[A-Z]\w+" is undefined'
_ALL_DEFAULTS = r"__nv_name_map.*which instance of function template"
_starting = threading.Lock()


def _unlock() -> None:
    """After a fork, the thread that held the lock does not exist in the child."""
    global _starting
    _starting = threading.Lock()


os.register_at_fork(after_in_child=_unlock)


class Nvrtc(NamedTuple):
    api: ctypes.CDLL
    library: Path
    version: tuple[int, int]
    architectures: tuple[int, ...]
    headers: tuple[Path, ...]
    """CUDA's own include folders, for the halves and the like."""


def find() -> Nvrtc:
    """One thread at a time: a second would see the library loaded, and use it before its built-ins are."""
    with _starting:
        return _find()


@functools.cache
def _find() -> Nvrtc:
    try:
        from cuda import pathfinder

        library = Path(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path or "")
        api = ctypes.CDLL(str(library))  # importing NVIDIA's bindings takes as long as a small build
    except (ImportError, RuntimeError, OSError) as error:
        cause = str(error).partition("\n")[0].partition(": No such file")[0]
        raise ToolchainError(
            f"NVRTC was not found ({cause}). A CUDA build of torch installs it; otherwise "
            "`pip install nvidia-cuda-nvrtc nvidia-cuda-runtime` (with -cu12 after each name for CUDA 12)"
        ) from None
    _start(api)
    major, minor, count = c_int(), c_int(), c_int()
    api.nvrtcVersion(byref(major), byref(minor))
    api.nvrtcGetNumSupportedArchs(byref(count))
    api.nvrtcGetSupportedArchs(known := (c_int * count.value)())
    # Headers of the same wheel family come first: another CUDA's may not compile.
    top = library.parent.parent
    candidates = [top / "include", top.parent / "cuda_runtime" / "include"]
    runtime = next((path for path in candidates if (path / "cuda_fp16.h").exists()), None)
    runtime = runtime or pathfinder.find_nvidia_header_directory("cudart")
    folders = [Path(runtime), Path(runtime) / "cccl"] if runtime else []
    folders += [top.parent / wheel / "include" for wheel in ("cuda_nvcc", "cuda_cccl", "curand")]
    return Nvrtc(api, library, (major.value, minor.value), tuple(known), tuple(folders))


def _start(api: ctypes.CDLL) -> None:
    """During its first build NVRTC ends the process on Ctrl-C, and afterwards it puts the handlers back with other
    flags. So that build is one that fails at once, on an unknown option, and the handlers are put back here.
    """
    sigaction = ctypes.CDLL(None).sigaction
    saved = {number: ctypes.create_string_buffer(256) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGXFSZ)}
    for number, action in saved.items():
        sigaction(number, None, action)
    try:
        with contextlib.suppress(Rejected):
            _run(api, "", ["-Xcudafe=--unknown"], [])
    finally:
        for number, action in saved.items():
            sigaction(number, action, None)


def compile_kernel(request: Request, arch: str, folder: Path) -> Built:
    """Writes `IMAGE` into `folder`: a cubin for `sm_90`, PTX for `compute_90`.

    Source with a `<<<>>>` in it has to be linked, so it always gives a cubin.
    """
    nvrtc = find()
    arch = architectures.as_asked(_nearest(nvrtc, arch), request.flags.device)
    arch = architectures.usual(arch) if nvrtc.version >= (12, 0) else arch
    try:
        try:
            return _build(nvrtc, request, arch, folder)
        except Rejected as error:
            if architectures.in_full(arch) == arch or not architectures.lacking_instructions(error.log):
                raise
        return _build(nvrtc, request, architectures.in_full(arch), folder)
    except Rejected as error:
        raise request_error(request, "NVRTC", error.log) from None


def _build(nvrtc: Nvrtc, request: Request, arch: str, folder: Path) -> Built:
    given, listing = request.flags, folder / "listing"
    inherited = [path for path in flags.folders_in(*flags.HEADER_PATHS) if not _is_replaced(path)]
    users = [*request.search_path, *inherited]
    folders = [*flags.behind(INCLUDE / "nvrtc", request.search_path, _REPLACED), INCLUDE, *nvrtc.headers, *inherited]
    # NVRTC has no -MD, but its front end can list what it read.
    options = [*_options(nvrtc, given, arch), f"-Xcudafe=--list={listing}"]

    read = [nvrtc.library, Path(__file__)]
    output, folders = implied_headers.attempt(lambda implied: _compile(nvrtc, request, implied, options, folders))
    symbol, mangled = output.lowered
    image, launches = output.cubin or output.ptx, False
    if output.is_relocatable:
        ptx = output.ptx.rstrip(b"\0").decode()
        words = [options[0], _RELOCATABLE]
        build_log.command(words, f"# NVRTC's options for {device_link.REPORTER.name}: ")
        reporter = _run(nvrtc.api, device_link.REPORTER.read_text(), words, [])
        with stack_limit.kept():
            image, runtime = device_link.link(ptx, reporter.ptx.rstrip(b"\0").decode(), arch, nvrtc.headers)
        launches = device_link.launches_children(ptx, symbol)
        read += [runtime, device_link.REPORTER]
    (folder / IMAGE).write_bytes(image)
    (folder / resources.PTX).write_bytes(output.ptx.rstrip(b"\0"))
    (folder / resources.REPORT).write_bytes(output.log.rstrip(b"\0"))

    included = _listed(listing, request.label)
    system = [path for path in folders if path not in users]
    read += included + headers.looked_for(request.unit(), included, users, system)
    parameters = [int(code) for code in re.findall(r"Lj(\d+)E", mangled)]
    facts = {"image": IMAGE, "symbol": symbol, "parameters": parameters, "launches": launches}
    facts["head"] = request.head_in(image)
    return Built(read, facts, warnings=headers.comment_warnings(included, users))


def _is_replaced(folder: Path) -> bool:
    return any((folder / mark).exists() for mark in _REPLACED)


def _toolkit_headers(nvrtc: Nvrtc) -> list[Path]:
    """An installed toolkit's include folders, for what the wheels that torch installs lack: CCCL, parts of mma.h."""
    from opweld.toolchain import toolkits

    return toolkits.headers_for_nvrtc(nvrtc.version[0] * 1000 + nvrtc.version[1] * 10)


def _options(nvrtc: Nvrtc, given: flags.Flags, arch: str) -> list[str]:
    options = [f"--gpu-architecture={arch}", "--device-as-default-execution-space", "--device-int128"]
    options.append(resources.VERBOSE)
    options += [*(given.cuda_standard or ["--std=c++17"]), *given.early_macros, *nvrtc_options.translated(given.device)]
    if nvrtc.version >= (13, 0) and not any("no-cache" in option for option in options):
        options.append("--no-cache")  # NVRTC's cache would start the driver, and store the result a second time
    return options


def _listed(listing: Path, label: str) -> list[Path]:
    """The headers that NVRTC read. Without them, the cache would never see one change."""
    try:
        text = listing.read_bytes()
        listing.unlink()
    except OSError:
        text = b""
    names = re.findall(rb'^L 1 "(.*)" 1$', text, re.MULTILINE)
    included = [Path(os.fsdecode(name)) for name in names if not name.startswith(b"__nv_")]
    if INCLUDE / _PRELUDE[-1] not in included or _LAST_LINE.encode() not in text:
        raise ToolchainError(
            f"NVRTC built {label}, but did not list the headers that it read in {listing}, so the result cannot be "
            "cached. Free some space, or set OPWELD_CACHE_DIR to another folder"
        )
    return included


class _Output(NamedTuple):
    cubin: bytes
    ptx: bytes
    lowered: list[str]
    is_relocatable: bool
    log: bytes


def _compile(
    nvrtc: Nvrtc, request: Request, implied: Sequence[str], options: list[str], folders: list[Path]
) -> tuple[_Output, list[Path]]:
    """Returns the output, and the include folders that were used in the end.

    Some needs show only in an error, and some headers take time to find. So a failed build is repeated with the
    headers or options that its error calls for.
    """
    text = request.unit(*implied)
    unit = "".join(['#line 1 "<opweld>"\n', *(f"#include <{header}>\n" for header in _PRELUDE), text])
    unit += f"{request.before_glue('ow abi described codes_of EndOfUnit')}{_LAST_LINE}\n"
    # Leaving out textures and the device runtime saves a fifth of a small build.
    if nvrtc.version >= (12, 4) and not request.flags.device and not re.search(_BEYOND_MINIMAL, text):
        options = [*options, "--minimal"]
    if any(token.text == "<<<" for token in tokenize(text if "<<<" in text else "")):
        options = [*options, _RELOCATABLE]
    entry, empty = f"&{request.instance}", list[str]()
    while True:
        names = [entry, f"&ow::abi::described<decltype(ow::abi::codes_of({entry}))>"]
        empty = empty or (_host_headers(folders) if any(map(_has_c_library, folders)) else [])
        words = [*options, *(f"-I{path}" for path in folders)]
        build_log.command(words, "# NVRTC's options: ")
        try:
            return _run(nvrtc.api, unit, words, names, empty), folders
        except Rejected as error:
            missing = re.search(_MISSING, error.log)
            if missing and missing[1] not in empty and missing[1] in (lacking := _host_headers(folders)):
                empty = lacking
            elif missing and (more := [path for path in _toolkit_headers(nvrtc) if path not in folders]):
                folders = [*folders, *more]
            elif _RELOCATABLE not in options and re.search(_LAUNCHES, error.log):
                options = [*options, _RELOCATABLE]
            elif not entry.endswith(">") and re.search(_ALL_DEFAULTS, error.log):
                entry += "<>"
            else:
                raise


def _has_c_library(folder: Path) -> bool:
    """NVRTC cannot read the C library's headers, and Debian's toolkit is installed in the same folder as them."""
    return os.path.exists(f"{folder}/{_GLIBC_HEADER}")


def _host_headers(folders: Sequence[Path]) -> list[str]:
    """The host headers that NVRTC is to find empty, except those for which the user has a file of that name."""
    others = [folder for folder in folders if not _has_c_library(folder)]
    names = nvrtc_options.HOST_HEADERS.split()
    return [name for name in names if not any(os.path.isfile(f"{folder}/{name}") for folder in others)]


def _run(api: ctypes.CDLL, unit: str, options: list[str], names: list[str], empty: Sequence[str] = ()) -> _Output:
    """Runs NVRTC once. The headers named in `empty` are given to it as empty files."""
    program = ctypes.c_void_p()

    def output(kind: str) -> bytes:
        getattr(api, f"nvrtcGet{kind}Size")(program, byref(size := ctypes.c_size_t()))
        data = ctypes.create_string_buffer(size.value)
        if size.value:
            getattr(api, f"nvrtcGet{kind}")(program, data)
        return data.raw

    def lowered(name: str) -> str:
        api.nvrtcGetLoweredName(program, name.encode(), byref(found := c_char_p()))
        return (found.value or b"").decode()

    texts, files = (c_char_p * len(empty))(*[b""] * len(empty)), (c_char_p * len(empty))(*map(str.encode, empty))
    api.nvrtcCreateProgram(byref(program), unit.encode(errors="surrogateescape"), _NAME, len(empty), texts, files)
    try:
        for name in names:
            api.nvrtcAddNameExpression(program, name.encode())
        words = (c_char_p * len(options))(*map(os.fsencode, options))
        with stack_limit.kept():
            status = api.nvrtcCompileProgram(program, len(words), words)
        if status:
            log = output("ProgramLog").rstrip(b"\0").replace(_NAME, b"<opweld>")
            raise Rejected(log.decode(errors="replace") or f"nvrtcResult {status}")
        symbols = list(map(lowered, names))
        return _Output(output("CUBIN"), output("PTX"), symbols, _RELOCATABLE in options, output("ProgramLog"))
    finally:
        api.nvrtcDestroyProgram(byref(program))


def _nearest(nvrtc: Nvrtc, arch: str) -> str:
    """A GPU newer than this NVRTC gets PTX, which its driver finishes."""
    if nearest := architectures.nearest(arch, nvrtc.architectures):
        return nearest[-1]
    raise ToolchainError(
        f"NVRTC {nvrtc.version[0]}.{nvrtc.version[1]} builds for sm_{min(nvrtc.architectures)} and later, "
        f"not {arch}; install a build of torch for an older CUDA"
    )
