// Part of every library that nvcc builds. The linker sends the library's calls of each function `f` here, to
// `__wrap_f`: the default stream becomes torch's current one, a failed launch throws, and exit() stops only
// the call. CUDA's types are declared by hand, as its headers take longer to read than the rest.
#include <cxxabi.h>
#include <stdio.h>
#include <stdlib.h>

#include <exception>

#include "opweld/emulate/runtime.h"
#include "opweld/nvcc/link.h"

using Stream = void*;
using Bytes = size_t;
struct Dim3 {
    unsigned x, y, z;
};
struct LaunchConfig {
    Dim3 grid, block;
    Bytes shared;
    Stream stream;
    void* attributes;
    unsigned attribute_count;
};

extern "C" {
int cudaGetDevice(int* device);
int cudaGetLastError();
const char* cudaGetErrorName(int error);
const char* cudaGetErrorString(int error);
__attribute__((weak)) int cudaFuncGetName(const char** name, const void* kernel);  // from CUDA 12.3
}

namespace ow::emulate {
const Runtime* runtime;
}

namespace {

ow::nvcc::CurrentStream current_stream;

// Null is the default stream, and 1 is cudaStreamLegacy, as Thrust spells it.
Stream own(Stream stream) {
    int device;
    if (size_t(stream) > 1 || !current_stream || cudaGetDevice(&device)) return stream;
    return current_stream(device);
}

struct LaunchFailure : std::exception {
    char text[600];
    const char* what() const noexcept override { return text; }
};

int launched(int error, const void* kernel, Dim3 grid, Dim3 block, Bytes shared) {
    if (!error) return 0;
    const char* symbol = "a kernel";
    if (cudaFuncGetName) cudaFuncGetName(&symbol, kernel);
    cudaGetLastError();  // or the next call that checks would be blamed
    char* name = abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr);
    LaunchFailure failure;
    snprintf(
        failure.text, sizeof failure.text,
        "cannot launch %.300s with the grid (%u, %u, %u), the block (%u, %u, %u) and %zu bytes of dynamic "
        "shared memory: %s (%s)",
        name ? name : symbol, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared,
        cudaGetErrorString(error), cudaGetErrorName(error));
    free(name);
    throw failure;
}

}  // namespace

#define OW_EXPORT extern "C" __attribute__((visibility("default")))

OW_EXPORT int ow_attach(const ow::emulate::Runtime* runtime) {
    ow::emulate::runtime = runtime;
    return ow::emulate::version;
}

OW_EXPORT void ow_attach_streams(ow::nvcc::CurrentStream current) { current_stream = current; }

// toolchain/nvcc.py reads the names from the uses of this macro. Weak, as not every CUDA has every function.
#define OW_WRAP(name, ...)                                           \
    extern "C" __attribute__((weak)) int __real_##name(__VA_ARGS__); \
    extern "C" int __wrap_##name(__VA_ARGS__)

// clang-format off
#define OW_LAUNCH_PARAMETERS const void* kernel, Dim3 grid, Dim3 block, void** arguments, Bytes shared, Stream stream
#define OW_LAUNCH(real) launched(real(kernel, grid, block, arguments, shared, own(stream)), kernel, grid, block, shared)
OW_WRAP(__cudaLaunchKernel, OW_LAUNCH_PARAMETERS) { return OW_LAUNCH(__real___cudaLaunchKernel); }
OW_WRAP(cudaLaunchKernel, OW_LAUNCH_PARAMETERS) { return OW_LAUNCH(__real_cudaLaunchKernel); }
OW_WRAP(cudaLaunchCooperativeKernel, OW_LAUNCH_PARAMETERS) { return OW_LAUNCH(__real_cudaLaunchCooperativeKernel); }
// clang-format on
OW_WRAP(cudaLaunchKernelExC, const LaunchConfig* given, const void* kernel, void** arguments) {
    LaunchConfig config = *given;
    config.stream = own(config.stream);
    const int error = __real_cudaLaunchKernelExC(&config, kernel, arguments);
    return launched(error, kernel, config.grid, config.block, config.shared);
}

OW_WRAP(cudaStreamSynchronize, Stream stream) { return __real_cudaStreamSynchronize(own(stream)); }
OW_WRAP(cudaStreamQuery, Stream stream) { return __real_cudaStreamQuery(own(stream)); }
OW_WRAP(cudaStreamWaitEvent, Stream stream, void* event, unsigned flags) {
    return __real_cudaStreamWaitEvent(own(stream), event, flags);
}
OW_WRAP(cudaEventRecord, void* event, Stream stream) { return __real_cudaEventRecord(event, own(stream)); }
OW_WRAP(cudaMallocAsync, void** pointer, Bytes bytes, Stream stream) {
    return __real_cudaMallocAsync(pointer, bytes, own(stream));
}
OW_WRAP(cudaFreeAsync, void* pointer, Stream stream) { return __real_cudaFreeAsync(pointer, own(stream)); }
OW_WRAP(cudaMemsetAsync, void* to, int value, Bytes bytes, Stream stream) {
    return __real_cudaMemsetAsync(to, value, bytes, own(stream));
}
OW_WRAP(cudaMemset2DAsync, void* to, Bytes pitch, int value, Bytes width, Bytes height, Stream stream) {
    return __real_cudaMemset2DAsync(to, pitch, value, width, height, own(stream));
}
OW_WRAP(cudaMemcpyAsync, void* to, const void* from, Bytes bytes, int kind, Stream stream) {
    return __real_cudaMemcpyAsync(to, from, bytes, kind, own(stream));
}
OW_WRAP(cudaMemcpy2DAsync, void* to, Bytes to_pitch, const void* from, Bytes from_pitch, Bytes width,
        Bytes height, int kind, Stream stream) {
    return __real_cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height, kind, own(stream));
}
OW_WRAP(cudaMemcpy3DAsync, const void* copy, Stream stream) {
    return __real_cudaMemcpy3DAsync(copy, own(stream));
}
OW_WRAP(cudaMemcpyToSymbolAsync, const void* symbol, const void* from, Bytes bytes, Bytes offset, int kind,
        Stream stream) {
    return __real_cudaMemcpyToSymbolAsync(symbol, from, bytes, offset, kind, own(stream));
}
OW_WRAP(cudaMemcpyFromSymbolAsync, void* to, const void* symbol, Bytes bytes, Bytes offset, int kind,
        Stream stream) {
    return __real_cudaMemcpyFromSymbolAsync(to, symbol, bytes, offset, kind, own(stream));
}

// Calls that take no stream are moved to torch's stream, to keep their order. Blocking calls still block.
static int then_wait(int error) { return error ? error : __wrap_cudaStreamSynchronize(nullptr); }

OW_WRAP(cudaMemset, void* to, int value, Bytes bytes) {
    return __wrap_cudaMemsetAsync(to, value, bytes, nullptr);
}
OW_WRAP(cudaMemset2D, void* to, Bytes pitch, int value, Bytes width, Bytes height) {
    return __wrap_cudaMemset2DAsync(to, pitch, value, width, height, nullptr);
}
OW_WRAP(cudaMemcpy, void* to, const void* from, Bytes bytes, int kind) {
    constexpr int device_to_device = 3;
    const int error = __wrap_cudaMemcpyAsync(to, from, bytes, kind, nullptr);
    return kind == device_to_device ? error : then_wait(error);
}
OW_WRAP(cudaMemcpy2D, void* to, Bytes to_pitch, const void* from, Bytes from_pitch, Bytes width, Bytes height,
        int kind) {
    return then_wait(__wrap_cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height, kind, nullptr));
}
OW_WRAP(cudaMemcpy3D, const void* copy) { return then_wait(__wrap_cudaMemcpy3DAsync(copy, nullptr)); }
OW_WRAP(cudaMemcpyToSymbol, const void* symbol, const void* from, Bytes bytes, Bytes offset, int kind) {
    return then_wait(__wrap_cudaMemcpyToSymbolAsync(symbol, from, bytes, offset, kind, nullptr));
}
OW_WRAP(cudaMemcpyFromSymbol, void* to, const void* symbol, Bytes bytes, Bytes offset, int kind) {
    return then_wait(__wrap_cudaMemcpyFromSymbolAsync(to, symbol, bytes, offset, kind, nullptr));
}

// Callers assume that these never throw, so the runtime leaves their frames with a long jump.
static int stop(const char* what, const char* detail, ow::emulate::Place place) {
    if (ow::emulate::runtime) ow::emulate::runtime->fail(0, what, detail, place);
    _Exit(1);
}
OW_WRAP(exit, int) { return stop("it called ", "exit()", {}); }
OW_WRAP(abort, void) { return stop("it called ", "abort()", {}); }
OW_WRAP(__assert_fail, const char* condition, const char* file, unsigned line, const char*) {
    return stop("assertion failed: ", condition, {file, int(line)});
}
