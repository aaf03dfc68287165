#include "core/match.h"

namespace ow {

// A dimension is a + b * name, so its values at 0 and 1 give the name. `check` then finds any remainder.
void Match::solve() {
    for (bool has_bound = true; std::exchange(has_bound, false);) {
        for (const auto [slot, i, d] : plan_.equations) {
            const Item& item = plan_.items[i];
            const bool is_given =
                item.kind == Item::Kind::list ? !lists_[i].views.empty() : bool(handles_[i]);
            if (!is_given || slots_[slot].kind != Value::Kind::undefined) continue;
            Value at[2];
            for (const int value : {0, 1}) {
                slots_[slot] = Value::of(value);
                at[value] = item.dims[d].evaluate(slots_);
            }
            slots_[slot] = {};
            const int spare = views_[i].rank - item.dims.size();
            const int64_t size = views_[i].sizes[d < item.ellipsis ? d : d + spare] - item.excess();
            int64_t factor, rest;
            if (at[0].kind != Value::Kind::integer || at[1].kind != Value::Kind::integer ||
                __builtin_sub_overflow(at[1].integer, at[0].integer, &factor) || !factor ||
                __builtin_sub_overflow(size, at[0].integer, &rest))
                continue;
            slots_[slot] = Value::of(std::max<int64_t>(rest / factor, 0));
            has_bound = true;
        }
    }
}

}  // namespace ow
