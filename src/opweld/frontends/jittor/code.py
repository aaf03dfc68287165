"""`jt.code`: an op from the body of a function."""

from __future__ import annotations

import ctypes
import linecache
import numbers
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from opweld.dispatch import torch_private
from opweld.errors import CompileError, Error
from opweld.frontends.jittor import code_unit, var
from opweld.frontends.jittor.builds import Builds
from opweld.frontends.jittor.code_unit import Layout, Operand
from opweld.frontends.jittor.settings import Setting
from opweld.frontends.jittor.unit import Unit
from opweld.source.text import Caller

_LABEL = "jt.code"
_FORMS = "code(shape, dtype, inputs, ...), code(shapes, dtypes, inputs, ...) or code(inputs, outputs, ...)"
_LISTS = (list, tuple)

_builds: dict[tuple[Any, ...], tuple[Builds, bool]] = {}


@dataclass(slots=True)
class _Source:
    """The arguments that follow the tensors, in their order."""

    cpu_src: str = ""
    cpu_grad_src: Sequence[str] = ()
    cpu_header: str = ""
    cuda_src: str = ""
    cuda_grad_src: Sequence[str] = ()
    cuda_header: str = ""
    data: Any = None

    def check(self) -> None:
        """Also copies what the caller could change before the backward."""
        for text in (self.cpu_src, self.cpu_header, self.cuda_src, self.cuda_header):
            if not isinstance(text, str):
                raise TypeError(f"{_LABEL}: cpu_src, cuda_src and the headers are C++ text, not {type(text).__name__}")
        if not (self.cpu_src or self.cuda_src):
            raise TypeError(f"{_LABEL} needs cpu_src, cuda_src or both")
        if self.cpu_grad_src or self.cuda_grad_src:
            self.cpu_grad_src, self.cuda_grad_src = _texts(self.cpu_grad_src), _texts(self.cuda_grad_src)
        self.data = {} if self.data is None else _data(self.data)

    def of_gradient(self, index: int) -> _Source:
        cpu, cuda = (texts[index] if index < len(texts) else "" for texts in (self.cpu_grad_src, self.cuda_grad_src))
        return _Source(cpu, (), self.cpu_header, cuda, (), self.cuda_header, self.data)

    @property
    def has_gradient(self) -> bool:
        return bool(self.cpu_grad_src or self.cuda_grad_src)


@dataclass(slots=True)
class _Call:
    source: _Source
    setting: Setting
    caller: tuple[str, int]
    outputs: list[Any]
    """A shape and a dtype for each, or tensors to write into."""
    in_place: bool = False
    aliases: tuple[tuple[str, str], ...] = ()


def code(*arguments: Any, **keywords: Any) -> Any:
    """Runs C++ or CUDA text with Jittor's macros, and returns its output or a list of them.

        code(shape, dtype, inputs=[], ...)      one output; a negative first size is an upper bound
        code(shapes, dtypes, inputs=[], ...)    several
        code(inputs, outputs, ...)              written in place

    The rest, in order: `cpu_src`, `cpu_grad_src`, `cpu_header`, `cuda_src`, `cuda_grad_src`, `cuda_header`,
    `data`. A `grad_src` is a list, with a body for each input; `data` maps names to numbers.
    """
    if torch.compiler.is_compiling():
        return torch.compiler.disable(code)(*arguments, **keywords)
    form: Any = _one
    second = arguments[1] if len(arguments) > 1 else None
    if isinstance(second, _LISTS):
        form = _in_place if second and isinstance(second[0], torch.Tensor) else _several
    elif second is None:
        form = _in_place if "outputs" in keywords else _several if "dtypes" in keywords else _one
    try:
        inputs, given, source = form(*arguments, **keywords)
    except TypeError as error:
        raise TypeError(f"expected {_FORMS}; {_LABEL} {str(error).partition('() ')[2]}") from None
    source.check()
    inputs = var.tensors_of("jt.code: inputs", inputs)
    in_place = form is _in_place
    outputs: list[Any] = [_output(*given)] if form is _one else _targets(given) if in_place else _outputs(*given)
    if not outputs:
        raise ValueError(f"{_LABEL} needs an output")
    frame = sys._getframe(1)
    setting = Setting.of(_LABEL, [*inputs, *outputs] if in_place else inputs)
    results = _apply(_Call(source, setting, (frame.f_code.co_filename, frame.f_lineno), outputs, in_place), inputs)
    return var.adopted(results[0]) if form is _one else list(map(var.adopted, results))


# The three forms. Python binds their arguments, at a fraction of what any code here would cost.
def _one(shape: Any, dtype: Any, inputs: Any = (), *rest: Any, **keywords: Any) -> tuple[Any, Any, _Source]:
    return inputs, (shape, dtype), _Source(*rest, **keywords)


def _several(shapes: Any, dtypes: Any, inputs: Any = (), *rest: Any, **keywords: Any) -> tuple[Any, Any, _Source]:
    return inputs, (shapes, dtypes), _Source(*rest, **keywords)


def _in_place(inputs: Any, outputs: Any, *rest: Any, **keywords: Any) -> tuple[Any, Any, _Source]:
    return inputs, outputs, _Source(*rest, **keywords)


def _output(given: Any, dtype: Any) -> tuple[tuple[int, ...], torch.dtype]:
    shape = var.shape_of(_LABEL, given) or (1,)
    if len(shape) > 1 and min(shape[1:]) < 0:
        raise ValueError(f"{_LABEL}: only the first size can be negative, as an upper bound; got {list(shape)}")
    return shape, var.dtype_of(_LABEL, dtype)


def _outputs(shapes: Any, dtypes: Any) -> list[Any]:
    if not (isinstance(shapes, _LISTS) and isinstance(dtypes, _LISTS)):
        raise TypeError(f"expected {_FORMS}")
    if len(shapes) != len(dtypes):
        raise ValueError(f"{_LABEL} got {len(shapes)} shapes and {len(dtypes)} dtypes")
    return list(map(_output, shapes, dtypes))


def _targets(given: Any) -> list[torch.Tensor]:
    targets = var.tensors_of("jt.code: outputs", given)
    if torch.is_grad_enabled() and any(target.grad_fn for target in given):
        raise ValueError(f"{_LABEL} cannot write into a tensor that autograd computed; detach() it first")
    return targets


def _texts(given: Any) -> tuple[str, ...]:
    if not (isinstance(given, _LISTS) and all(isinstance(text, str) for text in given)):
        raise TypeError(f"{_LABEL}: a grad_src is a list of C++ texts, one for each input")
    return tuple(given)


def _data(given: Any) -> dict[str, float]:
    if not isinstance(given, Mapping) or not all(
        isinstance(key, str) and isinstance(value, numbers.Real) for key, value in given.items()
    ):
        raise TypeError(f"{_LABEL}: data maps names to numbers, got {given!r}")
    return {key: float(given[key]) for key in sorted(given)}


def _apply(call: _Call, inputs: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    return _Differentiable.apply(call, *inputs) if var.is_tracked(_LABEL, inputs) else _run(call, inputs)


def _run(call: _Call, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    source = call.source
    is_cuda, device = call.setting.choose(_LABEL, bool(source.cpu_src), bool(source.cuda_src))
    tensors = [var.packed(tensor, device) for tensor in inputs]
    if call.in_place:
        targets = [target.detach() for target in call.outputs]
        outputs = [var.packed(target, device) for target in targets]
        bounded = [False] * len(outputs)
    else:
        outputs, bounded = [], []
        for shape, dtype in call.outputs:
            bounded.append(is_bound := shape[0] < 0)
            size = (-shape[0], *shape[1:]) if is_bound else shape
            outputs.append(torch.empty(size=size, dtype=dtype, device=device))  # by keyword is twice as fast
    tensors += outputs
    builds, may_reshape = _built(call, tensors, bounded, is_cuda)
    shapes = (ctypes.c_int64 * (len(outputs) * (var.MAX_RANK + 1)))() if may_reshape else None
    try:
        builds.call(*tensors, *source.data.values(), ctypes.addressof(shapes) if shapes else 0)
    except CompileError as error:
        file, line = call.caller
        if re.search(r"(?<!flags)\.compile_options *=", "".join(linecache.getlines(file)[line : line + 20])):
            raise CompileError(f"{error}\n{var.COMPILE_OPTIONS}") from None
        raise
    if shapes:
        words = iter(shapes)
        for i, output in enumerate(outputs):
            shape = [next(words) for _ in range(next(words))]
            if call.in_place and shape != list(output.shape):
                raise Error(f"{_LABEL}: set_shape cannot change output {i}, which is the caller's tensor")
            var.cut(_LABEL, i, output, shape)
    if not call.in_place:
        return outputs if device is call.setting.device else [output.to(call.setting.device) for output in outputs]
    for target, output in zip(targets, outputs, strict=True):
        if output.data_ptr() != target.data_ptr():
            target.copy_(output.view(target.shape))
    torch_private.increment_version([target for target in targets if not target.is_inference()])
    return targets


def _built(call: _Call, tensors: list[torch.Tensor], bounded: list[bool], is_cuda: bool) -> tuple[Builds, bool]:
    """`tensors` end with the outputs, which `bounded` describes. Also says if the text could change their shapes."""
    source, flags = call.source, call.setting.compiler_flags
    src, header = (source.cuda_src, source.cuda_header) if is_cuda else (source.cpu_src, source.cpu_header)
    rest = tuple(source.data), var.index_type(tensors), call.in_place, call.aliases
    parts = [src, header, is_cuda, flags, call.caller[0], rest, *bounded]
    for tensor in tensors:
        parts += tensor.dtype, tensor.ndim
    if (found := _builds.get(key := tuple(parts))) is None:
        operands = [Operand(var.DTYPE_NAMES[tensor.dtype], tensor.ndim) for tensor in tensors]
        inputs, outputs = operands[: -len(bounded)], operands[-len(bounded) :]
        outputs = [output._replace(is_bound=bound) for output, bound in zip(outputs, bounded, strict=True)]
        layout = Layout(tuple(inputs), tuple(outputs), *rest)
        unit = code_unit.assemble(Unit.of_parts({"header": header, "src": src}, Caller(*call.caller)), layout, is_cuda)
        may_reshape = any(bounded) or bool(re.search(r'set_shape|#\s*include\s*"', unit.built))
        found = _builds[key] = Builds(_LABEL, unit, is_cuda, flags, layout.parameters), may_reshape
    return found


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = _run(call, inputs)
        ctx.call = call
        ctx.set_materialize_grads(False)
        if call.source.has_gradient:
            ctx.save_for_backward(*inputs, *outputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *douts: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        call: _Call = ctx.call
        if not call.source.has_gradient:
            why = (
                "a gradient source cannot be differentiated again"
                if call.aliases
                else "it has no cpu_grad_src or cuda_grad_src. Give it one, wrap it in a jt.Function, "
                "or detach() its inputs"
            )
            raise Error(f"{call.caller[0]}:{call.caller[1]}: {_LABEL} has no gradient: {why}")
        saved = ctx.saved_tensors
        inputs, outputs = saved[: -len(douts)], saved[-len(douts) :]
        gradients = (
            _gradient(call, i, inputs, outputs, douts) if needed else None
            for i, needed in enumerate(ctx.needs_input_grad[1:])
        )
        return None, *gradients


def _gradient(
    call: _Call,
    index: int,
    inputs: Sequence[torch.Tensor],
    outputs: Sequence[torch.Tensor],
    douts: Sequence[torch.Tensor | None],
) -> torch.Tensor | None:
    """As in Jittor, an input's source runs once for each output that has a gradient, and the results add up."""
    source = call.source.of_gradient(index)
    like, count, total = inputs[index], len(inputs), None
    for which, dout in enumerate(douts):
        if dout is None or not (source.cpu_src or source.cuda_src):
            continue
        places = {"dout": count, "pout": count + 1 + which} | {f"pout{i}": count + 1 + i for i in range(len(douts))}
        aliases = tuple((name, f"in{place}") for name, place in places.items())
        step = _Call(source, call.setting, call.caller, [_output(like.shape, like.dtype)], aliases=aliases)
        part = _apply(step, [*inputs, dout, *outputs])[0].view(like.shape).to(like.device)
        total = part if total is None else total + part
    return total
