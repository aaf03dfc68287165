"""Tests on the stand-in NPU. test_ascend.py runs them, in a process that has it as its accelerator."""

import ctypes
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch_npu
from torch.testing import assert_close
from typer.testing import CliRunner

import opweld as ow
from opweld.cli.commands import app

HERE = Path(__file__).parent
add_custom = ow.aclnn("aclnnAddCustom")
scalar = ow.aclnn.scalar


@pytest.fixture(autouse=True)
def no_leak_and_no_breach():
    torch.manual_seed(0)
    yield
    assert torch_npu.library.standinMisuse() == b""
    assert torch_npu.library.standinLiveHandles() == 0


@pytest.fixture(scope="module")
def ops():
    return ow.load_registry(HERE / "npu.yaml", strict=True)


def npu(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype).to("npu")


def echo(count, **changes):
    x = npu(2, dtype=torch.bfloat16)
    arguments = {"x": x, "absent": None, "k": -(2**40), "r": 0.1, "b": True, "text": "añb", "t": torch.int64}
    arguments |= {"s": scalar(2 - 3j), "ints": [2**33, -1], "reals": (0.5, 2), "flags": [False, True]}
    arguments |= {"tensors": [npu(3), None, x], "scalars": [scalar(7), scalar(np.float32(0.25))]}
    out = npu(count, dtype=torch.float64)
    ow.aclnn("aclnnEcho")(*(arguments | changes).values(), out)
    return out.cpu().tolist()


def test_the_example(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["registry_add.py", "npu"])
    runpy.run_path(str(HERE.parents[1] / "examples" / "registry_add.py"))
    assert "npu::npu_add_custom on npu:0: torch.float16 [8, 2048]" in capsys.readouterr().out
    x, y = npu(4, 6), npu(6, 4).t()
    assert_close(torch_npu.npu_add_custom(x, y).cpu(), x.cpu() + y.cpu())
    with pytest.raises(ValueError, match="argument 'y' must be on npu:0"):
        torch_npu.npu_add_custom(x, y.cpu())


def test_the_owners_check_passes_and_can_fail(monkeypatch):
    result = CliRunner().invoke(app, ["check-npu"])
    assert (result.exit_code, [line.split()[0] for line in result.output.splitlines()]) == (0, ["ok"] * 8)
    monkeypatch.setattr(ow.aclnn, "scalar", lambda value: scalar(value + 1))
    result = CliRunner().invoke(app, ["check-npu"])
    assert result.exit_code == 1 and "FAILED   strided views" in result.output


def test_every_kind_of_argument():
    expected = [27, -(2**40), 0.1, 1, 4, 9, 17, 2, -3, 2**33, -1, 0.5, 2, 0, 1, 3, -1, 2, 7, 0.25]
    assert echo(20) == expected
    assert echo(20, k=np.int16(5), s=scalar(True))[1:9] == [5, 0.1, 1, 4, 9, 12, 1, 0]
    x = npu(5)
    expected = x.cpu() * 0.5 - 3
    ow.aclnn("aclnnInplaceNarrow")(x, ctypes.c_float(0.5), ctypes.c_int8(-3))
    assert_close(x.cpu(), expected)


def test_views_and_empty_tensors():
    x, out = npu(6, 8), npu(9, 3)
    for view in (x[1:4, 2::2], x[2, :3].expand(3, 3), x[:0, :3]):
        target = out[5 : 5 + len(view)]
        ow.aclnn("aclnnMuls")(view, scalar(2), target)
        assert_close(target.cpu(), 2 * view.cpu())


def test_a_python_host_side():
    @ow.op("host::add(T[...] x, T[...] y) -> T[...] z", backward=lambda grad_z: {"x": grad_z, "y": grad_z})
    def add(x, y):
        z = torch.empty_like(x)
        add_custom(x, y, z)
        return z

    x, y = npu(3, 4).requires_grad_(), npu(4, 3).t()
    for _ in range(2):
        z = add(x, y)
        assert_close(z.detach().cpu(), x.detach().cpu() + y.cpu())
    assert_close(torch.autograd.grad(z, x, y)[0].cpu(), y.cpu())


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"k": 2**63}, ValueError, "argument 3 must fit in 64 bits"),
        ({"ints": [2**64]}, ValueError, "argument 9 must fit in 64 bits"),
        ({"text": "a\0b"}, ValueError, "argument 6 cannot hold a NUL"),
        ({"t": torch.float8_e5m2}, TypeError, "argument 7 must be one of float32"),
        ({"flags": [True, "x"]}, TypeError, "argument 11 must be a list of"),
        ({"scalars": [scalar(1), scalar("x")]}, TypeError, "argument 13 must be a number"),
        ({"scalars": object()}, TypeError, "argument 13 must be a tensor, a number"),
        ({"tensors": [torch.ones(1)]}, ValueError, "argument 12 must be on npu:0, got cpu"),
        ({"x": torch.ones(1)}, ValueError, "argument 1 must be on an NPU, got cpu"),
        ({"ints": []}, ow.KernelError, "aclnnEchoGetWorkspaceSize failed with status 161002: EZ1001: expected out"),
    ],
)
def test_bad_arguments(changes, error, message):
    with pytest.raises(error, match=message):
        echo(20, **changes)


@pytest.mark.parametrize("created", range(12))
def test_handles_are_freed_whichever_creation_fails(created):
    torch_npu.library.standinFailCreation(created)
    with pytest.raises(ow.KernelError, match=r"aclCreate\w+ failed"):
        echo(20)


def test_failures_after_the_first_phase():
    with pytest.raises(ow.KernelError, match="aclnnDoomed failed with status 161002: EZ9999: 核函数启动失败"):
        ow.aclnn("aclnnDoomed")(npu(1), 100)
    with pytest.raises(torch.OutOfMemoryError):
        ow.aclnn("aclnnDoomed")(npu(1), 2**40)


def test_a_private_format_is_refused(monkeypatch):
    x = npu(4)
    monkeypatch.setitem(torch_npu.private_formats, x.data_ptr(), 29)
    with pytest.raises(ValueError, match="private format 29"):
        add_custom(x, x, npu(4))


def test_a_schemas_types_decide_how_arguments_pass(ops):
    x = npu(2)
    seen = ops.echo(x, None, 3, 2, False, "", torch.float16, 4, [], [1], [], [], [1.5], count=11)
    assert seen.cpu().tolist() == [0, 3, 2, 0, 0, 1, 9, 4, 0, 1, 1.5]
    with pytest.raises(ValueError, match="'r' cannot be None"):
        ops.echo(x, None, 3, None, False, "", torch.float16, 4, [], [], [], [], [])


def test_inherited_forms(ops):
    x = npu(3, 4).t()
    before = x.cpu()
    assert_close(ops.times(x, 2).cpu(), 2 * before)
    assert_close(ops.times(x, 3, out=npu(0)).cpu(), 3 * before)
    with pytest.raises(ValueError, match=r"'out' must have shape \[4, 3\], got \[2\]"):
        ops.times(x, 3, out=npu(2))
    version = x._version
    assert ops.times_(x, 4) is x
    assert_close(x.cpu(), 4 * before)
    assert x._version > version


def test_backward(ops):
    x, grad = npu(5).requires_grad_(), npu(5)
    assert_close(torch.autograd.grad(ops.times(x, 3), x, grad)[0].cpu(), 3 * grad.cpu())
    with pytest.raises(ow.Error, match="no backward for the list 'parts'"):
        ops.join([x], 1)


def test_lists_signatures_and_constants(ops):
    x, y = npu(2, 3).t(), npu(1, 2)
    assert_close(ops.join([x, y], 4).cpu(), torch.cat([x.cpu(), y.cpu()]))
    assert_close(ops.row_sums(x, [1]).cpu(), x.cpu().sum(1))
    assert_close(ops.row_sums(x, [1], torch.float64).cpu(), x.cpu().double().sum(1))
    assert_close(ops.checked_times(x, 3).cpu(), 3 * x.cpu())
    assert_close(ops.pair(x[0], y[0]).cpu(), x.cpu()[0] + y.cpu()[0])
    with pytest.raises(ValueError, match="argument 'y'"):
        ops.pair(x[:, 0], y[0])


def test_a_structured_entry_is_sized_by_aten(ops):
    x, y, out = npu(2, 3), npu(2, 3), npu(0)
    assert torch.cat([x, y], out=out) is out
    assert_close(out.cpu(), torch.cat([x.cpu(), y.cpu()]))
    backward = torch.ops.aten._softmax_backward_data
    for got in (backward(x, y, 1, x.dtype), backward.out(x, y, 1, x.dtype, grad_input=npu(0))):
        assert_close(got.cpu(), x.cpu() + y.cpu())
    with pytest.raises(ValueError, match=r"'out' must have shape \[4, 3\], got \[3, 3\]"):
        torch.cat([x, y], out=npu(3, 3))


def test_aten_ops(ops):
    x, y = npu(6), npu(6)
    assert_close(torch.add(x, y, alpha=2).cpu(), x.cpu() + 2 * y.cpu())
    assert_close((x + 1.5).cpu(), x.cpu() + 1.5)
    assert_close(torch.ops.aten.mul.Scalar(x, 3).cpu(), 3 * x.cpu())
    with pytest.raises(ow.KernelError, match="aclnnAdd"):
        x + npu(2, 6)
    assert_close((x * y).cpu(), x.cpu() * y.cpu())
    result = x.requires_grad_().erf()  # which the file implements as 2x
    assert_close(result.detach().cpu(), 2 * x.detach().cpu())
    assert_close(torch.autograd.grad(result, x, y)[0].cpu(), 2 * y.cpu())


def test_names_in_torch_npu(ops):
    assert torch_npu.times is ops.times
    assert torch_npu.npu_builtin.__doc__ == "One of torch_npu's own names."


def test_a_missing_operator(ops):
    with pytest.raises(ow.ToolchainError, match=r"(?s)cannot find aclnnAbsent.*libcust_opapi.so: has no aclnnAbsent"):
        ops.absent(npu(1))
