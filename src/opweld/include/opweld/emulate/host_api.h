// The common calls of the CUDA runtime, on the CPU: one device, whose memory is the host's.
//
// Work runs when it is queued, so streams and events have nothing to wait for. A launch that fails throws,
// as it does on a GPU under opweld. Like the device library, this includes no standard header.
#pragma once

#include "opweld/device/vectors.h"
#include "opweld/emulate/exit.h"

#define CUDART_VERSION 13000
#define CUDA_VERSION 13000
#define CUDARTAPI
// NVIDIA's guards, by which other headers tell that the runtime is there.
#define __CUDA_RUNTIME_H__
#define __DRIVER_TYPES_H__
#ifndef OW_ARCH
#define OW_ARCH 0  // 90 under ow.emulate(arch="sm_90")
#endif

enum cudaError {
    cudaSuccess = 0,
    cudaErrorInvalidValue = 1,
    cudaErrorMemoryAllocation = 2,
    cudaErrorInitializationError = 3,
    cudaErrorCudartUnloading = 4,
    cudaErrorInvalidConfiguration = 9,
    cudaErrorInsufficientDriver = 35,
    cudaErrorInvalidDeviceFunction = 98,
    cudaErrorNoDevice = 100,
    cudaErrorInvalidDevice = 101,
    cudaErrorNotReady = 600,
    cudaErrorIllegalAddress = 700,
    cudaErrorLaunchOutOfResources = 701,
    cudaErrorAssert = 710,
    cudaErrorMisalignedAddress = 716,
    cudaErrorLaunchFailure = 719,
    cudaErrorNotSupported = 801,
    cudaErrorUnknown = 999,
};
enum cudaMemcpyKind {
    cudaMemcpyHostToHost,
    cudaMemcpyHostToDevice,
    cudaMemcpyDeviceToHost,
    cudaMemcpyDeviceToDevice,
    cudaMemcpyDefault,
};
enum cudaDeviceAttr {
    cudaDevAttrMaxThreadsPerBlock = 1,
    cudaDevAttrMaxBlockDimX,
    cudaDevAttrMaxBlockDimY,
    cudaDevAttrMaxBlockDimZ,
    cudaDevAttrMaxGridDimX,
    cudaDevAttrMaxGridDimY,
    cudaDevAttrMaxGridDimZ,
    cudaDevAttrMaxSharedMemoryPerBlock = 8,
    cudaDevAttrWarpSize = 10,
    cudaDevAttrMaxRegistersPerBlock = 12,
    cudaDevAttrClockRate = 13,
    cudaDevAttrGpuOverlap = 15,
    cudaDevAttrMultiProcessorCount = 16,
    cudaDevAttrIntegrated = 18,
    cudaDevAttrComputeMode = 20,
    cudaDevAttrMemoryClockRate = 36,
    cudaDevAttrGlobalMemoryBusWidth = 37,
    cudaDevAttrL2CacheSize = 38,
    cudaDevAttrMaxThreadsPerMultiProcessor = 39,
    cudaDevAttrComputeCapabilityMajor = 75,
    cudaDevAttrComputeCapabilityMinor = 76,
    cudaDevAttrMaxSharedMemoryPerMultiprocessor = 81,
    cudaDevAttrMaxRegistersPerMultiprocessor = 82,
    cudaDevAttrCooperativeLaunch = 95,
    cudaDevAttrMaxSharedMemoryPerBlockOptin = 97,
    cudaDevAttrMaxBlocksPerMultiprocessor = 106,
    cudaDevAttrMemoryPoolsSupported = 115,
};
enum cudaComputeMode { cudaComputeModeDefault, cudaComputeModeExclusive, cudaComputeModeProhibited };
enum cudaFuncAttribute {
    cudaFuncAttributeMaxDynamicSharedMemorySize = 8,
    cudaFuncAttributePreferredSharedMemoryCarveout = 9,
};
enum cudaFuncCache {
    cudaFuncCachePreferNone,
    cudaFuncCachePreferShared,
    cudaFuncCachePreferL1,
    cudaFuncCachePreferEqual,
};
enum { cudaStreamDefault, cudaStreamNonBlocking };
enum { cudaEventDefault, cudaEventBlockingSync, cudaEventDisableTiming };

struct CUevent_st {
    long seconds, nanoseconds;
};
typedef cudaError cudaError_t;
typedef CUevent_st* cudaEvent_t;
typedef struct CUstream_st* cudaStream_t;
#define cudaStreamLegacy ((cudaStream_t)1)
#define cudaStreamPerThread ((cudaStream_t)2)

// The same figures as ow.device_info() gives.
struct cudaDeviceProp {
    char name[256] = "CPU";
    size_t totalGlobalMem = size_t(1) << 34;
    size_t sharedMemPerBlock = 48 * 1024;
    size_t sharedMemPerBlockOptin = ow::emulate::max_shared_bytes;
    size_t sharedMemPerMultiprocessor = ow::emulate::max_shared_bytes;
    int l2CacheSize = 1 << 20;
    int warpSize = 32;
    int maxThreadsPerBlock = 1024;
    int maxThreadsPerMultiProcessor = 1024;
    int maxThreadsDim[3] = {1024, 1024, 64};
    int maxGridSize[3] = {2147483647, 65535, 65535};
    int multiProcessorCount = ow::emulate::multiprocessors;
    int cooperativeLaunch = 1, computeMode = cudaComputeModeDefault;
    int major = OW_ARCH / 10, minor = OW_ARCH % 10;
    size_t totalConstMem = 64 * 1024, memPitch = 2147483647, textureAlignment = 512;
    int regsPerBlock = 65536, regsPerMultiprocessor = 65536, maxBlocksPerMultiProcessor = 16;
    int clockRate = 1000000, memoryClockRate = 1000000, memoryBusWidth = 64;
    int concurrentKernels = 0, unifiedAddressing = 1, managedMemory = 1, canMapHostMemory = 1, integrated = 1;
    int pageableMemoryAccess = 0, concurrentManagedAccess = 1, memoryPoolsSupported = 1, asyncEngineCount = 0;
    int persistingL2CacheMaxSize = 0, accessPolicyMaxWindowSize = 0;
};

namespace ow::emulate {

inline thread_local cudaError_t last_error;
inline cudaError_t refuse(cudaError_t error) { return last_error = error; }

int read_clock(int clock, CUevent_st* time) noexcept __asm__("clock_gettime");

inline cudaError_t allocate(void** pointer, size_t bytes, size_t element_bytes, const char* name) {
    *pointer = bytes && runtime ? runtime->allocate(bytes, element_bytes, name, false) : nullptr;
    return *pointer || !bytes ? cudaSuccess : refuse(cudaErrorMemoryAllocation);
}

// While it lives, host code may access device memory.
struct Copying {
    OW_INLINE Copying() { note(Event::copying, nullptr, 1); }
    OW_INLINE ~Copying() { note(Event::copying, nullptr, 0); }
};

template <typename T>
inline constexpr size_t item_bytes = sizeof(T);
template <>
inline constexpr size_t item_bytes<void> = 0;  // findings count bytes

// A kernel whose address was taken as a void*, and how to launch it. See `erased` in launch_by_address.h.
struct ErasedKernel {
    const void* address;
    void (*launch)(const ErasedKernel& kernel, void** parameters, const Shape& shape, Place place);
    const char* name;
    const ErasedKernel* next;
};
inline const ErasedKernel* erased_kernels;

inline cudaError_t launch_erased(const void* address, const Shape& shape, void** parameters, Place place) {
    const ErasedKernel* kernel = __atomic_load_n(&erased_kernels, __ATOMIC_ACQUIRE);
    while (kernel && kernel->address != address) kernel = kernel->next;
    if (!kernel)
        runtime->fail(0, "cudaLaunchKernel was given an address of no known kernel. On the CPU, ",
                      "write (void*)kernel with the kernel's own name, and for a template in a .cu file",
                      place);
    kernel->launch(*kernel, parameters, shape, place);
    return cudaSuccess;
}

}  // namespace ow::emulate

inline cudaError_t cudaPeekAtLastError() { return ow::emulate::last_error; }
inline cudaError_t cudaGetLastError() {
    const cudaError_t error = cudaPeekAtLastError();
    ow::emulate::last_error = cudaSuccess;
    return error;
}

#define OW_ERRORS(X)                              \
    X(cudaSuccess, "no error")                    \
    X(cudaErrorInvalidValue, "invalid argument")  \
    X(cudaErrorMemoryAllocation, "out of memory") \
    X(cudaErrorInvalidDevice, "invalid device ordinal")
inline const char* cudaGetErrorString(cudaError_t error) {
#define OW_EACH(name, text) error == name ? text:
    return OW_ERRORS(OW_EACH) "unknown error";
#undef OW_EACH
}
inline const char* cudaGetErrorName(cudaError_t error) {
#define OW_EACH(name, text) error == name ? #name:
    return OW_ERRORS(OW_EACH) "cudaErrorUnknown";
#undef OW_EACH
}
#undef OW_ERRORS

template <typename T>
cudaError_t cudaMallocManaged(T** pointer, size_t bytes, unsigned = 1) {
    return ow::emulate::allocate((void**)pointer, bytes, ow::emulate::item_bytes<T>, "cudaMalloc's memory");
}
template <typename T>
cudaError_t cudaMalloc(T** pointer, size_t bytes) {
    const cudaError_t error = cudaMallocManaged(pointer, bytes);
    ow::emulate::note(ow::emulate::Event::device_memory, (const void*)*pointer);
    return error;
}
inline cudaError_t cudaFree(void* pointer) { return ow::emulate::runtime->release(pointer), cudaSuccess; }
template <typename T>
cudaError_t cudaMallocAsync(T** pointer, size_t bytes, cudaStream_t) {
    return cudaMalloc(pointer, bytes);
}
template <typename T>
cudaError_t cudaMallocHost(T** pointer, size_t bytes, unsigned = 0) {
    return cudaMallocManaged(pointer, bytes);
}
inline cudaError_t cudaFreeAsync(void* pointer, cudaStream_t) { return cudaFree(pointer); }
inline cudaError_t cudaFreeHost(void* pointer) { return cudaFree(pointer); }

OW_BUILTIN cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                                       cudaStream_t = nullptr) {
    if (bytes && !(to && from)) return ow::emulate::refuse(cudaErrorInvalidValue);
    const ow::emulate::Copying copying;
    if (bytes) __builtin_memmove(to, from, bytes);
    return cudaSuccess;
}
OW_BUILTIN cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
    return cudaMemcpyAsync(to, from, bytes, kind);
}
OW_BUILTIN cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t = nullptr) {
    if (bytes && !to) return ow::emulate::refuse(cudaErrorInvalidValue);
    const ow::emulate::Copying copying;
    if (bytes) __builtin_memset(to, value, bytes);
    return cudaSuccess;
}
OW_BUILTIN cudaError_t cudaMemset(void* to, int value, size_t bytes) {
    return cudaMemsetAsync(to, value, bytes);
}

template <typename T>
cudaError_t cudaMemcpyToSymbolAsync(T& symbol, const void* from, size_t bytes, size_t offset = 0,
                                    cudaMemcpyKind kind = cudaMemcpyDefault, cudaStream_t = nullptr) {
    if (offset > sizeof(T) || bytes > sizeof(T) - offset) return ow::emulate::refuse(cudaErrorInvalidValue);
    return cudaMemcpy((char*)&symbol + offset, from, bytes, kind);
}
template <typename T>
cudaError_t cudaMemcpyFromSymbolAsync(void* to, const T& symbol, size_t bytes, size_t offset = 0,
                                      cudaMemcpyKind kind = cudaMemcpyDefault, cudaStream_t = nullptr) {
    if (offset > sizeof(T) || bytes > sizeof(T) - offset) return ow::emulate::refuse(cudaErrorInvalidValue);
    return cudaMemcpy(to, (const char*)&symbol + offset, bytes, kind);
}
#define cudaMemcpyToSymbol cudaMemcpyToSymbolAsync
#define cudaMemcpyFromSymbol cudaMemcpyFromSymbolAsync

inline cudaError_t cudaDeviceSynchronize(ow::emulate::Place place = ow::emulate::Place::here()) {
    if (ow::emulate::runtime->in_kernel())
        ow::emulate::runtime->fail(
            ow::emulate::thread_rank(),
            "a kernel cannot call cudaDeviceSynchronize() since CUDA 12. Move what follows it into another "
            "kernel, ",
            "and make that a tail launch: next<<<grid, block, 0, cudaStreamTailLaunch>>>(...)", place);
    return cudaSuccess;
}
inline cudaError_t cudaThreadSynchronize() { return cudaSuccess; }
inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
inline cudaError_t cudaSetDevice(int device) {
    return device ? ow::emulate::refuse(cudaErrorInvalidDevice) : cudaSuccess;
}
inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
    *properties = {};
    return cudaSetDevice(device);
}
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
    const cudaDeviceProp all;
    switch (attribute) {
            // clang-format off
        case cudaDevAttrMaxThreadsPerBlock: *value = all.maxThreadsPerBlock; break;
        case cudaDevAttrMaxBlockDimX ... cudaDevAttrMaxBlockDimZ: *value = all.maxThreadsDim[attribute - 2]; break;
        case cudaDevAttrMaxGridDimX ... cudaDevAttrMaxGridDimZ: *value = all.maxGridSize[attribute - 5]; break;
        case cudaDevAttrMaxRegistersPerBlock: *value = all.regsPerBlock; break;
        case cudaDevAttrL2CacheSize: *value = all.l2CacheSize; break;
        case cudaDevAttrMaxSharedMemoryPerBlock: *value = all.sharedMemPerBlock; break;
        case cudaDevAttrClockRate: *value = all.clockRate; break;
        case cudaDevAttrIntegrated: *value = all.integrated; break;
        case cudaDevAttrComputeMode: *value = all.computeMode; break;
        case cudaDevAttrWarpSize: *value = all.warpSize; break;
        case cudaDevAttrMultiProcessorCount: *value = all.multiProcessorCount; break;
        case cudaDevAttrMaxThreadsPerMultiProcessor: *value = all.maxThreadsPerMultiProcessor; break;
        case cudaDevAttrComputeCapabilityMajor: *value = all.major; break;
        case cudaDevAttrComputeCapabilityMinor: *value = all.minor; break;
        case cudaDevAttrMaxSharedMemoryPerMultiprocessor: *value = all.sharedMemPerMultiprocessor; break;
        case cudaDevAttrCooperativeLaunch: *value = all.cooperativeLaunch; break;
        case cudaDevAttrMaxSharedMemoryPerBlockOptin: *value = all.sharedMemPerBlockOptin; break;
        case cudaDevAttrGpuOverlap: *value = all.asyncEngineCount; break;
        case cudaDevAttrMemoryClockRate: *value = all.memoryClockRate; break;
        case cudaDevAttrGlobalMemoryBusWidth: *value = all.memoryBusWidth; break;
        case cudaDevAttrMaxRegistersPerMultiprocessor: *value = all.regsPerMultiprocessor; break;
        case cudaDevAttrMaxBlocksPerMultiprocessor: *value = all.maxBlocksPerMultiProcessor; break;
        case cudaDevAttrMemoryPoolsSupported: *value = all.memoryPoolsSupported; break;
        default: return ow::emulate::refuse(cudaErrorInvalidValue);
            // clang-format on
    }
    return cudaSetDevice(device);
}

inline cudaError_t cudaStreamCreate(cudaStream_t* stream) {
    return *stream = cudaStreamPerThread, cudaSuccess;
}
inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
    return cudaStreamCreate(stream);
}
inline cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaStreamQuery(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned = 0) { return cudaSuccess; }

inline cudaError_t cudaEventCreate(cudaEvent_t* event, unsigned = 0) {
    return *event = new CUevent_st(), cudaSuccess;
}
inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return cudaEventCreate(event); }
inline cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete event, cudaSuccess; }
inline cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }
inline cudaError_t cudaEventQuery(cudaEvent_t) { return cudaSuccess; }
inline cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t = nullptr) {
    constexpr int monotonic = 1;
    return ow::emulate::read_clock(monotonic, event), cudaSuccess;
}
inline cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
    *milliseconds = (end->seconds - start->seconds) * 1e3 + (end->nanoseconds - start->nanoseconds) * 1e-6;
    return cudaSuccess;
}

template <typename Kernel>
cudaError_t cudaFuncSetAttribute(Kernel, cudaFuncAttribute attribute, int value) {
    const bool too_much = attribute == cudaFuncAttributeMaxDynamicSharedMemorySize &&
                          size_t(value) > ow::emulate::max_shared_bytes;
    return too_much ? ow::emulate::refuse(cudaErrorInvalidValue) : cudaSuccess;
}
template <typename Kernel>
cudaError_t cudaFuncSetCacheConfig(Kernel, cudaFuncCache) {
    return cudaSuccess;
}
template <typename Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel, int, size_t) {
    return *blocks = 1, cudaSuccess;
}
template <typename Kernel>
cudaError_t cudaOccupancyMaxPotentialBlockSize(int* grid, int* block, Kernel, size_t = 0, int limit = 0) {
    *grid = cudaDeviceProp().multiProcessorCount;
    *block = limit && limit < 256 ? limit : 256;
    return cudaSuccess;
}

#define OW_LAUNCH(name, cooperative)                                                                         \
    inline cudaError_t name(const void* kernel, dim3 grid, dim3 block, void** parameters, size_t shared = 0, \
                            cudaStream_t = nullptr, ow::emulate::Place place = ow::emulate::Place::here()) { \
        const ow::emulate::Shape shape{                                                                      \
            {grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, shared, cooperative, false};              \
        return ow::emulate::launch_erased(kernel, shape, parameters, place);                                 \
    }
OW_LAUNCH(cudaLaunchKernel, false)
OW_LAUNCH(cudaLaunchCooperativeKernel, true)
#undef OW_LAUNCH

#include "opweld/emulate/host_extras.h"
#include "opweld/emulate/host_hints.h"
