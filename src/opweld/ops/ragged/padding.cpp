// Padding and unpadding on the CPU. Each thread owns a range of the result, whichever rows that covers.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "../huge_pages.h"

constexpr int64_t kGrain = 1 << 16;

inline int64_t clamp(int64_t value, int64_t most) { return value < 0 ? 0 : value < most ? value : most; }

typedef signed char Bytes __attribute__((vector_size(32)));
template <typename T>
constexpr int64_t kShort = sizeof(Bytes) / sizeof(T);

// Writes a whole vector: `kept` elements of `from`, then `filler`. So a short row needs no branch on its
// length; what this writes past the row, later rows overwrite.
template <typename T>
OW_INLINE void copy_short_row(T* to, const T* from, int64_t kept, T filler) {
    constexpr Bytes kIndex = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15,
                              16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31};
    T fillers[kShort<T>];
    for (T& each : fillers) each = filler;
    Bytes items, rest;
    __builtin_memcpy(&items, from, sizeof items);
    __builtin_memcpy(&rest, fillers, sizeof rest);
    items = kIndex < static_cast<signed char>(kept * sizeof(T)) ? items : rest;
    __builtin_memcpy(static_cast<void*>(to), &items, sizeof items);
}

// Writes `count` elements: `kept` of `from`, then `filler`.
template <typename T>
OW_INLINE void copy_row(T* to, const T* from, int64_t kept, int64_t count, T filler) {
    if (kept) __builtin_memcpy(static_cast<void*>(to), from, kept * sizeof(T));
    for (int64_t i = kept; i < count; ++i) to[i] = filler;
}

template <typename T>
void pad_part(ow::Ragged<const T> x, int64_t span, T filler, T* padded, int64_t at, int64_t end) {
    const int64_t width = x.width(), elements = x.offset(x.rows()) * width;
    for (int64_t row = at / span; at < end; ++row) {
        const int64_t skipped = at - row * span, count = clamp(span - skipped, end - at);
        const int64_t kept = clamp(x.length(row) * width - skipped, count);
        copy_row(padded + at, x.data() + x.offset(row) * width + skipped, kept, count, filler);
        at += count;
        for (; span <= kShort<T> && at + kShort<T> <= end; at += span, ++row) {
            const int64_t from = x.offset(row + 1) * width, length = x.offset(row + 2) * width - from;
            if (from + kShort<T> > elements) break;
            copy_short_row(padded + at, x.data() + from, length < span ? length : span, filler);
        }
    }
}

template <typename T>
void ragged_to_padded(ow::Ragged<const T> x, int64_t length, double pad, T* padded, int64_t padded_numel) {
    prefer_huge_pages(padded, padded_numel * sizeof(T));
    ow::parallel_for(0, padded_numel, kGrain, [=](int64_t begin, int64_t end) {
        pad_part(x, length * x.width(), T(ow::acc_t<T>(pad)), padded, begin, end);
    });
}

template <typename T>
void unpad_part(const T* padded, int64_t span, ow::Ragged<T> out, int64_t at, int64_t end) {
    const int64_t width = out.width(), elements = out.rows() * span;
    int64_t row = 0;
    for (int64_t step = int64_t(1) << 62; step; step /= 2)
        if (step < out.rows() - row && out.offset(row + step) * width <= at) row += step;
    for (; at < end; ++row) {
        const int64_t skipped = at - out.offset(row) * width;
        const int64_t count = clamp(out.offset(row + 1) * width - at, end - at);
        copy_row(out.data() + at, padded + row * span + skipped, clamp(span - skipped, count), count, T(0.f));
        at += count;
        for (; at + kShort<T> <= end && (row + 1) * span + kShort<T> <= elements; ++row) {
            const int64_t stop = out.offset(row + 2) * width;
            if (stop - at > kShort<T>) break;
            copy_short_row(out.data() + at, padded + (row + 1) * span, clamp(span, kShort<T>), T(0.f));
            at = stop;
        }
    }
}

template <typename T>
void padded_to_ragged_cpu(const T* padded, int64_t length, ow::Ragged<T> out) {
    const int64_t results = out.offset(out.rows()) * out.width();
    prefer_huge_pages(out.data(), results * sizeof(T));
    ow::parallel_for(0, results, kGrain, [=](int64_t begin, int64_t end) {
        unpad_part(padded, length * out.width(), out, begin, end);
    });
}
