#include "nvcc/library.h"

#include "core/framework.h"
#include "cpu/library_kernel.h"
#include "cuda/driver.h"
#include "opweld/nvcc/link.h"

namespace ow::nvcc {
namespace {

class NvccKernel : public LibraryKernel {
  public:
    using LibraryKernel::LibraryKernel;

  private:
    bool is_for_a_gpu() const override { return true; }

    void run(const Call& call) override {
        if (call.geometry.cluster > 1)
            fail(Fault::value, name,
                 ": cluster= cannot launch a kernel whose source has host code; give the ",
                 "kernel __cluster_dims__, or move it to a source of its own");
        const cuda::OnDevice on(call.device);
        enter(call);
    }
};

}  // namespace

void attach_streams(const cpu::Library& library) {
    reinterpret_cast<AttachStreams>(library.symbol("ow_attach_streams"))(framework.stream);
}

std::shared_ptr<Kernel> load_kernel(std::string name, std::unique_ptr<cpu::Library> library, bool has_grid) {
    attach_streams(*library);
    return std::make_shared<NvccKernel>(std::move(name), std::move(library), has_grid);
}

}  // namespace ow::nvcc
