// A module's launch: Python arguments straight to a kernel, with nothing copied.
#include "python/launch.h"

#include <optional>

#include "python/kernels.h"
#include "python/tensors.h"
#include "torch/gate.h"

namespace ow {
namespace {

// Set once, and never dropped.
PyObject *convert, *refuse_if_traced;

// A Recording of pytorch/forward/recording.py, which takes this thread's launches in place of the kernels.
thread_local PyObject* recording;

class Arguments {
  public:
    // Before spreading (pytorch/spreading.py), it stops at an argument that may be a struct or a generator.
    Arguments(PyObject* name, PyObject* const* objects, Py_ssize_t count, bool are_spread)
        : count(count), name_(name) {
        if (count > max_parameters)
            fail(Fault::type, to_string(name), ": a launch takes at most ", max_parameters, " arguments");
        for (int i = 0; i < count; ++i) {
            items[i] = {};
            plain_[i] = {objects[i], Py_None};
            if (read(i, objects[i]) || (are_spread && read_spread(i, objects[i]))) continue;
            // convert(name, index, object) gives (a plain object, a ragged tensor's offsets or a tensor map's
            // bytes, is it read-only), or None for what has to be spread.
            PyObject* answer =
                kept_.emplace_back(Ref::take(PyObject_CallFunction(convert, "OiO", name, i, objects[i])))
                    .get();
            if ((needs_spreading = answer == Py_None)) return;
            plain_[i] = {PyTuple_GetItem(answer, 0), PyTuple_GetItem(answer, 1)};
            if (!read(i, plain_[i].value)) read_list(i, plain_[i].value);
            if (PyBytes_Check(plain_[i].offsets))
                items[i].bytes = PyBytes_AsString(plain_[i].offsets);
            else if (plain_[i].offsets != Py_None)
                items[i].offsets = place(i, plain_[i].offsets, offsets_[i]);
            if (PyTuple_GetItem(answer, 2) == Py_True) read_only.push_back(i);
        }
    }

    // For each, the first two of what `convert` gives.
    Ref as_pairs() const {
        Ref pairs = Ref::take(PyTuple_New(count));
        for (int i = 0; i < count; ++i)
            PyTuple_SetItem(pairs.get(), i,
                            Ref::take(PyTuple_Pack(2, plain_[i].value, plain_[i].offsets)).release());
        return pairs;
    }

    const int count;
    Argument items[max_parameters];
    std::vector<int> read_only;
    int device = host_device;
    bool placed = false, needs_spreading = false;

  private:
    bool read(int i, PyObject* object) {
        Argument& argument = items[i];
        if (is_tensor(object)) {
            argument.kind = Argument::Kind::tensor;
            argument.view = place(i, object, views_[i]);
        } else if (PyLong_CheckExact(object) || PyBool_Check(object)) {
            int overflow;
            argument.kind = PyBool_Check(object) ? Argument::Kind::boolean : Argument::Kind::integer;
            argument.integer = PyLong_AsLongLongAndOverflow(object, &overflow);
            if (overflow) refuse(i, "does not fit in a signed 64-bit integer");
        } else if (PyFloat_CheckExact(object)) {
            argument.kind = Argument::Kind::real;
            argument.real = PyFloat_AsDouble(object);
        } else {
            return object == Py_None;
        }
        return true;
    }

    // A struct's bytes, or `...` for what other arguments fill.
    bool read_spread(int i, PyObject* object) {
        if (object == Py_Ellipsis) return items[i].kind = Argument::Kind::blank, true;
        if (!PyBytes_Check(object)) return false;
        items[i].kind = Argument::Kind::bytes;
        items[i].bytes = PyBytes_AsString(object);
        items[i].integer = PyBytes_Size(object);
        return true;
    }

    // Of a tuple of tensors.
    void read_list(int i, PyObject* tensors) {
        std::vector<View>& views = lists_.emplace_back(PyTuple_Size(tensors));
        for (size_t k = 0; k < views.size(); ++k) place(i, PyTuple_GetItem(tensors, k), views[k]);
        items[i].kind = Argument::Kind::list;
        items[i].view = views.data();
        items[i].integer = views.size();
    }

    const View* place(int i, PyObject* tensor, View& view) {
        Borrowed borrowed;
        const Borrowed::Memory memory = borrowed.take(tensor);
        if (memory == Borrowed::Memory::none ||
            (view = framework.view(borrowed.handle())).device == foreign_device)
            refuse(i,
                   "is not a dense tensor with memory on the CPU or a CUDA device. Under torch.compile, vmap "
                   "and the like, launch from inside an op's host side");
        if (placed && view.device != device)
            refuse(i, "is on ", device_name(view.device), ", but an earlier one is on ", device_name(device));
        if (memory == Borrowed::Memory::lazy)
            refuse(i, "is a lazy conjugate or negative; pass .resolve_conj().resolve_neg()");
        placed = true;
        device = view.device;
        return &view;
    }

    template <typename... Part>
    [[noreturn]] void refuse(int i, const Part&... part) const {
        fail(Fault::value, to_string(name_), ": argument ", i + 1, " ", part...);
    }

    PyObject* name_;
    View views_[max_parameters], offsets_[max_parameters];
    struct {
        PyObject *value, *offsets;
    } plain_[max_parameters];
    std::vector<Ref> kept_;
    std::vector<std::vector<View>> lists_;
};

int64_t read_size(PyObject* name, PyObject* object, const char* what) {
    if (!PyIndex_Check(object))
        fail(Fault::type, to_string(name), ": the ", what, " is given in ints, got ",
             to_string(Ref::take(PyObject_Repr(object)).get()));
    return PyNumber_AsSsize_t(object, nullptr);
}

void read_sizes(PyObject* name, PyObject* object, const char* what, int64_t* sizes) {
    if (!PyTuple_Check(object) && !PyList_Check(object))
        return void(sizes[0] = read_size(name, object, what));
    const Py_ssize_t count = PySequence_Size(object);
    if (count < 1 || count > 3)
        fail(Fault::value, to_string(name), ": the ", what, " has 1 to 3 sizes, got ", count);
    for (Py_ssize_t d = 0; d < count; ++d)
        sizes[d] = read_size(name, Ref::take(PySequence_GetItem(object, d)).get(), what);
}

// `given` is None, or a tuple of the grid, the block and perhaps the shared memory.
Geometry read_geometry(PyObject* name, PyObject* options, PyObject* given) {
    Geometry geometry;
    if (given == Py_None) return geometry;
    read_sizes(name, PyTuple_GetItem(given, 0), "grid", geometry.grid);
    read_sizes(name, PyTuple_GetItem(given, 1), "block", geometry.block);
    if (PyTuple_Size(given) == 3)
        geometry.shared = read_size(name, PyTuple_GetItem(given, 2), "shared memory");
    geometry.cooperative = PyTuple_GetItem(options, 0) == Py_True;
    geometry.cluster = read_size(name, PyTuple_GetItem(options, 1), "cluster");
    if (PyErr_Occurred()) throw PythonError();
    return geometry;
}

Ref spread_and_launch(PyObject* const* args, Py_ssize_t count, bool are_spread);

// launch(name, kernels, options, geometry, *arguments). `kernels` maps 256 * mode + device to a kernel, and
// builds the missing ones. `spread_for` is the device, once the arguments are spread.
Ref launch(PyObject* const* args, Py_ssize_t count, std::optional<int> spread_for = {}) {
    const Geometry geometry = read_geometry(args[0], args[2], args[3]);
    Arguments arguments(args[0], args + 4, count - 4, spread_for.has_value());
    if (torch::has_unusual_keys())
        Ref::take(PyObject_CallFunctionObjArgs(refuse_if_traced, args[0], nullptr));
    if (arguments.needs_spreading) return spread_and_launch(args, count, spread_for.has_value());
    if (!arguments.placed && spread_for)
        arguments.device = *spread_for;
    else if (!arguments.placed)
        arguments.device = to_int(Ref::take(PyObject_CallMethod(args[1], "default_device", nullptr)).get());
    const Ref key = Ref::take(PyLong_FromLong(256 * mode_key() + arguments.device));
    const Ref capsule = Ref::take(recording ? PyObject_CallMethod(args[1], "to_record", "O", key.get())
                                            : PyObject_GetItem(args[1], key.get()));
    Kernel& kernel = *kernel_in(capsule.get());
    if (kernel.needs_spreading() && !spread_for) return spread_and_launch(args, count, false);
    for (const int i : arguments.read_only)
        if (size_t(i) < kernel.parameters.size() && !kernel.parameters[i].is_const())
            fail(Fault::value, kernel.name, ": parameter ", kernel.parameter_name(i, arguments.items[i]),
                 " is not const, and the array is read-only");
    if (recording) {
        kernel.try_out(geometry, arguments.items, arguments.count, Fault::type);
        const Geometry& g = geometry;
        const int64_t sizes[] = {g.grid[0],  g.grid[1], g.grid[2], g.block[0],   g.block[1],
                                 g.block[2], g.shared,  g.cluster, g.cooperative};
        return Ref::take(PyObject_CallMethod(recording, "launch", "OOiOO", args[0], capsule.get(),
                                             arguments.device, tuple_of(sizes, std::size(sizes)).get(),
                                             arguments.as_pairs().get()));
    }
    {
        const WithoutGil released;
        kernel.launch(geometry, arguments.device, arguments.items, arguments.count, Fault::type);
    }
    return Ref::share(Py_None);
}

// kernels.spread(arguments) gives the device, then an argument for each parameter and each field.
Ref spread_and_launch(PyObject* const* args, Py_ssize_t count, bool are_spread) {
    if (are_spread)
        fail(Fault::type, to_string(args[0]),
             ": a struct or a generator is given for a parameter that is neither");
    const Ref spread =
        Ref::take(PyObject_CallMethod(args[1], "spread", "(O)", tuple_of(args + 4, count - 4).get()));
    std::vector<PyObject*> all(args, args + 4);
    for (Py_ssize_t i = 1; i < PyTuple_Size(spread.get()); ++i)
        all.push_back(PyTuple_GetItem(spread.get(), i));
    return launch(all.data(), all.size(), to_int(PyTuple_GetItem(spread.get(), 0)));
}

PyObject* launch_by_position(PyObject*, PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
    return to_python_errors([&] {
        if (count < 4) fail(Fault::type, "expected 4 arguments, got ", count);
        if (keywords && PyTuple_Size(keywords))
            fail(Fault::type, to_string(args[0]), ": a module takes its arguments by position, got ",
                 to_string(PyTuple_GetItem(keywords, 0)), "=");
        return launch(args, count);
    });
}

Ref prepare_launches(PyObject* const* args, Py_ssize_t) {
    convert = Py_NewRef(args[0]);
    refuse_if_traced = Py_NewRef(args[1]);
    return Ref::share(Py_None);
}

// set_recording(recording or None) returns the one before.
Ref set_recording(PyObject* const* args, Py_ssize_t) {
    PyObject* before = std::exchange(recording, args[0] == Py_None ? nullptr : Py_NewRef(args[0]));
    return before ? Ref::take(before) : Ref::share(Py_None);
}

Ref current_recording(PyObject* const*, Py_ssize_t) { return Ref::share(recording ? recording : Py_None); }

}  // namespace

void refuse_while_recording(const std::string& function) {
    if (recording) Ref::take(PyObject_CallMethod(recording, "refuse", "s", ("call " + function).c_str()));
}

Methods launch_methods() {
    return {fast_call("launch", launch_by_position), method<prepare_launches, 2>("prepare_launches"),
            method<set_recording, 1>("set_recording"), method<current_recording, 0>("recording")};
}

}  // namespace ow
