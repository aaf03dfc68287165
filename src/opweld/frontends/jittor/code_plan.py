"""Runs a `jt.code`. Whatever depends only on its source, the flags and the types of its tensors is cached."""

from __future__ import annotations

import ctypes
import functools
import linecache
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from opweld.errors import CompileError, Error
from opweld.frontends.jittor import code_unit, var
from opweld.frontends.jittor.builds import UnitKernels
from opweld.frontends.jittor.code_unit import Layout, Operand
from opweld.frontends.jittor.settings import Setting
from opweld.frontends.jittor.unit import Unit
from opweld.kernels import modes
from opweld.pytorch import private
from opweld.source.text import Caller

LABEL = "jt.code"

Aliases = tuple[tuple[str, str], ...]
Output = tuple[tuple[int, ...], torch.dtype]


class Texts(NamedTuple):
    cpu_src: str
    cpu_grad_src: tuple[str, ...]
    cpu_header: str
    cuda_src: str
    cuda_grad_src: tuple[str, ...]
    cuda_header: str

    def check(self) -> None:
        for name, given in self._asdict().items():
            if "grad" not in name and not isinstance(given, str):
                raise TypeError(f"{LABEL}: {name} is C++ text, not {type(given).__name__}")
            if "grad" in name and not (isinstance(given, tuple) and all(isinstance(text, str) for text in given)):
                raise TypeError(f"{LABEL}: {name} is a list of C++ texts, one for each input")
        if not (self.cpu_src or self.cuda_src):
            raise TypeError(f"{LABEL} needs cpu_src, cuda_src or both")

    def of_gradient(self, index: int) -> Texts:
        cpu, cuda = (texts[index] if index < len(texts) else "" for texts in (self.cpu_grad_src, self.cuda_grad_src))
        return Texts(cpu, (), self.cpu_header, cuda, (), self.cuda_header)


class Site(NamedTuple):
    """Everything about a call except its tensors and the values of its data."""

    texts: Texts
    data: tuple[str, ...]
    setting: Setting
    file: str
    line: int
    aliases: Aliases


class CodeOp:
    def __init__(self, site: Site, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """`outputs` are a shape and a dtype for each, or the tensors to write into."""
        self.site = site
        self._is_checked = modes.current() is modes.Mode.CHECKED
        self._in_place = in_place = isinstance(outputs[0], torch.Tensor)
        texts, data, setting, file, line, aliases = site
        texts.check()
        tensors = var.tensors_of(f"{LABEL}: inputs", inputs) + ([*outputs] if in_place else [])
        is_cuda, self._device, self._home = setting.place(LABEL, tensors, bool(texts.cpu_src), bool(texts.cuda_src))

        read = [(tensor.shape, tensor.dtype) for tensor in inputs]
        written = [(tensor.shape, tensor.dtype) for tensor in outputs] if in_place else outputs
        index_type = var.index_type(abs(math.prod(shape)) for shape, _ in [*read, *written])
        layout = Layout(_operands(read), _operands(written), data, index_type, in_place, aliases)
        src, header = (texts.cuda_src, texts.cuda_header) if is_cuda else (texts.cpu_src, texts.cpu_header)
        unit = code_unit.assemble(Unit.of_parts({"header": header, "src": src}, Caller(file, line)), layout, is_cuda)
        self._builds = UnitKernels(LABEL, unit, is_cuda, setting.compiler_flags, layout.parameters)
        is_bounded = any(output.is_bound for output in layout.outputs)
        self._may_reshape = is_bounded or bool(re.search(r'set_shape|#\s*include\s*"', unit.built))

    def run(
        self, inputs: Sequence[torch.Tensor], given: Sequence[Any], data: Mapping[str, float]
    ) -> list[torch.Tensor]:
        device, in_place = self._device, self._in_place
        tensors, outputs = [], []
        for tensor in inputs:
            tensors.append(var.packed(LABEL, tensor, device))
        if in_place:
            targets = [target.detach() for target in given]
            outputs = [var.packed(LABEL, target, device) for target in targets]
        else:
            for shape, dtype in given:
                size = shape if shape[0] >= 0 else (-shape[0], *shape[1:])
                outputs.append(torch.empty(size=size, dtype=dtype, device=device))  # by keyword is twice as fast
        if self._is_checked and not in_place:
            label = f"{self.site.file}:{self.site.line}: {LABEL}"
            var.run_checked(label, outputs, functools.partial(self._call, tensors, outputs, data))
        else:
            self._call(tensors, outputs, data)
        if in_place:
            return _written_back(targets, outputs)
        return outputs if device is self._home else [output.to(self._home) for output in outputs]

    def _call(self, inputs: list[torch.Tensor], outputs: list[torch.Tensor], data: Mapping[str, float]) -> None:
        shapes = (ctypes.c_int64 * (len(outputs) * (var.MAX_RANK + 1)))() if self._may_reshape else None
        try:
            self._builds.call(*inputs, *outputs, *data.values(), ctypes.addressof(shapes) if shapes else 0)
        except CompileError as error:
            following = linecache.getlines(self.site.file)[self.site.line :][:20]
            if re.search(r"(?<!flags)\.compile_options *=", "".join(following)):
                raise CompileError(f"{error}\n{var.COMPILE_OPTIONS}") from None
            raise
        if shapes:
            self._cut(outputs, list(shapes))

    def _cut(self, outputs: list[torch.Tensor], shapes: list[int]) -> None:
        words = iter(shapes)
        for i, output in enumerate(outputs):
            shape = [next(words) for _ in range(next(words))]
            if self._in_place and shape != list(output.shape):
                raise Error(f"{LABEL}: set_shape cannot change output {i}, which is the caller's tensor")
            var.cut(LABEL, i, output, shape)


_plans: dict[tuple[Any, ...], CodeOp] = {}


def plan_for(site: tuple[Any, ...], inputs: Sequence[Any], outputs: Sequence[Any]) -> CodeOp:
    """`site` is a Site, or its fields as plain tuples, which are cheaper.

    Arguments are checked only on a cache miss.
    """
    in_place = not isinstance(outputs[0], tuple)
    key = [site, modes.key(), in_place, len(inputs)]
    try:
        for tensor in [*inputs, *outputs] if in_place else inputs:
            key += tensor.dtype, tensor.ndim, tensor.device, tensor.layout, tensor.numel() < var.MAX_INT_INDEX
        for shape, dtype in () if in_place else outputs:
            key += dtype, len(shape), shape[0] < 0, abs(math.prod(shape)) < var.MAX_INT_INDEX
        return _plans[tuple(key)]
    except (KeyError, AttributeError, TypeError):  # the last two mean a bad argument, which CodeOp reports
        pass
    plan = _plans[tuple(key)] = CodeOp(Site(Texts(*site[0]), *site[1:]), inputs, outputs)
    return plan


def _operands(tensors: Sequence[Output]) -> tuple[Operand, ...]:
    return tuple(
        Operand(var.DTYPE_NAMES[dtype], len(shape) or 1, min(shape, default=0) < 0) for shape, dtype in tensors
    )


def _written_back(targets: list[torch.Tensor], outputs: list[torch.Tensor]) -> list[torch.Tensor]:
    for target, output in zip(targets, outputs, strict=True):
        if output.data_ptr() != target.data_ptr():
            target.copy_(output.view(target.shape))
    private.increment_version([target for target in targets if not target.is_inference()])
    return targets
