"""NVRTC: CUDA source to a cubin, in this process, with no nvcc and no CUDA_HOME."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
import signal
import threading
from ctypes import byref, c_char_p, c_int
from pathlib import Path
from typing import NamedTuple

from opweld.errors import ToolchainError
from opweld.source.tokens import tokenize
from opweld.toolchain import device_link
from opweld.toolchain.cache import Built
from opweld.toolchain.diagnostics import compile_error, explained
from opweld.toolchain.request import INCLUDE, RELOCATABLE, Rejected, Request

IMAGE = "kernel.bin"
_PRELUDE = ("cmath", "opweld/abi.h", "opweld/gpu.h")

_BEYOND_MINIMAL = r"include|tex|surf|cuda|<<<"
_starting = threading.Lock()


def _unlock() -> None:
    """The thread that held it at a fork is not in the child."""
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
    api.nvrtcGetSupportedArchs(architectures := (c_int * count.value)())
    # Headers of the same wheel family come first: another CUDA's may not compile.
    top = library.parent.parent
    candidates = [top / "include", top.parent / "cuda_runtime" / "include"]
    runtime = next((path for path in candidates if (path / "cuda_fp16.h").exists()), None)
    runtime = runtime or pathfinder.find_nvidia_header_directory("cudart")
    headers = [Path(runtime), Path(runtime) / "cccl"] if runtime else []
    headers += [top.parent / wheel / "include" for wheel in ("cuda_nvcc", "cuda_cccl")]
    return Nvrtc(api, library, (major.value, minor.value), tuple(architectures), tuple(headers))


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
    arch = _nearest(nvrtc, arch)
    listing = folder / "listing"
    options = [
        f"--gpu-architecture={arch}",
        "--std=c++17",
        "--device-as-default-execution-space",
        "--device-int128",
        # NVRTC has no -MD, but its front end can list what it read.
        f"-Xcudafe=--list={listing}",
        *(f"-I{path}" for path in (*request.search_path, INCLUDE / "nvrtc", INCLUDE, *nvrtc.headers)),
    ]
    given = {flag.lstrip("-").split("=")[0] for flag in request.options.flags}
    options = [option for option in options if not ("std" in given and option.startswith("--std="))]
    options += [flag for flag in request.options.flags if flag not in RELOCATABLE]
    # Leaving out textures and the device runtime saves a fifth of a small build.
    if nvrtc.version >= (12, 4) and not given and not re.search(_BEYOND_MINIMAL, request.unit()):
        options.append("--minimal")
    if nvrtc.version >= (13, 0) and "no-cache" not in given:
        options.append("--no-cache")  # its own, which would start the driver and store the result a second time
    entry = f"&{request.instance}"
    names = [entry, f"&ow::abi::described<decltype(ow::abi::codes_of({entry}))>"]

    read = [nvrtc.library, Path(__file__)]
    try:
        output = _compile(nvrtc, request.unit(*_PRELUDE), options, names)
        symbol, mangled = output.lowered
        image, launches = output.cubin or output.ptx, False
        if output.is_relocatable:
            ptx = output.ptx.rstrip(b"\0").decode()
            reporter = _run(nvrtc.api, device_link.REPORTER.read_text(), [options[0], RELOCATABLE[0]], [])
            image, runtime = device_link.link(ptx, reporter.ptx.rstrip(b"\0").decode(), arch, nvrtc.headers)
            launches = device_link.launches_children(ptx, symbol)
            read += [runtime, device_link.REPORTER]
    except Rejected as error:
        raise compile_error(request.label, "NVRTC", request.source, explained(error.log)) from None
    (folder / IMAGE).write_bytes(image)

    included = re.findall(rb'^L 1 "(.*)" 1$', listing.read_bytes(), re.MULTILINE)
    listing.unlink()
    read += [Path(os.fsdecode(name)) for name in included if not name.startswith(b"__nv_")]
    parameters = [int(code) for code in re.findall(r"Lj(\d+)E", mangled)]
    facts = {"image": IMAGE, "symbol": symbol, "parameters": parameters, "launches": launches}
    return Built(read, facts, request.search_path)


class _Output(NamedTuple):
    cubin: bytes
    ptx: bytes
    lowered: list[str]
    is_relocatable: bool


def _compile(nvrtc: Nvrtc, unit: str, options: list[str], names: list[str]) -> _Output:
    """As relocatable code if it launches kernels. Only the compiler can tell that a header does."""
    if not any(token.text == "<<<" for token in tokenize(unit if "<<<" in unit else "")):
        try:
            return _run(nvrtc.api, unit, options, names)
        except Rejected as error:
            if not re.search(r'separate compilation|<<<|"cuda[A-Z]\w+" is undefined', error.log):
                raise
    return _run(nvrtc.api, unit, [*options, RELOCATABLE[0]], names)


def _run(api: ctypes.CDLL, unit: str, options: list[str], names: list[str]) -> _Output:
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

    api.nvrtcCreateProgram(byref(program), unit.encode(errors="surrogateescape"), b"<opweld>", 0, None, None)
    try:
        for name in names:
            api.nvrtcAddNameExpression(program, name.encode())
        words = (c_char_p * len(options))(*map(os.fsencode, options))
        if status := api.nvrtcCompileProgram(program, len(words), words):
            raise Rejected(output("ProgramLog").rstrip(b"\0").decode(errors="replace") or f"nvrtcResult {status}")
        return _Output(output("CUBIN"), output("PTX"), list(map(lowered, names)), RELOCATABLE[0] in options)
    finally:
        api.nvrtcDestroyProgram(byref(program))


def _nearest(nvrtc: Nvrtc, arch: str) -> str:
    """A GPU newer than this NVRTC gets PTX, which its driver finishes."""
    number = int(re.sub(r"\D", "", arch))
    if number in nvrtc.architectures:
        return arch
    if older := [known for known in nvrtc.architectures if known < number]:
        return f"compute_{max(older)}"
    raise ToolchainError(
        f"NVRTC {nvrtc.version[0]}.{nvrtc.version[1]} builds for sm_{min(nvrtc.architectures)} and later, "
        f"not {arch}; install a build of torch for an older CUDA"
    )
