"""Which lanes `__activemask()` gives: those that came by the same calls, in the same round of each loop."""

import pytest
import torch

import opweld as ow
from opweld.source.rewrite import rewrite

kernels = ow.Module(r"""
#include <cooperative_groups.h>
namespace cg = cooperative_groups;

// One lane adds for all that are active, so lanes that are merged by mistake count in the wrong place.
__device__ __forceinline__ bool count(int* counter) {
    const cg::coalesced_group active = cg::coalesced_threads();
    if (active.thread_rank() == 0) atomicAdd(counter, active.size());
    return true;
}
template <int Depth>
__device__ void deeply(int* counter) {
    if constexpr (Depth > 0) deeply<Depth - 1>(counter); else count(counter);
}
__device__ void unless(bool leaves, int* counter) {
    if (leaves) return;
    count(counter);
}
struct Counter {
    int* at;
    __device__ auto operator()(int i) const -> bool { return count(at + i); }
    __device__ const Counter& self() const { return *this; }
    __device__ void add() const { count(at); }
};
struct Counted {
    __device__ explicit Counted(int* counter) { count(counter); }
};
template <typename Body>
__device__ constexpr int repeat(int times, Body body) {
    for (int i = 0; i < times; ++i) body(i);
    return times;
}

__global__ void ways(int* out, int way) {
    const int t = threadIdx.x;
    const bool few = t % 4 == 0;
    const Counter first{out}, second{out + 1};
    switch (way) {
        case 0: if (few) deeply<3>(out); else deeply<3>(out + 1); break;
        case 1: few ? count(out) : count(out + 1); break;
        case 2: (few && count(out)) || count(out + 1); break;
        case 3: unless(!few, out); unless(few, out + 1); break;
        case 4:
            #pragma unroll
            for (int i = 0; i < 2; ++i) if (i != few) count(out + i);
            break;
        case 5: { int i = 0; do { if (i == few) continue; deeply<1>(out + i); } while (++i < 2); break; }
        case 6:
            for (int i = 0; i < 2; ++i) for (int j = 0; j < 3; ++j) if (i != few && j == t % 3) count(out + i);
            break;
        case 7: if (few) first(0); else first(1); break;
        case 8: if (few) first.self().add(); else second.self().add(); break;
        case 9: if (few) { Counted one(out); } else { Counted other(out + 1); } break;
        case 10: repeat(2, [&](int i) { if (i != few) count(out + i); }); break;
        case 11: { int i = 0; while (i == few || !count(out + i)) ++i; break; }
    }
    static_assert(repeat(2, [](int) {}) == 2);
}

__global__ void together_again(unsigned* out, int* unused) {
    const int t = threadIdx.x;
    if (t > 31) return;
    for (int i = 0; i < 2; ++i) {
        if (t % 3 == i) deeply<2>(unused);
        for (int j = 0; j < t % 5; ++j) count(unused);
        if (t % 2) out[32 * i + t] = __activemask();
        else out[32 * i + t] = __activemask();
    }
    out[64 + t] = __activemask();
}
""")

both_modes = pytest.mark.parametrize("mode", [torch.no_grad, ow.checked], ids=["plain", "checked"])


@both_modes
def test_lanes_that_came_by_different_ways_are_apart(mode):
    for way in range(12):
        out = torch.zeros(2, dtype=torch.int32)
        with mode():
            kernels.ways[3, 64](out, way)
        assert out.tolist() == [48, 144], way


@both_modes
def test_lanes_come_together_after_branches_and_loops(mode):
    out = torch.zeros(3, 32, dtype=torch.uint32)
    with mode():
        kernels.together_again[1, 32](out, torch.zeros(1, dtype=torch.int32))
    halves = [0x55555555, 0xAAAAAAAA] * 16
    assert out.tolist() == [halves, halves, [0xFFFFFFFF] * 32]


def test_what_cannot_lead_there_is_left_alone():
    other = "int g(int n) { for (int i = 0; i < n; ++i) n -= h(i); Box<int> f(n); int a = 1, f(2); T* f(0); }"
    assert rewrite(f"int f() {{ return __activemask() + __activemask(); }}\n{other}").endswith(other)
    one_way = "int f() { return __activemask(); } void k(int* x) { if (*x) *x = f(); }"
    assert rewrite(one_way) == one_way
