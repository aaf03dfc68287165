// A boxed kernel gets no context, so each op has a function of its own.
#include "torch/registration.h"

#include <array>
#include <atomic>

#include "core/call.h"

namespace ow::torch {
namespace {

constexpr size_t max_ops = 4096;

// An op keeps its index for life.
std::atomic<Plan*> plans[max_ops];
std::atomic<Call> calls[max_ops];

// Takes ownership of the tensor in a word of the dispatcher's stack.
TensorHandle tensor_in(uint64_t word, bool optional) {
    if (optional) {
        uint64_t* box = reinterpret_cast<uint64_t*>(word);
        if (!box) return nullptr;
        word = *box;
        shim::free_box(box);
    }
    const auto tensor = reinterpret_cast<TensorHandle>(word);
    bool defined;
    shim::aoti_torch_is_defined(tensor, &defined);
    if (!defined) shim::aoti_torch_delete_tensor_object(tensor);
    return defined ? tensor : nullptr;
}

__attribute__((noinline)) void enter(uint64_t* stack, uint64_t arguments, uint64_t results, size_t index) {
    try {
        Plan& plan = *plans[index].load(std::memory_order_acquire);
        if (arguments != uint64_t(plan.arguments) || results != uint64_t(plan.results))
            fail(Fault::runtime, plan.name, " was redefined during this call");
        calls[index].load(std::memory_order_relaxed)(plan, stack);
    } catch (const std::exception&) {
        if (rethrow_for_caller) rethrow_for_caller();
        throw;
    }
}

template <size_t Index>
void trampoline(uint64_t* stack, uint64_t arguments, uint64_t results) {
    enter(stack, arguments, results, Index);
}

template <size_t... Index>
constexpr std::array<shim::BoxedKernel, max_ops> make_trampolines(std::index_sequence<Index...>) {
    return {trampoline<Index>...};
}

constexpr auto trampolines = make_trampolines(std::make_index_sequence<max_ops>());

size_t index_of(const std::string& name) {
    static std::unordered_map<std::string, size_t> indices;
    if (indices.size() == max_ops && !indices.count(name))
        fail(Fault::signature, "cannot define ", name, ": a process holds at most ", max_ops,
             " declared ops");
    return indices.emplace(name, indices.size()).first->second;
}

}  // namespace

void call_plainly(Plan& plan, uint64_t* stack) {
    OpCall call(plan);
    for (int i = 0; i < plan.arguments; ++i) {
        const Item& item = plan.items[i];
        Value value = Value::of(item.kind == Item::Kind::boolean ? stack[i] & 1 : stack[i]);
        if (item.kind == Item::Kind::real) value.kind = Value::Kind::real;
        item.is_scalar() ? call.set_scalar(i, value) : call.give(i, tensor_in(stack[i], item.optional));
    }
    if (!call.match()) call.explain();
    call.copy_what_is_overwritten();
    call.run();
    for (int r = 0; r < plan.results; ++r) stack[r] = reinterpret_cast<uint64_t>(call.take_result(r));
}

Registration::Registration(Plan& plan, Call call) {
    const std::string space = plan.name.substr(0, plan.name.find(':'));
    const size_t index = index_of(plan.name);
    calls[index] = call;
    plans[index] = &plan;
    // One kernel for every device, and for a call with no tensor at all.
    if (shim::aoti_torch_library_init_impl(space.c_str(), "CompositeExplicitAutograd", "opweld", 0,
                                           &library_) ||
        shim::torch_library_impl(library_, plan.name.c_str(), trampolines[index], shim::stack_version))
        fail(Fault::signature, "torch refused a kernel for ", plan.name);
}

void Registration::remove() {
    if (library_) shim::aoti_torch_delete_library_object(std::exchange(library_, nullptr));
}

}  // namespace ow::torch
