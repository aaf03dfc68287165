"""The key of a call's random numbers: the one int64 that `random_()` draws from its generator."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import torch

from opweld import _native
from opweld.kernels.targets import CPU
from opweld.pytorch import private

_WORDS_DRAWN = 4  # how far one number advances a CUDA generator's offset
_lock = threading.Lock()


@private.never_compiled
def draw(generator: torch.Generator | None, device: int, label: str) -> int | torch.Tensor:
    """A CUDA graph has to draw again at each replay, so during a capture the key is a tensor."""
    if generator is not None and generator.device.type != ("cpu" if device == CPU else "cuda"):
        place = "cpu" if device == CPU else f"cuda:{device}"
        raise ValueError(f"{label}: the generator must be on {place} as the tensors are, got {generator.device}")
    if device == CPU:
        with private.without_function_modes():
            return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))
    if _native.is_capturing(device):
        return torch.empty((), dtype=torch.int64, device=f"cuda:{device}").random_(generator=generator)
    # A launch would cost more than a small op does, so the host computes the same number.
    generator = generator or torch.cuda.default_generators[device]
    with _lock:
        offset = generator.get_offset()
        generator.set_offset(offset + _WORDS_DRAWN)
    return _native.random_key(generator.initial_seed(), offset)


def generator_among(arguments: Sequence[Any], device: torch.device) -> torch.Generator:
    """The one that a call with these arguments draws from."""
    for value in arguments:
        if isinstance(value, torch.Generator):
            return value
    return torch.default_generator if device.type == "cpu" else torch.cuda.default_generators[device.index]
