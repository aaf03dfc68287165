// The entry of a library built for the CPU: a CUDA kernel, or a host function.
#include "cpu/check/staging.h"
#include "cpu/library_kernel.h"

namespace ow::cpu {
namespace {

class CpuKernel : public LibraryKernel {
  public:
    using LibraryKernel::LibraryKernel;

  private:
    void run(const Call& call) override {
        if (call.geometry.cluster > 1)
            fail(Fault::kernel, name,
                 ": thread block clusters cannot run on the CPU; launch it with none there");
        if (call.device != host_device && !library_->checked)
            fail(Fault::value, name, ": built for the CPU, but its tensors are on ",
                 device_name(call.device));
        enter(call);
    }
};

// load_cpu(name, path, has_grid, checked, locate)
Ref load_cpu(PyObject* const* args, Py_ssize_t) {
    auto library = std::make_unique<Library>(to_string(args[1]), to_int(args[3]), Ref::share(args[4]));
    return wrap(std::make_shared<CpuKernel>(to_string(args[0]), std::move(library), to_int(args[2])));
}

// protect(name, address, bytes)
Ref protect(PyObject* const* args, Py_ssize_t) {
    const char* start = reinterpret_cast<const char*>(to_int(args[1]));
    protected_inputs().push_back({to_string(args[0]), start, start + to_int(args[2])});
    return Ref::share(Py_None);
}

Ref unprotect(PyObject* const*, Py_ssize_t) {
    if (!protected_inputs().empty()) protected_inputs().pop_back();
    return Ref::share(Py_None);
}

// mark_unwritten(address, bytes, marks). Zero bytes forget the storage.
Ref mark_unwritten(PyObject* const* args, Py_ssize_t) {
    const char* start = reinterpret_cast<const char*>(to_int(args[0]));
    if (const size_t bytes = to_int(args[1]))
        unwritten_storages()[start] = {reinterpret_cast<uint8_t*>(to_int(args[2])), bytes};
    else
        unwritten_storages().erase(start);
    return Ref::share(Py_None);
}

Ref keep_findings(PyObject* const* args, Py_ssize_t) {
    keep_findings_with(args[0]);
    return Ref::share(Py_None);
}

}  // namespace
}  // namespace ow::cpu

ow::Methods ow::cpu_methods() {
    return {method<cpu::load_cpu, 5>("load_cpu"), method<cpu::protect, 3>("protect"),
            method<cpu::unprotect, 0>("unprotect"), method<cpu::mark_unwritten, 3>("mark_unwritten"),
            method<cpu::keep_findings, 1>("keep_findings")};
}
