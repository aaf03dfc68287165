"""`jt.code`: an op from the body of a function."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from opweld.errors import Error
from opweld.frontends.jittor import settings, var
from opweld.frontends.jittor.code_plan import LABEL, CodeOp, Output, Site, plan_for
from opweld.pytorch.writes import refuse_inference_tensor

_FORMS = "code(shape, dtype, inputs, ...), code(shapes, dtypes, inputs, ...) or code(inputs, outputs, ...)"
_LISTS = (list, tuple)


def code(*arguments: Any, **keywords: Any) -> Any:
    """Runs C++ or CUDA text with Jittor's macros, and returns its output or a list of them.

        code(shape, dtype, inputs=[], ...)      one output; a negative first size is an upper bound
        code(shapes, dtypes, inputs=[], ...)    several
        code(inputs, outputs, ...)              written in place

    The rest, in order: `cpu_src`, `cpu_grad_src`, `cpu_header`, `cuda_src`, `cuda_grad_src`, `cuda_header`,
    `data`. A `grad_src` is a list, with a body for each input; `data` maps names to numbers.
    """
    if torch.compiler.is_dynamo_compiling():
        return torch.compiler.disable(code)(*arguments, **keywords)
    form: Any = _one
    second = arguments[1] if len(arguments) > 1 else None
    if isinstance(second, _LISTS):
        form = _in_place if second and isinstance(second[0], torch.Tensor) else _several
    elif second is None:
        form = _in_place if "outputs" in keywords else _several if "dtypes" in keywords else _one
    try:
        inputs, given, (texts, data) = form(*arguments, **keywords)
    except TypeError as error:
        raise TypeError(f"expected {_FORMS}; {LABEL} {str(error).partition('() ')[2]}") from None
    if not isinstance(inputs, _LISTS):
        raise TypeError(f"{LABEL}: inputs is a list of tensors, not {type(inputs).__name__}")
    outputs: list[Any] = (
        [_output(*given)] if form is _one else _targets(given) if form is _in_place else _outputs(*given)
    )
    if not outputs:
        raise ValueError(f"{LABEL} needs an output")
    data = {} if data is None else _data(data)
    frame = sys._getframe(1)
    site = texts, tuple(data), settings.current(), frame.f_code.co_filename, frame.f_lineno, ()
    results = _apply(plan_for(site, inputs, outputs), inputs, outputs, data)
    return var.adopted(results[0]) if form is _one else list(map(var.adopted, results))


# The three forms of the call. Letting Python bind their arguments is much faster than parsing them here.
def _one(shape: Any, dtype: Any, inputs: Any = (), *rest: Any, **keywords: Any) -> tuple[Any, ...]:
    return inputs, (shape, dtype), _source(*rest, **keywords)


def _several(shapes: Any, dtypes: Any, inputs: Any = (), *rest: Any, **keywords: Any) -> tuple[Any, ...]:
    return inputs, (shapes, dtypes), _source(*rest, **keywords)


def _in_place(inputs: Any, outputs: Any, *rest: Any, **keywords: Any) -> tuple[Any, ...]:
    return inputs, outputs, _source(*rest, **keywords)


def _source(
    cpu_src: Any = "",
    cpu_grad_src: Any = (),
    cpu_header: Any = "",
    cuda_src: Any = "",
    cuda_grad_src: Any = (),
    cuda_header: Any = "",
    data: Any = None,
) -> tuple[Any, ...]:
    if type(cpu_grad_src) is list:
        cpu_grad_src = tuple(cpu_grad_src)
    if type(cuda_grad_src) is list:
        cuda_grad_src = tuple(cuda_grad_src)
    return (cpu_src, cpu_grad_src, cpu_header, cuda_src, cuda_grad_src, cuda_header), data


def _output(given: Any, dtype: Any) -> Output:
    shape = var.shape_of(LABEL, given) or (1,)
    if len(shape) > 1 and min(shape[1:]) < 0:
        raise ValueError(f"{LABEL}: only the first size can be negative, as an upper bound; got {list(shape)}")
    return shape, var.dtype_of(LABEL, dtype)


def _outputs(shapes: Any, dtypes: Any) -> list[Any]:
    if not (isinstance(shapes, _LISTS) and isinstance(dtypes, _LISTS)):
        raise TypeError(f"expected {_FORMS}")
    if len(shapes) != len(dtypes):
        raise ValueError(f"{LABEL} got {len(shapes)} shapes and {len(dtypes)} dtypes")
    return list(map(_output, shapes, dtypes))


def _targets(given: Any) -> list[torch.Tensor]:
    targets = var.tensors_of(f"{LABEL}: outputs", given)
    if torch.is_grad_enabled() and any(target.grad_fn for target in given):
        raise ValueError(f"{LABEL} cannot write into a tensor that autograd computed; detach() it first")
    for i, target in enumerate(targets):
        refuse_inference_tensor(f"{LABEL}: output {i}", target)
    return targets


def _data(given: Any) -> dict[str, float]:
    if not isinstance(given, Mapping) or not all(
        isinstance(key, str) and isinstance(value, numbers.Real) for key, value in given.items()
    ):
        raise TypeError(f"{LABEL}: data maps names to numbers, got {given!r}")
    return {key: float(given[key]) for key in sorted(given)}


def _apply(plan: CodeOp, inputs: Sequence[torch.Tensor], outputs: list[Any], data: dict[str, float]) -> Sequence[Any]:
    if var.is_tracked(LABEL, inputs):
        return _CodeGradient.apply(plan, outputs, data, *inputs)
    return plan.run(inputs, outputs, data)


class _CodeGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: CodeOp, given: list[Any], data: Any, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = plan.run(inputs, given, data)
        ctx.site, ctx.data = plan.site, data
        ctx.has_gradient = plan.site.texts.cpu_grad_src or plan.site.texts.cuda_grad_src
        ctx.set_materialize_grads(False)
        if ctx.has_gradient:
            ctx.save_for_backward(*inputs, *outputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *douts: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        site: Site = ctx.site
        if not ctx.has_gradient:
            why = (
                "a gradient source cannot be differentiated again"
                if site.aliases
                else "it has no cpu_grad_src or cuda_grad_src. Give it one, wrap it in a jt.Function, "
                "or detach() its inputs"
            )
            raise Error(f"{site.file}:{site.line}: {LABEL} has no gradient: {why}")
        saved = ctx.saved_tensors
        gradients = (
            _gradient(site, ctx.data, i, saved, douts) if needed else None
            for i, needed in enumerate(ctx.needs_input_grad[3:])
        )
        return None, None, None, *gradients


def _gradient(
    site: Site, data: dict[str, float], index: int, saved: Sequence[torch.Tensor], douts: Sequence[torch.Tensor | None]
) -> torch.Tensor | None:
    """As in Jittor, an input's source runs once for each output that has a gradient, and the results add up."""
    texts = site.texts.of_gradient(index)
    like, count, total = saved[index], len(saved) - len(douts), None
    for which, dout in enumerate(douts):
        if dout is None or not (texts.cpu_src or texts.cuda_src):
            continue
        places = {"dout": count, "pout": count + 1 + which} | {f"pout{i}": count + 1 + i for i in range(len(douts))}
        aliases = tuple((name, f"in{place}") for name, place in places.items())
        inputs, outputs = [*saved[:count], dout, *saved[count:]], [_output(like.shape, like.dtype)]
        plan = plan_for(site._replace(texts=texts, aliases=aliases), inputs, outputs)
        part = _apply(plan, inputs, outputs, data)[0].view(like.shape).to(like.device)
        total = part if total is None else total + part
    return total
