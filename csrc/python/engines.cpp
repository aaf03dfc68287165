#include "python/engines.h"

#include "cpu/variants.h"
#include "python/errors.h"

namespace ow {
namespace {

template <typename... Argument>
Ref call(const char* module, const char* function, const char* format, Argument... arguments) {
    const Ref found = Ref::take(PyImport_ImportModule(module));
    return Ref::take(PyObject_CallMethod(found.get(), function, format, arguments...));
}

// An extension may hold the GIL while it waits for a thread of its own.
bool is_pythons_thread() { return PyGILState_GetThisThreadState(); }

std::string build(const cpu::Job& job) {
    const emulate::KernelCode& code = *job.code;
    const emulate::Triple block = job.shape.block;
    const WithGil gil;
    const Ref source = Ref::take(PyBytes_FromStringAndSize(code.source, code.source_bytes));
    return to_string(call("opweld.toolchain.variants", "library_for", "Onz(III)I", source.get(),
                          Py_ssize_t(code.index), job.name, block.x, block.y, block.z, job.shape.grid.x)
                         .get());
}

void tell(const char* name, const char* note) {
    if (!is_pythons_thread()) return;
    const WithGil gil;
    call("opweld.toolchain.engines", "tell", "zs", name, note);
}

void warn_of_turns(const char* name) {
    if (!is_pythons_thread()) return;
    const WithGil gil;
    call("opweld.frontends.extension.module", "warn_of_turns", "(s)", name);
}

}  // namespace

void connect_engines() { cpu::engine_hooks = {build, tell, warn_of_turns}; }

}  // namespace ow
