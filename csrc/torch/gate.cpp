#include "torch/gate.h"

#include <memory>

#include "torch/shim.h"

namespace ow::torch {
namespace {

using shim::find_function;

struct OperatorName {
    std::string name, overload;
};

// An optional c10::OperatorHandle, with room to spare.
struct FoundOperator {
    const void *entry, *rest[7];
};

struct Internals {
    bool (*has_observers)() = find_function<bool()>("_ZN2at12hasCallbacksEv");
    bool (*has_function_mode)() = find_function<bool()>("_ZN2at4impl27torch_function_mode_enabledEv");
    void* (*dispatcher)() = find_function<void*()>("_ZN3c1010Dispatcher13realSingletonEv");
    FoundOperator (*find_op)(void*, const OperatorName&) =
        find_function<FoundOperator(void*, const OperatorName&)>(
            "_ZN3c1010Dispatcher6findOpERKNS_12OperatorNameE");
    bool (*has_kernel)(const void*, uint16_t) = find_function<bool(const void*, uint16_t)>(
        "_ZNK3c104impl13OperatorEntry23hasKernelForDispatchKeyENS_11DispatchKeyE");
    const void* (*kernel)(const void*, uint16_t) = find_function<const void*(const void*, uint16_t)>(
        "_ZNK3c104impl13OperatorEntry20kernelForDispatchKeyENS_11DispatchKeyE");
    void (*bump_version)(TensorHandle) =
        find_function<void(TensorHandle)>("_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE");
    bool (*requires_grad)(const void*) =
        find_function<bool(const void*)>("_ZNK3c1010TensorImpl13requires_gradEv");
    std::shared_ptr<void> (*dual_level)(uint64_t) = find_function<std::shared_ptr<void>(uint64_t)>(
        "_ZN5torch8autograd14ForwardADLevel14try_get_by_idxEm");

    const bool complete = has_observers && has_function_mode && dispatcher && find_op && has_kernel &&
                          kernel && bump_version && requires_grad && dual_level;
};

const Internals& internals() {
    static const Internals found;
    return found;
}

// The entry begins with the op's name, which confirms that the handle has the expected layout.
const void* entry_of(const std::string& name) {
    const void* entry = internals().find_op(internals().dispatcher(), {name, ""}).entry;
    return *static_cast<const std::string*>(entry) == name ? entry : nullptr;
}

}  // namespace

// torch keeps them in a thread-local variable. dlsym gives its address for the calling thread.
const ChangedKeys& changed_keys() {
    static constexpr ChangedKeys all{~uint64_t(0), ~uint64_t(0)};
    thread_local const ChangedKeys* keys;
    if (!keys) {
        const void* found = shim::find("_ZN3c104impl26raw_local_dispatch_key_setE");
        keys = found ? static_cast<const ChangedKeys*>(found) : &all;
    }
    return *keys;
}

Gate::Gate(const std::string& op, const std::vector<int64_t>& ours, const std::vector<int64_t>& others) {
    if (!internals().complete || !(entry_ = entry_of(op))) return;
    for (const uint16_t key : ours) kernels_.push_back({key, internals().kernel(entry_, key)});
    for (const uint16_t key : others) kernels_.push_back({key, nullptr});
}

bool Gate::is_open() const {
    const Internals& torch = internals();
    return entry_ && !has_unusual_keys() && !torch.has_observers() && !torch.has_function_mode() &&
           has_our_kernels();
}

void Gate::retire() {
    if (entry_ && !has_our_kernels()) entry_ = nullptr;
    kernels_.clear();
}

bool Gate::has_our_kernels() const {
    const Internals& torch = internals();
    for (const auto [key, ours] : kernels_)
        if (ours ? torch.kernel(entry_, key) != ours : torch.has_kernel(entry_, key)) return false;
    return true;
}

bool has_dual_level() { return internals().dual_level && internals().dual_level(0); }

bool requires_grad(const void* impl) { return internals().requires_grad(impl); }

void count_write(TensorHandle tensor) { internals().bump_version(tensor); }

}  // namespace ow::torch
