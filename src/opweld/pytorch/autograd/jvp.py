"""A user's `jvp=`: what it picks, and what it may return."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch

from opweld.errors import Error, SignatureError
from opweld.pytorch.callbacks import outputs, picked_from_signature, visible
from opweld.pytorch.ragged.array import Ragged
from opweld.signature.model import Signature, Tensor


class Jvp:
    def __init__(self, signature: Signature, function: Callable[..., Any]) -> None:
        self.function = function
        self._about = f"the jvp of {signature.qualified_name}"
        self._outputs = [tensor.name for tensor in outputs(signature)]
        tangents = [f"tangent_{item.name}" for item in visible(signature)[0] if isinstance(item, Tensor)]
        self.names = picked_from_signature(signature, function, tangents, self._about)
        if not set(tangents).intersection(self.names):
            raise SignatureError(f"{self._about} takes no input's tangent; name one as tangent_<input>")

    def call(self, picks: Mapping[str, Any]) -> Mapping[str, Any]:
        returned = self.function(**picks)
        if not isinstance(returned, Mapping):
            raise Error(f"{self._about} must return {{result name: tangent}}, got {type(returned).__name__}")
        for name in (name for name in returned if name not in self._outputs):
            raise Error(f"{self._about} returned '{name}'; it gives the tangents of {', '.join(self._outputs)}")
        return returned

    def tangent_of(self, returned: Mapping[str, Any], name: str) -> Any:
        if name not in returned:
            raise Error(f"{self._about} left out '{name}', which needs a tangent; None stands for zero")
        return returned[name]

    def checked(self, tangent: Any, name: str, shape: torch.Size, dtype: torch.dtype) -> torch.Tensor:
        tangent = tangent.values if isinstance(tangent, Ragged) else tangent
        if not isinstance(tangent, torch.Tensor) or tangent.shape != shape:
            got = list(tangent.shape) if isinstance(tangent, torch.Tensor) else type(tangent).__name__
            raise Error(f"{self._about}: the tangent of '{name}' must have shape {list(shape)}, got {got}")
        return tangent.to(dtype)
