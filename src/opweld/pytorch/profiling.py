"""`ow.profile`. Each launch is first counted on the CPU, on copies of its tensors, and then made as usual."""

from __future__ import annotations

import atexit
import contextlib
import functools
import multiprocessing
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from opweld import _native
from opweld.backends.cpu import CpuBackend
from opweld.backends.interface import Backend
from opweld.kernels import modes
from opweld.kernels.modes import Mode
from opweld.kernels.targets import CPU, backend_named
from opweld.profiler.report import Profile
from opweld.profiler.session import Origin, Seen, Session
from opweld.pytorch import private
from opweld.pytorch.stopwatch import Stopwatch
from opweld.toolchain import resources
from opweld.toolchain.request import Request
from opweld.toolchain.resources import Resources

_USUAL_GPU = "sm_90"
_MEMORY_CLOCK_KHZ, _BUS_BITS = 36, 37  # as the driver numbers a device's attributes

_sessions: list[Session] = []
"""The open profiles. Launches are counted in the last one."""


class profile:
    """Shows what each line of the kernels that run within it would cost a GPU. It needs none.

    `with ow.profile() as report:` gives a report to print; with no `as`, it is printed at the end. Results are as
    usual, but CPU tensors run the CUDA source, as under `emulate`. It holds for every thread.

    `arch`, such as "sm_80", is the GPU for registers and occupancy, and defines `__CUDA_ARCH__` as `emulate` does.
    Without it they are for this machine's GPU, or for sm_90.
    """

    __module__ = "opweld"

    def __init__(self, *, arch: str | None = None) -> None:
        self._arch = modes.named_architecture(arch)

    def __enter__(self) -> Profile:
        self._session = Session(functools.cache(lambda: self._arch or _own_architecture()))
        self._mode = modes.in_mode(Mode.PROFILED, self._arch)
        self._mode.__enter__()
        _sessions.append(self._session)
        if modes.current() is Mode.CHECKED:
            self._session.note("Nothing is profiled in checked mode.")
        self._given = weakref.ref(report := Profile(self._session))
        return report

    def __exit__(self, failure: object, *_: object) -> None:
        _sessions.remove(self._session)
        self._mode.__exit__(None, None, None)
        if self._given() is None and failure is None:
            print(Profile(self._session))


def _own_architecture() -> str:
    return "sm_{}{}".format(*torch.cuda.get_device_capability()) if torch.cuda.is_available() else _USUAL_GPU


def profile_this_process() -> None:
    """For OPWELD_PROFILE."""
    whole = profile()
    report = whole.__enter__()

    def show() -> None:
        whole.__exit__(None)
        if report.kernels or report.notes or not multiprocessing.parent_process():
            print(report, flush=True)

    atexit.register(show)


def session_for(device: int) -> Session | None:
    """None where a launch must be left alone."""
    if device != CPU and _native.is_capturing(device):
        return None
    return next(iter(_sessions[-1:]), None)


@contextlib.contextmanager
def timed(launched: Sequence[Seen], device: int) -> Iterator[None]:
    """Times the real call on a GPU, if it launches exactly one kernel."""
    if device == CPU or len(launched) != 1:
        yield
        return
    with private.without_function_modes():
        stop = Stopwatch(torch.device("cuda", device)).start()
    yield
    launched[0].seconds.append(stop()())
    clock, bits = (_native.device_attribute(device, each) for each in (_MEMORY_CLOCK_KHZ, _BUS_BITS))
    launched[0].peak_bandwidth = 2 * 1000 * clock * bits / 8


def intercepted(
    request: Request, kernel: _native.Kernel, load: Callable[[Backend], _native.Kernel], emulated: str
) -> _native.Kernel:
    """Wraps `kernel` to count each launch first. `load` gives the same function for another back end."""
    name = request.label + request.written_instance.removeprefix(request.entry)
    origin = Origin(name, request.source, functools.partial(_resources, request), request.is_kernel)
    counting = functools.cache(lambda: load(CpuBackend(checked=True, emulated=emulated, profiled=True)))

    @private.never_compiled
    def launch(held: Any, device: int, geometry: tuple[int, ...]) -> None:
        session = session_for(device)
        prepare = lambda: functools.partial(_native.relaunch, held, counting())  # noqa: E731
        with timed(session.count(origin, geometry, prepare) if session else [], device):
            _native.relaunch(held, kernel)

    return _native.intercept(kernel, launch)


def _resources(request: Request, arch: str, kernel: str) -> Resources | None:
    entry = backend_named(arch).build(request)
    found = resources.read(entry.folder)
    exact = None if kernel else found.get(entry.facts.get("symbol", ""))
    return exact or max(resources.of_kernel(kernel or request.entry, found), default=None)
