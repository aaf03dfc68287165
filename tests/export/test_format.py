"""The stored plans, and what is stored for GPUs that are not here."""

from pathlib import Path

import pytest
import torch

import opweld as ow
from opweld.errors import ToolchainError
from opweld.packaging.export import contents
from opweld.toolchain import nvrtc

FROZEN = Path(__file__).with_name("format1") / "plans.txt"


@pytest.fixture
def stored(monkeypatch, tmp_path):
    """Exports, and gives the ops and the functions as they were encoded."""
    seen, encode_ops, encode = [], contents.encode_ops, contents.encode
    monkeypatch.setattr(contents, "encode_ops", lambda ops: seen.append(ops) or encode_ops(ops))
    monkeypatch.setattr(contents, "encode", lambda ops, functions: seen.append(functions) or encode(ops, functions))

    def export(ops, examples, arch):
        ow.export_library(ops, tmp_path / "ops.so", examples, arch=arch)
        return seen[-2:]

    return export


@pytest.fixture
def needs_nvrtc():
    try:
        nvrtc.find()
    except ToolchainError:
        pytest.skip("needs NVRTC")


def test_plans_are_those_of_format_1(stored, ops):
    """test_calls.py runs them. If they have to change, raise FORMAT and freeze another sample."""
    written = contents.encode_ops(stored(ops.ALL, ops.EXAMPLES, "cpu")[0])
    assert (contents.FORMAT, written) == (1, bytes.fromhex(FROZEN.read_text()))


def test_a_host_side_is_recorded_for_the_limits_of_each_gpu(stored, ops, needs_nvrtc):
    (op,), (function,) = stored(ops.scaled, (torch.empty(5), 3), ["8.0", "9.0"])
    limits = [(r.level, r.shared // 1024, r.multiprocessors) for r in op.sides[1].examples[0].records if not r.model]
    assert {(90, 227, 132), (90, 227, 114), (90, 99, 2), (80, 163, 108), (80, 99, 56)} < set(limits)
    assert limits == sorted(limits, reverse=True)
    gpus = [(code.target, code.least, code.most) for code in function.code if code.on_gpu]
    assert gpus == [("sm_90", 90, 99), ("sm_80", 80, 89), ("compute_90", 90, 9999)]


def test_a_host_side_is_told_that_its_tensors_are_on_a_gpu(stored, needs_nvrtc):
    told = set()

    @ow.op("exported::told(float32[N] x) -> float32[N] out", replay=True)
    def op(x, N):
        out = torch.zeros(N, device=x.device)
        told.add((x.is_cuda, x.is_cpu, out.device.type, out.to(x.device).get_device(), ow.uses_cuda_source(out)))
        return out

    with ow.emulate():
        (only,), _ = stored(op, (torch.empty(5),), "9.0")
    assert told == {(False, True, "cpu", -1, False), (True, False, "cuda", 0, True)}
    assert [r.multiprocessors for r in only.sides[1].examples[0].records if not r.model] == [0]


def test_a_path_that_is_only_faster_in_python_is_recorded(stored):
    calls = []

    @ow.op("exported::faster(float32[N] x) -> float32[N] out", replay=True)
    def op(x):
        ow.skip_replay(unless_exporting=True)
        calls.append(x)
        return torch.zeros_like(x)

    assert [op(torch.ones(2)).sum() for _ in range(3)] == [0, 0, 0] and len(calls) == 3
    assert stored(op, (torch.empty(5),), "cpu")[0][0].sides[0].examples[0].records


def test_a_host_side_that_needs_python_on_a_named_gpu_is_refused(stored, needs_nvrtc):
    @ow.op("exported::skips(float32[N] x) -> float32[N] out", replay=True)
    def op(x):
        return ow.skip_replay() if x.is_cuda else torch.zeros_like(x)

    with pytest.raises(ow.Error, match=r"skips cannot be exported for GPUs with .*ow.skip_replay"):
        stored(op, (torch.empty(5),), "9.0")
