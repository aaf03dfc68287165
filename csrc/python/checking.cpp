// Checked mode's interface to Python.
#include "python/kernels.h"

#include "cpu/check/staging.h"

namespace ow {
namespace {

PyObject* finding_keeper;

// set_mode(mode)
Ref choose_mode(PyObject* const* args, Py_ssize_t) {
    set_mode(to_int(args[0]));
    return Ref::share(Py_None);
}

// checked_launches(kernel)
Ref checked_launches(PyObject* const* args, Py_ssize_t) {
    return Ref::take(PyLong_FromUnsignedLongLong(kernel_in(args[0])->checked_launches));
}

// protect(name, address, bytes)
Ref protect(PyObject* const* args, Py_ssize_t) {
    const char* start = reinterpret_cast<const char*>(to_int(args[1]));
    cpu::protected_inputs().push_back({to_string(args[0]), start, start + to_int(args[2])});
    return Ref::share(Py_None);
}

Ref unprotect(PyObject* const*, Py_ssize_t) {
    if (!cpu::protected_inputs().empty()) cpu::protected_inputs().pop_back();
    return Ref::share(Py_None);
}

// mark_unwritten(address, bytes, marks). Zero bytes forget the storage.
Ref mark_unwritten(PyObject* const* args, Py_ssize_t) {
    const char* start = reinterpret_cast<const char*>(to_int(args[0]));
    if (const size_t bytes = to_int(args[1]))
        cpu::unwritten_storages()[start] = {reinterpret_cast<uint8_t*>(to_int(args[2])), bytes};
    else
        cpu::unwritten_storages().erase(start);
    return Ref::share(Py_None);
}

void keep_finding(const std::string& message, const std::string& key) {
    const WithGil gil;
    Ref::take(PyObject_CallFunctionObjArgs(finding_keeper, from_string(message).get(), from_string(key).get(),
                                           nullptr));
}

// keep_findings(keeper or None)
Ref keep_findings(PyObject* const* args, Py_ssize_t) {
    if (args[0] != Py_None) Py_XDECREF(std::exchange(finding_keeper, Py_NewRef(args[0])));
    cpu::keep_findings_with(args[0] == Py_None ? nullptr : keep_finding);
    return Ref::share(Py_None);
}

}  // namespace

Methods checking_methods() {
    return {method<choose_mode, 1>("set_mode"),
            method<checked_launches, 1>("checked_launches"),
            method<protect, 3>("protect"),
            method<unprotect, 0>("unprotect"),
            method<mark_unwritten, 3>("mark_unwritten"),
            method<keep_findings, 1>("keep_findings")};
}

}  // namespace ow
