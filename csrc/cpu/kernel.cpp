// The entry of a library built for the CPU: a CUDA kernel, or a host function.
#include "cpu/library_kernel.h"

namespace ow::cpu {
namespace {

class CpuKernel : public LibraryKernel {
  public:
    using LibraryKernel::LibraryKernel;

  private:
    void run(const Call& call) override {
        if (call.geometry.cluster > 1)
            fail(Fault::kernel, name,
                 ": thread block clusters cannot run on the CPU; launch it with none there");
        if (call.device != host_device && !library_->checked)
            fail(Fault::value, name, ": built for the CPU, but its tensors are on ",
                 device_name(call.device));
        enter(call);
    }
};

}  // namespace

std::shared_ptr<Kernel> load_kernel(std::string name, std::unique_ptr<Library> library, bool has_grid) {
    return std::make_shared<CpuKernel>(std::move(name), std::move(library), has_grid);
}

}  // namespace ow::cpu
