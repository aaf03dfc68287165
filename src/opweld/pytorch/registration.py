"""Puts one definition into torch's dispatcher."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

import torch

from opweld import _native
from opweld.pytorch import argument_types, call, compile_cache, private, transforms
from opweld.pytorch.autograd.backward import Backward
from opweld.pytorch.autograd.function import Autograd
from opweld.pytorch.autograd.jvp import Jvp
from opweld.pytorch.batching import Batching
from opweld.pytorch.dtensors import Sharding
from opweld.pytorch.forward.forwarded import Forwarded
from opweld.pytorch.forward.interface import Forward
from opweld.pytorch.forward.native import Declared
from opweld.pytorch.gate import gate_of
from opweld.pytorch.onnx import decomposition
from opweld.pytorch.onnx.stand_in import StandIn
from opweld.pytorch.onnx.torchscript import Tracing
from opweld.pytorch.writes import InPlace
from opweld.signature.model import Signature


class Definition(NamedTuple):
    signature: Signature
    forward: Forward
    backward: Backward | Literal[False] | None
    module: str | None
    """The module whose import defines it, if there is one."""
    npu: Callable[..., Any] | None = None
    """Replaces `forward` for tensors on an NPU."""
    pure: bool | None = None
    capturable: bool | None = None
    """The keywords of `ow.op`. None means True for a kernel, and False for host code, which may do anything."""
    jvp: Jvp | None = None
    onnx: StandIn | None = None
    overloads: call.Overloads = ()

    @property
    def is_pure(self) -> bool:
        return self._is_a_kernel and not self.signature.is_random if self.pure is None else self.pure

    @property
    def tags(self) -> tuple[torch.Tag, ...]:
        is_capturable = self._is_a_kernel if self.capturable is None else self.capturable
        tags = [torch.Tag.pt2_compliant_tag]
        tags += [] if self.is_pure else [torch.Tag.nondeterministic_seeded]
        tags += [] if is_capturable else [torch.Tag.cudagraph_unsafe]
        return tuple(tags)

    @property
    def _is_a_kernel(self) -> bool:
        return isinstance(self.forward, Declared) and self.forward.builds.kernel is not None


class DefinedSchema:
    """The op's schema in torch. A redefinition keeps it, unless the schema or its tags change."""

    def __init__(self, definition: Definition) -> None:
        signature = definition.signature
        self._declared = signature.schema(), definition.tags
        self._library = torch.library.Library(signature.namespace, "FRAGMENT")
        self._library.define(signature.name + signature.schema(), tags=definition.tags)
        self.op = getattr(getattr(torch.ops, signature.namespace), signature.name).default
        self.sharding = Sharding(signature, self.op)
        self._fronts = private.put_in_front(self.op, lambda dispatch: _native.front(self.sharding.before(dispatch)))

    def set_route(self, route: Callable[..., Any] | None) -> None:
        """Calls through `torch.ops` try this route before the dispatcher."""
        for front in self._fronts:
            _native.set_route(front, route)

    def remove(self) -> None:
        self.set_route(None)
        private.destroy(self._library)
        del self._library  # freeing it clears the `torch.ops` entry, so do that before a redefinition

    def updated_for(self, definition: Definition) -> DefinedSchema:
        """This schema if the definition has the same one; otherwise a new one that replaces it."""
        if self._declared == (definition.signature.schema(), definition.tags):
            return self
        self.remove()
        successor = DefinedSchema(definition)
        private.forward_handles(self.op, successor.op)
        return successor


class Kernels:
    """Everything that a definition registers for its op."""

    def __init__(
        self, definition: Definition, schema: DefinedSchema, all_signatures: Callable[[], Iterable[str]]
    ) -> None:
        signature, backward, op = definition.signature, definition.backward, schema.op
        name = signature.name
        self._library = library = torch.library.Library(signature.namespace, "FRAGMENT")
        self._forward = definition.forward.register(op, signature)
        autograd = Autograd(signature, backward, definition.jvp, op, self._forward.shortcut)
        schema.sharding.signature = signature

        def fake(*arguments: Any) -> Any:
            derivatives = [each.function for each in (backward, definition.jvp) if each]
            compile_cache.note_traced(signature.qualified_name, all_signatures(), derivatives)
            if not definition.is_pure:
                private.never_merge(op, signature.writes)
            if signature.writes:
                decomposition.refuse_hidden_write(signature.qualified_name)
            if isinstance(definition.forward, Forwarded) and definition.forward.fake:
                return definition.forward.fake(*arguments)
            return transforms.fake(signature, signature.complete(arguments))

        library.impl(name, autograd.kernel, "Autograd", with_keyset=True)
        registered = ["CompositeExplicitAutograd", "Autograd", "AutocastCPU", "AutocastCUDA"]
        if signature.writes:
            InPlace(signature, op).register(library)
            registered.append("ADInplaceOrView")
        batching = Batching(signature, op)
        batching.register(library)
        for key in private.AUTOCAST_KEYS:
            library.impl(name, functools.partial(transforms.autocast, signature, op), key)
        private.register_fake(library, name, fake)
        decomposition.register(library, signature, op, definition.onnx)
        tracing = Tracing(signature, op, definition.onnx)
        tracing.register(library)
        if definition.npu:
            library.impl(name, definition.npu, "PrivateUse1")
        gate = gate_of(signature.qualified_name, registered)
        vmap_gate = gate_of(signature.qualified_name, [*registered, private.VMAP_KEYS[0]])
        self._gates = gate, vmap_gate
        route = tracing.before(functools.partial(argument_types.dispatch, signature, op))
        schema.set_route(None)
        if gate and vmap_gate and (shortcut := self._forward.shortcut):
            autograd.gate_is_open = gate
            defaults = tuple(argument.default for argument in signature.arguments if argument.has_default)
            route_to = functools.partial(_native.route, gate, shortcut, self._forward.under_autocast, autograd.apply)
            route = route_to(batching.before(route, vmap_gate, route_to(route, defaults)), defaults)
            schema.set_route(route)
        self.call = call.with_overloads(call.generate(signature, op, route), definition.overloads)

    def remove(self) -> None:
        for gate in filter(None, self._gates):
            _native.retire(gate)
        self._forward.remove()
        private.destroy(self._library)
