"""Checked mode follows undefined values, from absent lanes and unset locals, and minds only those that are stored."""

import pytest
import torch

import opweld as ow

from .test_checked import finding, line_of

kernels = ow.Module(r"""
#include <cooperative_groups.h>
#include <cuda_fp16.h>

template <typename T>
__global__ void lanes(const T* x, T* out, int n, int way) {
    __shared__ T kept[64];
    const int t = threadIdx.x, lane = t % 32;
    if (t >= n) return;
    T v = x[t];
    for (int step = 16; step; step /= 2) {
        const T other = __shfl_down_sync(~0u, v, step);  // down
        if (way == 0) v = other > v ? other : v;
        if (way == 1) v = other < v ? other : v;
        if (way == 2) v += other;
        if (way == 3 && t + step < n && lane + step < 32) v += other;
    }
    kept[t] = __shfl_up_sync(~0u, v, 0) + __shfl_xor_sync(~0u, v, 16);  // stored, and never read
    if (lane == 0) out[t / 32] = v;  // sum
}

__global__ void half_a_warp(const int* x, int* out, int way) {
    const int t = threadIdx.x;
    int v = x[t];
    if (way == 0 && t < 16) {
        for (int step = 8; step; step /= 2) v += __shfl_down_sync(0xffff, v, step);
        if (t == 0) atomicAdd(out, v), printf("once\n");
    }
    if (way == 1 && t < 16) out[t] = __shfl_xor_sync(0xffff, v, 16);  // outside
    if (way == 2 && t < 16) v = x[__shfl_sync(0xffff, t, 20)], out[t] = v;
    if (way == 3 && t < 16 && __shfl_sync(0xffff, t, 20)) out[t] = 1;
    if (way == 4 && t < 16) v = __shfl_xor_sync(~0u, v, 1);  // alone
    if (way == 4) out[t] = __shfl_sync(~0u, v, 0);
    if (way == 5 && t < 16) out[t] = __shfl_xor_sync(~0u, v, 16);
    if (way == 5 && t >= 16) out[t] = __shfl_xor_sync(~0u, -v, 16);
    if (way == 6) out[t] = int(clock64()) + 0 * __shfl_sync(1u << t, v, 0);
}

struct Entry { char tag; int value, spare; };
__device__ void find(const float* x, int n, int* where) {
    for (int i = 0; i < n; ++i) if (x[i] > 100) *where = i;
}

__global__ void locals(const float* x, float* out, int n, int way) {
    const int t = threadIdx.x;
    if (way == 0) {
        float sum;  // scalar
        for (int i = 0; i < n; ++i) sum += x[i];
        out[t] = sum;
    } else if (way == 1) {
        double first = 0, sums[2][2];  // array
        sums[0][0] = sums[0][1] = sums[1][0] = first;
        for (int i = 0; i < n; ++i) sums[i / 2 % 2][i % 2] += x[i];
        out[t] = sums[1][1];
    } else if (way == 2) {
        float3 centre;  // vector
        centre.x = centre.y = 0;
        out[t] = centre.x + centre.z;
    } else if (way == 3) {
        int where;  // index
        find(x, n, &where);
        out[t] = x[where];
    } else if (way == 4) {
        float least;  // least
        for (int i = 0; i < n; ++i) least = fminf(least, -x[i]);
        out[t] = least;
    } else if (way == 5) {
        __half h;  // half
        out[t] = __half2float(h);
    } else if (way == 6) {
        bool found;  // flag
        for (int i = 0; i < n; ++i) if (x[i] > 100) found = true;
        if (found) out[t] = 1;
    } else if (way == 8) {
        float3 sum;  // whole
        sum.x = sum.y = 0, sum.z += x[0];
        if (t == 0) *(float3*)out = sum;
    } else if (way == 9) {
        float4 sum;  // wide
        sum.x += x[0], sum.y += x[1], sum.z += x[2], sum.w += x[3];
        if (t == 0) *(float4*)out = sum;
    } else if (way == 10) {
        float pair[2] = {1, 2}, below = t < n, after;  // after
        out[t] = pair[t % 2] + below + after;
    } else if (way == 11) {
        switch (n) {
            case 8:
                [[maybe_unused]] float sums[4] __attribute__((aligned(16)));  // adorned
                out[t] = sums[t % 4];
        }
    } else {
        int base, exponent, whole = frexpf(8, &exponent);
        float value, spare[8], sine, cosine;
        const float* row;
        if (t == 0) base = 3;
        if (t < n) value = x[t], row = x, spare[t % 2] = 1;
        base = __shfl_sync(~0u, base, 0);
        sincosf(0, &sine, &cosine);
        Entry entry;
        entry.tag = 1, entry.value = t;
        if (t == 0) *(Entry*)(out + 32) = entry;
        if (t < n) out[t] = base + exponent + whole + value - row[t] + spare[t % 2] + sine + cosine;
    }
}

struct Wide { char tag; double value; __device__ Wide(double value) : tag(1), value(value) {} };
__device__ __noinline__ float litter(int t) {
    float spare[64];
    spare[t] = 1;
    return spare[t];
}
__device__ __noinline__ Entry entry_of(int t) { return {1, t, 2}; }
__device__ __noinline__ void store(Entry* entries, Wide* wide, int t) {
    const Entry named = {1, t, 2};
    const Wide constructed(t);
    entries[0] = named, entries[1] = Entry{1, t, 2}, entries[2] = entry_of(t);
    wide[0] = constructed, wide[1] = Wide(t);
    Entry filled;
    filled.tag = 1, filled.value = t, filled.spare = 2;
    entries[3] = filled;
    memcpy(wide + 2, &constructed, sizeof constructed);
}
__global__ void padded(void* out) {
    int base;
    if (threadIdx.x == 0) base = litter(0);
    base = __shfl_sync(~0u, base, 0) + litter(1);
    store((Entry*)out + 8 * threadIdx.x, (Wide*)((Entry*)out + 8 * threadIdx.x + 4), base);
}

__global__ void late_block(float* out, int which) {
    float value;  // late
    if (blockIdx.x != which) value = 1;
    out[blockIdx.x] = value;
}
""")


@pytest.fixture(autouse=True)
def checked():
    with ow.checked():
        yield


@pytest.mark.parametrize("dtype", [torch.int32, torch.float64])
def test_a_reduction_that_takes_in_a_lane_which_has_returned(dtype):
    x, out = torch.arange(1, 65).to(dtype), torch.zeros(2, dtype=dtype)
    kernel = kernels["lanes", dtype][1, 64]
    for way, sign in [(0, 1), (0, -1), (1, 1), (1, -1), (2, 1)]:
        message = finding(kernel, sign * x, out, 40, way)
        assert message.startswith(line_of("down", __file__)) and "which has returned" in message
        assert f"stored in element 1 of 'out' at {line_of('sum', __file__)}" in message
    assert not out.any()
    kernel(x, out, 40, 3)
    assert out.tolist() == [x[:32].sum(), x[32:40].sum()]


def run_half(way):
    out = torch.zeros(32, dtype=torch.int32)
    kernels.half_a_warp[2 if way == 0 else 1, 32](torch.arange(32, dtype=torch.int32), out, way)
    return out.tolist()


def test_a_block_that_drops_such_a_value_has_its_effects_once(capfd):
    assert run_half(0)[0] == 2 * sum(range(16))
    assert capfd.readouterr().out == "once\n" * 2


@pytest.mark.parametrize(
    ("way", "said"),
    [
        (1, "which its mask 0xffff leaves out, and what is stored in element 0 of 'out'"),
        (2, "an address depends on it"),
        (3, "what is stored in element 0 of 'out' depends on it"),
        (4, "__shfl_xor_sync names lane 16, which is at the __shfl_sync at"),
    ],
)
def test_lanes_that_do_not_keep_to_their_mask(way, said):
    assert said in finding(run_half, way)


def test_lanes_may_meet_at_two_calls_and_a_block_may_read_the_clock():
    assert run_half(5) == [*range(-16, -32, -1), *range(16)]
    assert any(run_half(6))


@pytest.mark.parametrize(
    ("way", "marker"),
    [
        *enumerate(["scalar", "array", "vector", "index", "least", "half", "flag"]),
        *enumerate(["whole", "wide", "after", "adorned"], 8),
    ],
)
def test_a_local_that_is_used_before_it_is_set(way, marker):
    message = finding(kernels.locals[1, 32], torch.rand(8), torch.zeros(36), 8, way)
    assert message.startswith(line_of(marker, __file__)) and "is used before it is set" in message


def test_locals_that_are_set_wherever_they_count():
    out = torch.zeros(36)
    kernels.locals[1, 32](torch.ones(8), out, 8, 7)
    assert out[:32].tolist() == [9] * 8 + [0] * 24


def test_the_padding_of_a_struct_is_nobodys_value():
    out = torch.zeros(32, 24, dtype=torch.int32)
    kernels.padded[1, 32](out)
    assert out[:, 1].eq(2).all()


def test_later_blocks_are_tried_too():
    for block in (27, 159, 499):
        assert f"block ({block}, 0, 0)" in finding(kernels.late_block[500, 1], torch.zeros(500), block)
