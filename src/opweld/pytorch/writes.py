"""Arguments that are written in place: the checks for overlaps, and the kernels that only such ops need."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from opweld import _native
from opweld.errors import Error
from opweld.pytorch import private
from opweld.pytorch.tensors import given_tensors, map_tensors, pack, unpack
from opweld.signature.model import Signature


def written(signature: Signature, arguments: Sequence[Any]) -> list[tuple[str, torch.Tensor]]:
    """The tensors that are written in place, each with its name for an error."""
    return [(name, value) for item, name, value in given_tensors(signature, arguments) if item.in_place]


def _inputs(signature: Signature, arguments: Sequence[Any]) -> list[tuple[str, torch.Tensor]]:
    return [(name, value) for item, name, value in given_tensors(signature, arguments) if not item.in_place]


def refuse_overlaps(signature: Signature, arguments: Sequence[Any], with_inputs: bool = True) -> None:
    """Under vmap it looks at all the samples together, since they may share memory with each other."""
    targets = written(signature, arguments)
    named = [*targets, *_inputs(signature, arguments)] if with_inputs else targets
    if pairs := _native.overlaps(len(targets), *(torch.func.debug_unwrap(value) for _, value in named)):
        first, second = min(pairs)
        _native.refuse_overlap(signature.qualified_name, named[first][0], named[second][0])


def copy_overlapping_inputs(signature: Signature, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Copies each input that the call would overwrite. torch.compile removes a clone that the user made for that."""
    targets = written(signature, arguments)
    tensors = [value for _, value in (*targets, *_inputs(signature, arguments))]
    hit = {id(tensors[other]) for _, other in _native.overlaps(len(targets), *tensors) if other >= len(targets)}
    if not hit:
        return arguments
    return map_tensors(signature, arguments, lambda item, x: x.clone() if id(x) in hit and not item.in_place else x)


def copy_back(signature: Signature, arguments: Sequence[Any], copies: Sequence[Any]) -> None:
    """Updates each in-place argument for which the op was given a copy."""
    for (_, value), (_, copy) in zip(written(signature, arguments), written(signature, copies), strict=True):
        if copy is not value:
            value.copy_(copy)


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
        targets = written(self._signature, arguments)
        for name, value in targets:
            refuse_inference_tensor(f"{self._signature.qualified_name}: argument '{name}'", value)
        private.increment_version([value for _, value in targets])
        with private.BelowInPlace():
            return self._op.redispatch(private.after_in_place(keyset), *arguments)

    @private.never_compiled
    def _resolve(self, *arguments: Any) -> Any:
        """For tensors with a lazy conjugation or negation."""
        plain = [_resolved(value) for value in arguments]
        results = self._op(*plain)
        copy_back(self._signature, arguments, plain)
        return results

    @private.never_compiled
    def _transform(self, keyset: Any, *arguments: Any) -> Any:
        """Under `torch.func.functionalize`, the op writes to clones, which then take the arguments' places."""
        if (functionalizer := private.functionalizer()) is None:
            return self._next_transform.call_boxed(keyset, *arguments)
        inner = functionalizer.unwrap_tensors(arguments)
        with functionalizer.redispatch_to_next():
            inner = map_tensors(self._signature, inner, lambda item, x: x.clone() if item.in_place else x)
            results = unpack(self._op(*inner))
            for (_, value), (_, clone) in zip(*(written(self._signature, a) for a in (arguments, inner)), strict=True):
                private.replace_functional(value, clone)
        return pack(functionalizer.wrap_tensors(results))


def _resolved(value: Any) -> Any:
    if isinstance(value, list):
        return [_resolved(item) for item in value]
    return value.resolve_conj().resolve_neg() if torch.is_tensor(value) else value


def refuse_inference_tensor(about: str, written: torch.Tensor) -> None:
    if written.is_inference() and not torch.is_inference_mode_enabled():
        raise Error(
            f"{about} is written in place, but is an inference tensor, which is read-only outside "
            "torch.inference_mode(). Pass a clone"
        )
