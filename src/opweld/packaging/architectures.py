"""The GPU architectures that a wheel or an exported library is built for."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import torch

from opweld.errors import Error, ToolchainError
from opweld.frontends.extension.gpus import gpus_here
from opweld.kernels.user_warning import warn
from opweld.packaging import destination
from opweld.toolchain import architectures, machines, nvcc, nvrtc, toolkits

_LIST = "TORCH_CUDA_ARCH_LIST"
_USUAL = ("8.0", "9.0")


@dataclass(frozen=True)
class Architectures:
    names: tuple[str, ...]
    """`sm_90` for machine code, `compute_90` for PTX."""
    were_asked_for: bool
    """If not, a machine with no CUDA compiler builds for the CPU alone."""
    is_for_this_machine: bool = False

    @property
    def cpu_levels(self) -> dict[str, tuple[str, ...]]:
        """The levels to build, with the flags that choose them."""
        levels = machines.cpu_levels()
        return {level: levels[level] for level in (machines.levels_here()[:1] if self.is_for_this_machine else levels)}

    @property
    def defers_cpu_code(self) -> bool:
        """On a machine with a GPU, a locally installed extension builds its CPU code at the first CPU call."""
        return self.is_for_this_machine and bool(self.names and gpus_here())

    @property
    def machine_code(self) -> tuple[str, ...]:
        return tuple(name for name in self.names if name.startswith("sm_"))

    def within(self, known: Collection[int]) -> Architectures:
        """Replaces default architectures that the compiler does not know with the nearest ones that it does."""
        if self.were_asked_for or not known:
            return self
        nearest = (each for name in self.names for each in architectures.nearest(name, known))
        return replace(self, names=tuple(dict.fromkeys(nearest)) or self.names)

    def for_nvcc(self) -> tuple[Architectures, int]:
        """Those that nvcc can build, and its version, such as 13000 for 13.0."""
        candidates = nvcc.find().candidates
        chosen = self.within(toolkits.choose(candidates).architectures)
        return chosen, toolkits.choose(candidates, chosen.names).version


def choose(flag: Sequence[str] = (), setting: Sequence[str] = (), *, is_in_place: bool = False) -> Architectures:
    """From the first place that names any; or else this machine's GPUs; or else, for a wheel, the usual ones."""
    is_local = is_in_place or destination.is_local_install()
    listed = destination.given_by_user(_LIST) if is_local else os.environ.get(_LIST, "")
    for origin, given in (("--arch", flag), ("[tool.opweld]", setting), (_LIST, [listed])):
        if words := architectures.words_of(" ".join(given)):
            names = _parse(words, origin)
            return Architectures(names, True, is_local and not (names and destination.may_be_copied()))
    usual = () if torch.version.hip or is_local else _USUAL
    return Architectures(_parse(gpus_here() or usual, "this machine"), False, is_local)


def choose_for_a_library(given: Sequence[object]) -> Architectures:
    """As `choose`, but a library is never built for this machine alone."""
    for origin, listed in (("arch", " ".join(map(str, given))), (_LIST, os.environ.get(_LIST, ""))):
        if words := architectures.words_of(listed):
            return Architectures(_parse(words, origin), True)
    usual = Architectures(_parse(gpus_here() or (() if torch.version.hip else _USUAL), "this machine"), False)
    try:
        return usual.within(nvrtc.find().architectures) if usual.names else usual
    except ToolchainError as error:
        warn(f"GPU code is left out: {error}")
        return Architectures((), False)


def _parse(words: Sequence[str], origin: str) -> tuple[str, ...]:
    """The newest always gets PTX too."""
    if list(words) == ["native"] and not (words := gpus_here()):
        raise Error(f"{origin} asks for 'native', but this machine has no GPU")
    names = []
    for word in words:
        if word == "cpu":
            continue
        if not (named := architectures.named(word)):
            raise Error(
                f"unknown architecture {word[:60]!r} in {origin}. Write one like 9.0, 8.6+PTX, sm_90 or Hopper, "
                "native for this machine's GPUs, or cpu for no GPU code"
            )
        names += named
    names.sort(key=architectures.number_of)
    return tuple(dict.fromkeys(names + [newest.replace("sm_", "compute_") for newest in names[-1:]]))
