"""`jt.flags`, `jt.flag_scope` and `jt.compiler`, and the choice of the device that an op runs on."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import torch

from opweld.kernels import modes

_CPU = torch.device("cpu")


class Flags:
    """`use_cuda`: 1 runs ops on the GPU, or their CUDA source on the CPU where there is none; 2 also refuses
    an op without CUDA source; under 0 an op runs where its inputs are.

    `compile_options`: keys like `"FLAGS: -DTILE=8"` give flags to the compiler.
    """

    use_cuda: int = 0
    compile_options: Mapping[str, int] = {}

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"opweld.jittor has no flags.{name}; it has use_cuda and compile_options")

    def __setattr__(self, name: str, value: Any) -> None:
        getattr(self, name)
        if name == "use_cuda" and value not in (0, 1, 2):
            raise ValueError(f"flags.use_cuda is 0, 1 or 2, got {value!r}")
        if name == "compile_options":
            _compiler_flags(value)
        super().__setattr__(name, value)


class Compiler:
    @property
    def has_cuda(self) -> bool:
        return torch.cuda.is_available()

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"opweld.jittor has no compiler.{name}; it has has_cuda")


flags = Flags()
compiler = Compiler()


@contextlib.contextmanager
def flag_scope(**values: Any) -> Iterator[None]:
    """Sets flags for a `with` block or a decorated function."""
    before = {name: getattr(flags, name) for name in values}
    try:
        for name, value in values.items():
            setattr(flags, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(flags, name, value)


def _compiler_flags(options: Any) -> tuple[str, ...]:
    if not isinstance(options, Mapping):
        raise TypeError(f"compile_options is a dict such as {{'FLAGS: -DTILE=8': 1}}, not {type(options).__name__}")
    for key in options:
        if not (isinstance(key, str) and key.startswith("FLAGS:")):
            raise ValueError(f"opweld.jittor does not take the compile option {key!r}, only those that start 'FLAGS:'")
    return tuple(flag for key, on in options.items() if on for flag in shlex.split(key.removeprefix("FLAGS:")))


def default_device() -> torch.device:
    on_gpu = flags.use_cuda and torch.cuda.is_available()
    return torch.device("cuda", torch.cuda.current_device()) if on_gpu else _CPU


class Setting(NamedTuple):
    """The flags at the time of a call. Its gradients run under the same flags."""

    use_cuda: int
    compiler_flags: tuple[str, ...]
    device: torch.device
    """The device for a call that has no CUDA tensor."""

    def place(
        self, label: str, tensors: Sequence[torch.Tensor], has_cpu: bool, has_cuda: bool
    ) -> tuple[bool, torch.device, torch.device]:
        """Whether the CUDA source runs, on which device, and where the results go.

        An op with no CUDA source runs on the CPU, as in Jittor.
        """
        found = {tensor.device for tensor in tensors}
        if self.use_cuda or len(found) == 1:
            found.discard(_CPU)
        if found and (len(found) > 1 or next(iter(found)).type != "cuda"):
            names = " and ".join(sorted(map(str, found)))
            raise ValueError(f"{label}: expected tensors on the CPU or on one CUDA device, got {names}")
        home = found.pop() if found else self.device
        if has_cuda:
            return not has_cpu or bool(self.use_cuda) or home != _CPU or bool(modes.current()), home, home
        if self.use_cuda == 2:
            raise ValueError(f"{label} has no CUDA source, which flags.use_cuda = 2 asks for")
        return False, _CPU, home


_DEFAULT = Setting(0, (), _CPU)


def current() -> Setting:
    if not (flags.use_cuda or flags.compile_options):
        return _DEFAULT
    return Setting(flags.use_cuda, _compiler_flags(flags.compile_options), default_device())
