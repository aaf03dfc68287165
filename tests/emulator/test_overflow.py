"""Conversions and shifts that C++ leaves undefined. On a GPU the same tests hold the hardware to the same values."""

import contextlib
import math

import pytest
import torch

import opweld as ow

SOURCE = r"""
#include <cstdint>
struct Cell { unsigned x; bool is_set; };
template <int N> struct Fixed { static constexpr int n = N; };
template <typename F> struct Of { static constexpr int n = 1; };
enum { three = 3 };

template <typename T>
__global__ void convert(const T* xs, int64_t* out) {
    const T x = xs[threadIdx.x];
    int64_t* to = out + 12 * threadIdx.x;
    WAIT;
    const uint32_t declared = floor(x), second = x * 1.f;
    Cell cell;
    cell.x = x, cell.is_set = x * 0.5f;
    to[0] = (uint32_t)floor(x), to[1] = declared;
    to[2] = static_cast<unsigned int>(x), to[3] = 0 + std::uint32_t(x), to[4] = second, to[5] = cell.x;
    to[6] = (int)xs[threadIdx.x], to[7] = -int64_t((int)-x);
    to[8] = x;
    to[9] = (unsigned char)x;
    to[10] = cell.is_set;
    int (*none)(int) = nullptr;
    to[11] = sizeof(int) * Fixed<(int)three>::n + Of<int(float)>::n + Fixed<1 << three>::n + (int)!none;
}

__global__ void masks(const int* counts, int64_t* out) {
    const int n = counts[threadIdx.x];
    WAIT;
    out[3 * threadIdx.x] = (1u << n) - 1;
    out[3 * threadIdx.x + 1] = 0xffffffff >> (32 - n);
    out[3 * threadIdx.x + 2] = (1ull << n + n) - 1;
}"""
VALUES = [-math.inf, -3e9, -300.5, -1.5, -0.5, 0, 0.5, 300.5, 2.0**31, 3e9, 2.0**32, 1e30, math.inf]


@pytest.fixture(params=["loops", "warps", "checked"])
def module(request, device):
    if request.param != "loops" and device != "cpu":
        pytest.skip("a GPU has one engine")
    with ow.checked() if request.param == "checked" else contextlib.nullcontext():
        yield ow.Module(SOURCE, defines={"WAIT": "__syncthreads()" if request.param == "warps" else "(void)0"})


def within(x, least, most, rounded=math.trunc):
    return least if x <= least else most if x >= most else rounded(x)


def test_a_real_number_becomes_the_nearest_integer_that_fits(module, device):
    xs = torch.tensor([*VALUES, math.nan], device=device)
    out = torch.zeros(len(xs), 12, dtype=torch.int64, device=device)
    module["convert", torch.float32][1, len(xs)](xs, out)
    for x, row in zip(xs.tolist()[:-1], out.tolist(), strict=False):
        unsigned, signed = within(x, 0, 2**32 - 1), (-(2**31), 2**31 - 1)
        wide = within(x, -(2**63), 2**63 - 1)
        assert row == [*[unsigned] * 6, within(x, *signed), -within(-x, *signed), wide, unsigned % 256, x != 0, 22], x
    assert out[-1, :9].tolist() == [0] * 8 + [-(2**63)]


def test_a_shift_by_the_whole_width_leaves_no_bit(module, device):
    counts = [0, 1, 31, 32]
    out = torch.zeros(4, 3, dtype=torch.int64, device=device)
    module.masks[1, 4](torch.tensor(counts, dtype=torch.int32, device=device), out)
    assert out.tolist() == [[2**n - 1, 2**n - 1, 4**n - 1 if n < 32 else -1] for n in counts]
