"""One result for each row: its sum, mean or maximum."""

from __future__ import annotations

import torch

import opweld as ow
from opweld.ops.onnx import rows as onnx
from opweld.ops.ragged.rows import SETTINGS, Fitted, Kind, over_rows

_INTEGERS = {"I": ("int32", "int64")}
# The integer dtypes that the kernels do not take, each with one that holds its values.
_WIDER = dict.fromkeys((torch.bool, torch.int8, torch.uint8, torch.int16, torch.uint16), torch.int32)
_WIDER[torch.uint32] = torch.int64


def _one_per_row(x: ow.Ragged, dtype: torch.dtype | None = None) -> torch.Tensor:
    return x.values.new_empty(x.offsets.shape[0] - 1, *x.values.shape[1:], dtype=dtype)


@ow.op(
    "opweld::ragged_sum_integers(I[B, *N, ...] x) -> int64[B, ...] out",
    types=_INTEGERS,
    **SETTINGS,
)
def _sum_integers(x: ow.Ragged, least_tile: int, most_tile: int, more_resident: int) -> torch.Tensor:
    return over_rows(Kind.SUM, Fitted(least_tile, most_tile, more_resident), x, _one_per_row(x, torch.int64), x.values)


@ow.op(
    "opweld::ragged_max_integers(I[B, *N, ...] x) -> I[B, ...] out",
    types=_INTEGERS,
    **SETTINGS,
)
def _max_integers(x: ow.Ragged, least_tile: int, most_tile: int, more_resident: int) -> torch.Tensor:
    return over_rows(Kind.MAX, Fitted(least_tile, most_tile, more_resident), x, _one_per_row(x), x.values)


def _holds_integers(x: object) -> bool:
    return isinstance(x, ow.Ragged) and not (x.dtype.is_floating_point or x.dtype.is_complex)


def _widened(name: str, x: ow.Ragged) -> ow.Ragged:
    if x.dtype == torch.uint64:
        raise TypeError(
            f"{name}: uint64 is not supported, because integers are combined as int64. "
            "If the values are below 2^63, pass x.to(torch.int64)"
        )
    return x.to(_WIDER[x.dtype]) if x.dtype in _WIDER else x


def _sum_any_integers(x: ow.Ragged) -> torch.Tensor:
    return _sum_integers(_widened("ragged_sum", x))


def _max_any_integers(x: ow.Ragged) -> torch.Tensor:
    peaks = _max_integers(_widened("ragged_max", x))
    if peaks.dtype == x.dtype:
        return peaks
    return peaks.clamp(min=0 if x.dtype == torch.bool else torch.iinfo(x.dtype).min).to(x.dtype)


@ow.op(
    "opweld::ragged_sum(T[B, *N, ...] x) -> T[B, ...] out",
    backward=lambda x, grad_out: {"x": spread(grad_out, x, False)},
    onnx=onnx.total,
    overloads={_holds_integers: _sum_any_integers},
    **SETTINGS,
)
def ragged_sum(x: ow.Ragged, least_tile: int, most_tile: int, more_resident: int) -> torch.Tensor:
    """The sum of each row's items; 0 for an empty row. A sum of integers or booleans is int64, as in torch."""
    return over_rows(Kind.SUM, Fitted(least_tile, most_tile, more_resident), x, _one_per_row(x), x.values)


@ow.op(
    "opweld::ragged_mean(T[B, *N, ...] x) -> T[B, ...] out",
    backward=lambda x, grad_out: {"x": spread(grad_out, x, True)},
    onnx=onnx.mean,
    **SETTINGS,
)
def ragged_mean(x: ow.Ragged, least_tile: int, most_tile: int, more_resident: int) -> torch.Tensor:
    """The mean of each row's items; NaN for an empty row."""
    return over_rows(Kind.SUM, Fitted(least_tile, most_tile, more_resident), x, _one_per_row(x), x.values, mean=True)


@ow.op(
    "opweld::ragged_max(T[B, *N, ...] x) -> T[B, ...] out",
    backward=lambda x, out, grad_out: {"x": _max_backward(x, out, grad_out)},
    onnx=onnx.maximum,
    overloads={_holds_integers: _max_any_integers},
    **SETTINGS,
)
def ragged_max(x: ow.Ragged, least_tile: int, most_tile: int, more_resident: int) -> torch.Tensor:
    """The largest of each row's items, or NaN if one of them is NaN. Ties share the gradient.

    It also takes integers and booleans. An empty row gives -inf, or the least value of such a dtype.
    """
    return over_rows(Kind.MAX, Fitted(least_tile, most_tile, more_resident), x, _one_per_row(x), x.values)


@ow.op(
    "opweld::ragged_spread(T[B, ...] given, T[B, *N, ...] like, bool mean) -> T[B, *N, ...] out",
    backward=lambda grad_out, mean: {"given": _unspread(grad_out, mean), "like": None},
    **SETTINGS,
)
def spread(
    given: torch.Tensor, like: ow.Ragged, mean: bool, least_tile: int, most_tile: int, more_resident: int
) -> torch.Tensor:
    """Each row's `given` at every item of that row; with `mean`, divided by the row's length."""
    return over_rows(
        Kind.SPREAD,
        Fitted(least_tile, most_tile, more_resident),
        like,
        torch.empty_like(like.values),
        given=given,
        mean=mean,
    )


def _unspread(grad: ow.Ragged, mean: bool) -> torch.Tensor:
    total = ragged_sum(grad)
    return total / grad.lengths.clamp(min=1).view(-1, *[1] * (total.dim() - 1)) if mean else total


def _max_second_order(x: ow.Ragged, peaks: torch.Tensor, grad_out: ow.Ragged) -> dict[str, torch.Tensor | None]:
    shares = _max_backward(x, peaks, torch.ones_like(peaks)).values
    return {"x": None, "peaks": None, "given": ragged_sum(x.with_values(shares * grad_out.values))}


@ow.op(
    "opweld::ragged_max_backward(T[B, *N, ...] x, T[B, ...] peaks, T[B, ...] given) -> T[B, *N, ...] out",
    backward=_max_second_order,
    **SETTINGS,
)
def _max_backward(
    x: ow.Ragged, peaks: torch.Tensor, given: torch.Tensor, least_tile: int, most_tile: int, more_resident: int
) -> torch.Tensor:
    return over_rows(
        Kind.MAX_GRADIENT,
        Fitted(least_tile, most_tile, more_resident),
        x,
        torch.empty_like(x.values),
        x.values,
        peaks=peaks,
        given=given,
    )
