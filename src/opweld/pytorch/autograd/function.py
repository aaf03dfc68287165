"""An op's kernel for the dispatcher's Autograd key."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch.autograd.forward_ad import unpack_dual

from opweld.errors import Error
from opweld.pytorch import argument_types, gate, private
from opweld.pytorch.autograd.backward import Backward
from opweld.pytorch.autograd.flat import Flat
from opweld.pytorch.autograd.jvp import Jvp
from opweld.pytorch.tensors import bind, given_tensors
from opweld.signature.model import Signature

_FORWARD = """
def forward(ctx, {arguments}, keyset=None):
    results = shortcut({arguments}) if keyset is None else NotImplemented
    if results is NotImplemented:
        results = through_dispatcher(keyset, {arguments})
    {saving}
    return results
"""


class Autograd:
    def __init__(
        self,
        signature: Signature,
        backward: Backward | Literal[False] | None,
        jvp: Jvp | None,
        op: Any,
        shortcut: Callable[..., Any] | None,
    ) -> None:
        self._signature = signature
        self._backward = backward
        self._jvp = jvp
        self._op = op
        self._shortcut = shortcut or (lambda *_: NotImplemented)
        self._writes = signature.writes
        self.gate_is_open: Callable[[], bool] = bool
        self._is_refused = (signature.writes or not signature.results) and not backward
        """Whether reverse mode cannot record it: it has no backward, and writes in place or returns nothing."""
        if signature.lists or jvp or (backward and signature.writes):
            self._apply = Flat(signature, backward or None, jvp, self._run, self._missing, self._refuse_tangents).apply
        else:
            self._apply = self._generate_function().apply

    def _generate_function(self) -> Any:
        backward = self._backward
        methods: dict[str, Any] = {
            "forward": self._generate_forward(),
            # Compiled autograd cannot take a bound method.
            "backward": backward.generate() if backward else lambda ctx, *grads: self._missing(ctx, *grads),
            "jvp": self._refuse_tangents,
            "_compiled_autograd_key": private.compiled_autograd_key,
        }
        return type(
            self._signature.qualified_name,
            (private.SingleLevelFunction,),
            {k: staticmethod(v) for k, v in methods.items()},
        )

    @private.never_compiled
    def kernel(self, keyset: Any, *arguments: Any) -> Any:
        tracked = torch.is_grad_enabled() and private.any_requires_grad(*arguments)
        if self._backward is False or not (tracked or gate.in_forward_mode()):
            if not self._writes and self.gate_is_open() and private.only_the_kernel_is_left(keyset):
                results = self._shortcut(*self._signature.complete(arguments))
                if results is not NotImplemented:
                    return results
            return self._below(keyset, arguments)
        if self._is_refused:
            self._refuse_in_place(arguments)
            if not self._jvp:
                return self._below(keyset, arguments)
        if not private.transforms_active():
            return self._apply(*self._signature.complete(arguments), keyset)
        with private.single_level_functions():
            return self._apply(*self._signature.complete(arguments), keyset)

    @property
    def apply(self) -> Callable[..., Any] | Literal[False] | None:
        """Does what `kernel` does for plain tensors that need a gradient.

        None if such a call needs the dispatcher, and False if autograd does not see the op.
        """
        if self._backward is False:
            return False
        return None if self._is_refused else self._apply

    def _below(self, keyset: Any, arguments: tuple[Any, ...]) -> Any:
        with private.BelowAutograd():
            return self._op.redispatch(private.after_autograd(keyset), *arguments)

    def _generate_forward(self) -> Callable[..., Any]:
        arguments = [f"a{i}" for i in range(len(self._signature.arguments))]
        count = len(self._signature.results)
        items = [*arguments, *(f"results[{i}]" if count > 1 else "results" for i in range(count))]
        saving = self._backward.saving(items) if self._backward else [f"keep_inputs(ctx, {', '.join(arguments)}, None)"]
        text = _FORWARD.format(arguments=", ".join(arguments), saving="\n    ".join(saving))
        names: dict[str, Any] = {
            "shortcut": self._shortcut,
            "through_dispatcher": self._through_dispatcher,
            "keep_inputs": _keep_inputs,
        }
        names["bind"] = functools.partial(bind, self._signature)
        exec(compile(text, f"<{self._signature.qualified_name}>", "exec"), names)
        return private.never_compiled(names["forward"])

    def _run(self, keyset: Any, *arguments: Any) -> Any:
        results = self._shortcut(*arguments) if keyset is None else NotImplemented
        return self._through_dispatcher(keyset, *arguments) if results is NotImplemented else results

    def _through_dispatcher(self, keyset: Any, *arguments: Any) -> Any:
        if keyset is None:
            return argument_types.dispatch(self._signature, self._op, *arguments)
        if not private.transforms_active():
            return self._below(keyset, arguments)
        # A Function turns both modes off, but the transforms further out still have to record the call.
        with torch.enable_grad(), private.set_forward_gradients(True):
            return self._below(keyset, arguments)

    def _missing(self, ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        name = self._signature.qualified_name
        grad = next(grad for grad in grads if grad is not None)
        if type(grad) is torch.Tensor:
            _refuse_backward(grad, name)
        # torch.compile traces a backward that may never run, so the error becomes a node of the graph.
        return tuple(
            wanted and torch.ops._opweld.missing_backward(grad.detach(), name, *wanted) for wanted in ctx.wanted
        )

    def _refuse_tangents(self, *_: Any) -> None:
        raise Error(
            f"{self._signature.qualified_name} has no forward-mode derivative; use reverse mode, or give the op a jvp="
        )

    def _refuse_in_place(self, arguments: tuple[Any, ...]) -> None:
        for _, name, value in given_tensors(self._signature, arguments) if self._writes else ():
            if value.requires_grad and torch.is_grad_enabled():
                raise Error(
                    f"{self._signature.qualified_name} writes in place and has no backward, but its argument "
                    f"'{name}' requires a gradient. Call it under torch.no_grad(), detach the tensor, or give the op "
                    "a backward="
                )
            if not self._jvp and gate.in_forward_mode() and unpack_dual(value, level=0).tangent is not None:
                self._refuse_tangents()


def _keep_inputs(ctx: Any, *given: Any) -> None:
    ctx.wanted = [
        (a.shape, a.dtype) if needed else None for a, needed in zip(given, ctx.needs_input_grad, strict=False)
    ]


def _refuse_backward(grad: torch.Tensor, name: str, *_: Any) -> None:
    raise Error(f"{name} has no backward. Pass backward= to ow.op, or detach its inputs")


# Defined at import, since a graph from torch.compile's disk cache may call it without tracing anything.
_library = torch.library.Library("_opweld", "FRAGMENT")
_library.define("missing_backward(Tensor grad, str name, SymInt[] shape, ScalarType dtype) -> Tensor")
_library.impl("missing_backward", _refuse_backward, "CompositeExplicitAutograd")
_library.impl("missing_backward", lambda grad, _, shape, dtype: grad.new_empty(shape, dtype=dtype), "Meta")
