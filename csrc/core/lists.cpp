// Matching the arguments that are lists of tensors.
#include "core/match.h"

namespace ow {

void Match::set_list(int i, std::vector<TensorHandle> tensors) {
    if (!lists_) lists_.reset(new List[plan_.arguments]);
    List& list = lists_[i];
    list.handles = std::move(tensors);
    list.views.resize(list.handles.size());
    int64_t total = 0, most = 0;
    for (size_t k = 0; k < list.handles.size(); ++k) {
        const int64_t numel = (new (&list.views[k]) View(framework.view(list.handles[k])))->numel;
        total += numel;
        most = std::max(most, numel);
    }
    Value* slot = slots_ + plan_.items[i].slot;
    for (const int64_t value : {total, int64_t(list.views.size()), most}) *slot++ = Value::of(value);
}

bool Match::bind_list(int i, bool& placed) {
    const Item& item = plan_.items[i];
    if (lists_[i].views.empty()) return true;
    const View& first = views_[i] = lists_[i].views[0];
    if (first.device == foreign_device || (placed && first.device != device_) ||
        first.rank < int64_t(item.dims.size()))
        return false;
    placed = true;
    device_ = first.device;
    if (item.binds_dtype) bind_once(item.dtype_slot, first.dtype);
    bind_dimensions(i);
    return true;
}

bool Match::lists_fit() const {
    for (int i = 0; i < plan_.arguments; ++i) {
        const Item& item = plan_.items[i];
        if (item.kind != Item::Kind::list) continue;
        const std::vector<View>& views = lists_[i].views;
        const bool follows = item.offsets >= 0 && item.offsets != i;
        const Item& model = plan_.items[follows ? item.offsets : i];
        const std::vector<View>& models = lists_[follows ? item.offsets : i].views;
        if (views.size() != models.size()) return false;

        const int named = item.dims.size();
        const int32_t wanted = dtype(i);
        int64_t sizes[max_rank];
        for (int d = 0; d < named; ++d) sizes[d] = item.dims[d].size(slots_);
        for (size_t k = 0; k < views.size(); ++k) {
            const View& view = views[k];
            const int64_t spare = item.ellipsis < 0 ? 0 : models[k].rank - int64_t(model.dims.size());
            if (view.device != device_ || view.dtype != wanted || spare < 0 || view.rank != named + spare)
                return false;
            for (int d = 0; d < named; ++d)
                if (view.sizes[d < item.ellipsis ? d : d + spare] != sizes[d]) return false;
            for (int d = 0; follows && d < spare; ++d)
                if (view.sizes[item.ellipsis + d] != models[k].sizes[model.ellipsis + d]) return false;
        }
    }
    return true;
}

template <typename Visit>
void Match::for_each_tensor(Visit visit) const {
    for (int i = 0; i < plan_.arguments; ++i) {
        if (handles_[i]) visit(i, -1, views_[i]);
        for (size_t k = 0; k < lists_[i].views.size(); ++k) visit(i, k, lists_[i].views[k]);
    }
}

size_t Match::tensor_count() const {
    size_t count = 0;
    for (int i = 0; i < plan_.arguments; ++i) count += bool(handles_[i]) + lists_[i].views.size();
    return count;
}

bool Match::overwrites_among_lists() const {
    Overlaps overlaps(tensor_count());
    std::vector<bool> written;
    for_each_tensor([&](int i, int, const View& view) {
        written.push_back(plan_.items[i].role == Role::in_place);
        overlaps.add(view, written.back());
    });
    for (const Overlaps::Pair pair : overlaps.find())
        if (!written[pair.other]) return true;
    return false;
}

void Match::check_overlaps_among_lists() const {
    Overlaps overlaps(tensor_count());
    for_each_tensor(
        [&](int i, int, const View& view) { overlaps.add(view, plan_.items[i].role == Role::in_place); });
    const std::vector<Overlaps::Pair> pairs = overlaps.find();
    if (pairs.empty()) return;
    std::vector<std::string> names;
    for_each_tensor([&](int i, int k, const View&) {
        names.push_back(k < 0 ? plan_.names[i] : join(plan_.names[i], "[", k, "]"));
    });
    refuse_overlap(plan_.name, names[pairs[0].written], names[pairs[0].other]);
}

}  // namespace ow
