"""Compares tensors with expected ones, and reports the worst element."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import torch

# Relative and absolute: room for sums taken in another order, but not for a missing term.
_TOLERANCES = {
    torch.float16: (2e-3, 1e-3),
    torch.bfloat16: (1.6e-2, 1e-2),
    torch.float32: (1e-4, 1e-5),
    torch.complex64: (1e-4, 1e-5),
    torch.float64: (1e-7, 1e-7),
    torch.complex128: (1e-7, 1e-7),
}


@dataclass(frozen=True)
class Comparison:
    rtol: float | None
    atol: float | None
    equal_nan: bool

    def all(self, stage: str, got: Mapping[str, torch.Tensor], expected: Mapping[str, torch.Tensor]) -> None:
        if got.keys() != expected.keys():
            raise AssertionError(f"{stage}: the op gave {list(got)}, but the reference {list(expected)}")
        for name in got:
            self._one(f"{stage}: {name}", got[name].detach().cpu(), expected[name].detach().cpu())

    def _one(self, what: str, got: torch.Tensor, expected: torch.Tensor) -> None:
        if got.shape != expected.shape:
            raise AssertionError(f"{what} has shape {list(got.shape)}, expected {list(expected.shape)}")
        rtol, atol = _TOLERANCES.get(got.dtype, (0, 0))
        rtol, atol = rtol if self.rtol is None else self.rtol, atol if self.atol is None else self.atol
        wide = torch.complex128 if got.is_complex() else torch.float64
        a, b = got.to(wide), expected.to(wide)
        if self.atol is None:
            atol = float(f"{atol * _scale(b):.2g}")
        if not any(x.is_floating_point() or x.is_complex() for x in (got, expected)) and not rtol and not atol:
            wrong = got.long() != expected.long()  # float64 cannot tell large integers apart
        else:
            wrong = ~torch.isclose(a, b, rtol, atol, self.equal_nan)
        if not wrong.any():
            return
        excess = ((a - b).abs() - rtol * b.abs()).nan_to_num(torch.inf).where(wrong, -torch.inf)
        worst = tuple(int(i) for i in torch.unravel_index(excess.argmax(), got.shape))
        raise AssertionError(
            f"{what} differs in {int(wrong.sum())} of {wrong.numel()} elements. The worst is at {list(worst)}: "
            f"got {got[worst].item()}, expected {expected[worst].item()} (rtol {rtol}, atol {atol})"
        )


def _scale(expected: torch.Tensor) -> float:
    """The median size of the values, kept between 1 and 100. A long sum that cancels to nearly zero is as inexact as
    its neighbours. The largest size is left out, as it may be a mask such as -1e30.
    """
    sizes = expected.abs().nan_to_num(0, posinf=0).flatten()
    sizes = sizes[sizes < sizes.max()] if len(sizes) else sizes
    return sizes.median().clamp(1, 100).item() if len(sizes) else 1.0
