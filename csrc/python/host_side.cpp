// The usual call of a Python host side: arguments that fit, and results that are right as they are.
// pytorch/forward/python.py does the rest, slowly.
#include "core/match.h"

namespace ow {
namespace {

constexpr char capsule_name[] = "opweld.host_side";

struct HostSide {
    Plan plan;  // its key is the dimensions that `run` takes
    Ref run, settle, make_dense;
};

// As through the dispatcher, autograd does not follow what a host side does.
class WithoutGradients {
  public:
    WithoutGradients() { shim::aoti_torch_grad_mode_set_enabled(false); }
    ~WithoutGradients() { shim::aoti_torch_grad_mode_set_enabled(before_); }

  private:
    const bool before_ = shim::aoti_torch_grad_mode_is_enabled();
};

class HostCall : Match {
  public:
    HostCall(HostSide& host, PyObject* const* objects) : Match(host.plan), host_(host), objects_(objects) {}

    Ref run() {
        const int count = plan_.arguments;
        for (int i = 0; i < count; ++i)
            if (!borrow(i, objects_[i]) || (plan_.items[i].in_place && needs_copy(i))) return {};
        if (current_mode() == Mode::checked || !bind() || !check()) return {};
        check_memory();

        const Ref given = Ref::take(PyTuple_New(count + plan_.key.size()));
        int next = 0;
        for (; next < count; ++next) PyTuple_SetItem(given.get(), next, argument(next).release());
        for (const Expression& dimension : plan_.key)
            PyTuple_SetItem(given.get(), next++, PyLong_FromLongLong(dimension.size(slots_)));
        const WithoutGradients off;
        Ref returned = Ref::take(PyObject_CallObject(host_.run.get(), given.get()));
        if (accept(returned.get())) return returned;
        const Ref box = Ref::take(Py_BuildValue("[N]", returned.release()));
        return Ref::take(PyObject_CallFunctionObjArgs(host_.settle.get(), given.get(), box.get(), nullptr));
    }

  private:
    bool needs_copy(int i) const { return handles_[i] && !views_[i].is_dense(); }

    Ref arguments() const {
        Ref tuple = Ref::take(PyTuple_New(plan_.arguments));
        for (int i = 0; i < plan_.arguments; ++i) PyTuple_SetItem(tuple.get(), i, Py_NewRef(objects_[i]));
        return tuple;
    }

    Ref argument(int i) const {
        const Item& item = plan_.items[i];
        if (item.kind == Item::Kind::real) return Ref::take(PyFloat_FromDouble(slots_[item.slot].real));
        if (!needs_copy(i)) return Ref::share(objects_[i]);
        return Ref::take(PyObject_CallFunction(host_.make_dense.get(), "iO", i, arguments().get()));
    }

    bool accept(PyObject* returned) {
        const int first = plan_.arguments, results = count_ - first;
        if (results == 0) return returned == Py_None;
        if (results > 1 &&
            (!PyTuple_CheckExact(returned) || PyTuple_Size(returned) != results || Py_REFCNT(returned) > 1))
            return false;
        for (int i = first; i < count_; ++i)
            if (!is_fresh(i, results > 1 ? PyTuple_GetItem(returned, i - first) : returned)) return false;
        for (int i = first; i < count_; ++i)
            if (!fits(i)) return false;
        return true;
    }

    // Contiguous, and sharing nothing with anything.
    bool is_fresh(int i, PyObject* result) {
        if (!borrow(i, result) || !handles_[i]) return false;
        const View& view = views_[i];
        if (view.device != device_ || view.rank < int(plan_.items[i].dims.size()) || !view.is_contiguous())
            return false;
        bind_dimensions(i);
        int64_t offset;
        shim::aoti_torch_get_storage_offset(handles_[i], &offset);
        return offset == 0 && stands_alone(result);
    }

    HostSide& host_;
    PyObject* const* objects_;
};

HostSide& host_side_in(PyObject* capsule) {
    return *static_cast<HostSide*>(PyCapsule_GetPointer(capsule, capsule_name));
}

PyObject* call_host_side(PyObject* capsule, PyObject* const* args, Py_ssize_t count) {
    return to_python_errors([&] {
        HostSide& host = host_side_in(capsule);
        return or_not_implemented(count == host.plan.arguments ? HostCall(host, args).run() : Ref());
    });
}

// host_side(name, words, names, run, settle, make_dense) gives a function of the op's arguments, which
// returns NotImplemented unless they fit. Then it returns run(*arguments, *dimensions), or if that does not
// fit, settle(run's arguments, [what it returned]). make_dense(index, arguments) copies one that is not
// dense.
Ref host_side(PyObject* const* args, Py_ssize_t) {
    auto* host =
        new HostSide{{to_string(args[0]), Words(to_string(args[1])), to_strings(args[2]), {}, {}, {}},
                     Ref::share(args[3]),
                     Ref::share(args[4]),
                     Ref::share(args[5])};
    const Ref capsule =
        Ref::take(PyCapsule_New(host, capsule_name, [](PyObject* own) { delete &host_side_in(own); }));
    static PyMethodDef call = fast_call("call_host_side", call_host_side);
    return Ref::take(PyCFunction_New(&call, capsule.get()));
}

View view_of(PyObject* tensor) {
    Borrowed borrowed;
    if (borrowed.take(tensor) == Borrowed::Memory::none) return {};
    return View::of(borrowed.handle());
}

// overlaps(tensor, other), or with one tensor whether two of its own elements share memory.
Ref overlaps(PyObject* const* args, Py_ssize_t count) {
    const View view = view_of(args[0]);
    return Ref::share((count == 1 ? view.overlaps_itself() : view.overlaps(view_of(args[1]))) ? Py_True
                                                                                              : Py_False);
}

// refuse_overlap(op, name, other_name)
Ref refuse_overlap_of(PyObject* const* args, Py_ssize_t) {
    refuse_overlap(to_string(args[0]), to_string(args[1]), to_string(args[2]));
}

// check_rows(op, name, values, offsets)
Ref check_rows(PyObject* const* args, Py_ssize_t) {
    if (args[2] == Py_None || args[3] == Py_None || !are_rows(view_of(args[2]), view_of(args[3])))
        refuse_rows(to_string(args[0]), to_string(args[1]));
    return Ref::share(Py_None);
}

}  // namespace

Methods host_side_methods() {
    return {method<host_side, 6>("host_side"), method<overlaps, 1>("overlaps"),
            method<refuse_overlap_of, 3>("refuse_overlap"), method<check_rows, 4>("check_rows")};
}

}  // namespace ow
