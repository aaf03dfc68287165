#include "python/kernels.h"

#include <algorithm>

#include "cuda/driver.h"
#include "cuda/kernel.h"
#include "nvcc/library.h"

namespace ow {
namespace {

Ref wrap(std::shared_ptr<Kernel> kernel) {
    return capsule_of(new std::shared_ptr<Kernel>(std::move(kernel)));
}

std::vector<abi::Parameter> parameters_in(PyObject* codes) {
    std::vector<abi::Parameter> parameters;
    for (const unsigned code : to_ints(codes)) parameters.push_back({code});
    return parameters;
}

// load_cpu(name, path, has_grid, checked, locate)
Ref load_cpu(PyObject* const* args, Py_ssize_t) {
    auto library =
        std::make_unique<cpu::Library>(to_string(args[1]), to_int(args[3]), locating_with(args[4]));
    return wrap(cpu::load_kernel(to_string(args[0]), std::move(library), to_int(args[2])));
}

// load_cuda(name, codes, image, symbol, device, launches=False)
Ref load_cuda(PyObject* const* args, Py_ssize_t count) {
    return wrap(cuda::load_kernel(to_string(args[0]), parameters_in(args[1]), to_string(args[2]),
                                  to_string(args[3]), to_int(args[4]), count > 5 && to_int(args[5])));
}

// load_cuda_library(name, path, has_grid, locate)
Ref load_cuda_library(PyObject* const* args, Py_ssize_t) {
    auto library = std::make_unique<cpu::Library>(to_string(args[1]), false, locating_with(args[3]));
    return wrap(nvcc::load_kernel(to_string(args[0]), std::move(library), to_int(args[2])));
}

// A kernel that was built for another machine. It checks arguments, and cannot run.
class DescribedKernel : public Kernel {
  public:
    using Kernel::Kernel;

  private:
    void run(const Call&) override {
        fail(Fault::runtime, name, " is built for export, and cannot run here");
    }
};

// described_kernel(name, codes, has_grid)
Ref described_kernel(PyObject* const* args, Py_ssize_t) {
    return wrap(
        std::make_shared<DescribedKernel>(to_string(args[0]), parameters_in(args[1]), to_int(args[2])));
}

// multiprocessors(device)
Ref multiprocessors(PyObject* const* args, Py_ssize_t) {
    return Ref::take(PyLong_FromLong(cuda::multiprocessors(to_int(args[0]))));
}

// is_capturing(device)
Ref is_capturing(PyObject* const* args, Py_ssize_t) {
    return Ref::share(cuda::is_capturing(to_int(args[0])) ? Py_True : Py_False);
}

// name_parameters(kernel, *names)
Ref name_parameters(PyObject* const* args, Py_ssize_t count) {
    Kernel& kernel = *kernel_in(args[0]);
    if (size_t(count - 1) == kernel.parameters.size())
        for (Py_ssize_t i = 1; i < count; ++i) kernel.parameter_names.push_back(to_string(args[i]));
    return Ref::share(Py_None);
}

// parameter_codes(kernel)
Ref parameter_codes(PyObject* const* args, Py_ssize_t) {
    std::vector<int64_t> codes;
    for (const abi::Parameter parameter : kernel_in(args[0])->codes) codes.push_back(parameter.code);
    return tuple_of(codes.data(), codes.size());
}

// check_parameter(kernel's name, parameter's name, code) throws if nothing can be passed for it. With five
// more, (kind, role, dtype, rank, is_ragged), it throws unless that can. A rank of -1 - n is n or more.
Ref check_one_parameter(PyObject* const* args, Py_ssize_t count) {
    const abi::Parameter p{unsigned(to_int(args[2]))};
    const std::string about = join(to_string(args[0]), ": parameter ", to_string(args[1]));
    check_parameter(about, p, nullptr);
    if (count < 8) return Ref::share(Py_None);
    View view{};
    view.dtype = to_int(args[5]);
    view.rank = to_int(args[6]);
    if (view.rank < 0) view.rank = std::max<int64_t>(-1 - view.rank, p.rank());
    const Argument argument{Argument::Kind(to_int(args[3])),
                            Role(to_int(args[4])),
                            nullptr,
                            &view,
                            to_int(args[7]) ? &view : nullptr,
                            1};
    check_parameter(about, p, &argument);
    return Ref::share(Py_None);
}

}  // namespace

cpu::Library::Locate locating_with(PyObject* locate) {
    return [function = std::make_shared<Ref>(Ref::share(locate))](const std::string& text) {
        const WithGil gil;
        return to_string(
            Ref::take(PyObject_CallFunctionObjArgs(function->get(), from_string(text).get(), nullptr)).get());
    };
}

Methods kernel_methods() {
    return {method<load_cpu, 5>("load_cpu"),
            method<load_cuda, 5>("load_cuda"),
            method<load_cuda_library, 4>("load_cuda_library"),
            method<described_kernel, 3>("described_kernel"),
            method<multiprocessors, 1>("multiprocessors"),
            method<is_capturing, 1>("is_capturing"),
            method<name_parameters, 1>("name_parameters"),
            method<parameter_codes, 1>("parameter_codes"),
            method<check_one_parameter, 3>("check_parameter")};
}

}  // namespace ow
