// Checks one call's arguments against a plan. signature/binding.py writes the message for a mismatch.
#pragma once

#include <algorithm>

#include "core/framework.h"
#include "core/plan.h"

namespace ow {

// The tensors of a list argument.
struct List {
    std::vector<TensorHandle> handles;
    std::vector<View> views;
};

class Match {
  public:
    const Plan& plan() const { return plan_; }
    // Null for a scalar or an absent tensor.
    const View* view(int i) const { return handles_[i] ? views_ + i : nullptr; }
    TensorHandle handle(int i) const { return handles_[i]; }
    Value scalar(int i) const { return slots_[plan_.items[i].slot]; }
    bool is_none(int i) const { return none_ >> i & 1; }
    const List& list(int i) const { return lists_[i]; }

    // Once every argument is set: whether they are what the plan takes.
    bool match() { return bind() && check(); }

    // Whether any input shares memory with an argument that is written in place.
    bool overwrites_an_input() const {
        if (lists_) return overwrites_among_lists();
        for (int i = 0; i < plan_.arguments; ++i)
            if (is_overwritten(i)) return true;
        return false;
    }

  protected:
    bool is_overwritten(int i) const {
        if (!handles_[i] || plan_.items[i].role != Role::input) return false;
        for (int other = 0; other < plan_.arguments; ++other)
            if (is_written(other) && views_[other].overlaps(views_[i])) return true;
        return false;
    }

    explicit Match(Plan& plan) : plan_(plan), count_(plan.items.size()) {
        std::fill_n(slots_, plan.slots, Value{});
        std::fill_n(handles_, count_, nullptr);
    }

    void set_scalar(int i, Value value) { slots_[plan_.items[i].slot] = value; }

    // For a scalar or a generator.
    void set_none(int i) { none_ |= uint64_t(1) << i; }
    void set_list(int i, std::vector<TensorHandle> tensors);

    // Null for an absent one.
    void set_tensor(int i, TensorHandle tensor) {
        if ((handles_[i] = tensor)) views_[i] = framework.view(tensor);
        set_scalar(i, Value::of(tensor ? views_[i].numel : 0));
    }

    bool is_written(int i) const { return handles_[i] && plan_.items[i].role == Role::in_place; }

    // Gives each name the first value that an argument has for it.
    bool bind() {
        bool placed = false, has_ellipsis = false;
        for (int i = 0; i < plan_.arguments; ++i) {
            const Item& item = plan_.items[i];
            if (item.is_scalar() || (item.optional && !handles_[i])) continue;
            if (item.kind == Item::Kind::list) {
                if (!bind_list(i, placed)) return false;
                continue;
            }
            const View& view = views_[i];
            if (!handles_[i] || view.device == foreign_device || (placed && view.device != device_))
                return false;
            placed = true;
            device_ = view.device;
            const int64_t spare = view.rank - int64_t(item.dims.size());
            if (spare < 0 || (spare && item.ellipsis < 0)) return false;
            if (item.ellipsis >= 0 && !std::exchange(has_ellipsis, true)) {
                ellipsis_rank_ = spare;
                std::copy_n(view.sizes + item.ellipsis, std::min<int>(spare, max_rank), ellipsis_);
            }
            if (item.binds_dtype) bind_once(item.dtype_slot, view.dtype);
            bind_dimensions(i);
        }
        for (const TypeVariable& variable : plan_.variables) {
            Value* slot = slots_ + variable.slot;
            bind_once(variable.slot, variable.fallback);
            if (slot->integer >= 64 || !(variable.allowed >> slot->integer & 1)) return false;
            const DType& dtype = DType::of(slot->integer);
            const bool half = dtype.number >= abi::Number::floating && dtype.bytes <= 2;
            slot[1] = Value::of(half ? dtype_code::Float : slot->integer);
            slot[2] = Value::of(dtype.element_size());
            slot[3] = Value::of(half ? 4 : dtype.element_size());
        }
        if (!plan_.equations.empty()) solve();
        for (int slot = 0; slot < plan_.slots - plan_.found; ++slot) bind_once(slot, 0);
        return true;
    }

    // The tensor has at least as many dimensions as its item names.
    void bind_dimensions(int i) {
        const Item& item = plan_.items[i];
        const int named = item.dims.size(), spare = views_[i].rank - named;
        for (int d = 0; d < named; ++d)
            if (const int slot = item.dims[d].slot(); slot >= 0)
                bind_once(slot, views_[i].sizes[d < item.ellipsis ? d : d + spare] - item.excess());
    }

    // Binds the names that appear only inside expressions, such as N in `2 * N`.
    void solve();

    // These are in lists.cpp.
    bool bind_list(int i, bool& placed);
    bool lists_fit() const;
    size_t tensor_count() const;
    bool overwrites_among_lists() const;
    void check_overlaps_among_lists() const;
    // Calls visit(item, place in its list or -1, view) for each tensor among the arguments.
    template <typename Visit>
    void for_each_tensor(Visit visit) const;

    void bind_once(int slot, int64_t value) {
        if (slots_[slot].kind == Value::Kind::undefined) slots_[slot] = Value::of(value);
    }

    bool check() const {
        for (int i = 0; i < plan_.arguments; ++i)
            if (handles_[i] && !fits(i)) return false;
        if (lists_ && !lists_fit()) return false;
        for (const Expression& requirement : plan_.requirements)
            if (!requirement.evaluate(slots_).is_true()) return false;
        return true;
    }

    bool fits(int i) const {
        int64_t sizes[max_rank];
        const View& view = views_[i];
        return view.dtype == dtype(i) && shape(i, sizes) == view.rank &&
               std::equal(sizes, sizes + view.rank, view.sizes);
    }

    int32_t dtype(int i) const {
        const Item& item = plan_.items[i];
        return item.dtype_slot < 0 ? item.dtype : slots_[item.dtype_slot].integer;
    }

    // Returns the rank, or -1 if a dimension has no value.
    int shape(int i, int64_t* sizes) const {
        const Item& item = plan_.items[i];
        const int named = item.dims.size(), spare = item.ellipsis < 0 ? 0 : ellipsis_rank_;
        if (named + spare > max_rank)
            fail(Fault::value, plan_.name, ": '", plan_.names[i], "' has more than ", max_rank,
                 " dimensions");
        if (spare) std::copy_n(ellipsis_, spare, sizes + item.ellipsis);
        for (int d = 0; d < named; ++d) {
            const int64_t size = item.dims[d].size(slots_);
            if (size < 0) return -1;
            sizes[d < item.ellipsis ? d : d + spare] = size + item.excess();
        }
        return named + spare;
    }

    // Throws for offsets that do not fit, and for an argument written in place that overlaps any other.
    void check_memory() const {
        if (lists_) check_overlaps_among_lists();
        for (int i = 0; i < plan_.arguments; ++i) {
            if (is_written(i)) check_overlaps(i);
            if (plan_.items[i].kind == Item::Kind::ragged) check_rows(i);
        }
    }

    void check_overlaps(int i) const {
        if (views_[i].overlaps_itself()) refuse_overlap(plan_.name, plan_.names[i], plan_.names[i]);
        for (int other = 0; other < plan_.arguments; ++other)
            if (other != i && handles_[other] && views_[i].overlaps(views_[other]))
                refuse_overlap(plan_.name, plan_.names[i], plan_.names[other]);
    }

    void check_rows(int i) const {
        const int other = plan_.items[i].offsets;
        if (!handles_[i] != !handles_[other] || (handles_[i] && !are_rows(views_[i], views_[other])))
            refuse_rows(plan_.name, plan_.names[i]);
    }

    Plan& plan_;
    const int count_;
    int device_ = host_device;
    int64_t ellipsis_[max_rank];
    int ellipsis_rank_ = 0;
    Value slots_[max_slots];
    TensorHandle handles_[max_tensors];  // null for a scalar or an absent tensor
    View views_[max_tensors];            // of a list, its first tensor's
    std::unique_ptr<List[]> lists_;      // by item; null if there is none
    uint64_t none_ = 0;
};

}  // namespace ow
