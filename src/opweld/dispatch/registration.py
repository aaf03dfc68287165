"""Puts one definition into torch's dispatcher."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

from opweld.dispatch import calling, compile_cache, torch_private, transforms
from opweld.dispatch.autograd import Autograd
from opweld.dispatch.backward import Backward
from opweld.dispatch.declared import Declared
from opweld.dispatch.forwarded import Forwarded
from opweld.dispatch.host_side import HostSide
from opweld.signature.model import Signature


class Definition(NamedTuple):
    signature: Signature
    forward: Declared | HostSide | Forwarded
    backward: Backward | None
    module: str | None
    """The module whose import defines it, if there is one."""
    npu: Callable[..., Any] | None = None
    """Takes the place of `forward` for tensors on an NPU."""


class Schema:
    """The op's declaration. It outlives a definition, unless the next one needs another."""

    def __init__(self, signature: Signature) -> None:
        self.text = signature.schema()
        self._library = torch.library.Library(signature.namespace, "FRAGMENT")
        self._library.define(signature.name + self.text, tags=(torch.Tag.pt2_compliant_tag,))
        self.op = getattr(getattr(torch.ops, signature.namespace), signature.name).default

    def remove(self) -> None:
        torch_private.destroy(self._library)

    def replaced(self, signature: Signature) -> Schema:
        self.remove()
        successor = Schema(signature)
        torch_private.forward_handles(self.op, successor.op)
        return successor


class Kernels:
    """Everything that a definition registers for its op."""

    def __init__(self, definition: Definition, op: Any, all_signatures: Callable[[], Iterable[str]]) -> None:
        signature, backward = definition.signature, definition.backward
        name = signature.name
        self._library = library = torch.library.Library(signature.namespace, "FRAGMENT")
        self._forward = definition.forward.register(op)
        autograd = Autograd(signature, backward, op, self._forward.shortcut)
        self.call = calling.generate(signature, op, self._forward, autograd.tracked)

        def fake(*arguments: Any) -> Any:
            compile_cache.note_traced(
                signature.qualified_name, all_signatures(), backward.function if backward else None
            )
            if isinstance(definition.forward, Forwarded) and definition.forward.fake:
                return definition.forward.fake(*arguments)
            return transforms.fake(signature, signature.complete(arguments))

        library.impl(name, autograd.kernel, "Autograd", with_keyset=True)
        if any(tensor.in_place for tensor in signature.inputs):
            library.impl(name, autograd.in_place_kernel, "ADInplaceOrView", with_keyset=True)
        torch.library.register_vmap(op, functools.partial(transforms.vmap, signature, op), lib=library)
        for key in torch_private.AUTOCAST_KEYS:
            library.impl(name, functools.partial(transforms.autocast, signature, op), key)
        torch_private.register_fake(library, name, fake)
        if definition.npu:
            library.impl(name, definition.npu, "PrivateUse1")

    def remove(self) -> None:
        self._forward.remove()
        torch_private.destroy(self._library)
