#include "python/extension/device_trials.h"

#include <iostream>
#include <sstream>

#include "cpu/library.h"
#include "python/methods.h"

namespace ow::extension {
namespace {

// Captures what C and C++ write to stderr, as a check that rejects a CPU tensor may print before it throws.
// Python's own stderr is another object, and is left alone.
class CapturedStderr {
  public:
    CapturedStderr() : is_outermost_(!file_ && memory_) {
        if (!is_outermost_) return;
        file_ = std::exchange(stderr, memory_);
        buffer_ = std::cerr.rdbuf(streamed_.rdbuf());
    }
    CapturedStderr(const CapturedStderr&) = delete;
    ~CapturedStderr() { release(); }

    std::string release() {
        if (!std::exchange(is_outermost_, false)) return {};
        stderr = std::exchange(file_, nullptr), std::cerr.rdbuf(buffer_);
        fflush(memory_);
        const std::string text = std::string(text_, size_) + streamed_.str();
        rewind(memory_), streamed_.str("");
        return text;
    }

  private:
    // Changed under the GIL. They are never freed, as another thread may be about to write.
    static inline char* text_;
    static inline size_t size_;
    static inline FILE *const memory_ = open_memstream(&text_, &size_), *file_;
    static inline std::ostringstream& streamed_ = *new std::ostringstream;
    static inline std::streambuf* buffer_;
    bool is_outermost_;
};

void set(PyObject* object, const char* name, const Ref& value) {
    if (PyObject_SetAttrString(object, name, value.get())) throw PythonError();
}

// attempt(reported, observer). It records what happened on the observer, even if the call raises.
PyObject* attempt(PyObject* self, PyObject* const* args, Py_ssize_t) {
    return to_python_errors([&] {
        const ProbeScope scope(ReportedDevice(to_int(args[0])), args[1]);
        CapturedStderr errors;
        const uint64_t launches = cpu::launch_count();
        Ref result;
        std::exception_ptr error;
        try {
            result = Ref::take(inside<std::function<PyObject*()>>(self)());
        } catch (const std::exception&) {
            error = std::current_exception();
        }
        set(args[1], "has_launched", Ref::take(PyBool_FromLong(cpu::launch_count() != launches)));
        const std::string printed = errors.release();
        set(args[1], "printed", Ref::take(PyBytes_FromStringAndSize(printed.data(), printed.size())));
        set(args[1], "has_asked", Ref::take(PyBool_FromLong(probe.has_asked)));
        set(args[1], "has_gone_on", Ref::take(PyBool_FromLong(probe.has_gone_on)));
        if (error) std::rethrow_exception(error);
        return result;
    });
}

void mix(uint64_t& digest, uint64_t value) { digest = (digest ^ value) * 0x100000001b3 + 1; }

// Hashes what code is likely to branch on: dtypes, ranks, emptiness, flags, strings and small numbers.
void mix(uint64_t& digest, PyObject* object, int depth) {
    if (const int64_t kind = kind_of_tensor(object); kind >= 0) return mix(digest, kind);
    mix(digest, reinterpret_cast<uintptr_t>(Py_TYPE(object)));
    if (PyLong_Check(object)) {
        int overflow;
        mix(digest, std::min<unsigned long>(PyLong_AsLongAndOverflow(object, &overflow), 16));
    } else if (PyUnicode_CheckExact(object)) {
        mix(digest, PyObject_Hash(object));
    } else if (depth < 2 && (PyTuple_CheckExact(object) || PyList_CheckExact(object)) &&
               PySequence_Size(object)) {
        mix(digest, Ref::take(PySequence_GetItem(object, 0)).get(), depth + 1);
    }
}

}  // namespace

uint64_t DeviceTrials::kind_of(PyObject* const* given, size_t count) {
    uint64_t digest = int(current_mode());
    for (size_t i = 0; i < count; ++i) mix(digest, given[i], 0);
    return digest;
}

PyObject* DeviceTrials::try_out(PyObject* owner, const std::string& name, PyObject* const* given,
                                size_t count, uint64_t kind, const std::function<PyObject*()>& run) {
    static PyMethodDef definition = fast_call("attempt", attempt);
    const Ref closure =
        Ref::take(PyCapsule_New(const_cast<std::function<PyObject*()>*>(&run), nullptr, nullptr));
    const Ref function = Ref::take(PyCFunction_New(&definition, closure.get()));
    const Ref answer = Ref::take(PyObject_CallMethod(owner, "try_devices", "sOO", name.c_str(),
                                                     tuple_of(given, count).get(), function.get()));
    if (answer.get() == Py_None) return ProbeScope(ReportedDevice::both), run();
    if (PyObject* reported = PyTuple_GetItem(answer.get(), 1); reported != Py_None) {
        if (known_.size() >= 1024) known_.clear();
        known_[kind] = ReportedDevice(to_int(reported));
    }
    return Py_NewRef(PyTuple_GetItem(answer.get(), 0));
}

}  // namespace ow::extension
