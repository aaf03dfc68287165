// Hopper's wgmma: four warps multiply matrices that lie in shared memory.
//
// Each thread computes its own elements of the result immediately. The warps synchronise at wgmma.wait_group.
#pragma once

#include "opweld/emulate/ptx/matrices.h"
#include "opweld/emulate/ptx/tensor_copies.h"
#include "opweld/emulate/ptx/threads.h"

namespace ow::ptx {

// A matrix as its descriptor gives it. A line is a row of A or a column of B.
template <typename T, int Depth>
struct Described {
    char* start;
    u64 descriptor;
    bool is_transposed;  // so that lines, and not their elements, lie side by side

    OW_BUILTIN void read(u32 line, float (&values)[Depth]) const {
        const u32 leading = (descriptor >> 16 & 0x3fff) * 16, stride = (descriptor >> 32 & 0x3fff) * 16;
        const u32 mode = descriptor >> 62, span = mode ? 256 >> mode : 16;
        for (u32 k = 0; k < Depth; ++k) {
            // A core matrix is 8 runs of `span` bytes.
            const u32 run = is_transposed ? k : line, byte = (is_transposed ? line : k) * sizeof(T);
            const bool swaps = is_transposed && !mode;
            const u32 offset = run / 8 * (swaps ? leading : stride) + run % 8 * span +
                               byte / span * (swaps ? stride : leading) + byte % span;
            values[k] = widen(get<T>(*(Unsigned<T>*)swizzled(start + offset, span, descriptor >> 49 & 7)));
        }
    }
};

template <typename T, int Depth>
static OW_BUILTIN Described<T, Depth> described(u64 descriptor, bool is_transposed) {
    return {in_shared(u32(descriptor & 0x3fff) * 16), descriptor, is_transposed};
}

// A lane has two rows of A, and of each 8 columns of the result, two.
template <typename M, typename D, typename B, int Depth>
OW_LONG void add_rows(typename D::Registers& d, const float (&a)[2][Depth], const B& b, u32 lane, bool keeps,
                      int sign) {
    const typename D::Registers c = d;
    d = {};
#pragma GCC unroll 1
    for (int column = 0; column < D::columns / 4; ++column) {
        float values[Depth];
        b.read(column / 2 * 8 + lane % 4 * 2 + column % 2, values);
        for (int row = 0; row < 2; ++row) {
            const int i = column / 2 * 4 + row * 2 + column % 2;
            double sum = 0;
            for (int k = 0; k < Depth; ++k) sum += double(a[row][k]) * values[k];
            sum = sign * sum + (keeps ? D::value(c.at[i / D::in_a_word], i) : 0);
            d.at[i / D::in_a_word] |= u32(bits_of(from_sum<M, typename D::Element>(sum)))
                                      << i % D::in_a_word * D::bits;
        }
    }
}

template <typename T, int Depth>
OW_LONG void read_rows(float (&rows)[2][Depth], const Described<T, Depth>& a, u32 thread) {
    for (int half = 0; half < 2; ++half)
        a.read(thread % 128 / 32 * 16 + thread % 32 / 4 + 8 * half, rows[half]);
}

template <typename M, int, typename S, typename TD, typename TA, typename TB, int Count>
static OW_BUILTIN auto wgmma(Several<u64, Count> c, u64 a, u64 b, bool keeps, s32 a_sign = 1, s32 b_sign = 1,
                             bool turns_a = false, bool turns_b = false) {
    using D = Fragment<Role::sum, TD, 16, S::n>;
    float rows[2][S::k];
    read_rows(rows, described<TA, S::k>(a, turns_a), emulate::thread_rank());
    auto d = registers_of<D>(c);
    add_rows<M, D>(d, rows, described<TB, S::k>(b, turns_b), emulate::lane(), keeps, a_sign * b_sign);
    return d;
}

// With A in registers, as an mma has it.
template <typename M, int, typename S, typename TD, typename TA, typename TB, int Count>
static OW_BUILTIN auto wgmma_held(Several<u64, Count> c, Several<u32, 4> a, u64 b, bool keeps, s32 a_sign = 1,
                                  s32 b_sign = 1, bool turns_b = false, Place place = Place::here()) {
    using A = Fragment<Role::left, TA, 16, S::k>;
    using D = Fragment<Role::sum, TD, 16, S::n>;
    const u32 lane = emulate::lane();
    float rows[2][S::k];
    for (int i = 0; i < 16; ++i) {
        const u32 word = emulate::shuffle("wgmma", ~0u, a.at[i / 4], lane / 4 * 4 + i % 4, place);
        for (int k = 0; k < A::in_a_word; ++k)
            rows[i / 4 % 2][(i / 8 * 4 + i % 4) * A::in_a_word + k] = A::value(word, k);
    }
    auto d = registers_of<D>(c);
    add_rows<M, D>(d, rows, described<TB, S::k>(b, turns_b), lane, keeps, a_sign * b_sign);
    return d;
}

// A barrier over the warpgroup, because after it one thread may signal that the matrices can be reused.
template <typename M>
static OW_BUILTIN void wgmma_wait(u32 /*newest left*/, Place place = Place::here()) {
    meet(16 + emulate::thread_rank() / 128, 128, "wgmma needs all 128 threads of a warpgroup", place);
}

}  // namespace ow::ptx
