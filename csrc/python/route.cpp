// Routes a call from Python, by name or through torch.ops. It goes to the op's shortcut or autograd function
// where it can, because torch's dispatcher costs more than a small kernel does.
#include "python/call.h"

#include "torch/gate.h"

namespace ow {
namespace {

// Whether autograd can take this scalar unconverted. The shortcut checks its exact type.
bool is_plain_scalar(const Item& scalar, PyObject* object) {
    return PyLong_CheckExact(object) || PyFloat_CheckExact(object) || PyBool_Check(object) ||
           (scalar.optional && object == Py_None) || scalar.kind >= Item::Kind::dtype;
}

bool counts_writes(const Item& item, const Borrowed& tensor) {
    return item.role == Role::in_place && !tensor.is_inference();
}

// Looks at a call's tensors, to learn whether autograd has to record it.
struct Survey {
    const bool is_recording, is_in_inference_mode;
    bool is_tracked = false;

    // False if this tensor needs the dispatcher.
    bool take(PyObject* object, const Item& item, Borrowed& tensor) {
        if (!is_plain_tensor(object) || tensor.take(object) != Borrowed::Memory::plain) return false;
        is_tracked = is_tracked || (is_recording && torch::requires_grad(impl_of(object)));
        return item.role != Role::in_place || !tensor.is_inference() || is_in_inference_mode;
    }
};

struct Lists {
    std::vector<Ref> held;  // their tensors, in tuples
    std::vector<Borrowed> written;

    bool take(PyObject* list, const Item& item, Survey& survey) {
        if (!PyList_Check(list) && !PyTuple_Check(list)) return false;
        PyObject* tensors = held.emplace_back(Ref::take(PySequence_Tuple(list))).get();
        const Py_ssize_t count = PyTuple_Size(tensors);
        size_t writes = written.size();
        written.resize(writes + count);
        for (Py_ssize_t k = 0; k < count; ++k) {
            if (!survey.take(PyTuple_GetItem(tensors, k), item, written[writes])) return false;
            writes += counts_writes(item, written[writes]);
        }
        written.resize(writes);
        return true;
    }
};

class Route {
  public:
    // (gate, shortcut, under_autocast, apply, dispatch, defaults): see `Registered` and `Autograd.apply` in
    // Python. `dispatch` takes a call by name to the dispatcher, and `defaults` are those of the last
    // arguments.
    explicit Route(PyObject* const* args)
        : dispatch(Ref::share(args[4])),
          defaults(Ref::share(args[5])),
          gate_function_(Ref::share(args[0])),
          shortcut_function_(Ref::share(args[1])),
          apply_(Ref::share(args[3])),
          gate_(inside<torch::Gate>(PyCFunction_GetSelf(args[0]))),
          shortcut_(Shortcut::in(args[1])),
          under_autocast_(args[2] == Py_True) {}

    int arguments() const { return shortcut_.plan().arguments; }

    // Gives a null Ref if the call needs the dispatcher.
    Ref call(PyObject* const* given, bool via_torch_ops) const {
        if (!gate_.is_open() || torch::has_dual_level()) return {};
        const torch::ChangedKeys keys = torch::changed_keys();
        if (!under_autocast_ && keys.excluded & torch::autocast_keys) return {};
        const bool is_recording = apply_.get() != Py_False && shim::aoti_torch_grad_mode_is_enabled();

        const Plan& plan = shortcut_.plan();
        Borrowed written[max_tensors];
        std::unique_ptr<Lists> lists;
        int writes = 0;
        Survey survey{is_recording, bool(keys.included & torch::inference_keys)};
        for (int i = 0; i < plan.arguments; ++i) {
            const Item& item = plan.items[i];
            if (item.is_scalar() ? is_plain_scalar(item, given[i]) : given[i] == Py_None) continue;
            if (item.is_scalar()) return {};
            if (item.kind == Item::Kind::list) {
                if (!lists) lists = std::make_unique<Lists>();
                if (!lists->take(given[i], item, survey)) return {};
            } else {
                if (!survey.take(given[i], item, written[writes])) return {};
                writes += counts_writes(item, written[writes]);
            }
        }
        if (survey.is_tracked && (keys.excluded || apply_.get() == Py_None)) return {};
        if (survey.is_tracked)
            return Ref::take(PyObject_CallObject(apply_.get(), tuple_of(given, plan.arguments).get()));
        Ref results = shortcut_.call(given, via_torch_ops);
        while (results.get() && writes) torch::count_write(written[--writes].handle());
        if (results.get() && lists)
            for (Borrowed& tensor : lists->written) torch::count_write(tensor.handle());
        return results;
    }

    const Ref dispatch, defaults;

  private:
    const Ref gate_function_, shortcut_function_, apply_;
    const torch::Gate& gate_;
    Shortcut& shortcut_;
    const bool under_autocast_;
};

PyObject* call_by_name(PyObject* capsule, PyObject* const* args, Py_ssize_t count) {
    return to_python_errors([&] {
        const Route& route = inside<Route>(capsule);
        Ref results = count == route.arguments() ? route.call(args, false) : Ref();
        if (results.get()) return results;
        return Ref::take(PyObject_CallObject(route.dispatch.get(), tuple_of(args, count).get()));
    });
}

// Replaces the function by which a torch.ops object enters the dispatcher, and tries the op's route first.
// It outlives the route, which changes when the op is redefined.
struct Front {
    const Ref original;
    Ref route = Ref::share(Py_None);

    Ref try_route(PyObject* const* args, Py_ssize_t count) const {
        const Ref held = Ref::share(route.get());  // the op may be redefined meanwhile
        if (held.get() == Py_None) return {};
        const Route& own = inside<Route>(PyCFunction_GetSelf(held.get()));
        const Py_ssize_t all = own.arguments();
        if (count >= all) return count == all ? own.call(args, true) : Ref();
        const Py_ssize_t required = all - PyTuple_Size(own.defaults.get());
        if (count < required) return {};
        PyObject* whole[max_tensors];
        for (Py_ssize_t i = 0; i < all; ++i)
            whole[i] = i < count ? args[i] : PyTuple_GetItem(own.defaults.get(), i - required);
        return own.call(whole, true);
    }
};

PyObject* call_through_front(PyObject* capsule, PyObject* const* args, Py_ssize_t count, PyObject* names) {
    return to_python_errors([&] {
        const Front& front = inside<Front>(capsule);
        const Py_ssize_t named = names ? PyTuple_Size(names) : 0;
        if (Ref results = named ? Ref() : front.try_route(args, count); results.get()) return results;
        const Ref keywords = Ref::take(PyDict_New());
        for (Py_ssize_t i = 0; i < named; ++i)
            if (PyDict_SetItem(keywords.get(), PyTuple_GetItem(names, i), args[count + i]))
                throw PythonError();
        return Ref::take(PyObject_Call(front.original.get(), tuple_of(args, count).get(), keywords.get()));
    });
}

// prepare_routes(inference_keys, autocast_keys)
Ref prepare_routes(PyObject* const* args, Py_ssize_t) {
    torch::inference_keys = PyLong_AsUnsignedLongLongMask(args[0]);
    torch::autocast_keys = PyLong_AsUnsignedLongLongMask(args[1]);
    return Ref::share(Py_None);
}

// gate(name, ours, others) gives a function that says whether the gate is open.
Ref gate(PyObject* const* args, Py_ssize_t) {
    static PyMethodDef is_open{
        "is_open",
        [](PyObject* own, PyObject*) { return PyBool_FromLong(inside<torch::Gate>(own).is_open()); },
        METH_NOARGS, nullptr};
    const Ref capsule = capsule_of(new torch::Gate(to_string(args[0]), to_ints(args[1]), to_ints(args[2])));
    return Ref::take(PyCFunction_New(&is_open, capsule.get()));
}

// retire(gate)
Ref retire(PyObject* const* args, Py_ssize_t) {
    inside<torch::Gate>(PyCFunction_GetSelf(args[0])).retire();
    return Ref::share(Py_None);
}

// route(...) gives a function of the op's arguments.
Ref route(PyObject* const* args, Py_ssize_t) {
    static PyMethodDef call = fast_call("route", call_by_name);
    return Ref::take(PyCFunction_New(&call, capsule_of(new Route(args)).get()));
}

// front(original) gives a function that takes its place.
Ref front(PyObject* const* args, Py_ssize_t) {
    static PyMethodDef call = fast_call("front", call_through_front);
    return Ref::take(PyCFunction_New(&call, capsule_of(new Front{Ref::share(args[0])}).get()));
}

// set_route(front, route or None)
Ref set_route(PyObject* const* args, Py_ssize_t) {
    inside<Front>(PyCFunction_GetSelf(args[0])).route = Ref::share(args[1]);
    return Ref::share(Py_None);
}

Ref has_dual_level(PyObject* const*, Py_ssize_t) {
    return Ref::take(PyBool_FromLong(torch::has_dual_level()));
}

Ref included_keys(PyObject* const*, Py_ssize_t) {
    return Ref::take(PyLong_FromUnsignedLongLong(torch::changed_keys().included));
}

}  // namespace

Methods route_methods() {
    return {method<prepare_routes, 2>("prepare_routes"),
            method<gate, 3>("gate"),
            method<retire, 1>("retire"),
            method<route, 6>("route"),
            method<front, 1>("front"),
            method<set_route, 2>("set_route"),
            method<has_dual_level, 0>("has_dual_level"),
            method<included_keys, 0>("changed_keys")};
}

}  // namespace ow
