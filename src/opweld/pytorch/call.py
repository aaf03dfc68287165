"""Generates an op's `__call__`: a Python function with the op's own parameters.

Dynamo can trace it, and for plain tensors that nothing is watching it skips the dispatcher, which
costs more than a small kernel does.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from opweld.pytorch import argument_types, private
from opweld.pytorch.autograd.function import Autograd
from opweld.pytorch.callbacks import visible
from opweld.pytorch.forward.interface import Registered
from opweld.pytorch.ragged.array import Ragged, unchecked
from opweld.pytorch.ragged.offsets import check_same_rows
from opweld.signature.model import DEVICE, Scalar, Signature, Tensor

# Every name in it begins with an underscore, as no name in a signature does.
_TEMPLATE = """
def __call__(_self, {parameters}):
    {prologue}
    if _compiling():
        _results = _public({traced})
    elif not _gate_is_open() or {watched}:
        _results = _dispatch({flat})
    elif ({wants_gradient}) and _grad_enabled():
        _results = _dispatch({flat}) if {odd} else _tracked({flat})
    else:
        _results = _shortcut({flat})
        if _results is _NotImplemented:
            _results = _dispatch({flat})
        {bump}
    return {results}
"""


def generate(signature: Signature, public: Any, forward: Registered, autograd: Autograd) -> Any:
    arguments, results = visible(signature)
    tensors = signature.inputs

    def test(tensor: Tensor, condition: str) -> str:
        return f"({tensor.name} is not None and {condition})" if tensor.optional else condition

    positions = {result.name: f"_results[{i}]" for i, result in enumerate(signature.results)}
    shown = [
        f"_ragged({positions[r.name]}, {positions.get(r.offsets, r.offsets)})" if r.offsets else positions[r.name]
        for r in results
    ]
    returned = ", ".join(shown).replace("[0]", "" if len(positions) == 1 else "[0]")
    floating = [t for t in tensors if "int" not in t.dtype or t.variable in signature.types]
    watched = [*(test(t, f"_type({t.name}) not in _plain") for t in tensors), private.WATCHED]
    watched += [] if forward.under_autocast else ["_autocast()"]
    watched += [test(t, f"({t.name}.is_inference() and not _inference_mode())") for t in tensors if t.in_place]
    # The shortcut notices these by itself. A tensor with no storage is a wrapper left by a transform.
    odd = [f"_type({s.name}) not in _numbers" for s in signature.scalars]
    odd += [test(t, f"not _has_storage({t.name})") for t in floating]
    text = _TEMPLATE.format(
        parameters=", ".join(a.name + f"={a.default!r}" * a.has_default for a in arguments),
        prologue="; ".join(_prologue(signature)),
        flat=", ".join(argument.name for argument in signature.arguments),
        traced=", ".join(
            f"_number({a.name}, {a.kind!r}, {signature.about(a)!r})" if isinstance(a, Scalar) else a.name
            for a in signature.arguments
        ),
        watched=" or ".join(watched),
        odd=" or ".join(odd) or "False",
        wants_gradient=" or ".join(test(t, f"{t.name}.requires_grad") for t in floating) or "False",
        bump="; ".join(test(t, f"_bump(({t.name},))") for t in tensors if t.in_place),
        results=returned if any(result.offsets for result in results) else "_results",
    )
    names = private.WATCHED_NAMES | {
        "_type": type,
        "_NotImplemented": NotImplemented,
        "_plain": frozenset(private.PLAIN_TENSORS),
        "_numbers": argument_types.NUMBERS,
        "_has_storage": private.has_storage,
        "_autocast": private.autocast_enabled,
        "_public": public,
        "_number": argument_types.number,
        "_dispatch": functools.partial(argument_types.dispatch, signature, public),
        "_shortcut": forward.shortcut,
        "_tracked": autograd.tracked,
        "_gate_is_open": autograd.gate_is_open,
        "_inference_mode": torch.is_inference_mode_enabled,
        "_compiling": torch.compiler.is_dynamo_compiling,
        "_grad_enabled": torch.is_grad_enabled,
        "_bump": private.increment_version,
        "_ragged": unchecked,
        "_split": _split,
        "_same_rows": check_same_rows,
        "_placement": _placement,
    }
    exec(compile(text, f"<{signature.qualified_name}>", "exec"), names)
    function: Any = names["__call__"]
    function.__qualname__ = signature.qualified_name
    return function


def _prologue(signature: Signature) -> list[str]:
    lines = [f"{DEVICE} = _placement({DEVICE})"] if signature.takes_device else []
    earlier: dict[str | None, list[Tensor]] = {}
    for tensor in (tensor for tensor in signature.inputs if tensor.offsets):
        about = signature.about(tensor)
        lines.append(f"{tensor.name}, {tensor.offsets} = _split({tensor.name}, {about!r}, {tensor.optional})")
        sharing = earlier.setdefault(tensor.dims[0].name, [])
        for other in sharing:
            message = f"{about} must have the same row lengths as '{other.name}'"
            lines.append(f"_same_rows({other.offsets}, {tensor.offsets}, {message!r})")
        if all(other.optional for other in sharing):
            sharing.append(tensor)
    return lines


def _placement(device: torch.device | str | None) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=device)


def _split(value: object, about: str, optional: bool) -> tuple[torch.Tensor | None, torch.Tensor | None]:
    if isinstance(value, Ragged):
        return value.values, value.offsets
    if value is None and optional:
        return None, None
    raise TypeError(
        f"{about} must be an ow.Ragged, got {type(value).__name__}. "
        "Make one with Ragged.from_list, from_padded, from_counts or from_nested"
    )
