// Reductions and maps over ragged rows on the CPU. See rules.h.
//
// Threads share out the tiles of the path. The size of a tile does not depend on the number of threads, so
// neither do the results.
#include "../huge_pages.h"
#include "vector_rows.h"

namespace ragged {

// A std::unique_ptr would do, but <memory> would lengthen every build of this file.
template <typename Element>
struct Buffer {
    Element* const at;
    explicit Buffer(int64_t size) : at(new Element[size]) {}
    Buffer(const Buffer&) = delete;
    ~Buffer() { delete[] at; }
};

inline int64_t first_row_from(const Path& path, int64_t step) {
    int64_t low = 0, high = path.rows;
    while (low < high) {
        const int64_t middle = (low + high) / 2;
        if (path.start(middle) < step)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

}  // namespace ragged

template <typename T, int K>
void over_rows_cpu(const T* x, const T* y, const T* peaks, const T* given,
                   typename ragged::Result<T, K>::type* out, const int64_t* offsets, bool mean, int64_t rows,
                   int64_t width) {
    using namespace ragged;
    using Work = Rows<T, K>;
    using R = typename Work::R;
    constexpr int64_t kTileElements = 16384, kLeastTile = 64;
    const int64_t tile = kTileElements / width > kLeastTile ? kTileElements / width : kLeastTile;
    const int64_t tiles = (offsets[rows] + rows + tile - 1) / tile;
    const Path path = {offsets, rows, tile};
    const Work work = {x, y, peaks, given, out, path, width, mean};
    prefer_huge_pages(out, (R::kMaps ? offsets[rows] : rows) * width * sizeof(*out));
    const Buffer<int64_t> cut(2 * tiles);  // each slot's row; -1 if it has none, or that row is finished
    const Buffer<typename Work::A> states(path.is_cut(offsets[rows]) ? 2 * tiles * 3 * width : 0);
    const auto state = [&](int64_t slot) { return states.at + slot * 3 * width; };

    const auto reduce = [&](int64_t slot) {
        if (R::kReduces && cut.at[slot] >= 0)
            work.template run_piece<kReduce>(cut.at[slot], slot / 2, state(slot), nullptr);
    };
    // Merging in pairs keeps the rounding error of a long sum small.
    const auto merge = [&](int64_t row) {
        const int64_t first = path.first_tile(row), last = path.last_tile(row);
        for (int64_t step = 1; R::kReduces && first + step <= last; step *= 2)
            for (int64_t t = first; t + step <= last; t += 2 * step)
                work.merge(state(slot_of(t, t == first)), state(slot_of(t + step, false)));
    };
    // A row with one result needs this only for its first piece.
    const auto finish = [&](int64_t slot) {
        const int64_t row = cut.at[slot];
        if (R::kMaps || slot % 2)
            work.template run_piece<kFinish>(row, slot / 2, state(slot),
                                             state(slot_of(path.first_tile(row), true)));
        cut.at[slot] = -1;
    };

    ow::parallel_for(0, tiles, 4, [&](int64_t low, int64_t high) {
        for (int64_t t = low, begin = first_row_from(path, low * tile); t < high; ++t) {
            const int64_t end = first_row_from(path, (t + 1) * tile), earlier = begin - 1;
            const bool continues =
                begin > 0 && path.is_cut(path.length(earlier)) && path.last_tile(earlier) >= t;
            const bool cuts = end > begin && path.is_cut(path.length(end - 1));
            cut.at[slot_of(t, false)] = continues ? earlier : -1;
            cut.at[slot_of(t, true)] = cuts ? end - 1 : -1;
            reduce(slot_of(t, false));
            // A thread that has all of a row's pieces finishes it at once, while it is in cache.
            if (continues && path.last_tile(earlier) == t && path.first_tile(earlier) >= low) {
                const int64_t first = path.first_tile(earlier);
                merge(earlier);
                for (int64_t own = t; own >= first; --own) finish(slot_of(own, own == first));
            }
            work.run_whole(begin, end - cuts);
            reduce(slot_of(t, true));
            begin = end;
        }
    });

    int64_t pieces = 0;
    const Buffer<int64_t> slots(2 * tiles);
    for (int64_t slot = 0; slot < 2 * tiles; ++slot) {
        if (cut.at[slot] < 0) continue;
        if (slot % 2) merge(cut.at[slot]);
        if (R::kMaps || slot % 2) slots.at[pieces++] = slot;
    }
    ow::parallel_for(0, pieces, R::kMaps ? 4 : 1024, [&](int64_t low, int64_t high) {
        for (int64_t i = high - 1; i >= low; --i) finish(slots.at[i]);
    });
}
