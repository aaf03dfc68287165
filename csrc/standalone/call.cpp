#include "standalone/call.h"

#include "torch/shim.h"

namespace ow::standalone {
namespace {

// Null for an undefined one, which is how C++ may write None.
TensorHandle tensor_in(uint64_t word) {
    const auto tensor = reinterpret_cast<TensorHandle>(word);
    bool is_defined;
    shim::aoti_torch_is_defined(tensor, &is_defined);
    return is_defined ? tensor : nullptr;
}

std::vector<TensorHandle> list_in(uint64_t word) {
    const auto list = reinterpret_cast<shim::ListHandle>(word);
    size_t length;
    shim::torch_list_size(list, &length);
    std::vector<TensorHandle> tensors(length);
    for (size_t k = 0; k < length; ++k) {
        shim::torch_list_get_item(list, k, &word);
        tensors[k] = reinterpret_cast<TensorHandle>(word);
    }
    return tensors;
}

void add_tensor(std::vector<int64_t>& words, const View& view) {
    words.insert(words.end(), {view.dtype, view.rank});
    words.insert(words.end(), view.sizes, view.sizes + view.rank);
}

}  // namespace

void release_arguments(const Plan& plan, const uint64_t* arguments) {
    for (int i = 0; i < plan.arguments; ++i) {
        const Item& item = plan.items[i];
        uint64_t word = arguments[i];
        if (item.optional) {
            uint64_t* box = reinterpret_cast<uint64_t*>(word);
            if (!box) continue;
            word = *box;
            shim::free_box(box);
        }
        if (item.kind == Item::Kind::list) {
            for (const TensorHandle tensor : list_in(word)) framework.release(tensor);
            shim::torch_delete_list(reinterpret_cast<shim::ListHandle>(word));
        } else if (item.kind == Item::Kind::generator) {
            shim::torch_delete_generator(reinterpret_cast<void*>(word));
        } else if (!item.is_scalar()) {
            framework.release(reinterpret_cast<TensorHandle>(word));
        }
    }
}

Call::Call(Plan& plan, const uint64_t* arguments) : OpCall(plan), op_(static_cast<Op&>(*plan.owner)) {
    for (int i = 0; i < plan.arguments; ++i) {
        const Item& item = plan.items[i];
        if (item.optional && !arguments[i])
            item.is_scalar() ? set_none(i) : lend(i, nullptr);
        else
            take(i, item.optional ? *reinterpret_cast<const uint64_t*>(arguments[i]) : arguments[i]);
    }
    if (!match()) refuse();
}

void Call::take(int i, uint64_t word) {
    Value value = Value::of(word);
    switch (plan_.items[i].kind) {
        case Item::Kind::list:
            return set_list(i, list_in(word));
        case Item::Kind::generator:
            return set_generator(reinterpret_cast<void*>(word));
        case Item::Kind::boolean:
            return set_scalar(i, Value::of(word & 1));
        case Item::Kind::dtype:
            return set_scalar(i, Value::of(uint32_t(word)));
        case Item::Kind::real:
            value.kind = Value::Kind::real;
            [[fallthrough]];
        case Item::Kind::integer:
            return set_scalar(i, value);
        default:
            return lend(i, tensor_in(word));
    }
}

bool Call::perform(uint64_t* results) {
    if (op_.is_replayed()) {
        const Example* example = op_.example(describe(), device_);
        if (!example) return false;
        const Record& record = op_.record(*example, device_);
        copy_what_is_overwritten();
        replay(record);
    } else {
        if (op_.stored.tuned_slot >= 0) choose_candidate();
        plan_.variant(device_, slots_);
        copy_what_is_overwritten();
        run();
    }
    for (int r = 0; r < plan_.results; ++r) results[r] = reinterpret_cast<uint64_t>(take_result(r));
    return true;
}

std::vector<int64_t> Call::describe() const {
    std::vector<int64_t> words;
    words.reserve(8 * plan_.arguments);
    for (int i = 0; i < plan_.arguments; ++i) {
        const Item& item = plan_.items[i];
        if (item.kind == Item::Kind::generator) continue;
        if (item.kind == Item::Kind::list) {
            words.push_back(list(i).views.size());
            for (const View& view : list(i).views) add_tensor(words, view);
        } else if (item.is_scalar() && !is_none(i)) {
            words.insert(words.end(), {0, scalar(i).integer});
        } else {
            view(i) ? add_tensor(words, *view(i)) : words.push_back(-1);
        }
    }
    return words;
}

// If no candidate can be launched, it takes the first that meets the requirements, whose launch then reports
// the error.
void Call::choose_candidate() {
    const Machine& machine = Machine::of(device_);
    const Side& side = op_.side(device_);
    const bool is_deterministic = framework.settings().value_or(0) & 1;
    const auto holds = [&](const Expression& condition) { return condition.evaluate(slots_).is_true(); };
    const Candidate* fallback = nullptr;
    count_multiprocessors();
    for (const Candidate& candidate : side.candidates) {
        if (!candidate.model.empty() && candidate.model != machine.model) continue;
        if (is_deterministic && !candidate.sizes.empty()) continue;
        if (!std::all_of(candidate.sizes.begin(), candidate.sizes.end(), holds)) continue;
        set_tuned(candidate);
        if (!meets_requirements()) continue;
        if (can_launch(machine)) return;
        if (!fallback) fallback = &candidate;
    }
    if (fallback) return set_tuned(*fallback);
    if (!side.candidates.empty()) refuse();
}

void Call::set_tuned(const Candidate& candidate) {
    Value* slot = slots_ + op_.stored.tuned_slot;
    for (const int64_t value : candidate.values) *slot++ = Value::of(value);
}

bool Call::meets_requirements() const {
    for (const Written& requirement : op_.stored.requirements)
        if (!requirement.expression.evaluate(slots_).is_true()) return false;
    return true;
}

bool Call::can_launch(const Machine& machine) {
    if (!op_.side(device_).has_grid) return true;
    for (int i = plan_.arguments; i < count_; ++i) {
        int64_t sizes[max_rank], numel = 1;
        const int rank = shape(i, sizes);
        for (int d = 0; d < rank; ++d)
            if (__builtin_mul_overflow(numel, sizes[d], &numel)) return false;
        if (rank < 0) return false;
        set_scalar(i, Value::of(numel));
    }
    Geometry geometry;
    return measure(geometry) && geometry.shared <= machine.shared && is_within_limits(geometry);
}

}  // namespace ow::standalone
