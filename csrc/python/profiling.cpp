// What the profiler's Python half needs: launches handed over to it, and the counts.
#include "python/kernels.h"

#include "cpu/profile/profiler.h"
#include "cuda/driver.h"

namespace ow {
namespace {

struct Launch {
    const Call& call;
    int arguments;
};

// Has a kernel's parameters, and leaves each launch to `function(launch, device, (*grid, *block, shared))`.
class Intercepted : public Kernel {
  public:
    Intercepted(const Kernel& like, PyObject* function)
        : Kernel(like.name, like.codes, like.has_grid), function_(Ref::share(function)) {
        parameter_names = like.parameter_names;
    }

  private:
    void run(const Call& call) override {
        const WithGil gil;
        const Geometry& g = call.geometry;
        const int64_t sizes[] = {g.grid[0],  g.grid[1],  g.grid[2], g.block[0],
                                 g.block[1], g.block[2], g.shared};
        const Ref launch = capsule_of(new Launch{call, int(parameters.size())});
        Ref::take(PyObject_CallFunction(function_.get(), "OiO", launch.get(), call.device,
                                        tuple_of(sizes, std::size(sizes)).get()));
    }

    const Ref function_;
};

// intercept(kernel, function)
Ref intercept(PyObject* const* args, Py_ssize_t) {
    return capsule_of(new std::shared_ptr<Kernel>(new Intercepted(*kernel_in(args[0]), args[1])));
}

// relaunch(launch, kernel), while that launch is intercepted.
Ref relaunch(PyObject* const* args, Py_ssize_t) {
    const auto& [call, count] = inside<Launch>(args[0]);
    Kernel& kernel = *kernel_in(args[1]);
    {
        const WithoutGil released;
        kernel.launch(call.geometry, call.device, call.arguments, count, Fault::type);
    }
    return Ref::share(Py_None);
}

// begin_profile(runs_all)
Ref begin_profile(PyObject* const* args, Py_ssize_t) {
    cpu::Profiler::begin(to_int(args[0]));
    return Ref::share(Py_None);
}

void append(const Ref& list, PyObject* item) {
    if (PyList_Append(list.get(), Ref::take(item).get())) throw PythonError();
}

// end_profile() gives the fields of each `Grid` of profiler/counts.py.
Ref end_profile(PyObject* const*, Py_ssize_t) {
    Ref grids = Ref::take(PyList_New(0));
    for (const cpu::GridProfile& grid : cpu::Profiler::end()) {
        const Ref counts = Ref::take(PyList_New(0));
        for (const cpu::Counts& c : grid.counts) {
            const Ref stride =
                c.stride == cpu::irregular ? Ref::share(Py_None) : Ref::take(PyLong_FromLongLong(c.stride));
            append(counts, Py_BuildValue("niiidddddOOn", c.code, int(c.use), c.is_shared, c.bytes, c.requests,
                                         c.lanes, c.units, c.least, c.conflicts, stride.get(),
                                         from_string(c.memory).get(), c.memory_bytes));
        }
        const auto [blocks, threads, shared, is_cooperative, is_tail] = grid.shape;
        append(grids, Py_BuildValue("OO(III)(III)nniiO", from_string(grid.library).get(),
                                    from_string(grid.kernel).get(), blocks.x, blocks.y, blocks.z, threads.x,
                                    threads.y, threads.z, shared, Py_ssize_t(grid.followed), grid.is_cut,
                                    grid.has_stalled, counts.get()));
    }
    return grids;
}

// device_attribute(device, the driver's number for it)
Ref device_attribute(PyObject* const* args, Py_ssize_t) {
    return Ref::take(PyLong_FromLong(cuda::device_attribute(to_int(args[0]), to_int(args[1]))));
}

}  // namespace

Methods profiling_methods() {
    return {method<intercept, 2>("intercept"), method<relaunch, 2>("relaunch"),
            method<begin_profile, 1>("begin_profile"), method<end_profile, 0>("end_profile"),
            method<device_attribute, 2>("device_attribute")};
}

}  // namespace ow
