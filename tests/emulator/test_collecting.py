"""`ow.checked(collect=True)` goes on after a finding, and lists each once."""

import pytest
import torch

import opweld as ow

from .test_checked import line_of, pair

kernels = ow.Module(r"""
__global__ void hook(int* labels, int* total, int* out, int past) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    const int neighbour = labels[(i + 1) % 64];  // peek
    atomicMin(labels + i, min(neighbour, 0));
    *total += 1;  // total
    out[i + past] = i;
}

__global__ void flag(int* out, int setter) {
    __shared__ int raised;
    raised = 0;
    out[threadIdx.x] = raised;
    if (threadIdx.x == setter) raised = 1;
    if (threadIdx.x + 64 == setter) atomicAdd(&raised, 1);
}
""")


def hook(past=0):
    labels, total, out = torch.arange(64, dtype=torch.int32), *torch.zeros(2, 64, dtype=torch.int32)
    kernels.hook[2, 32](labels, total.clone(), out := out.clone(), past)
    return labels.tolist(), out.tolist()


def test_each_race_is_listed_once_and_the_results_are_kept():
    with ow.checked(collect=True) as findings:
        assert hook() == hook() == ([0] * 64, list(range(64)))
    assert len(findings) == 2 and all("race on" in message for message in findings)
    for marker in ("peek", "total"):
        assert sum(line_of(marker, __file__) in message for message in findings) == 1


def test_what_cannot_be_passed_still_raises():
    with pytest.raises(ow.KernelError, match="out-of-bounds write"), ow.checked(collect=True) as findings:
        hook(past=1)
    assert len(findings) == 2


def test_the_innermost_block_rules():
    with ow.checked(collect=True) as findings:
        with ow.checked(), pytest.raises(ow.KernelError, match="race"):
            hook()
        assert not findings
        hook()
    with ow.checked(), pytest.raises(ow.KernelError, match="race"):
        hook()
    assert len(findings) == 2


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("barrier_skipped", "divergent barrier"),
        ("shared_never_written", "uninitialised read"),
        ("result_never_written", "nobody wrote 3"),
    ],
)
def test_other_findings_are_listed_too(name, said):
    with ow.checked(collect=True) as findings:
        pair(name)(torch.ones(128), False)
        assert findings == []
        pair(name)(torch.ones(128), True)
    assert len(findings) == 1 and said in findings[0]


def test_storing_the_same_value_does_not_order_what_follows():
    out = torch.ones(64, dtype=torch.int32)
    with ow.checked():
        for setter in (0, 31, 63, 64, 127):
            with pytest.raises(ow.KernelError, match="race on element 0 of shared 'raised'"):
                kernels.flag[1, 64](out, setter)
        kernels.flag[1, 64](out, -1)
    assert not out.any()
