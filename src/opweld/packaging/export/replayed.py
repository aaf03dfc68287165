"""Records a host side for a library: once for each example and each device, none of which need be here."""

from __future__ import annotations

import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from opweld import _native
from opweld.errors import Error
from opweld.kernels import parameters
from opweld.kernels.builds import Instance, ModuleBuilds
from opweld.kernels.parameters import Parameter
from opweld.packaging.export.calls import Arguments
from opweld.packaging.export.contents import Example, StoredRecord
from opweld.packaging.export.functions import NO_GPUS, Built, Functions, summary
from opweld.packaging.export.gpus import Device
from opweld.pytorch import devices
from opweld.pytorch.devices import DeviceInfo
from opweld.pytorch.forward.python import HostSide
from opweld.pytorch.forward.recording import Recording, name_of
from opweld.pytorch.tensors import bind
from opweld.signature.dtypes import DTYPES, dtype_name
from opweld.signature.model import Signature
from opweld.toolchain.architectures import number_of
from opweld.tuner import settings

_GPU = torch.device("cuda", 0)
_ON_A_GPU = {"is_cuda": True, "is_cpu": False, "device": _GPU, "get_device": 0}


def described(signature: Signature, arguments: Arguments) -> tuple[int, ...]:
    """The key by which the library finds an example. It must match `Call::describe` in csrc/standalone/call.h."""

    def words(value: Any) -> Iterator[int]:
        if value is None:
            yield -1
        elif isinstance(value, torch.Tensor):
            yield from (DTYPES[dtype_name(value.dtype)].code, value.dim(), *value.shape)
        elif isinstance(value, list | tuple):
            yield from (len(value), *(word for item in value for word in words(item)))
        elif isinstance(value, torch.dtype):
            yield from (0, DTYPES[dtype_name(value)].code)
        else:
            yield from (0, struct.unpack("q", struct.pack("d", value))[0] if isinstance(value, float) else int(value))

    pairs = zip(signature.arguments, arguments, strict=True)
    return tuple(word for item, value in pairs if item.kind != "generator" for word in words(value))


def record(
    forward: HostSide, arguments: Arguments, functions: Functions, wanted: Sequence[Device]
) -> tuple[Example, Exception | None]:
    """Returns the example with its records, and the first error if no device could be recorded."""
    records: list[StoredRecord] = []
    failure: Exception | None = None
    for device in wanted:
        if records and not records[-1].multiprocessors and (records[-1].model, records[-1].level) == ("", device.level):
            continue  # the host side did not read the device's limits, so the last record serves
        try:
            made = _Target(device, functions).record(forward, arguments)
        except Exception as error:
            failure = failure or error
            continue
        if records and made._replace(multiprocessors=0) == records[-1]._replace(multiprocessors=0):
            records.pop()
        records.append(made)
    failure = None if records else failure
    lack = "" if records else summary(failure) if failure else NO_GPUS
    return Example(described(forward.signature, arguments), lack, records), failure


class _Target:
    """The device that a recording pretends to run on. It implements `devices.Elsewhere`."""

    def __init__(self, device: Device, functions: Functions) -> None:
        self._device, self._functions = device, functions
        self.is_gpu, self.model = device.gpus is not None, device.model
        self._was_asked = False
        self._kernels: dict[_native.Kernel, int] = {}

    def info(self) -> DeviceInfo:
        self._was_asked = True
        return self._device.info

    def load(self, builds: ModuleBuilds, instance: Instance, is_kernel: bool) -> tuple[_native.Kernel, list[Parameter]]:
        request = builds.request(instance, is_kernel, prefers_cuda=self.is_gpu)
        if self.is_gpu and not request.is_cuda:
            raise Unsuited(f"{request.label} is a function of cpu=")

        def listed(codes: Sequence[int]) -> list[Parameter]:
            return parameters.described(codes, *builds.names(instance, request.is_cuda))

        gpus = self._device.gpus
        function = self._functions.add(request, lambda codes, _: (parameters.flat_names(listed(codes)), b""), gpus)
        own = [
            build
            for job, build in function.builds.values()
            if bool(job.cuda) == self.is_gpu and (not gpus or number_of(job.targets[0]) == number_of(gpus[0]))
        ]
        failure: Exception = Unsuited(f"no compiler here builds {request.label} for {', '.join(gpus or ())}")
        for build in own:
            if isinstance(outcome := function.outcome(build), Built):
                kernel = _native.described_kernel(request.label, tuple(outcome.codes), request.is_kernel)
                _native.name_parameters(kernel, *parameters.flat_names(listed(outcome.codes)))
                self._kernels[kernel] = function.number
                return kernel, listed(outcome.codes)
            failure = outcome
        raise failure

    def record(self, forward: HostSide, arguments: Arguments) -> StoredRecord:
        signature = forward.signature
        token = devices.elsewhere.set(self)
        try:
            with settings.paused(), torch.no_grad():
                values = bind(signature, arguments).values
                if signature.tune:
                    values |= zip(signature.tuned, forward.choose(arguments)[0], strict=True)
                    self._was_asked = False
                recording = (_OnAGpu if self.is_gpu else Recording)(signature, arguments)
                made = forward.record(recording, arguments, values)
        finally:
            devices.elsewhere.reset(token)
        if made is None:
            raise Error("for these arguments its host side calls ow.skip_replay(), and so needs Python")
        words, *kernels = made
        if not all(kernel in self._kernels for kernel in kernels):
            raise Error("its host side launches a function that does not belong to an ow.Module")
        info, numbers = self._device.info, [self._kernels[kernel] for kernel in kernels]
        limits = (info.max_shared, info.multiprocessors) if self.is_gpu and self._was_asked else (0, 0)
        return StoredRecord(self.model, self._device.level, *limits, numbers, words)


class Unsuited(Error):
    """The op was not written for the device, or nothing here builds for it."""


class _OnAGpu(Recording):
    """Its tensors are on the CPU, and tell the host side that they are on a GPU."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, asker = name_of(func), sys._getframe(1).f_globals.get("__name__", "")
        if name in _ON_A_GPU and (not asker.startswith("opweld.pytorch.") or asker.startswith("opweld.pytorch.ragged")):
            return _ON_A_GPU[name]
        if name == "cuda":
            return args[0]
        keywords = {key: _on_the_cpu(value) for key, value in (kwargs or {}).items()}
        return super().__torch_function__(func, types, tuple(map(_on_the_cpu, args)), keywords)


def _on_the_cpu(value: Any) -> Any:
    return "cpu" if isinstance(value, torch.device | str) and str(value).startswith("cuda") else value
