// Puts plans into torch's dispatcher. A boxed kernel gets no context, so each op has a function of its own.
#include <array>
#include <atomic>

#include "core/plan.h"

namespace ow {
namespace {

constexpr size_t max_ops = 4096;

// An op keeps its index for life. Its earlier plans are kept too, since another thread may still be in one.
std::atomic<Plan*> plans[max_ops];

__attribute__((noinline)) void enter(uint64_t* stack, uint64_t arguments, uint64_t results, size_t index) {
    Plan& plan = *plans[index].load(std::memory_order_acquire);
    if (arguments != uint64_t(plan.arguments) || arguments + results != plan.items.size())
        fail(Fault::runtime, plan.name, " was redefined during this call");
    call(plan, stack);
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

struct Registration {
    Plan* plan;
    shim::LibraryHandle library;
};
constexpr char capsule_name[] = "opweld.registration";

size_t index_of(const std::string& name) {
    static std::unordered_map<std::string, size_t> indices;  // guarded by the GIL
    if (indices.size() == max_ops && !indices.count(name))
        fail(Fault::signature, "cannot define ", name, ": a process holds at most ", max_ops,
             " declared ops");
    return indices.emplace(name, indices.size()).first->second;
}

Registration& registration_in(PyObject* capsule) {
    void* pointer = PyCapsule_GetPointer(capsule, capsule_name);
    if (!pointer) throw PythonError();
    return *static_cast<Registration*>(pointer);
}

// The op's shortcut from Python. It gives NotImplemented for whatever needs the dispatcher.
PyObject* call_directly(PyObject* capsule, PyObject* const* args, Py_ssize_t count) {
    return to_python_errors([&] {
        Plan& plan = *registration_in(capsule).plan;
        return or_not_implemented(shim::wrap_for_python && count == plan.arguments ? call(plan, args)
                                                                                   : Ref());
    });
}

// register(name, words, names, specialise, explain, on_copy) gives the shortcut.
Ref register_plan(PyObject* const* args, Py_ssize_t) {
    const std::string name = to_string(args[0]), space = name.substr(0, name.find(':'));
    const size_t index = index_of(name);
    plans[index] = new Plan(name, Words(to_string(args[1])), to_strings(args[2]), Ref::share(args[3]),
                            Ref::share(args[4]), Ref::share(args[5]));

    auto* registration = new Registration{plans[index], nullptr};
    // One kernel for every device, and for a call with no tensor at all.
    if (shim::aoti_torch_library_init_impl(space.c_str(), "CompositeExplicitAutograd", "opweld", 0,
                                           &registration->library) ||
        shim::torch_library_impl(registration->library, name.c_str(), trampolines[index],
                                 shim::stack_version))
        fail(Fault::signature, "torch refused a kernel for ", name);
    static PyMethodDef shortcut = fast_call("call_directly", call_directly);
    return Ref::take(
        PyCFunction_New(&shortcut, Ref::take(PyCapsule_New(registration, capsule_name, nullptr)).get()));
}

// unregister(shortcut)
Ref unregister(PyObject* const* args, Py_ssize_t) {
    if (const auto library = std::exchange(registration_in(PyCFunction_GetSelf(args[0])).library, nullptr))
        shim::aoti_torch_delete_library_object(library);
    return Ref::share(Py_None);
}

}  // namespace

Methods op_methods() { return {method<register_plan, 6>("register"), method<unregister, 1>("unregister")}; }

}  // namespace ow
