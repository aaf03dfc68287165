// Overlaps of boxes on the CPU. A row's disc is tested against eight columns at a time, and the pairs that
// are left have their areas computed four at a time.
#include <algorithm>

#include "../neighbours/lanes.h"
#include "areas.h"
#include "footprint_vectors.h"

namespace {

using namespace boxes;

constexpr int kWidth = 512, kHeight = 128;  // of a tile

// A tile's columns.
template <typename T, int Rule>
class Columns {
  public:
    Columns(const T* rows, int columns, int count) : count_(count) {
        for (int i = 0; i < count; ++i) {
            boxes_[i] = footprint_of<Rule>(rows + int64_t(i) * columns);
            heights_[i] = height_of(rows + int64_t(i) * columns);
            const Disc disc = disc_of<Rule>(boxes_[i], 0, i);
            x_[i] = disc.x, y_[i] = disc.y, radius_[i] = disc.radius;
        }
        for (int i = count; i % lanes::kWidth; ++i) x_[i] = y_[i] = radius_[i] = NAN;
    }

    void measure_row(int measure, const T* row, T* out) const {
        const Footprint a = footprint_of<Rule>(row);
        const Disc disc = disc_of<Rule>(a, 0, 0);
        int near[kWidth + lanes::kWidth], found = 0;
        for (int i = 0; i < count_; i += lanes::kWidth) {
            const lanes::Ints meeting =
                meet(lanes::load(x_ + i), lanes::load(y_ + i), lanes::load(radius_ + i), disc);
            found +=
                lanes::compress(lanes::Ints{0, 1, 2, 3, 4, 5, 6, 7} + i, lanes::signs(meeting), near + found);
        }
        std::fill_n(out, count_, T(0));
        for (int i = 0; i < found; i += 4) measure_four(measure, a, height_of(row), near + i, found - i, out);
    }

  private:
    OW_INLINE void measure_four(int measure, const Footprint& a, Height height, const int* near, int left,
                                T* out) const {
        const FourFootprints own = repeated(a), seen = seen_from(own, gathered(boxes_, near, left));
        const Doubles bound = area_bound<Rule>(own, seen), common = within(exact_area(own, seen), bound);
        const auto is_marginal = Rule == kMargin ? margin_matters(own, seen) : simd::Vectors<double>::Mask{};
        for (int lane = 0; lane < std::min(left, 4); ++lane) {
            const int i = near[lane];
            out[i] = is_marginal[lane] ? measure_pair<Rule>(measure, a, boxes_[i], height, heights_[i])
                                       : measured<Rule>(measure, common[lane], a.area(), boxes_[i].area(),
                                                        height, heights_[i]);
        }
    }

    int count_;
    Footprint boxes_[kWidth];
    Height heights_[kWidth];
    float x_[kWidth], y_[kWidth], radius_[kWidth];
};

}  // namespace

template <typename T, int Rule>
void overlap_tiles_cpu(const T* a, int64_t n, int a_columns, const T* b, int64_t m, int b_columns,
                       int measure, T* out, int64_t matrices) {
    const int64_t across = (m + kWidth - 1) / kWidth, height = across == 1 ? kHeight : 4 * kHeight;
    const int64_t down = (n + height - 1) / height;
    const int64_t grain = 1 + 16384 / (std::min(n, height) * std::min<int64_t>(m, kWidth));
    ow::parallel_for(0, matrices * down * across, grain, [&](int64_t low, int64_t high) {
        for (int64_t tile = low; tile < high; ++tile) {
            const int64_t left = tile % across * kWidth, top = tile / across % down * height;
            const int64_t matrix = tile / across / down;
            const Columns<T, Rule> columns(b + (matrix * m + left) * b_columns, b_columns,
                                           std::min<int64_t>(m - left, kWidth));
            for (int64_t row = matrix * n + top; row < matrix * n + std::min(top + height, n); ++row)
                columns.measure_row(measure, a + row * a_columns, out + row * m + left);
        }
    });
}

template <typename T, int Rule>
void overlap_pairs_cpu(const T* a, const T* b, int64_t n, int measure, T* out) {
    ow::parallel_for(0, n, 512, [&](int64_t low, int64_t high) {
        for (int64_t row = low; row < high; ++row)
            out[row] = measure_rows<Rule>(measure, a + 7 * row, b + 7 * row);
    });
}
