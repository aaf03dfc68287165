// The fast path of a Python host side, for arguments and results that need no conversion, and for replays.
// pytorch/forward/python.py has the slow path.
#include "python/call.h"

#include "core/records.h"
#include "cuda/driver.h"
#include "python/kernels.h"
#include "torch/framework.h"

namespace ow {
namespace {

class HostSide : public Shortcut {
  public:
    HostSide(Plan* plan, PyObject* const* functions)
        : own_plan(plan),
          run(Ref::share(functions[0])),
          normalize(Ref::share(functions[1])),
          make_dense(Ref::share(functions[2])),
          record(Ref::share(functions[3])) {}

    const Plan& plan() const override { return *own_plan; }
    Ref call(PyObject* const* arguments, bool via_torch_ops) override;

    const std::unique_ptr<Plan> own_plan;  // its key is the dimensions that `run` takes
    const Ref run, normalize, make_dense, record;
    Records records;
};

// As through the dispatcher, autograd does not follow what a host side does.
class WithoutGradients {
  public:
    WithoutGradients() { shim::aoti_torch_grad_mode_set_enabled(false); }
    ~WithoutGradients() { shim::aoti_torch_grad_mode_set_enabled(before_); }

  private:
    const bool before_ = shim::aoti_torch_grad_mode_is_enabled();
};

class HostCall : public PythonCall {
  public:
    HostCall(HostSide& host, PyObject* const* objects)
        : PythonCall(*host.own_plan), host_(host), objects_(objects) {}

    // Null if the host side has to run.
    std::shared_ptr<const Record> find_record() {
        if (host_.record.get() == Py_None || !shim::wrap_for_python) return nullptr;
        const std::optional<int64_t> settings = torch::settings();
        if (!settings) return nullptr;
        Key key;
        write_key(key, *settings);
        const std::shared_ptr<const Record> record = find_or_make(key);
        if (!record || !record->multiprocessors) return record;
        // A green context has fewer multiprocessors. Asking is slow, so the count joins the key only if the
        // first record depends on it and was made with another count.
        const int multiprocessors = cuda::multiprocessors(device_);
        if (multiprocessors == record->multiprocessors) return record;
        key.add(multiprocessors);
        return find_or_make(key);
    }

    Ref run_python() {
        for (int i = 0; i < plan_.arguments; ++i)
            if (is_written(i) && needs_copy(i)) return {};
        for (int i = 0; lists_ && i < plan_.arguments; ++i)
            for (const View& view : lists_[i].views)
                if (!view.is_dense()) return {};
        check_memory();
        const Ref given = for_the_function(true);
        const WithoutGradients off;
        Ref returned = Ref::take(PyObject_CallObject(host_.run.get(), given.get()));
        if (accept(returned.get())) return returned;
        const Ref box = Ref::take(Py_BuildValue("[N]", returned.release()));
        return Ref::take(
            PyObject_CallFunctionObjArgs(host_.normalize.get(), given.get(), box.get(), nullptr));
    }

  private:
    bool needs_copy(int i) const { return handles_[i] && !views_[i].is_dense(); }

    // The arguments, then the dimensions.
    Ref for_the_function(bool dense) const {
        Ref given = Ref::take(PyTuple_New(plan_.arguments + plan_.key.size()));
        int next = 0;
        for (; next < plan_.arguments; ++next)
            PyTuple_SetItem(given.get(), next, argument(next, dense).release());
        for (const Expression& dimension : plan_.key)
            PyTuple_SetItem(given.get(), next++, PyLong_FromLongLong(dimension.size(slots_)));
        return given;
    }

    Ref argument(int i, bool dense) const {
        if (plan_.items[i].kind == Item::Kind::real && !is_none(i))
            return Ref::take(PyFloat_FromDouble(scalar(i).real));
        if (!dense || !needs_copy(i)) return Ref::share(objects_[i]);
        const Ref arguments = tuple_of(objects_, plan_.arguments);
        return Ref::take(PyObject_CallFunction(host_.make_dense.get(), "iO", i, arguments.get()));
    }

    std::shared_ptr<const Record> find_or_make(const Key& key) const {
        auto [record, should_record] = host_.records.find(key);
        if (should_record) host_.records.add(key, record = make_record());
        return record;
    }

    std::shared_ptr<const Record> make_record() const {
        const WithoutGradients off;
        const Ref made = Ref::take(PyObject_CallObject(host_.record.get(), for_the_function(false).get()));
        if (made.get() == Py_None) return nullptr;
        std::vector<std::shared_ptr<Kernel>> kernels;
        for (Py_ssize_t i = 1; i < PyTuple_Size(made.get()); ++i)
            kernels.push_back(kernel_in(PyTuple_GetItem(made.get(), i)));
        return std::make_shared<Record>(Words(to_string(PyTuple_GetItem(made.get(), 0))), std::move(kernels));
    }

    bool accept(PyObject* returned) {
        const int first = plan_.arguments, results = plan_.results;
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

    // Whether the result is contiguous, and shares its memory with no other tensor.
    bool is_fresh(int i, PyObject* result) {
        if (!borrow(i, result) || !handles_[i]) return false;
        const View& view = views_[i];
        if (view.device != device_ || view.rank < int(plan_.items[i].dims.size()) || !view.is_contiguous())
            return false;
        bind_dimensions(i);
        int64_t offset;
        shim::aoti_torch_get_storage_offset(handles_[i], &offset);
        return offset == 0 && is_unshared(result);
    }

    HostSide& host_;
    PyObject* const* objects_;
};

Ref HostSide::call(PyObject* const* arguments, bool via_torch_ops) {
    HostCall call(*this, arguments);
    if (current_mode() == Mode::checked || !call.take(arguments, via_torch_ops)) return {};
    call.choose();
    const std::shared_ptr<const Record> found = call.find_record();
    if (!found) return call.run_python();
    {
        const WithoutGil released;
        const WithoutGradients off;
        call.replay(*found);
    }
    return call.results();
}

// host_side(name, words, names, owner, run, normalize, make_dense, record) gives the shortcut.
//
// It returns run(*arguments, *dimensions), or if that does not fit, normalize(run's arguments, [what it
// returned]). make_dense(index, arguments) copies one that is not dense. Unless it is None,
// record(*arguments, *dimensions) gives (words, *kernels), or None for a call that is not to be replayed.
Ref host_side(PyObject* const* args, Py_ssize_t) {
    return Shortcut::function_of(new HostSide(new_plan(args[0], args[1], args[2], args[3]), args + 4));
}

View view_of(PyObject* tensor) {
    Borrowed borrowed;
    if (borrowed.take(tensor) == Borrowed::Memory::none) return {};
    return framework.view(borrowed.handle());
}

// overlaps(written, *tensors) lists the pairs of tensors that share memory, by their places. The first
// `written` tensors are written, and each pair begins with one of those.
Ref overlaps(PyObject* const* args, Py_ssize_t count) {
    std::vector<View> views(count - 1);
    Overlaps overlaps(views.size());
    for (Py_ssize_t i = 0; i < count - 1; ++i)
        overlaps.add(views[i] = view_of(args[i + 1]), i < to_int(args[0]));
    Ref pairs = Ref::take(PyList_New(0));
    for (const auto [written, other] : overlaps.find())
        if (PyList_Append(pairs.get(), Ref::take(Py_BuildValue("ii", written, other)).get()))
            throw PythonError();
    return pairs;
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
    return {method<host_side, 8>("host_side"), method<overlaps, 1>("overlaps"),
            method<refuse_overlap_of, 3>("refuse_overlap"), method<check_rows, 4>("check_rows")};
}

}  // namespace ow
