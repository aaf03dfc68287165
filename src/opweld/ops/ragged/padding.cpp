// Padding both ways on the CPU. Threads share out the result's elements, whichever rows those fall in.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "../huge_pages.h"

constexpr int64_t kGrain = 1 << 16;

inline int64_t clamp(int64_t value, int64_t most) { return value < 0 ? 0 : value < most ? value : most; }

// Writes `count` elements: `kept` of `from`, then `filler`. Where both sides have `room`, a short row is one
// blended vector, with no branch on its length; what that writes past the row, later rows overwrite.
template <typename T>
OW_INLINE void copy_row(T* to, const T* from, int64_t kept, int64_t count, T filler, int64_t room) {
    typedef signed char Bytes __attribute__((vector_size(32)));
    constexpr int64_t kShort = sizeof(Bytes) / sizeof(T);
    if (count <= kShort && room >= kShort) {
        constexpr Bytes kIndex = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15,
                                  16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31};
        T fillers[kShort];
        for (T& each : fillers) each = filler;
        Bytes items, rest;
        __builtin_memcpy(&items, from, sizeof items);
        __builtin_memcpy(&rest, fillers, sizeof rest);
        items = kIndex < static_cast<signed char>(kept * sizeof(T)) ? items : rest;
        __builtin_memcpy(static_cast<void*>(to), &items, sizeof items);
        return;
    }
    if (kept) __builtin_memcpy(static_cast<void*>(to), from, kept * sizeof(T));
    for (int64_t i = kept; i < count; ++i) to[i] = filler;
}

template <typename T>
void ragged_to_padded(ow::Ragged<const T> x, int64_t length, double pad, T* padded, int64_t padded_numel) {
    const int64_t width = x.width(), span = length * width, elements = x.offset(x.rows()) * width;
    const T filler = T(ow::acc_t<T>(pad));
    prefer_huge_pages(padded, padded_numel * sizeof(T));
    ow::parallel_for(0, padded_numel, kGrain, [=](int64_t at, int64_t end) {
        for (int64_t row = at / span; at < end; ++row) {
            const int64_t skipped = at - row * span, count = clamp(span - skipped, end - at);
            const int64_t from = x.offset(row) * width + skipped;
            const int64_t kept = clamp(x.length(row) * width - skipped, count);
            copy_row(padded + at, x.data() + from, kept, count, filler, clamp(elements - from, end - at));
            at += count;
        }
    });
}

template <typename T>
void padded_to_ragged_cpu(const T* padded, int64_t length, ow::Ragged<T> out) {
    const int64_t width = out.width(), span = length * width, elements = out.rows() * span;
    const int64_t results = out.offset(out.rows()) * width;
    prefer_huge_pages(out.data(), results * sizeof(T));
    ow::parallel_for(0, results, kGrain, [=](int64_t at, int64_t end) {
        int64_t row = 0;
        for (int64_t step = int64_t(1) << 62; step; step /= 2)
            if (step < out.rows() - row && out.offset(row + step) * width <= at) row += step;
        for (; at < end; ++row) {
            const int64_t skipped = at - out.offset(row) * width, from = row * span + skipped;
            const int64_t count = clamp(out.offset(row + 1) * width - at, end - at);
            copy_row(out.data() + at, padded + from, clamp(span - skipped, count), count, T(0.f),
                     clamp(elements - from, end - at));
            at += count;
        }
    });
}
