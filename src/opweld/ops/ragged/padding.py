"""Ragged rows to a padded tensor, and back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

import opweld as ow
from opweld.ops._tuning import when_asked

_TYPES = {"T": ("float16", "bfloat16", "float32", "float64", "bool", "uint8", "int8", "int16", "int32", "int64")}
_MOST_UNCLEARED = 2**16  # up to this many bytes of result, a separate launch to write zeros does not pay
_UNITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}

_kernels = ow.Module(Path("unpadding.cu"), cpu=Path("padding.cpp"))


class Fitted(NamedTuple):
    threads: int = 128
    tile: int = 8192  # bytes


def ragged_to_padded(x: ow.Ragged, pad: float = 0, length: int | None = None) -> torch.Tensor:
    """`[B, length, ...]`: each row's first `length` items, then `pad`.

    `length` defaults to that of the longest row; finding that waits for a GPU, unless `x.longest` is known.
    In a CUDA graph it must be given, because a replay may have other row lengths.
    """
    if not isinstance(x, ow.Ragged):
        raise TypeError(f"ragged_to_padded: argument 'x' must be an ow.Ragged, got {type(x).__name__}")
    if pad != 0 and not _holds(x.dtype, pad):
        raise ValueError(f"ragged_to_padded: {x.dtype} cannot hold the pad value {pad}")
    if length is None:
        _refuse_capture(x.values, "ragged_to_padded: pass length=")
        known = None if torch.jit.is_tracing() else x.longest  # reading the lengths makes a trace warn of the constant
        length = known or (int(x.lengths.max()) if len(x) else 0)
    return _pad(x, length, float(pad))


def padded_to_ragged(padded: torch.Tensor, rows: ow.Ragged | torch.Tensor | Sequence[int]) -> ow.Ragged:
    """The first items of each row of `padded`, `[B, L, ...]`.

    `rows` is a Ragged with the wanted row lengths, or the lengths themselves. Checking those waits for a GPU.
    Where a Ragged's row is longer than `L`, its other items are 0.
    """
    if not isinstance(padded, torch.Tensor) or padded.dim() < 2:
        got = list(padded.shape) if isinstance(padded, torch.Tensor) else type(padded).__name__
        raise ValueError(f"padded_to_ragged: argument 'padded' must be a tensor [B, L, ...], got {got}")
    if isinstance(rows, ow.Ragged):
        return _unpad(padded, rows.with_values(_no_values(rows.values.shape[0], rows.device)))
    _refuse_capture(padded, "padded_to_ragged: pass 'rows' as an ow.Ragged")
    lengths = torch.as_tensor(rows)
    if lengths.shape != padded.shape[:1] or bool(((lengths < 0) | (lengths.long() > padded.shape[1])).any()):
        raise ValueError(
            f"padded_to_ragged: 'rows' must be {padded.shape[0]} lengths from 0 to {padded.shape[1]}, got {rows}"
        )
    return _unpad(padded, ow.Ragged.from_counts(_no_values(int(lengths.long().sum()), padded.device), lengths))


def _refuse_capture(tensor: torch.Tensor, remedy: str) -> None:
    if tensor.is_cuda and not torch.compiler.is_compiling() and torch.cuda.is_current_stream_capturing():
        raise ow.Error(f"{remedy}. A CUDA graph is being captured, and its shapes cannot change with the row lengths")


def _no_values(items: int, device: torch.device) -> torch.Tensor:
    """Items of no size, for a Ragged that only says where rows begin."""
    return torch.empty((items, 0), dtype=torch.uint8, device=device)


def _holds(dtype: torch.dtype, pad: float) -> bool:
    if dtype.is_floating_point or dtype.is_complex:
        return not torch.finfo(dtype).max < abs(pad) < math.inf
    if dtype == torch.bool:
        return pad in (0, 1)
    # It reaches the kernel as a double.
    return torch.iinfo(dtype).min <= pad <= torch.iinfo(dtype).max and int(float(pad)) == pad


_pad = ow.op(
    "opweld::ragged_to_padded(T[B, *N, ...] x, int length, float pad) -> T[B, length, ...] padded",
    Path("padding.cu"),
    cpu=Path("padding.cpp"),
    threads="cdiv(padded_numel * sizeof(T), 16)",
    block="block",
    tune={"block": (256, 128, 512)},
    autotune=False,
    types=_TYPES,
    backward=lambda x, grad_padded: {"x": padded_to_ragged(grad_padded, x)},
)


@ow.op(
    "opweld::padded_to_ragged(T[B, L, ...] padded, uint8[B, *N, 0] rows) -> T[B, *N, ...] out",
    types=_TYPES,
    backward=lambda grad_out, L: {"padded": _pad(grad_out, L, 0.0)},
    replay=True,
    pure=True,
    capturable=True,
    **when_asked(Fitted(), threads=(64, 256), tile=(4096, 16384)),
)
def _unpad(padded: torch.Tensor, rows: ow.Ragged, B: int, N: int, L: int, threads: int, tile: int) -> torch.Tensor:
    out = padded.new_empty(N, *padded.shape[2:])
    if not (L and out.numel()):
        return out.zero_()
    if not ow.uses_cuda_source(out):
        _kernels["padded_to_ragged_cpu", out.dtype](padded, L, rows.with_values(out))
        return out
    item = out.nbytes // N
    unit = math.gcd(item, 4)
    is_huge = max(out.nbytes, padded.nbytes) >= unit * 2**31
    arguments = (rows.offsets, B, item // unit, L * item // unit, out)
    is_cleared = False
    if out.nbytes > _MOST_UNCLEARED and N > L:
        ow.skip_replay(unless_exporting=True)  # the launches depend on the row lengths
        is_cleared = (rows.longest or N) > L
    template = (_UNITS[unit], is_huge, threads, tile)
    if is_cleared:
        _kernels[("clear", *template)][-(-32 * out.nbytes // (tile * threads)), threads](*arguments)
    _kernels[("unpad", *template)][-(-padded.nbytes // tile), threads](padded, *arguments, is_cleared)
    return out
