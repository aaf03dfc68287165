#include "standalone/machine.h"

#include <dlfcn.h>

#include <atomic>
#include <mutex>

#include "core/error.h"
#include "cuda/driver.h"
#include "opweld/emulate/runtime.h"
#include "torch/shim.h"

namespace ow::standalone {
namespace {

// 3 for x86-64-v3, and 0 for any other.
Level cpu_level() {
#if defined(__x86_64__)
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi") &&
        __builtin_cpu_supports("bmi2"))
        return 3;
#endif
    return 0;
}

// torch's CUDA library may be loaded after this one, so its function is looked up at the first GPU call.
void find_streams() {
    auto& function = shim::aoti_torch_get_current_cuda_stream;
    if (void* library = function ? nullptr : dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD))
        function =
            reinterpret_cast<decltype(+function)>(dlsym(library, "aoti_torch_get_current_cuda_stream"));
}

Machine gpu(int device) {
    constexpr int major = 75, minor = 76, max_shared = 97;
    static std::once_flag once;
    std::call_once(once, find_streams);
    int driver = 0;
    if (cuda::driver().cuDriverGetVersion) cuda::driver().cuDriverGetVersion(&driver);
    return {true, 10 * cuda::device_attribute(device, major) + cuda::device_attribute(device, minor),
            cuda::device_attribute(device, max_shared), driver, cuda::model_name(device)};
}

}  // namespace

const Machine& Machine::of(int device) {
    static std::atomic<const Machine*> known[1 + cuda::max_devices];
    std::atomic<const Machine*>& machine = known[device + 1];
    if (!machine)
        machine = new Machine(device == host_device ? Machine{false, cpu_level(), emulate::max_shared_bytes}
                                                    : gpu(device));
    return *machine;
}

std::string Machine::text() const {
    if (!is_gpu) return "this CPU";
    return join("this GPU (", model, ", sm_", level, ", with a driver for CUDA ", driver / 1000, ".",
                driver % 1000 / 10, ")");
}

}  // namespace ow::standalone
