#include "core/view.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/error.h"

namespace ow {
namespace {

// A dimension of more than one element, in bytes.
struct Axis {
    int64_t stride, last;
    bool operator<(const Axis& other) const { return stride > other.stride; }
};

void add_axes(const View& view, std::vector<Axis>& axes) {
    for (int64_t d = 0; d < view.rank; ++d)
        if (view.sizes[d] > 1)
            axes.push_back({view.strides[d] * DType::of(view.dtype).element_size(), view.sizes[d] - 1});
}

// Can steps along axes[from...], widest first, sum to something in [low, high]? Views made by slicing
// leave a choice or two at each axis. If an unusual view uses up `budget`, the answer is yes.
bool reaches(const std::vector<Axis>& axes, size_t from, int64_t low, int64_t high, int& budget) {
    if (from == axes.size()) return low <= 0 && high >= 0;
    int64_t rest = 0;
    for (size_t i = from + 1; i < axes.size(); ++i) rest += axes[i].stride * axes[i].last;
    const auto [stride, last] = axes[from];
    if (stride == 0) return low <= 0 && high >= 0;
    const int64_t first = low > rest ? (low - rest + stride - 1) / stride : 0;
    for (int64_t step = first; step <= last && step * stride <= high; ++step)
        if (--budget < 0 || reaches(axes, from + 1, low - step * stride, high - step * stride, budget))
            return true;
    return false;
}

bool reaches(std::vector<Axis> axes, int64_t low, int64_t high) {
    std::sort(axes.begin(), axes.end());
    for (size_t i = axes.size(); i-- > 1;) {
        if (axes[i].stride != axes[i - 1].stride) continue;
        axes[i - 1].last += axes[i].last;
        axes.erase(axes.begin() + i);
    }
    int budget = 1 << 20;
    return reaches(axes, 0, low, high, budget);
}

}  // namespace

std::string device_name(int device) { return device < 0 ? "cpu" : "cuda:" + std::to_string(device); }

bool View::is_contiguous() const {
    int64_t expected = 1;
    for (int64_t d = rank; d-- > 0; expected *= sizes[d])
        if (sizes[d] != 1 && strides[d] != expected) return numel == 0;
    return true;
}

bool View::is_dense_but_for(uint64_t named, int alignment) const {
    const int size = DType::of(dtype).element_size();
    int64_t dense = 1;
    for (int64_t d = rank; d-- > 0; dense *= sizes[d]) {
        if (sizes[d] == 1 || strides[d] == dense) continue;
        if (d >= 64 || !(named >> d & 1)) return false;
        if (alignment > size && (d == rank - 1 || strides[d] * size % alignment)) return false;
    }
    return reinterpret_cast<uintptr_t>(data) % alignment == 0;
}

int64_t View::span_bytes() const {
    if (numel == 0) return 0;
    int64_t last = 0;
    for (int64_t d = 0; d < rank; ++d) last += (sizes[d] - 1) * strides[d];
    return (last + 1) * DType::of(dtype).element_size();
}

bool View::overlaps_itself() const {
    if (is_contiguous()) return false;
    std::vector<Axis> axes;
    add_axes(*this, axes);
    // Two elements coincide if a step or more along one axis can be undone along the later ones.
    while (!axes.empty()) {
        const Axis axis = axes.back();
        axes.pop_back();
        std::vector<Axis> differences{{axis.stride, axis.last - 1}};
        int64_t target = -axis.stride;
        for (const Axis& other : axes) {
            differences.push_back({other.stride, 2 * other.last});
            target += other.stride * other.last;
        }
        if (reaches(differences, target, target)) return true;
    }
    return false;
}

bool View::overlaps(const View& other) const {
    const int64_t span = span_bytes(), other_span = other.span_bytes();
    if (!span || !other_span || data + span <= other.data || other.data + other_span <= data) return false;
    // Walking up from this view's first element and down from the other's last byte, can the two meet?
    std::vector<Axis> axes;
    add_axes(*this, axes);
    add_axes(other, axes);
    const int64_t distance = other.data + other_span - 1 - data;
    const int slack = DType::of(dtype).element_size() + DType::of(other.dtype).element_size() - 2;
    return reaches(axes, distance - slack, distance);
}

void Overlaps::add(const View& view, bool is_written) {
    Span& span = spans_.emplace_back();
    span.start = view.data;
    span.end = view.data + view.span_bytes();
    span.view = &view;
    span.is_written = is_written;
}

std::vector<Overlaps::Pair> Overlaps::find() const {
    // An optimiser passes the same tensors at each step, and sorting them would be most of its call.
    thread_local std::vector<int> last_order;
    std::vector<int>& order = last_order;
    if (order.size() != spans_.size()) {
        order.resize(spans_.size());
        std::iota(order.begin(), order.end(), 0);
    }
    const auto is_before = [&](int a, int b) { return spans_[a].start < spans_[b].start; };
    if (!std::is_sorted(order.begin(), order.end(), is_before))
        std::sort(order.begin(), order.end(), is_before);

    std::vector<Pair> pairs;
    for (auto first = order.begin(); first != order.end(); ++first) {
        const Span& one = spans_[*first];
        if (one.is_written && one.view->overlaps_itself()) pairs.push_back({*first, *first});
        for (auto second = first + 1; second != order.end() && spans_[*second].start < one.end; ++second) {
            const Span& other = spans_[*second];
            if (!(one.is_written || other.is_written) || !one.view->overlaps(*other.view)) continue;
            const bool leads = one.is_written && (!other.is_written || *first < *second);
            pairs.push_back(leads ? Pair{*first, *second} : Pair{*second, *first});
        }
    }
    return pairs;
}

bool are_rows(const View& values, const View& offsets) {
    if (offsets.device != host_device) return true;
    const auto* at = reinterpret_cast<const int64_t*>(offsets.data);
    const int64_t step = offsets.strides[0], last = offsets.numel - 1;
    int64_t signs = 0;
    for (int64_t row = 0; row < last; ++row)
        signs |= at[row * step] | int64_t(uint64_t(at[(row + 1) * step]) - uint64_t(at[row * step]));
    return signs >= 0 && at[0] == 0 && at[last * step] == values.sizes[0];
}

void refuse_rows(const std::string& op, const std::string& name) {
    fail(Fault::value, op, ": the offsets of '", name, "' must ascend from 0 to the number of its values");
}

void refuse_overlap(const std::string& op, const std::string& written, const std::string& other) {
    fail(Fault::value, op, ": argument '", written, "' is written in place, but overlaps ",
         written == other ? "itself, as an expanded tensor does" : "'" + other + "'", "; pass a clone");
}

}  // namespace ow
