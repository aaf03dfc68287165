"""The GPU architectures that a wheel is built for."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from opweld.errors import Error
from opweld.toolchain import host, machines, nvcc

_USUAL = ("8.0", "9.0")


@dataclass(frozen=True)
class Architectures:
    names: tuple[str, ...]
    """`sm_90` for machine code, `compute_90` for PTX."""
    were_asked_for: bool
    """If not, a machine with no CUDA compiler builds for the CPU alone."""

    @property
    def machine_code(self) -> tuple[str, ...]:
        return tuple(name for name in self.names if name.startswith("sm_"))


def choose(flag: Sequence[str] = (), setting: Sequence[str] = ()) -> Architectures:
    """From the first place that names any; or else those of this machine's GPUs, or else the usual ones."""
    listed = os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip()
    for origin, given in (("--arch", flag), ("[tool.opweld]", setting), ("TORCH_CUDA_ARCH_LIST", [listed])):
        if words := re.findall(r"[^\s;,]+", " ".join(given)):
            return Architectures(_parse(words, origin), True)
    return Architectures(_parse(gpus_here() or _USUAL, "this machine"), False)


def gpus_here() -> list[str]:
    capabilities = {torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())}
    return [f"sm_{major}{minor}" for major, minor in sorted(capabilities)]


def nvcc_version() -> int:
    """As the driver counts: 12080 for 12.8."""
    try:
        said = nvcc.find().program.run(["--version"])
    except host.Rejected as error:
        said = error.log
    if not (match := re.search(r"release (\d+)\.(\d+)", said)):
        raise Error(f"{nvcc.find().path} does not say its version: {said.strip()[-300:]}")
    return int(match[1]) * 1000 + int(match[2]) * 10


def _parse(words: Sequence[str], origin: str) -> tuple[str, ...]:
    """The newest always gets PTX too."""
    if list(words) == ["native"] and not (words := gpus_here()):
        raise Error(f"{origin} asks for 'native', but this machine has no GPU")
    names = []
    for word in words:
        if word == "cpu":
            continue
        if not (match := re.fullmatch(r"(?:sm_([1-9]\d\d?)|([1-9]\d?)\.(\d))([af]?)(\+PTX)?", word, re.ASCII)):
            raise Error(f"an architecture is like 9.0, 8.6+PTX or sm_90, or cpu for none; {origin} has {word[:60]!r}")
        number = (match[1] or match[2] + match[3]) + match[4]
        names += [f"sm_{number}"] + [f"compute_{number}"] * bool(match[5])
    names.sort(key=machines.number_of)
    return tuple(dict.fromkeys(names + [newest.replace("sm_", "compute_") for newest in names[-1:]]))
