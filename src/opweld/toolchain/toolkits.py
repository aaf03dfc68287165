"""CUDA toolkits: where they are, what each has, and which one suits a build."""

from __future__ import annotations

import contextlib
import functools
import glob
import importlib.util
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from opweld.errors import ToolchainError
from opweld.toolchain import architectures, host, machines
from opweld.toolchain.request import Rejected

_USUAL = "/usr/local/cuda"
_SYSTEM_HEADERS = Path("/usr/include")


class Toolkit(NamedTuple):
    """A CUDA toolkit, as its nvcc describes it."""

    nvcc: Path
    version: int
    """As the driver counts: 12080 for 12.8."""
    architectures: tuple[int, ...]
    """Empty if it does not say."""
    top: Path
    headers: tuple[Path, ...]
    libraries: tuple[Path, ...]
    programs: str
    """The PATH that it gives its tools."""

    @property
    def program(self) -> host.Compiler:
        """nvcc, with its own folder first on the PATH: Debian's would otherwise run another CUDA's ptxas."""
        return host.Compiler((str(self.nvcc),), self.nvcc.parent)

    @property
    def files(self) -> list[Path]:
        """The programs whose change means that the toolkit has changed."""
        tools = (shutil.which(name, path=self.programs) for name in ("nvcc", "cicc", "ptxas"))
        return [self.nvcc, self.top / "bin" / "nvcc", *map(Path, filter(None, tools))]

    @property
    def is_complete(self) -> bool:
        has_runtime = any((folder / "libcudart_static.a").exists() for folder in self.libraries)
        return has_runtime and bool(self._header("cuda_runtime.h") and shutil.which("cicc", path=self.programs))

    def targets(self, wanted: Sequence[str]) -> list[str]:
        """The nearest targets that it can build. A GPU that is too old for it, such as a display card, is left out."""
        if not self.architectures:
            return list(wanted)
        return list(dict.fromkeys(each for name in wanted for each in architectures.nearest(name, self.architectures)))

    def host_compiler(self, usual: host.Compiler) -> host.Compiler | None:
        """`usual`, or with no CXX the one that a distribution has set up for this nvcc. None if it takes neither."""
        own = None if os.environ.get("CXX") else shutil.which("g++", path=self.programs)
        config = self._header("crt/host_config.h")
        offered = [usual, *([host.Compiler((own,))] if own else [])]
        return next((compiler for compiler in offered if not config or _accepts_compiler(config, compiler)), None)

    def _header(self, name: str) -> Path | None:
        return next((folder / name for folder in self.headers if (folder / name).exists()), None)


def nvcc_candidates() -> tuple[Path, ...]:
    """Each nvcc in CUDA_HOME, on the PATH, in NVIDIA's wheels and in /usr/local/cuda. None of them is run."""
    return _candidates(_home(), os.environ.get("PATH"))


@functools.cache
def _candidates(home: str | None, path: str | None) -> tuple[Path, ...]:
    places = [Path(home, "bin")] if home else []
    places += map(Path, filter(None, (path or "").split(os.pathsep)))
    places += [folder for wheels in _wheels() for folder in sorted(wheels.glob("*/bin"), reverse=True)]
    found = ((place / "nvcc").absolute() for place in (*places, Path(_USUAL, "bin")))
    return tuple(dict.fromkeys(nvcc for nvcc in found if os.access(nvcc, os.X_OK)))


def choose(candidates: Sequence[Path], wanted: Sequence[str] = (), *, for_wheel: bool = True) -> Toolkit:
    """The first toolkit that is complete, accepts the host compiler and suits the GPUs and their driver.

    A wheel needs exactly the architectures that are `wanted`, whatever this machine's driver is.
    """
    doubtful, refusals = [], []
    for nvcc in candidates:
        try:
            toolkit = _inspect(nvcc)
            _require_fit(toolkit, wanted, for_wheel)
        except ToolchainError as error:
            refusals.append(str(error))
            continue
        if toolkit.is_complete and toolkit.host_compiler(host.find()):
            return toolkit
        doubtful.append(toolkit)
    if doubtful:  # the user's flags may make up for what it lacks; if not, it says so itself
        return doubtful[0]
    raise ToolchainError(f"{'; '.join(refusals)}. {advice(wanted)}")


def advice(wanted: Sequence[str] = ()) -> str:
    """How to get an nvcc that suits this machine."""
    is_before_turing = any(architectures.number_of(name) < 75 for name in wanted)
    if not (0 < machines.driver_version() < 13000 or is_before_turing):
        return "`pip install 'opweld[nvcc]'` brings NVIDIA's wheels; or set CUDA_HOME to a CUDA toolkit"
    return "This machine needs nvcc from CUDA 12: set CUDA_HOME to such a toolkit, or `conda install cuda-nvcc=12`"


def headers_for_nvrtc(version: int) -> list[Path]:
    """The include folders of an installed toolkit with NVRTC's major version, and no newer. No program is run."""
    found: dict[int, Path] = {}
    for top in _installed():
        with contextlib.suppress(OSError), open(top / "include" / "cuda_runtime_api.h", "rb") as file:
            if match := re.search(rb"#define\s+CUDART_VERSION\s+(\d+)", file.read(1 << 15)):
                found.setdefault(int(match[1]), top / "include")
    fitting = [each for each in found if each // 1000 == version // 1000 and each <= version]
    return [found[max(fitting)], found[max(fitting)] / "cccl"] if fitting else []


def _installed() -> Iterator[Path]:
    nvcc = shutil.which("nvcc")
    tops = [_home(), nvcc and Path(nvcc).resolve().parent.parent, os.environ.get("CONDA_PREFIX"), _USUAL]
    for top in (*filter(None, tops), *sorted(glob.glob(f"{_USUAL}-*"))):
        yield from (Path(top).absolute(), *Path(top).absolute().glob("targets/*"))


def _home() -> str | None:
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    return home and os.path.abspath(home)


def _wheels() -> list[Path]:
    spec = importlib.util.find_spec("nvidia")
    return [Path(folder) for folder in (spec and spec.submodule_search_locations) or ()]


def _require_fit(toolkit: Toolkit, wanted: Sequence[str], for_wheel: bool) -> None:
    what = f"{toolkit.nvcc} is from CUDA {machines.dotted(toolkit.version)}"
    driver = 0 if for_wheel else machines.driver_version()
    if 0 < driver // 1000 < toolkit.version // 1000:
        raise ToolchainError(f"{what}, whose code needs a newer driver than this one (CUDA {machines.dotted(driver)})")
    lacking = [name for name in wanted if name not in toolkit.targets(wanted)]
    if lacking and (for_wheel or not toolkit.targets(wanted)):
        known = ", ".join(f"sm_{number}" for number in toolkit.architectures)
        raise ToolchainError(f"{what}, which cannot build for {lacking[0]}: it knows {known}")


@functools.cache
def _inspect(nvcc: Path) -> Toolkit:
    """Asks nvcc for its folders, as the one on the PATH may be a script. Debian's has no TOP folder of its own."""
    said = _output(nvcc, "--version")
    if not (release := re.search(r"release (\d+)\.(\d+)", said)):
        raise ToolchainError(f"{nvcc} does not work: {said.strip()[-300:]}")
    version = int(release[1]) * 1000 + int(release[2]) * 10
    if version < 11000:
        raise ToolchainError(f"{nvcc} is from CUDA {machines.dotted(version)}, which has no C++17")
    plan = _output(nvcc, "--dryrun", "-x", "cu", "-E", os.devnull)
    settings = dict(re.findall(r"^#\$ (\w+)=(.*)", plan, re.MULTILINE))
    if not settings:
        raise ToolchainError(f"{nvcc} does not work: {plan.strip()[-300:]}")
    here = settings.get("_HERE_", nvcc.parent)
    tops = [Path(os.path.normpath(top)) for top in (settings.get("TOP", f"{here}/.."), *nvcc.parents[1:2])]
    tops += Path(here).parents[2:3]
    top = next((top for top in tops if (top / "include" / "cuda_runtime.h").exists()), tops[0])

    def folders(flag: str, setting: str, *usual: Path) -> tuple[Path, ...]:
        named = [word[2:] for word in shlex.split(settings.get(setting, "")) if word.startswith(flag)]
        paths = (Path(os.path.normpath(folder)) for folder in (*map(str, usual), *named))
        return tuple(dict.fromkeys(path for path in paths if path.is_dir() and path.name != "stubs"))

    headers = folders("-I", "INCLUDES", top / "include", top / "include" / "cccl")
    if _SYSTEM_HEADERS not in headers:  # a CUDA torch brings cuRAND's and cuBLAS's, which Debian has itself
        headers += tuple(folder for wheels in _wheels() for folder in sorted(wheels.glob("*/include")))
    libraries = folders("-L", "LIBRARIES", top / "lib64", top / "lib")
    known = sorted({int(n) for n in re.findall(r"^compute_(\d+)$", _output(nvcc, "--list-gpu-arch"), re.MULTILINE)})
    programs = os.pathsep.join(settings[name] for name in ("CICC_PATH", "PATH") if name in settings)
    return Toolkit(nvcc, version, tuple(known), top, tuple(dict.fromkeys(headers)), libraries, programs)


def _output(nvcc: Path, *arguments: str) -> str:
    """What nvcc prints, even if it fails: a dry run prints its settings before it tries the host compiler."""
    from opweld.toolchain import process

    try:
        return process.run([nvcc, *arguments], None, nvcc.parent)[1]
    except OSError as error:
        raise ToolchainError(f"cannot run {nvcc}: {error.strerror}") from None


@functools.cache
def _accepts_compiler(config: Path, compiler: host.Compiler) -> bool:
    """Each CUDA has a header that refuses host compilers newer than it knows."""
    try:
        compiler.run(["-E", "-D__CUDACC__", "-D__CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS__", "-x", "c++", config])
    except Rejected:
        return False
    return True
