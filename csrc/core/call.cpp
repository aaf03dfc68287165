// One call of a declared op: check, allocate, launch. Python is entered only to build or to complain.
#include <sys/mman.h>

#include <algorithm>

#include "core/match.h"

namespace ow {
namespace {

// A large result comes straight from the system, and its page faults would cost more than most kernels do.
void prefer_huge_pages(const View& result) {
    constexpr uintptr_t least = 32 << 20, page = 2 << 20;
    const uintptr_t bytes = result.numel * DType::of(result.dtype).element_size();
    if (bytes < least) return;
    const uintptr_t start = reinterpret_cast<uintptr_t>(result.data), skip = -start % page;
    madvise(result.data + skip, (bytes - skip) / page * page, MADV_HUGEPAGE);
}

Ref tuple_of(const int64_t* numbers, int count) {
    Ref tuple = Ref::take(PyTuple_New(count));
    for (int i = 0; i < count; ++i) PyTuple_SetItem(tuple.get(), i, PyLong_FromLongLong(numbers[i]));
    return tuple;
}

class Invocation : Match {
  public:
    explicit Invocation(Plan& plan) : Match(plan) { std::fill_n(originals_, count_, nullptr); }

    ~Invocation() {
        for (int i = 0; i < count_; ++i)
            for (const shim::TensorHandle handle : {handles_[i], originals_[i]})
                if (handle && handle != borrowed_[i].handle()) shim::aoti_torch_delete_tensor_object(handle);
    }

    void from_stack(uint64_t* stack) {
        for (int i = 0; i < plan_.arguments; ++i) take(i, stack[i]);
        if (!bind() || !check()) explain();
        copy_what_is_overwritten();
        run();
        for (int i = plan_.arguments; i < count_; ++i)
            *stack++ = reinterpret_cast<uint64_t>(std::exchange(handles_[i], nullptr));
    }

    // Nothing, unless every argument fits as it is.
    Ref from_python(PyObject* const* objects) {
        for (int i = 0; i < plan_.arguments; ++i)
            if (!borrow(i, objects[i])) return {};
        if (!bind() || !check()) return {};
        {
            const WithoutGil released;
            run();
        }
        const int first = plan_.arguments, results = count_ - first;
        if (results == 0) return Ref::share(Py_None);
        if (results == 1) return to_python(handles_[first]);
        Ref tuple = Ref::take(PyTuple_New(results));
        for (int i = 0; i < results; ++i)
            PyTuple_SetItem(tuple.get(), i, to_python(handles_[first + i]).release());
        return tuple;
    }

  private:
    // torch.compile drops a clone that only kept an input apart from an argument written in place.
    void copy_what_is_overwritten() {
        for (int i = 0; i < plan_.arguments; ++i)
            for (int other = 0; handles_[i] && plan_.items[i].in_place && other < plan_.arguments; ++other)
                if (handles_[other] && !plan_.items[other].in_place && views_[i].overlaps(views_[other]))
                    swap_for_copy(other);
    }

    void run() {
        check_memory();
        const Variant& variant = plan_.variant(device_, slots_);
        for (int i = plan_.arguments; i < count_; ++i)
            if (!allocate_result(i)) explain();
        Geometry geometry;
        if (variant.kernel->has_grid && !measure(geometry)) explain();

        Argument arguments[max_parameters];
        const int parameters = variant.sources.size();
        for (int p = 0; p < parameters; ++p) arguments[p] = argument(variant, p);
        try {
            variant.kernel->launch(geometry, device_, arguments, parameters, Fault::signature);
        } catch (const Error& error) {
            // The user may never have seen the launch, and it is often the cause.
            if (error.fault() != Fault::kernel || !variant.kernel->has_grid) throw;
            fail(Fault::kernel, error.what(), "\nThe launch had the grid ", triple(geometry.grid),
                 ", the block ", triple(geometry.block), " and ", geometry.shared,
                 " bytes of dynamic shared memory; ", "threads=, grid=, block= and shared= set them.");
        }

        for (int i = 0; i < plan_.arguments; ++i)
            if (originals_[i] && plan_.items[i].in_place) copy(i, originals_[i], handles_[i]);
    }

    void take(int i, uint64_t word) {
        const Item& item = plan_.items[i];
        Value& value = slots_[item.slot];
        if (item.kind != Item::Kind::tensor) {
            value = Value::of(item.kind == Item::Kind::boolean ? word & 1 : word);
            if (item.kind == Item::Kind::real) value.kind = Value::Kind::real;
            return;
        }
        value = Value::of(0);
        if (item.optional) {
            uint64_t* box = reinterpret_cast<uint64_t*>(word);
            if (!box) return;
            word = *box;
            if (shim::torch_delete_stable_ivalue)
                shim::torch_delete_stable_ivalue(box);
            else
                delete box;
        }
        const auto handle = reinterpret_cast<shim::TensorHandle>(word);
        bool defined;
        shim::aoti_torch_is_defined(handle, &defined);
        if (!defined) return void(shim::aoti_torch_delete_tensor_object(handle));
        handles_[i] = handle;
        views_[i] = View::of(handle);
        value.integer = views_[i].numel;
    }

    shim::TensorHandle allocate(const int64_t* sizes, int rank, int32_t dtype) const {
        int64_t strides[max_rank], stride = 1;
        for (int d = rank; d-- > 0;) {
            strides[d] = stride;
            if (__builtin_mul_overflow(stride, std::max<int64_t>(sizes[d], 1), &stride)) return nullptr;
        }
        shim::TensorHandle handle;
        return shim::aoti_torch_empty_strided(rank, sizes, strides, dtype, device_type(), device_, &handle)
                   ? nullptr
                   : handle;
    }

    bool allocate_result(int i) {
        const Item& item = plan_.items[i];
        int64_t sizes[max_rank];
        const int rank = shape(i, sizes);
        if (rank < 0 || !(handles_[i] = allocate(sizes, rank, dtype(i)))) return false;
        views_[i] = View::of(handles_[i]);
        slots_[item.slot] = Value::of(views_[i].numel);
        if (device_ == host_device) prefer_huge_pages(views_[i]);
        if (item.filled && !fill(i, item.fill))
            fail(Fault::runtime, plan_.name, ": torch could not fill the result '", plan_.names[i], "'");
        return true;
    }

    // torch takes the value as a double, so an integer that a double cannot hold goes in as two halves.
    bool fill(int i, Value value) const {
        const View& view = views_[i];
        if (!view.numel) return true;
        if (value.kind == Value::Kind::real)
            return !shim::aoti_torch_aten_fill__Scalar(handles_[i], value.real);
        for (const int half : {0, 1}) {
            const int64_t stride = 2;
            shim::TensorHandle halves;
            if (shim::aoti_torch_create_tensor_from_blob(view.data + 4 * half, 1, &view.numel, &stride, 0,
                                                         int32_dtype, device_type(), device_, &halves))
                return false;
            const bool failed =
                shim::aoti_torch_aten_fill__Scalar(halves, int32_t(value.integer >> 32 * half));
            shim::aoti_torch_delete_tensor_object(halves);
            if (failed) return false;
        }
        return true;
    }

    int32_t device_type() const { return device_ == host_device ? shim::cpu_device : shim::cuda_device; }

    bool measure(Geometry& geometry) const {
        int64_t least = geometry.shared = plan_.geometry[6].size(slots_);
        for (int d = 0; d < 3; ++d) {
            geometry.grid[d] = plan_.geometry[d].size(slots_);
            geometry.block[d] = plan_.geometry[3 + d].size(slots_);
            least = std::min({least, geometry.grid[d], geometry.block[d]});
        }
        return least >= 0;
    }

    // Swaps in a contiguous, 16-byte-aligned copy, if the tensor is not that already.
    const View* dense(int i) {
        if (views_[i].is_dense()) return views_ + i;
        if (plan_.reports_copies.load(std::memory_order_relaxed)) report_copy(i);
        swap_for_copy(i);
        return views_ + i;
    }

    void report_copy(int i) const {
        const WithGil gil;
        const Ref strides = tuple_of(views_[i].strides, views_[i].rank);
        if (Ref::take(PyObject_CallFunction(plan_.on_copy.get(), "iOO", i, strides.get(), describe().get()))
                .get() == Py_True)
            plan_.reports_copies = false;
    }

    void swap_for_copy(int i) {
        View& view = views_[i];
        const shim::TensorHandle fresh = allocate(view.sizes, view.rank, view.dtype);
        if (!fresh)
            fail(Fault::runtime, plan_.name, ": out of memory for a contiguous copy of '", plan_.names[i],
                 "'");
        originals_[i] = std::exchange(handles_[i], fresh);
        copy(i, fresh, originals_[i]);
        view = View::of(fresh);
    }

    void copy(int i, shim::TensorHandle to, shim::TensorHandle from) const {
        if (shim::aoti_torch_copy_(to, from, 0))
            fail(Fault::runtime, plan_.name, ": torch could not copy '", plan_.names[i], "'");
    }

    Argument argument(const Variant& variant, int parameter) {
        const int i = variant.sources[parameter];
        if (i < 0) {
            const Value value = slots_[~i];
            Argument scalar{value.kind == Value::Kind::real ? Argument::Kind::real : Argument::Kind::integer};
            scalar.integer = value.integer;
            scalar.real = value.as_real();
            return scalar;
        }
        const Item& item = plan_.items[i];
        Role role = item.in_place ? Role::in_place : Role::input;
        if (i >= plan_.arguments) role = item.filled ? Role::filled_result : Role::result;
        if (!handles_[i]) return {Argument::Kind::absent, role, plan_.names[i].c_str()};
        const abi::Kind kind = variant.kernel->parameters[parameter].kind();
        return {Argument::Kind::tensor, role, plan_.names[i].c_str(),
                kind == abi::Kind::tensor ? views_ + i : dense(i),
                kind == abi::Kind::ragged && item.offsets >= 0 ? dense(item.offsets) : nullptr};
    }

    Ref describe(int i) const {
        const Item& item = plan_.items[i];
        if (item.kind == Item::Kind::real) return Ref::take(PyFloat_FromDouble(slots_[item.slot].real));
        if (item.kind != Item::Kind::tensor) return Ref::take(PyLong_FromLongLong(slots_[item.slot].integer));
        if (!handles_[i]) return Ref::share(Py_None);
        const View& view = views_[i];
        if (view.device == foreign_device)
            fail(Fault::value, plan_.name, ": argument '", plan_.names[i],
                 "' must be a dense tensor on the CPU or a CUDA device, got one of another layout or device, "
                 "or whose memory was freed");
        const Ref shape = tuple_of(view.sizes, view.rank);
        const char* dtype = DType::of(view.dtype).name;
        return Ref::take(Py_BuildValue("sOs", dtype ? dtype : "a dtype that kernels cannot take", shape.get(),
                                       device_name(view.device).c_str()));
    }

    Ref describe() const {
        Ref described = Ref::take(PyTuple_New(plan_.arguments));
        for (int i = 0; i < plan_.arguments; ++i) PyTuple_SetItem(described.get(), i, describe(i).release());
        return described;
    }

    [[noreturn]] __attribute__((cold)) void explain() const {
        const WithGil gil;
        Ref::take(PyObject_CallObject(plan_.explain.get(), describe().get()));
        fail(Fault::runtime, plan_.name, ": the results could not be allocated");
    }

    shim::TensorHandle originals_[max_tensors];  // set where handles_ holds a copy
};

}  // namespace

void call(Plan& plan, uint64_t* stack) { Invocation(plan).from_stack(stack); }

Ref call(Plan& plan, PyObject* const* arguments) { return Invocation(plan).from_python(arguments); }

}  // namespace ow
