#include "cuda/kernel.h"

#include <mutex>

#include "core/framework.h"
#include "cuda/driver.h"

namespace ow::cuda {
namespace {

// The driver's numbers for the attributes used here.
constexpr int function_max_threads = 0, function_static_shared = 1, function_max_dynamic_shared = 8,
              function_large_clusters = 14;
constexpr int device_max_shared = 97, device_has_clusters = 120;
constexpr int launch_cooperative = 2, launch_cluster = 4;

// By the CUDA runtime's numbers, which are not the driver's.
std::string child_error(unsigned error) {
    if (error == 69)
        return "more launches are pending than the device allows (2048 by default). Launch fewer, larger "
               "children";
    if (error == 1 || error == 9)
        return "its grid, block or shared memory is empty or beyond the device's limits";
    if (error == 65) return "launches are nested too deep";
    return join("CUDA runtime error ", error);
}

// Its module is never unloaded: a captured graph may launch it long after the op is gone.
class CudaKernel : public Kernel {
  public:
    CudaKernel(std::string name, std::vector<abi::Parameter> parameters, const std::string& image,
               const std::string& symbol, int device, bool launches)
        : Kernel(std::move(name), std::move(parameters), true) {
        const OnDevice on(device);
        const DespiteCapture relaxed;
        const std::string loading = join("loading ", this->name, " on ", device_name(device));
        const auto loaded = [&](int status) { check(status, loading.c_str()); };
        Module module;
        int static_shared;
        loaded(driver().cuModuleLoadData(&module, image.c_str()));
        loaded(driver().cuModuleGetFunction(&function_, module, symbol.c_str()));
        if (launches)
            loaded(driver().cuModuleGetGlobal_v2(&child_status_, nullptr, module, "ow_child_status"));
        if (launches) loaded(driver().cuModuleGetFunction(&after_children_, module, "ow_after_children"));
        loaded(driver().cuFuncGetAttribute(&max_threads_, function_max_threads, function_));
        loaded(driver().cuFuncGetAttribute(&static_shared, function_static_shared, function_));
        max_shared_ = device_attribute(device, device_max_shared) - static_shared;
        loaded(driver().cuFuncSetAttribute(function_, function_max_dynamic_shared, max_shared_));
        has_clusters_ = device_attribute(device, device_has_clusters);
        if (has_clusters_) loaded(driver().cuFuncSetAttribute(function_, function_large_clusters, 1));
    }

  private:
    bool is_for_a_gpu() const override { return true; }

    void run(const Call& call) override {
        const Geometry& g = call.geometry;
        if (const int64_t threads = g.block[0] * g.block[1] * g.block[2]; threads > max_threads_)
            fail(Fault::value, name, ": a block of ", threads, " threads is more than the ", max_threads_,
                 " that this kernel's registers or __launch_bounds__ allow");
        if (g.shared > max_shared_)
            fail(Fault::value, name, ": ", g.shared, " bytes of dynamic shared memory is more than the ",
                 max_shared_, " that ", device_name(call.device), " has for this kernel");
        if (g.cluster > 1 && !has_clusters_)
            fail(Fault::value, name, ": ", device_name(call.device), " has no clusters; they need sm_90");

        LaunchAttribute attributes[2];
        LaunchConfig config{{}, {}, unsigned(g.shared), framework.stream(call.device), attributes, 0};
        for (int d = 0; d < 3; ++d) {
            config.grid[d] = g.grid[d];
            config.block[d] = g.block[d];
        }
        if (g.cooperative) attributes[config.attribute_count++] = {launch_cooperative, {1}};
        if (g.cluster > 1)
            attributes[config.attribute_count++] = {launch_cluster, {unsigned(g.cluster), 1, 1}};
        const OnDevice on(call.device);
        child_status_ ? launch_parent(config, call) : start(config, call);
    }

    // Waits for the kernel and its children, to learn whether all were launched; see opweld/child_launch.cu.
    void launch_parent(const LaunchConfig& config, const Call& call) {
        const std::string running = join(name, ": running it and its children");
        const auto set_status = [&](unsigned value) {
            return driver().cuMemsetD32Async(child_status_, value, 1, config.stream);
        };
        int capturing;
        check(driver().cuStreamIsCapturing(config.stream, &capturing), running.c_str());
        if (capturing) {
            start(config, call);
            const LaunchConfig single{{1, 1, 1}, {1, 1, 1}, 0, config.stream, nullptr, 0};
            return check(driver().cuLaunchKernelEx(&single, after_children_, nullptr, nullptr),
                         running.c_str());
        }
        const std::lock_guard lock(child_mutex_);
        unsigned status;
        check(set_status(1), running.c_str());
        try {
            start(config, call);
        } catch (const Error&) {
            set_status(0);
            throw;
        }
        check(driver().cuMemcpyAsync(&status, child_status_, sizeof status, config.stream), running.c_str());
        check(set_status(0), running.c_str());
        check(driver().cuStreamSynchronize(config.stream), running.c_str());
        if (status > 1)
            fail(Fault::kernel, name, ": cannot launch a child kernel: ", child_error(status - 1));
    }

    void start(const LaunchConfig& config, const Call& call) {
        if (const int status = driver().cuLaunchKernelEx(&config, function_, call.parameters, nullptr))
            fail(Fault::kernel, name, ": the launch on ", device_name(call.device),
                 " failed: ", describe(status));
    }

    Function function_, after_children_;
    void* child_status_ = nullptr;  // on the device; null unless the kernel launches kernels
    std::mutex child_mutex_;
    int max_threads_, max_shared_;
    bool has_clusters_;
};

}  // namespace

std::shared_ptr<Kernel> load_kernel(std::string name, std::vector<abi::Parameter> parameters,
                                    const std::string& image, const std::string& symbol, int device,
                                    bool launches) {
    return std::make_shared<CudaKernel>(std::move(name), std::move(parameters), image, symbol, device,
                                        launches);
}

}  // namespace ow::cuda
