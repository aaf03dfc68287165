// The CUDA driver, declared by hand and opened on first use: a process that stays on the CPU never touches
// it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace ow::cuda {

using Context = struct OpaqueContext*;
using Module = struct OpaqueModule*;
using Function = struct OpaqueFunction*;

struct LaunchAttribute {
    int id;
    alignas(8) unsigned value[16];
};

struct LaunchConfig {
    unsigned grid[3], block[3], shared;
    void* stream;
    LaunchAttribute* attributes;
    unsigned attribute_count;
};

// A CUdevResource that counts multiprocessors, with room to spare.
struct Resource {
    alignas(8) char head[96];
    unsigned multiprocessors;
    char tail[412];
};

#define OW_DRIVER_FUNCTIONS(X)                                         \
    X(cuInit, unsigned)                                                \
    X(cuGetErrorName, int, const char**)                               \
    X(cuGetErrorString, int, const char**)                             \
    X(cuDeviceGet, int*, int)                                          \
    X(cuDeviceGetAttribute, int*, int, int)                            \
    X(cuDevicePrimaryCtxRetain, Context*, int)                         \
    X(cuCtxGetCurrent, Context*)                                       \
    X(cuCtxGetDevice, int*)                                            \
    X(cuCtxSetCurrent, Context)                                        \
    X(cuModuleLoadData, Module*, const void*)                          \
    X(cuModuleGetFunction, Function*, Module, const char*)             \
    X(cuFuncGetAttribute, int*, int, Function)                         \
    X(cuFuncSetAttribute, Function, int, int)                          \
    X(cuLaunchKernelEx, const LaunchConfig*, Function, void**, void**) \
    X(cuThreadExchangeStreamCaptureMode, int*)                         \
    X(cuMemcpyAsync, void*, const void*, size_t, void*)                \
    X(cuModuleGetGlobal_v2, void**, size_t*, Module, const char*)      \
    X(cuMemsetD8Async, void*, unsigned char, size_t, void*)            \
    X(cuMemsetD16Async, void*, unsigned short, size_t, void*)          \
    X(cuMemsetD32Async, void*, unsigned, size_t, void*)                \
    X(cuStreamIsCapturing, void*, int*)                                \
    X(cuStreamSynchronize, void*)

// Null where the driver lacks them. Green contexts came with CUDA 12.4.
#define OW_LATER_FUNCTIONS(X)                                                                \
    X(cuTensorMapEncodeTiled, void*, int, unsigned, void*, const uint64_t*, const uint64_t*, \
      const unsigned*, const unsigned*, int, int, int, int)                                  \
    X(cuDriverGetVersion, int*)                                                              \
    X(cuDeviceGetName, char*, int, int)                                                      \
    X(cuStreamGetGreenCtx, void*, void**)                                                    \
    X(cuGreenCtxGetDevResource, void*, Resource*, int)

struct Driver {
#define OW_DECLARE(name, ...) int (*name)(__VA_ARGS__);
    OW_DRIVER_FUNCTIONS(OW_DECLARE)
    OW_LATER_FUNCTIONS(OW_DECLARE)
#undef OW_DECLARE
};

constexpr int max_devices = 128;  // torch's device indices are 8-bit

const Driver& driver();

// The driver's name for a status, and its explanation.
std::string describe(int status);
// Throws a KernelError that begins with `action`, unless the status is success.
void check(int status, const char* action);

int device_attribute(int device, int attribute);
// Such as "NVIDIA H100 PCIe".
std::string model_name(int device);

// How many multiprocessors the current stream may use: fewer than the device has in a green context.
int multiprocessors(int device);

// Makes a device's primary context, which torch uses too, current for a scope. A green context on that device
// stays current, since the default stream is then its own.
class OnDevice {
  public:
    explicit OnDevice(int device);
    OnDevice(const OnDevice&) = delete;
    ~OnDevice();

    bool is_green() const { return is_green_; }

  private:
    Context previous_ = nullptr;
    bool switched_ = false, is_green_ = false;
};

// Loading code is harmless while a graph is being captured, but is refused unless the thread says so.
class DespiteCapture {
  public:
    DespiteCapture() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }
    ~DespiteCapture() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }

  private:
    int mode_ = 2;  // relaxed
};

// Copies to or from the device, after the work on the current stream, and waits for it.
void copy(void* to, const void* from, size_t bytes, int device);

// Queues the writing of `count` copies of a value of 1, 2 or 4 bytes on the current stream.
void fill(void* memory, unsigned value, int bytes, size_t count, int device);

// Whether the current stream is being captured into a graph.
bool is_capturing(int device);

// Queues the writing of these words on the current stream. They are read at once, even for a CUDA graph.
void upload(void* to, const int64_t* words, size_t count, int device);

// Turns an abi::TensorMap into a CUtensorMap, in place.
void encode_tensor_map(void* map, int device);

}  // namespace ow::cuda
