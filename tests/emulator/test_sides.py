"""Checked mode keeps the host's memory from kernels and the device's from host code, as a GPU does."""

import pytest
import torch

import opweld as ow

from .test_checked import finding, line_of

module = ow.Module(r"""
#include <cstdlib>
#include <memory>
#include <vector>
struct Table { int count; const float* values; };
struct Values { float at[8]; };
static float weights[8];

__global__ void copy(const float* from, float* to, bool does = true) {
    if (does) to[threadIdx.x] = from[threadIdx.x];  // copy
}
__global__ void from_table(Table table, float* to) {
    to[threadIdx.x] = table.values[threadIdx.x];  // table
}
__global__ void by_value(Values values, float* to) { to[threadIdx.x] = values.at[threadIdx.x]; }

void run(const float* x, float* out, int way, int64_t address) {
    float local[8] = {}, *scratch, *managed;
    std::vector<float> vector(8);
    cudaMalloc(&scratch, sizeof local), cudaMallocManaged(&managed, sizeof local);
    if (way == 0) copy<<<1, 8>>>(local, out);
    if (way == 1) copy<<<1, 8>>>(x, vector.data());
    if (way == 2) copy<<<1, 8>>>((float*)calloc(8, 4), out);
    if (way == 3) copy<<<1, 8>>>(std::make_unique<float[]>(16).get() + 8, out);
    if (way == 4) copy<<<1, 8>>>(weights, out);
    if (way == 5) from_table<<<1, 8>>>(Table{8, local}, out);
    if (way == 6) copy<<<1, 8>>>(out, scratch), local[0] = scratch[1];  // scratch
    if (way == 7) by_value<<<1, int(x[0])>>>(Values{}, out);  // size
    if (way == 8) memset(out, 0, 4), copy<<<1, 8>>>(x, scratch);  // memset
    if (way == 9) {
        cudaMemcpy(local, x, sizeof local, cudaMemcpyDeviceToHost);
        for (int i = 0; i < 8; ++i) managed[i] = local[i] + 1;
        copy<<<1, 8>>>(managed, scratch);
        copy<<<1, 8>>>(local, vector.data(), false);
        Values values;
        cudaMemcpy(&values, scratch, sizeof values, cudaMemcpyDeviceToHost);
        by_value<<<1, 8>>>(values, out);
    }
    if (way == 10) copy<<<1, 8>>>((const float*)address, out);
    if (way == 11) for (int i = 0; i < 8; ++i) out[i] = x[i] + 1;
    cudaFree(scratch), cudaFree(managed);
}
""")


def run(way):
    out, elsewhere = torch.zeros(8), torch.full((8,), 2.0)
    with ow.checked():
        module.run(torch.ones(8), out, way, elsewhere.data_ptr())
    return out.tolist()


@pytest.mark.parametrize(
    ("way", "marker", "said"),
    [
        (0, "copy", "read of host memory, which a GPU cannot reach: a local variable"),
        (1, "copy", "write of host memory, which a GPU cannot reach: memory from malloc"),
        (2, "copy", "memory from malloc"),
        (3, "copy", "memory from malloc"),
        (4, "copy", "a static variable"),
        (5, "table", "a local variable"),
        (6, "scratch", "host code's read of element 1 of cudaMalloc's memory, which is device memory"),
        (7, "size", "host code's read of element 0 of 'x'"),
        (8, "memset", "host code's write of element 0 of 'out'"),
    ],
)
def test_memory_of_the_other_side(way, marker, said):
    message = finding(run, way)
    assert message.startswith(line_of(marker, __file__)) and said in message


@pytest.mark.parametrize("way", [9, 10, 11], ids=["copies and managed memory", "a tensor's address", "no kernel"])
def test_what_is_allowed(way):
    assert run(way) == [2] * 8
