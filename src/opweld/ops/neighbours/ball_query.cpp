// Ball query on the CPU. A stable counting sort into a hashed grid leaves each bucket in index order. A
// search tests eight points at a time, and leaves a bucket once it passes the k-th lowest hit so far, however
// dense the cloud is. It skips runs of points whose bounding boxes are outside the ball.
//
// `Wide` points have more than three coordinates. The grid and the boxes use the first three, whose distance
// is a lower bound of the whole distance.
#include <memory>
#include <vector>

#include "cells.h"
#include "lanes.h"
#include "rows.h"
#include "scratch.h"

namespace {

using clouds::Point;
using lanes::kWidth;

constexpr int kRun = 8, kRunSlots = kRun * kWidth;  // the length of a run in octets, and in points

// A run of one bucket's points. In a dense scan it is a short piece of one ring, which most balls miss.
struct Run {
    Point low, high;
    int first_index;

    bool is_outside(Point centre, float limit) const {
        const auto gap = [](float low, float high, float x) {
            return lanes::min(lanes::max(x, low), high) - x;
        };
        return clouds::squared_length(gap(low.x, high.x, centre.x), gap(low.y, high.y, centre.y),
                                      gap(low.z, high.z, centre.z)) >= limit;
    }
};

// A point's first three coordinates, and where any others are.
struct Located : Point {
    const float* rest;
};

template <bool Wide>
struct Points {
    const float* values;
    int64_t dims;

    Located operator[](int64_t i) const {
        const float* p = values + (Wide ? dims : 3) * i;
        return {{p[0], p[1], p[2]}, p + 3};
    }
};

// Points with their indices, eight to a pair of cache lines.
template <bool Wide>
class Octets {
  public:
    // Slots from `length` on, to the end of its run, are in no ball.
    Octets(int length, int64_t dims)
        : more_(dims - 3), octets_(scratch<Octet>((length / kRunSlots + 1) * kRun)) {
        if (Wide) rest_ = scratch<lanes::Floats>((length / kRunSlots + 1) * kRun * more_);
        for (int slot = length; slot <= (length | (kRunSlots - 1)); ++slot)
            set(slot, {{__builtin_nanf(""), 0, 0}, nullptr}, 0);
    }

    void set(unsigned slot, Located p, int index) {
        Octet& octet = octets_[slot / kWidth];
        const int lane = slot % kWidth;
        octet.x[lane] = p.x, octet.y[lane] = p.y, octet.z[lane] = p.z, octet.index[lane] = index;
        for (int64_t axis = 0; Wide && axis < more_; ++axis)
            rest_[slot / kWidth * more_ + axis][lane] = p.rest ? p.rest[axis] : 0;
    }

    // Which points of N octets are in range. In many dimensions, it stops as soon as all are out of range.
    template <int N>
    __attribute__((always_inline)) uint64_t hits(size_t first, Located centre, float limit) const {
        constexpr int kAxesPerTest = 16;
        lanes::Floats sums[N];
#pragma GCC unroll 8
        for (int n = 0; n < N; ++n) {
            const Octet& at = octets_[first + n];
            sums[n] = lanes::squared_length(at.x - centre.x, at.y - centre.y, at.z - centre.z);
        }
        for (int64_t axis = 0;;) {
            for (const int64_t end = lanes::min(axis + kAxesPerTest, more_); Wide && axis < end; ++axis) {
#pragma GCC unroll 8
                for (int n = 0; n < N; ++n) {
                    const lanes::Floats difference = rest_[(first + n) * more_ + axis] - centre.rest[axis];
                    sums[n] = lanes::fused(difference, difference, sums[n]);
                }
            }
            uint64_t near = 0;
#pragma GCC unroll 8
            for (int n = 0; n < N; ++n) near |= uint64_t(lanes::signs(sums[n] < limit)) << kWidth * n;
            if (!Wide || axis == more_ || !near) return near;
        }
    }

    const lanes::Ints& indices(int octet) const { return octets_[octet].index; }

    // Inlined, or g++ takes it for a function without effect and drops the call.
    __attribute__((always_inline)) void prefetch(int octet) const {
        __builtin_prefetch(&octets_[octet].x);
        __builtin_prefetch(&octets_[octet].z);
    }

    // The run that starts at an octet.
    Run run_from(size_t first) const {
        const Octet* run = &octets_[first];
        const auto extreme = [run](lanes::Floats Octet::* axis, auto combine) {
            lanes::Floats v = run[0].*axis;
            for (int i = 1; i < kRun; ++i) v = combine(v, run[i].*axis);
            return lanes::across(v, combine)[0];
        };
        const auto corner = [&](auto combine) {
            return Point{extreme(&Octet::x, combine), extreme(&Octet::y, combine),
                         extreme(&Octet::z, combine)};
        };
        using lanes::Floats;
        return {corner([](Floats a, Floats b) { return lanes::min(a, b); }),
                corner([](Floats a, Floats b) { return lanes::max(a, b); }), run[0].index[0]};
    }

  private:
    struct alignas(128) Octet {
        lanes::Floats x, y, z;
        lanes::Ints index;
    };
    int64_t more_;  // coordinates after the third
    std::unique_ptr<Octet[]> octets_;
    std::unique_ptr<lanes::Floats[]> rest_;  // the further coordinates of each octet
};

// The arguments of a ball query, and its result.
template <bool Wide>
struct Query {
    Points<Wide> centres;
    float limit;
    int k, marks;
    bool repeats;
    int* idx;
};

// Brute force, for when building a grid would cost more than it saves.
template <bool Wide>
class Scan {
  public:
    Scan(Points<Wide> points, int length) : length_(length), octets_(length, points.dims) {
        for (int i = 0; i < length; ++i) octets_.set(i, points[i], i);
    }

    // Wide centres go in groups, which share each run of points while it is in the nearest cache.
    void answer(const Query<Wide> query, int low, int high) const {
        constexpr int kGroup = Wide ? 32 : 1;
        const int k = query.k;
        for (int64_t begin = low; begin < high; begin += kGroup) {
            const int members = Wide ? lanes::min<int>(kGroup, high - begin) : 1;
            Located centres[kGroup];
            for (int c = 0; c < members; ++c) centres[c] = query.centres[begin + c];
            int found[kGroup] = {}, open = members;
            for (size_t first = 0; first * kWidth < length_ && open; first += kRun) {
                for (int c = 0; c < members; ++c) {
                    if (found[c] == k) continue;
                    int* row = query.idx + (begin + c) * k;
                    int count = found[c];
                    for (uint64_t hits = octets_.template hits<kRun>(first, centres[c], query.limit); hits;
                         hits &= hits - 1) {
                        row[count++] = first * kWidth + __builtin_ctzll(hits);
                        if (count == k) break;
                    }
                    found[c] = count;
                    open -= found[c] == k;
                }
            }
            for (int c = 0; c < members; ++c)
                finish_row(query.idx + (begin + c) * k, found[c], k, query.marks, query.repeats);
        }
    }

  private:
    size_t length_;
    Octets<Wide> octets_;
};

template <bool Wide>
class Grid {
  public:
    Grid(Points<Wide> points, int length, double scale, QueryLoop loop)
        : scale_(scale),
          bucket_bits_(30 - __builtin_clz(length | 64)),
          octets_(length, points.dims),
          runs_(new Run[length / kRunSlots + 1]),
          starts_((size_t(1) << bucket_bits_) + 3) {
        const int bits = bucket_bits_;
        const uint32_t not_finite = 1u << bits;  // the bucket of points that are not finite
        const std::unique_ptr<uint32_t[]> buckets = scratch<uint32_t>(length);
        loop(length, 8192, [=, to = buckets.get()](int low, int high) {
            for (int i = low; i < high; ++i) {
                const Point p = points[i];
                const uint32_t bucket = cells::bucket(cells::containing(p, scale), bits);
                to[i] = clouds::is_finite(p) ? bucket : not_finite;
            }
        });
        // Bucket b is counted at [b + 2] and filled through [b + 1], so that [b] ends up as its start.
        for (int i = 0; i < length; ++i) ++starts_[buckets[i] + 2];
        for (uint32_t b = 2; b < not_finite + 2; ++b) starts_[b] += starts_[b - 1];
        for (int i = 0; i < length; ++i) octets_.set(starts_[buckets[i] + 1]++, points[i], i);
        for (uint32_t b = 0; b < not_finite; ++b) {
            for (int run = (starts_[b] + kRunSlots - 1) / kRunSlots; run < starts_[b + 1] / kRunSlots; ++run)
                runs_[run] = octets_.run_from(run * kRun);
        }
    }

    void answer(const Query<Wide> query, int low, int high) const {
        const std::unique_ptr<int[]> fresh(new int[size_t(query.k) + kWidth]);
        for (int64_t i = low; i < high; ++i) {
            int* row = query.idx + i * query.k;
            const int found = search(query.centres[i], query.limit, query.k, row, fresh.get());
            finish_row(row, found, query.k, query.marks, query.repeats);
        }
    }

  private:
    // `fresh` has room for k + 8 indices.
    __attribute__((always_inline)) int search(const Located centre, float limit, int k, int* row,
                                              int* fresh) const {
        if (!clouds::is_finite(centre)) return 0;
        const cells::Neighbourhood around(centre, scale_);
        unsigned begins[8], ends[8];
        int occupied = 0;
#pragma GCC unroll 8
        for (int corner = 0; corner < 8; ++corner) {
            const uint32_t bucket = cells::bucket(around.corner(corner), bucket_bits_);
            begins[occupied] = starts_[bucket];
            ends[occupied] = starts_[bucket + 1];
            octets_.prefetch(begins[occupied] / kWidth);
            occupied += (begins[occupied] < ends[occupied]) & around.touches(corner);
        }
        int found = 0;
        for (int b = 0; b < occupied; ++b) {
            const int cutoff = found == k ? row[k - 1] : 0x7fffffff, last = (ends[b] - 1) / kWidth;
            unsigned own = 0xffu << begins[b] % kWidth;  // the octet's lanes that are this bucket's
            int count = 0;
            for (int octet = begins[b] / kWidth;; ++octet, own = 0xff) {
                if ((octet % kRun == 0) & (octet + kRun <= last) & (own == 0xff)) {
                    for (const Run* run = &runs_[octet / kRun];
                         octet + kRun <= last && run->first_index < cutoff && run->is_outside(centre, limit);
                         ++run)
                        octet += kRun;
                }
                const lanes::Ints indices = octets_.indices(octet);
                own &= octet == last ? 0xffu >> -ends[b] % kWidth : 0xffu;
                const unsigned wanted = lanes::signs(indices < cutoff);
                count += lanes::compress(
                    indices, octets_.template hits<1>(octet, centre, limit) & own & wanted, fresh + count);
                if ((octet == last) | (count >= k) | ((own & ~wanted) != 0)) break;
            }
            found = merge(row, found, fresh, count, k);
        }
        return found;
    }

    // Merges ascending `fresh` into ascending `row`, from the back, and keeps the lowest k.
    static int merge(int* row, int found, const int* fresh, int count, int k) {
        const int total = found + count;
        while (count > 0 && found > 0) {
            const int a = row[found - 1], b = fresh[count - 1], slot = found + count - 1;
            if (slot < k) row[slot] = a > b ? a : b;
            found -= a > b;
            count -= a <= b;
        }
        for (int slot = 0; slot < count && slot < k; ++slot) row[slot] = fresh[slot];
        return total < k ? total : k;
    }

    double scale_;
    int bucket_bits_;
    Octets<Wide> octets_;
    std::unique_ptr<Run[]> runs_;
    std::vector<int> starts_;
};

}  // namespace

template <typename Bound, bool Wide>
void search_clouds_cpu(const float* points, const Bound* bounds, int size, const float* centres,
                       const Bound* centre_bounds, int centre_size, int count, float limit, int k, int marks,
                       bool repeats, int* idx, double scale, int64_t dims) {
    constexpr int kMostGridded = 8;  // dimensions; in more, three of them rule out too few points
    for_each_cloud(count, [&](int cloud, QueryLoop loop) {
        const clouds::Span span = clouds::span_of(bounds, size, cloud);
        const clouds::Span own = clouds::span_of(centre_bounds, centre_size, cloud);
        if (own.length == 0) return;
        const Query<Wide> query = {
            {centres + dims * own.begin, dims}, limit, k, marks, repeats, idx + own.begin * k};
        const Points<Wide> members = {points + dims * span.begin, dims};
        if (span.length <= 1024 || own.length <= 16 || dims > kMostGridded) {
            const Scan<Wide> scan(members, span.length);
            loop(own.length, Wide ? 32 : 1 + (1 << 17) / (span.length + 64),
                 [&](int low, int high) { scan.answer(query, low, high); });
        } else {
            const Grid<Wide> grid(members, span.length, scale, loop);
            loop(own.length, 64, [&](int low, int high) { grid.answer(query, low, high); });
        }
    });
}
