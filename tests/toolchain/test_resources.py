"""What `compile()` returns."""

import re

import pytest
import torch

import opweld as ow
from opweld.toolchain import resources, toolkits

STAGED = """
template <typename T, int TILE>
__global__ void staged(const T* x, T* y) {
    __shared__ T tile[TILE];
    tile[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    y[threadIdx.x] = tile[TILE - 1 - threadIdx.x];
}"""
HUNGRY = """
__global__ void hungry(float* x, int rounds) {
    float kept[64];
    x += 64 * threadIdx.x;
    for (int i = 0; i < 64; ++i) kept[i] = x[i];
    for (int r = 0; r < rounds; ++r)
        for (int i = 0; i < 64; ++i) kept[i] = kept[i] * kept[(i + 7) % 64] + x[r];
    for (int i = 0; i < 64; ++i) x[i] = kept[i];
}"""


def test_an_op_gives_a_build_for_each_choice():
    op = ow.op("resources::staged(T[TILE] x) -> T[TILE] y", STAGED, grid=1, block="TILE", variants={"TILE": (32, 64)})
    builds = op.compile("sm_80", T=torch.float64)
    assert [(build.name, build.shared_bytes) for build in builds] == [
        ("staged<double, 32>", 256),
        ("staged<double, 64>", 512),
    ]
    assert builds[1].values == {"T": "float64", "TILE": 64}
    assert all(".target sm_80" in build.ptx and build.spill_bytes == 0 < build.registers for build in builds)
    assert op.compile("sm_80", T=torch.float64) == builds  # from the cache

    (only_ptx,) = op.compile("compute_80", T=torch.float64, TILE=32)
    assert only_ptx.registers is None and "st.shared" in only_ptx.ptx
    (for_cpu,) = op.compile("cpu", T=torch.float64, TILE=32)
    assert (for_cpu.registers, for_cpu.spill_bytes, for_cpu.shared_bytes, for_cpu.ptx) == (None,) * 4


def test_too_few_registers_show_as_spills():
    (free,) = ow.Module(HUNGRY).compile("hungry", arch="sm_90")
    (tight,) = ow.Module(HUNGRY, flags=["-maxrregcount=32"]).compile("hungry", arch="sm_90")
    assert free.registers > 64 and free.spill_bytes == free.local_bytes == 0
    assert tight.registers == 32 and tight.spill_bytes > 0 and tight.local_bytes > 0


@pytest.mark.skipif(not toolkits.nvcc_candidates(), reason="needs nvcc")
@pytest.mark.long
def test_a_kernel_beside_host_code_is_told_by_nvcc():
    module = ow.Module(STAGED + "void run(float* x) { hungry<<<1, 1>>>(x, 1); }".join([HUNGRY, ""]))
    (build,) = module.compile("staged", torch.float32, 48, arch="sm_80")
    assert build.shared_bytes == 192 and build.registers < 32 and re.search(r"\.entry \w*staged", build.ptx)


def test_a_kernel_is_found_by_its_own_name_alone():
    symbols = ["_Z3addPf", "_ZN2ns3addIfEEvPT_", "add", "_Z5add_2Pf", "_ZN3add3mulEPf", "_Z3mul3add", "_ZL3addPd"]
    found = {symbol: resources.Resources(i, 0, 0, 0) for i, symbol in enumerate(symbols)}
    assert [each.registers for each in resources.of_kernel("ns::add", found)] == [0, 1, 2, 6]
