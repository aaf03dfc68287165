// A stand-in for libcuda with two devices, whose memory is the host's. The second is older, and has no
// clusters, tensor maps or large parameters. Every kernel doubles `n` floats, (const float* x, float* out,
// int64_t n), but for "ow_upload", and "sum", which adds up a list of floats.
#include "driver.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "opweld/kernel.h"

using ow::cuda::LaunchConfig;

StandIn standin;

namespace {

constexpr int invalid_context = 201, unsupported_ptx = 222, invalid_handle = 400;

struct Function {
    std::string name;
    int device;
};

char contexts[2];
unsigned child_word;

template <typename T>
int fill(void* memory, T value, size_t count, void* stream) {
    if (standin.current < 0) return invalid_context;
    std::fill_n(static_cast<T*>(memory), count, value);
    standin.queued.push_back({"fill", standin.current, stream});
    return 0;
}

}  // namespace

#define UNLESS_FAILING                                                                     \
    if (const auto found = standin.failing.find(__func__); found != standin.failing.end()) \
    return found->second

extern "C" {

int cuInit(unsigned) {
    UNLESS_FAILING;
    return 0;
}

int cuGetErrorName(int status, const char** name) {
    static std::string text;
    *name = (text = "STATUS_" + std::to_string(status)).c_str();
    return 0;
}

int cuGetErrorString(int, const char** text) { return *text = "it failed", 0; }

int cuDeviceGet(int* handle, int ordinal) { return *handle = ordinal, ordinal < 2 ? 0 : 101; }

int cuDeviceGetAttribute(int* value, int attribute, int device) {
    UNLESS_FAILING;
    *value = attribute == 120  ? device == 0
             : attribute == 75 ? 9 - device
             : attribute == 97 ? 1000
                               : 10 + device;
    return 0;
}

int cuDevicePrimaryCtxRetain(char** context, int device) {
    UNLESS_FAILING;
    return *context = contexts + device, 0;
}

int cuCtxGetCurrent(char** context) {
    UNLESS_FAILING;
    return *context = standin.current < 0 ? nullptr : contexts + standin.current, 0;
}

int cuCtxGetDevice(int* device) { return *device = standin.current, 0; }

int cuCtxSetCurrent(char* context) {
    UNLESS_FAILING;
    return standin.current = context ? context - contexts : -1, 0;
}

int cuModuleLoadData(char** module, const char* image) {
    UNLESS_FAILING;
    if (standin.current == 1 && std::strstr(image, ".version 8")) return unsupported_ptx;
    *module = contexts + standin.current;
    return standin.current < 0 ? invalid_context : 0;
}

int cuModuleGetFunction(Function** function, char* module, const char* name) {
    UNLESS_FAILING;
    return *function = new Function{name, int(module - contexts)}, 0;
}

int cuModuleGetGlobal_v2(void** address, size_t*, char*, const char*) { return *address = &child_word, 0; }

// At most 512 threads, and 100 bytes of static shared memory.
int cuFuncGetAttribute(int* value, int attribute, Function*) {
    UNLESS_FAILING;
    return *value = attribute == 0 ? 512 : 100, 0;
}

int cuFuncSetAttribute(Function*, int, int) {
    UNLESS_FAILING;
    return 0;
}

int cuLaunchKernelEx(const LaunchConfig* config, Function* function, void** parameters, void**) {
    UNLESS_FAILING;
    if (function->device != standin.current) return invalid_handle;
    Queued& launch =
        standin.queued.emplace_back(Queued{function->name, standin.current, config->stream, *config});
    for (unsigned i = 0; i < config->attribute_count; ++i)
        launch.attributes[config->attributes[i].id] = config->attributes[i].value[0];
    if (function->name == "ow_upload") {
        const unsigned count =
            std::min(*static_cast<unsigned*>(parameters[1]), config->grid[0] * config->block[0]);
        return std::copy_n(static_cast<int64_t*>(parameters[2]), count,
                           *static_cast<int64_t**>(parameters[0])),
               0;
    }
    if (function->name == "sum") {
        const auto& list = *static_cast<ow::TensorList<float>*>(parameters[0]);
        float& sum = **static_cast<float**>(parameters[1]);
        for (int64_t i = 0; i < list.size(); ++i)
            sum = std::accumulate(list.data(i), list.data(i) + list.numel(i), sum);
        return 0;
    }
    const float* x = *static_cast<float**>(parameters[0]);
    std::transform(x, x + *static_cast<int64_t*>(parameters[2]), *static_cast<float**>(parameters[1]),
                   [](float value) { return 2 * value; });
    child_word += standin.child_status;
    return 0;
}

int cuTensorMapEncodeTiled(uint64_t* map, int type, unsigned rank, void* data, const uint64_t* sizes,
                           const uint64_t* strides, const unsigned* box, const unsigned* steps, int,
                           int swizzle, int, int) {
    const uint64_t seen[] = {uint64_t(type), rank,   uint64_t(data), sizes[1],
                             strides[0],     box[1], steps[1],       uint64_t(swizzle)};
    return std::copy(std::begin(seen), std::end(seen), map), 0;
}

int cuThreadExchangeStreamCaptureMode(int* mode) { return std::swap(*mode, standin.capture_mode), 0; }

int cuMemcpyAsync(void* to, const void* from, size_t bytes, void*) { return std::memcpy(to, from, bytes), 0; }

int cuMemsetD8Async(void* memory, unsigned char value, size_t count, void* stream) {
    return fill(memory, value, count, stream);
}

int cuMemsetD16Async(void* memory, unsigned short value, size_t count, void* stream) {
    return fill(memory, value, count, stream);
}

int cuMemsetD32Async(void* memory, unsigned value, size_t count, void* stream) {
    UNLESS_FAILING;
    return fill(memory, value, count, stream);
}

int cuStreamIsCapturing(void*, int* capturing) { return *capturing = 0, 0; }

int cuStreamSynchronize(void*) {
    UNLESS_FAILING;
    return 0;
}
}
