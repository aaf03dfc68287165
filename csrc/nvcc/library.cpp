#include "nvcc/library.h"

#include "cpu/library_kernel.h"
#include "cuda/driver.h"
#include "opweld/nvcc/link.h"

namespace ow::cuda {
namespace {

// A host function that launches kernels, or a kernel from the same source as one.
class NvccKernel : public LibraryKernel {
  public:
    using LibraryKernel::LibraryKernel;

  private:
    void run(const Call& call) override {
        if (call.geometry.cluster > 1)
            fail(Fault::value, name,
                 ": cluster= cannot launch a kernel whose source has host code; give the ",
                 "kernel __cluster_dims__, or move it to a source of its own");
        const OnDevice on(call.device);
        enter(call);
    }
};

// load_cuda_library(name, path, has_grid, locate)
Ref load_cuda_library(PyObject* const* args, Py_ssize_t) {
    auto library = std::make_unique<cpu::Library>(to_string(args[1]), false, Ref::share(args[3]));
    attach_streams(*library);
    return wrap(std::make_shared<NvccKernel>(to_string(args[0]), std::move(library), to_int(args[2])));
}

}  // namespace

void attach_streams(const cpu::Library& library) {
    reinterpret_cast<nvcc::AttachStreams>(library.symbol("ow_attach_streams"))(current_stream);
}

}  // namespace ow::cuda

ow::Methods ow::cuda_library_methods() { return {method<cuda::load_cuda_library, 4>("load_cuda_library")}; }
