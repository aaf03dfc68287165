"""Arguments that are written in place: what they may not be, and the kernels that only such ops need."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from opweld import _native
from opweld.errors import Error
from opweld.pytorch import private
from opweld.pytorch.tensors import pack, unpack
from opweld.signature.model import Signature, Tensor


def _tensors(signature: Signature, arguments: Sequence[Any], in_place: bool) -> Iterator[tuple[int, Tensor, Any]]:
    for i, (item, value) in enumerate(zip(signature.arguments, arguments, strict=False)):
        if isinstance(item, Tensor) and item.in_place == in_place and isinstance(value, torch.Tensor):
            yield i, item, value


def refuse_overlaps(signature: Signature, arguments: Sequence[Any], with_inputs: bool = True) -> None:
    """Under vmap it looks at all the samples together, since they may share memory with each other."""
    written = list(_tensors(signature, arguments, in_place=True))
    others = [*written, *_tensors(signature, arguments, in_place=False)] if with_inputs else written
    for _, item, value in written:
        whole = torch.func.debug_unwrap(value)
        for _, other, other_value in others:
            pair = (whole,) if other is item else (whole, torch.func.debug_unwrap(other_value))
            if _native.overlaps(*pair):
                _native.refuse_overlap(signature.qualified_name, item.name, other.name)


def apart(signature: Signature, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """With a copy of each input that the call would overwrite: torch.compile drops a clone made for that reason."""
    copies = list(arguments)
    for _, _, written in _tensors(signature, arguments, in_place=True):
        for i, _, value in _tensors(signature, copies, in_place=False):
            if _native.overlaps(written, value):
                copies[i] = value.clone()
    return tuple(copies)


class InPlace:
    """The dispatcher's kernels for an op with a `!` argument."""

    def __init__(self, signature: Signature, op: Any) -> None:
        self._signature = signature
        self._op = op

    def register(self, library: torch.library.Library) -> None:
        name = self._signature.name
        library.impl(name, self._count_writes, "ADInplaceOrView", with_keyset=True)
        for key in ("Conjugate", "Negative"):
            library.impl(name, self._resolve, key)
        # A kernel for the Functionalize key would keep torch.compile from writing in place.
        self._next_transform = torch.library.get_kernel(self._op, "FuncTorchDynamicLayerFrontMode")
        library.impl(name, self._transform, "FuncTorchDynamicLayerFrontMode", with_keyset=True)

    @private.never_compiled
    def _count_writes(self, keyset: Any, *arguments: Any) -> Any:
        written = list(_tensors(self._signature, arguments, in_place=True))
        for _, item, value in written:
            refuse_inference_tensor(self._signature.about(item), value)
        private.increment_version([value for _, _, value in written])
        with private.BelowInPlace():
            return self._op.redispatch(private.after_in_place(keyset), *arguments)

    @private.never_compiled
    def _resolve(self, *arguments: Any) -> Any:
        """For tensors that torch has yet to conjugate or negate."""
        plain = [value.resolve_conj().resolve_neg() if torch.is_tensor(value) else value for value in arguments]
        results = self._op(*plain)
        for i, _, value in _tensors(self._signature, arguments, in_place=True):
            if plain[i] is not value:
                value.copy_(plain[i])
        return results

    @private.never_compiled
    def _transform(self, keyset: Any, *arguments: Any) -> Any:
        """Under `torch.func.functionalize`, the op writes to clones, which then take the arguments' places."""
        if (functionalizer := private.functionalizer()) is None:
            return self._next_transform.call_boxed(keyset, *arguments)
        written = [i for i, _, _ in _tensors(self._signature, arguments, in_place=True)]
        inner = list(functionalizer.unwrap_tensors(arguments))
        with functionalizer.redispatch_to_next():
            for i in written:
                inner[i] = inner[i].clone()
            results = unpack(self._op(*inner))
            for i in written:
                private.replace_functional(arguments[i], inner[i])
        return pack(functionalizer.wrap_tensors(results))


def refuse_inference_tensor(about: str, written: torch.Tensor) -> None:
    if written.is_inference() and not torch.is_inference_mode_enabled():
        raise Error(
            f"{about} is written in place, but is an inference tensor, which is read-only outside "
            "torch.inference_mode(). Pass a clone"
        )
