#include "cuda/driver.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>

#include "core/error.h"
#include "core/framework.h"
#include "opweld/tensor_map.h"

namespace ow::cuda {
namespace {

Driver open_driver() {
    void* library = dlopen("libcuda.so.1", RTLD_LAZY);
    if (!library) fail(Fault::toolchain, "the NVIDIA driver is not installed: ", dlerror());
    Driver found;
#define OW_REQUIRE(name, ...)                                                          \
    if (!(found.name = reinterpret_cast<decltype(found.name)>(dlsym(library, #name)))) \
        fail(Fault::toolchain, "the NVIDIA driver has no " #name "; install one for CUDA 12 or later");
    OW_DRIVER_FUNCTIONS(OW_REQUIRE)
#define OW_FIND(name, ...) found.name = reinterpret_cast<decltype(found.name)>(dlsym(library, #name));
    OW_LATER_FUNCTIONS(OW_FIND)
    if (const int status = found.cuInit(0))
        fail(Fault::toolchain, "the NVIDIA driver did not start (CUDA error ", status, "); see nvidia-smi");
    return found;
}

int device_handle(int device) {
    int handle;
    check(driver().cuDeviceGet(&handle, device), "finding the device");
    return handle;
}

Context primary_context(int device) {
    static std::atomic<Context> contexts[max_devices];
    Context context = contexts[device].load(std::memory_order_relaxed);
    if (!context) {
        check(driver().cuDevicePrimaryCtxRetain(&context, device_handle(device)), "opening the device");
        contexts[device] = context;
    }
    return context;
}

// Null unless the stream belongs to one. The null stream is the current context's.
void* green_context(void* stream) {
    void* green = nullptr;
    return driver().cuStreamGetGreenCtx && !driver().cuStreamGetGreenCtx(stream, &green) ? green : nullptr;
}

bool is_in_green_context(int device) {
    int current;
    return green_context(nullptr) && !driver().cuCtxGetDevice(&current) && current == device_handle(device);
}

}  // namespace

const Driver& driver() {
    static const Driver opened = open_driver();
    return opened;
}

std::string describe(int status) {
    const char *name = nullptr, *text = nullptr;
    driver().cuGetErrorName(status, &name);
    driver().cuGetErrorString(status, &text);
    return name && text ? join(text, " (", name, ")") : join("CUDA error ", status);
}

void check(int status, const char* action) {
    if (status) fail(Fault::kernel, action, " failed: ", describe(status));
}

int device_attribute(int device, int attribute) {
    int value;
    check(driver().cuDeviceGetAttribute(&value, attribute, device_handle(device)), "querying the device");
    return value;
}

std::string model_name(int device) {
    char name[256] = "";
    if (driver().cuDeviceGetName) driver().cuDeviceGetName(name, sizeof name - 1, device_handle(device));
    return name;
}

int multiprocessors(int device) {
    constexpr int device_multiprocessors = 16, resource_multiprocessors = 1;
    static std::atomic<int> whole[max_devices];
    const OnDevice on(device);
    void* stream = framework.stream(device);
    void* green = stream || on.is_green() ? green_context(stream) : nullptr;
    if (!green && !whole[device]) whole[device] = device_attribute(device, device_multiprocessors);
    if (!green) return whole[device];
    Resource resource{};
    check(driver().cuGreenCtxGetDevResource(green, &resource, resource_multiprocessors),
          "querying a green context");
    return resource.multiprocessors;
}

OnDevice::OnDevice(int device) {
    const Context wanted = primary_context(device);
    Context current;
    check(driver().cuCtxGetCurrent(&current), "reading the current device");
    if (current == wanted || (is_green_ = current && is_in_green_context(device))) return;
    check(driver().cuCtxSetCurrent(wanted), "switching device");
    // A thread with no context is on device 0 in torch's eyes, and must stay there.
    previous_ = current;
    switched_ = current || device != 0;
}

OnDevice::~OnDevice() {
    if (switched_) driver().cuCtxSetCurrent(previous_);
}

void copy(void* to, const void* from, size_t bytes, int device) {
    const OnDevice on(device);
    void* stream = framework.stream(device);
    check(driver().cuMemcpyAsync(to, from, bytes, stream), "copying between host and device");
    check(driver().cuStreamSynchronize(stream), "copying between host and device");
}

void fill(void* memory, unsigned value, int bytes, size_t count, int device) {
    const OnDevice on(device);
    void* stream = framework.stream(device);
    check(bytes == 4   ? driver().cuMemsetD32Async(memory, value, count, stream)
          : bytes == 2 ? driver().cuMemsetD16Async(memory, value, count, stream)
                       : driver().cuMemsetD8Async(memory, value, count, stream),
          "filling a tensor");
}

bool is_capturing(int device) {
    const OnDevice on(device);
    int capturing;
    check(driver().cuStreamIsCapturing(framework.stream(device), &capturing), "querying the stream");
    return capturing;
}

void encode_tensor_map(void* map, int device) {
    constexpr int device_major = 75, not_interleaved = 0;
    const abi::TensorMap given = *static_cast<const abi::TensorMap*>(map);
    if (!driver().cuTensorMapEncodeTiled || device_attribute(device, device_major) < 9)
        fail(Fault::value, device_name(device), " has no tensor maps; they need sm_90");
    unsigned box[5], steps[5];
    std::copy_n(given.box, 5, box);
    std::copy_n(given.steps, 5, steps);
    const OnDevice on(device);
    check(driver().cuTensorMapEncodeTiled(map, given.type, given.rank, given.data, given.sizes, given.strides,
                                          box, steps, not_interleaved, given.swizzle, given.l2_promotion,
                                          given.fills_with_nan),
          "encoding a tensor map");
}

}  // namespace ow::cuda
