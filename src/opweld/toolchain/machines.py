"""Which built code runs on which CPU or GPU."""

from __future__ import annotations

import ctypes
import functools
import platform
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from opweld.toolchain import engines, host
from opweld.toolchain.architectures import number_of

if TYPE_CHECKING:
    from opweld.toolchain.bundle import Binary

BASELINE = "cpu"
"""The level that every CPU of a platform has."""

# Spelled out, as compilers before GCC 11 do not know the level by name.
_V3_FLAGS = ("-march=x86-64", "-mavx2", "-mbmi", "-mbmi2", "-mf16c", "-mfma", "-mlzcnt", "-mmovbe", "-mpopcnt")
_V3_FEATURES = {"avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe", "popcnt", "sse4_2"}
_INSTRUCTIONS = r"-m(?:arch|cpu|tune)=[^,\s]*|-m(?:avx|amx|sse[34]|ssse3|fma|bmi|f16c|lzcnt|popcnt)[^,\s]*"


def cpu_levels() -> dict[str, tuple[str, ...]]:
    """The levels that a wheel holds, fastest first, with the flags that choose them."""
    if platform.machine() == "x86_64":
        return {"x86-64-v3": _V3_FLAGS, BASELINE: ("-march=x86-64",)}
    return {BASELINE: ()}


def portable(flags: Iterable[str]) -> tuple[str, ...]:
    """Replaces each flag that chooses CPU instructions. Removing it could leave an `-Xcompiler` without a value."""
    return tuple(re.sub(rf"(?<![^=,\s])(?:{_INSTRUCTIONS})", "-fPIC", flag) for flag in flags)


def levels_here() -> list[str]:
    """The levels that this CPU supports, fastest first."""
    return ["x86-64-v3", BASELINE] if set(host.cpu_features().split()) >= _V3_FEATURES else [BASELINE]


def on_demand(level: str) -> str:
    """The target of code whose kernels the warp engine builds as they are launched."""
    return f"{level} with warp engine {version}" if (version := engines.version()) else level


def for_cpu(code: Sequence[Binary]) -> list[Binary]:
    """What this CPU can run, fastest first."""

    def suits(target: str, level: str) -> bool:
        return target == level or (target.startswith(f"{level} ") and target == on_demand(level))

    return [each for level in levels_here() for each in code if any(suits(target, level) for target in each.targets)]


def for_gpus(code: Sequence[Binary], gpus: Sequence[str], driver: int) -> list[Binary]:
    """What runs on all of `gpus` (such as `sm_90`): machine code before PTX, and the newest first."""

    def fitting(each: Binary, gpu: str) -> list[tuple[bool, int]]:
        # A driver runs the machine code of its whole major version, but compiles no PTX newer than itself.
        known = {"sm": driver // 1000 >= each.cuda // 1000, "compute": driver >= each.cuda}
        targets = [target for target in each.targets if known.get(target.split("_")[0]) and runs_on(target, gpu)]
        return [(target.startswith("sm_"), number_of(target)) for target in targets]

    usable = [each for each in code if each.cuda and all(fitting(each, gpu) for gpu in gpus)]
    return sorted(usable, key=lambda each: [max(fitting(each, gpu)) for gpu in gpus], reverse=True)


def shortfall(code: Sequence[Binary], gpus: Sequence[str]) -> str:
    """The message for `code` that has nothing for these GPUs or, if `gpus` is empty, for this CPU."""
    alike = [each for each in code if bool(each.cuda) == bool(gpus)]
    held = ", ".join(dict.fromkeys(target for each in alike for target in each.targets))
    if not gpus:
        return f"its code is for {held}, which this CPU is not" if held else "it has no code for the CPU"
    if not held:
        return f"it has no code for GPUs, and this one is {', '.join(gpus)}"
    versions = f"built with CUDA {dotted(alike[0].cuda)}; the driver has {dotted(driver_version())}"
    return f"its code is for {held}, and this GPU is {', '.join(gpus)} ({versions})"


@functools.cache
def driver_version() -> int:
    """The newest CUDA that the driver knows, or 0 with no driver."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return 0
    return version.value


def runs_on(target: str, gpu: str) -> bool:
    built, found = number_of(target), number_of(gpu)
    if target.endswith("a"):
        return built == found
    is_bound_to_family = target.startswith("sm_") or target.endswith("f")
    return built <= found and (built // 10 == found // 10 or not is_bound_to_family)


def dotted(version: int) -> str:
    """12.8 for 12080."""
    return f"{version // 1000}.{version % 1000 // 10}"
