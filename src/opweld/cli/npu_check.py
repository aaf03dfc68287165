"""`opweld check-npu`: runs the Ascend back end on this machine's NPU, against results from the CPU."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import opweld as ow


class _NotAvailable(Exception):
    pass


def _sample(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """Small whole numbers, so that every result is exact."""
    return torch.randint(-9, 10, shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def _expect(got: torch.Tensor, expected: torch.Tensor) -> None:
    torch.testing.assert_close(got.cpu(), expected, rtol=0, atol=0)


def _add(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    out = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    ow.aclnn("aclnnAdd")(x, y, ow.aclnn.scalar(2), out)
    return out


def _tensors(ops: Any) -> None:
    for dtype in (torch.float32, torch.float16, torch.int32):
        for rank in range(7):
            x = _sample(*[3] * rank, dtype=dtype)
            _expect(_add(x.to("npu"), x.to("npu")), 3 * x)


def _views(ops: Any) -> None:
    x = _sample(12, 12)
    placed = x.to("npu")
    _expect(_add(placed[2:8, 1::2], placed.t()[3:9, 6:]), x[2:8, 1::2] + 2 * x.t()[3:9, 6:])


def _arrays(ops: Any) -> None:
    x = _sample(4, 4096)
    out = torch.empty(4, 1, device="npu")
    ow.aclnn("aclnnReduceSum")(x.to("npu"), [1], True, torch.float32, out)
    _expect(out, x.sum(1, keepdim=True))


def _lists(ops: Any) -> None:
    parts = [_sample(2, 8), _sample(5, 8)]
    out = torch.empty(7, 8, device="npu")
    ow.aclnn("aclnnCat")([part.to("npu") for part in parts], 0, out)
    _expect(out, torch.cat(parts))


def _order(ops: Any) -> None:
    npu = torch.get_device_module("npu")
    x = _sample(64, 64)
    with npu.stream(npu.Stream()):
        total = step = x.to("npu")
        for _ in range(20):
            total = _add(total + step, step)
        _expect(total, 61 * x)


def _failure(ops: Any) -> None:
    try:
        _add(_sample(3).to("npu"), _sample(5).to("npu"))
    except ow.KernelError as error:
        if "gave no reason" in str(error):
            raise
    else:
        raise AssertionError("adding tensors of 3 and 5 elements was not refused")


def _registry(ops: Any) -> None:
    x, grad = _sample(5, 7), _sample(7, 5).t()
    placed = x.to("npu").requires_grad_()
    scaled = ops.scale(placed, 3)
    _expect(scaled.detach(), 3 * x)
    _expect(torch.autograd.grad(scaled, placed, grad.to("npu"))[0], 3 * grad)
    _expect(ops.add(placed.detach(), grad.to("npu"), alpha=4, out=torch.empty(0, device="npu")), x + 4 * grad)


def _custom(ops: Any) -> None:
    x, y = _sample(2, 8, 2048, dtype=torch.float16)
    try:
        _expect(ops.add_custom(x.to("npu"), y.to("npu")), x + y)
    except ow.ToolchainError:
        raise _NotAvailable("no installed package has it") from None


_CHECKS: dict[str, Callable[[Any], None]] = {
    "tensors of each rank, and a scalar": _tensors,
    "strided views with an offset": _views,
    "an int array, a bool and a dtype": _arrays,
    "a list of tensors": _lists,
    "order with torch's own ops, on another stream": _order,
    "CANN's message on a failure": _failure,
    "a registry's ops, with a backward and out=": _registry,
    "the custom operator aclnnAddCustom": _custom,
}


def run() -> bool:
    """Prints a line for each check, and returns whether all passed."""
    try:
        importlib.import_module("torch_npu")
    except (ImportError, OSError) as error:
        print(f"This check needs torch_npu, and CANN's set_env.sh sourced: {error}")
        return False
    if not torch.get_device_module("npu").is_available():
        print("torch_npu finds no NPU; see `npu-smi info`")
        return False
    ops = ow.load_registry(Path(__file__).with_suffix(".yaml"), strict=True)
    passed = True
    for title, check in _CHECKS.items():
        try:
            check(ops)
            print(f"ok       {title}", flush=True)
        except _NotAvailable as reason:
            print(f"skipped  {title}: {reason}", flush=True)
        except Exception as error:
            print(f"FAILED   {title}: {type(error).__name__}: {error}", flush=True)
            passed = False
    return passed
