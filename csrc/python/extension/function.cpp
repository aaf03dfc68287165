// An extension's libraries, and the Python functions that choose among them at each call.
#include <dlfcn.h>

#include <algorithm>
#include <map>

#include "cpu/check/allocations.h"
#include "cpu/check/arena.h"
#include "cuda/driver.h"
#include "nvcc/library.h"
#include "python/extension/device_trials.h"
#include "python/kernels.h"
#include "python/launch.h"

namespace ow::extension {
namespace {

// The numbers match frontends/extension/module.py.
enum class Flavour { cpu, checked, gpu, usual, profiled };

// Under ow.profile() a call goes to Python, which makes it twice: see frontends/extension/profiling.py.
enum class Pass { none, counting, real };
thread_local Pass profile_pass;

constexpr int max_arguments = 256;

thread_local const Host* loading;

// One build's overloads of a function.
struct Overloads {
    const cpu::Library* library = nullptr;
    std::vector<const Function*> functions;
    bool asks_device = false;  // the library calls Host::reported_device
};

template <typename T>
T* unwrapped(PyObject* capsule, const char* name) {
    void* pointer = PyCapsule_GetPointer(capsule, name);
    if (!pointer) throw PythonError();
    return static_cast<T*>(pointer);
}

std::string type_name(PyObject* object) {
    const Ref type = Ref::take(PyObject_Type(object));
    const std::string name = to_string(Ref::take(PyObject_GetAttrString(type.get(), "__name__")).get());
    return PyLong_Check(object) ? join("the ", name, " ", to_string(Ref::take(PyObject_Str(object)).get()))
                                : name;
}

// One call from Python.
class Invocation {
  public:
    Invocation(const std::string& name, PyObject* const* given, Py_ssize_t count, PyObject* keywords)
        : name(name),
          given(given),
          positional(count),
          all(count + (keywords ? PyTuple_Size(keywords) : 0)),
          keywords_(keywords) {}

    // As pybind11 does: of several overloads, one that needs no conversion comes first.
    PyObject* run(const Overloads& overloads) const {
        std::string reasons;
        for (int convert = overloads.functions.size() == 1; convert < 2; ++convert) {
            for (const Function* function : overloads.functions) {
                PyObject* arguments[max_arguments];
                Extras extras;
                std::string reason = arrange(*function, arguments, extras);
                if (reason.empty()) {
                    int mismatch = 0;
                    if (Object* result = function->call(*function, reinterpret_cast<Object**>(arguments),
                                                        convert, &mismatch))
                        return python(result);
                    if (PyErr_Occurred()) throw PythonError();
                    reason = join("expected ", function->parameters[mismatch].type, " for argument ",
                                  label(*function, mismatch), ", got ", type_name(arguments[mismatch]));
                }
                if (convert) reasons += (reasons.empty() ? "" : "; or ") + reason;
            }
        }
        fail(ow::Fault::type, name, ": ", reasons);
    }

    // The names of the keyword arguments in a tuple, or None.
    PyObject* keywords() const { return keywords_ ? keywords_ : Py_None; }

    const std::string& name;
    PyObject* const* const given;
    const Py_ssize_t positional, all;

  private:
    // Owns the values of py::args and py::kwargs.
    struct Extras {
        Ref args, kwargs;
    };

    static std::string label(const Function& function, int index) {
        const char* own = function.parameters[index].name;
        return own ? join("'", own, "'") : join(index + 1);
    }

    // Puts the arguments in the order of the parameters. Returns the reason if they do not match, else "".
    std::string arrange(const Function& function, PyObject** arguments, Extras& extras) const {
        const Parameter *first = function.parameters, *last = first + function.count;
        const auto miscounted = [&] { return join("expected ", function.count, " arguments, got ", all); };
        const Parameter* starred = std::find_if(first, last, [](auto& p) { return p.type[0] == '*'; });
        const bool has_args = starred != last && starred->type[1] != '*';
        const bool has_kwargs = starred != last && last[-1].type[0] == '*' && last[-1].type[1] == '*';
        const Py_ssize_t by_position = std::min(positional, starred - first);
        if ((by_position < positional && !has_args) || function.count > max_arguments) return miscounted();
        std::fill(std::copy_n(given, by_position, arguments), arguments + function.count, nullptr);
        if (has_args) {
            extras.args = tuple_of(given + by_position, positional - by_position);
            arguments[starred - first] = extras.args.get();
        }
        if (has_kwargs) {
            extras.kwargs = Ref::take(PyDict_New());
            arguments[function.count - 1] = extras.kwargs.get();
        }
        for (Py_ssize_t i = positional; i < all; ++i) {
            const std::string key = to_string(PyTuple_GetItem(keywords_, i - positional));
            const auto named = std::find_if(first, last, [&](auto& p) { return p.name && key == p.name; });
            if (named != last) {
                if (std::exchange(arguments[named - first], given[i])) return join("got '", key, "' twice");
            } else if (!has_kwargs) {
                return join("it has no parameter named '", key, "'");
            } else if (PyDict_SetItemString(extras.kwargs.get(), key.c_str(), given[i])) {
                throw PythonError();
            }
        }
        for (int i = positional; i < function.count; ++i)
            if (!arguments[i] && !(arguments[i] = python(first[i].fallback)))
                return first[i].name ? join("the argument ", label(function, i), " is missing")
                                     : miscounted();
        return {};
    }

    PyObject* const keywords_;
};

class Callable {
  public:
    // `owner.find(name, flavour)` returns a library, its `asks_device`, and its overloads.
    // `owner.mirrors(...)` gives a Mirrors. With `any_device` it takes meta tensors too.
    Callable(std::string name, std::string doc, Ref owner, bool any_device)
        : name_(std::move(name)), doc_(std::move(doc)), owner_(std::move(owner)), any_device_(any_device) {
        definition = {name_.c_str() + (name_.rfind('.') + 1),
                      reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(enter)),
                      METH_FASTCALL | METH_KEYWORDS, doc_.c_str()};
    }

    PyMethodDef definition;

  private:
    static PyObject* enter(PyObject* self, PyObject* const* given, Py_ssize_t count, PyObject* keywords) {
        try {
            Callable& callable = *static_cast<Callable*>(PyCapsule_GetPointer(self, nullptr));
            return callable.call({callable.name_, given, count, keywords});
        } catch (const std::exception&) {
            set_python_error();
        }
        return nullptr;
    }

    PyObject* call(const Invocation& invocation) {
        refuse_while_recording(name_);
        const int device = device_among(invocation.given, invocation.all);
        if (device == foreign_device && any_device_) return call_in(find(Flavour::usual), invocation);
        if (device == foreign_device)
            fail(ow::Fault::value, name_, ": expected tensors on the CPU or a CUDA device");
        if (current_mode() == Mode::profiled && profile_pass == Pass::none) return profile(invocation);
        const bool checked = current_mode() == Mode::checked;
        const Overloads& overloads = find(checked                          ? Flavour::checked
                                          : profile_pass == Pass::counting ? Flavour::profiled
                                          : device == no_device            ? Flavour::usual
                                          : device == host_device          ? Flavour::cpu
                                                                           : Flavour::gpu);
        const auto run = [&] {
            return checked ? call_checked(overloads, invocation, device) : call_in(overloads, invocation);
        };
        if (device < 0 && overloads.asks_device)
            return trials_.call(owner_.get(), name_, invocation.given, invocation.all, run);
        if (device < 0 || checked) return run();
        const cuda::OnDevice on(device);
        return run();
    }

    PyObject* profile(const Invocation& invocation) const {
        return Ref::take(PyObject_CallMethod(owner_.get(), "profile", "sOO", name_.c_str(),
                                             tuple_of(invocation.given, invocation.all).get(),
                                             invocation.keywords()))
            .release();
    }

    PyObject* call_in(const Overloads& overloads, const Invocation& invocation) const {
        PyObject* result;
        const KeepsGil keeps;
        overloads.library->call(name_, [&] { result = run(overloads, invocation); });
        return result;
    }

    // A checked call has re-entered the extension through the dispatcher, and keeps its mirrors.
    static PyObject* call_within(const Overloads& overloads, const Invocation& invocation) {
        const KeepsGil keeps;
        Ref result = Ref::take(run(overloads, invocation));
        Ref::take(PyObject_CallMethod(checked_call.mirrors, "write", nullptr));
        return result.release();
    }

    PyObject* call_checked(const Overloads& overloads, const Invocation& invocation, int device) {
        if (checked_call.library == overloads.library && checked_call.thread == std::this_thread::get_id())
            return call_within(overloads, invocation);
        const Ref arguments = tuple_of(invocation.given, invocation.all);
        const Ref mirrors = Ref::take(PyObject_CallMethod(owner_.get(), "mirrors", "sOi", name_.c_str(),
                                                          arguments.get(), int(device >= 0)));
        struct Close {
            PyObject* mirrors;
            ~Close() {
                if (checked_call.mirrors == mirrors) checked_call = {};
                Py_XDECREF(PyObject_CallMethod(mirrors, "close", nullptr));
            }
        } close{mirrors.get()};
        Ref result;
        const KeepsGil keeps;
        overloads.library->call(name_, [&] {
            checked_call = {mirrors.get(), device >= 0, overloads.library, std::this_thread::get_id()};
            result = Ref::take(run(overloads, invocation));
            Ref::take(PyObject_CallMethod(mirrors.get(), "finish", "(O)", result.get()));
        });
        return result.release();
    }

    static PyObject* run(const Overloads& overloads, const Invocation& invocation) {
        try {
            return invocation.run(overloads);
        } catch (const std::out_of_range& error) {
            PyErr_Format(PyExc_IndexError, "%s: %s", invocation.name.c_str(), error.what());
            throw PythonError();
        }
    }

    const Overloads& find(Flavour flavour) {
        const int arch = mode_key() / 4;
        Overloads& kept =
            arch ? emulating_[std::size(overloads_) * arch + int(flavour)] : overloads_[int(flavour)];
        if (kept.library) return kept;
        const Ref answer =
            Ref::take(PyObject_CallMethod(owner_.get(), "find", "si", name_.c_str(), int(flavour)));
        Overloads found{unwrapped<cpu::Library>(PyTuple_GetItem(answer.get(), 0), "opweld.library"),
                        {},
                        PyTuple_GetItem(answer.get(), 1) == Py_True};
        for (Py_ssize_t i = 2; i < PyTuple_Size(answer.get()); ++i)
            found.functions.push_back(
                unwrapped<Function>(PyTuple_GetItem(answer.get(), i), "opweld.function"));
        return kept.library ? kept : kept = std::move(found);  // another thread may have come meanwhile
    }

    const std::string name_, doc_;
    const Ref owner_;
    const bool any_device_;
    Overloads overloads_[5];
    std::map<int, Overloads> emulating_;  // under arch=
    DeviceTrials trials_;
};

// connect_extensions(bridge)
Ref connect_extensions(PyObject* const* args, Py_ssize_t) {
    // Python loads a module's symbols privately, and extensions must find `ow_extension_host`.
    Dl_info self;
    if (!dladdr(reinterpret_cast<void*>(connect_extensions), &self) ||
        !dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL))
        fail(ow::Fault::toolchain, "opweld's runtime cannot export its symbols to extensions: ", dlerror());
    connect(args[0]);
    return Ref::share(Py_None);
}

// load_extension(name, path, flavour, emulates, locate, definitions): the library, and its `asks_device`.
Ref load_extension(PyObject* const* args, Py_ssize_t) {
    const Flavour flavour = Flavour(to_int(args[2]));
    loading = &host_table(flavour == Flavour::checked, to_int(args[3]));
    const auto* library =
        new cpu::Library(to_string(args[1]), flavour == Flavour::checked, locating_with(args[4]));
    if (flavour == Flavour::gpu) nvcc::attach_streams(*library);
    if (const int built = *static_cast<const int*>(library->symbol("ow_extension_version")); built != version)
        fail(ow::Fault::toolchain, library->path, " was built for version ", built,
             " of opweld's interface to extensions, and this is version ", version, "; build it again");
    const auto define = reinterpret_cast<Define>(library->symbol("ow_extension_define"));
    const KeepsGil keeps;
    library->call(to_string(args[0]), [&] { define(opaque(args[5])); });
    const Ref capsule =
        Ref::take(PyCapsule_New(const_cast<cpu::Library*>(library), "opweld.library", nullptr));
    return Ref::take(PyTuple_Pack(
        2, capsule.get(), to_int(args[3]) && library->has("ow_extension_has_guises") ? Py_True : Py_False));
}

// set_profile_pass(pass), for this thread.
Ref set_profile_pass(PyObject* const* args, Py_ssize_t) {
    profile_pass = Pass(to_int(args[0]));
    return Ref::share(Py_None);
}

// extension_function(name, doc, owner, module_name, any_device). Like the libraries, it is never freed.
Ref extension_function(PyObject* const* args, Py_ssize_t) {
    auto* callable =
        new Callable(to_string(args[0]), to_string(args[1]), Ref::share(args[2]), to_int(args[4]));
    const Ref self = Ref::take(PyCapsule_New(callable, nullptr, nullptr));
    return Ref::take(PyCFunction_NewEx(&callable->definition, self.get(), args[3]));
}

// device_among(*objects)
Ref find_device(PyObject* const* args, Py_ssize_t count) {
    return Ref::take(PyLong_FromLong(device_among(args, count)));
}

cpu::Region* region_at(void* memory) { return cpu::allocations::region(cpu::arena::slot_of(memory)); }

// watch(name, bytes, element_bytes, marks): allocates memory that checked mode tracks.
Ref watch(PyObject* const* args, Py_ssize_t) {
    void* memory =
        cpu::allocations::watched(to_int(args[1]), to_int(args[2]), to_string(args[0]).c_str(), true);
    if (!memory) throw std::bad_alloc();
    if (cpu::Region* region = region_at(memory))
        region->unwritten = reinterpret_cast<uint8_t*>(to_int(args[3]));
    return Ref::take(PyLong_FromVoidPtr(memory));
}

// place(address, side)
Ref place(PyObject* const* args, Py_ssize_t) {
    if (cpu::Region* region = region_at(PyLong_AsVoidPtr(args[0])))
        region->space = cpu::Region::Space(to_int(args[1]));
    return Ref::share(Py_None);
}

Ref unwatch(PyObject* const* args, Py_ssize_t) {
    cpu::allocations::release(PyLong_AsVoidPtr(args[0]));
    return Ref::share(Py_None);
}

}  // namespace
}  // namespace ow::extension

const ow::extension::Host* ow_extension_host() { return ow::extension::loading; }

ow::Methods ow::extension_methods() {
    using namespace extension;
    return {method<connect_extensions, 1>("connect_extensions"),
            method<set_profile_pass, 1>("set_profile_pass"),
            method<load_extension, 6>("load_extension"),
            method<extension_function, 5>("extension_function"),
            method<find_device, 0>("device_among"),
            method<watch, 4>("watch"),
            method<place, 2>("place"),
            method<unwatch, 1>("unwatch")};
}
