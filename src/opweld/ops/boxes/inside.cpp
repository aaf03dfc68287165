// Points in boxes on the CPU. A point is tested against eight boxes' discs at a time, in a grid if they are
// many.
#include <optional>

#include "disc_lists.h"
#include "solid.h"

namespace {

using namespace boxes;

// One cloud's boxes.
class Solids {
  public:
    template <typename T>
    Solids(const T* rows, int columns, int count, double margin) : solids_(count), has_margin_(margin > 0) {
        std::vector<Disc> discs(count);
        for (int i = 0; i < count; ++i) {
            solids_[i] = Solid::of(rows + int64_t(i) * columns, margin);
            discs[i] = solids_[i].disc(i);
        }
        lists_.emplace(discs.data(), count);
        for (int i = count - 1; i >= 0; --i) lists_->add(discs[i]);
    }

    int first_holding(double x, double y, double z) const {
        unsigned found = -1;
        const auto note = [&](int index) {
            if (solids_[index].holds(x, y, z, has_margin_)) found = index;
            return false;
        };
        lists_->any(disc_of_point(x, y), [&](unsigned index) { return index < found; }, note);
        return found;
    }

  private:
    std::vector<Solid> solids_;
    std::optional<DiscLists> lists_;
    bool has_margin_;
};

}  // namespace

// With a margin, as in OpenPCDet, a point in no box keeps what `idx` had.
template <typename T>
void search_boxes_cpu(const T* points, int point_columns, const int64_t* point_offsets, int point_size,
                      int count, int64_t total, const T* rows, int columns, const int64_t* offsets, int size,
                      double margin, int* idx) {
    ow::parallel_for(0, total, 4096, [&](int64_t own, int64_t high) {
        while (own < high) {
            const int cloud = clouds::cloud_of(point_offsets, point_size, count, own);
            const clouds::Span mine = clouds::span_of(point_offsets, point_size, cloud);
            const clouds::Span span = clouds::span_of(offsets, size, cloud);
            const Solids solids(rows + span.begin * columns, columns, span.length, margin);
            for (const int64_t end = lower(higher(mine.begin + mine.length, own + 1), high); own < end;
                 ++own) {
                const T* point = points + own * point_columns;
                const int found = solids.first_holding(point[0], point[1], point[2]);
                if (found >= 0 || margin == 0) idx[own] = found;
            }
        }
    });
}

// For each box a row of `mask`, with 1 for each point that it holds and 0 for the others.
void mark_points_cpu(const float* points, int64_t total, const float* rows, int64_t count, double margin,
                     int* mask) {
    ow::parallel_for(0, count, 1 + 32768 / (total + 1), [&](int64_t low, int64_t high) {
        for (int64_t row = low; row < high; ++row) {
            const Solid solid = Solid::of(rows + 7 * row, margin);
            const bool is_valid = !solid.disc(0).is_empty();
            int* const marks = mask + row * total;
            for (int64_t i = 0, n = total; i < n; ++i)
                marks[i] = is_valid & solid.holds(points[3 * i], points[3 * i + 1], points[3 * i + 2], true);
        }
    });
}
