// The rarer calls of the CUDA runtime, on the CPU. host_api.h includes this.
#pragma once

#define CUDART_CB
typedef void (*cudaHostFn_t)(void*);
typedef void (*cudaStreamCallback_t)(cudaStream_t, cudaError_t, void*);

enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
enum cudaMemoryType {
    cudaMemoryTypeUnregistered,
    cudaMemoryTypeHost,
    cudaMemoryTypeDevice,
    cudaMemoryTypeManaged
};
enum { cudaHostAllocDefault, cudaHostAllocPortable, cudaHostAllocMapped, cudaHostAllocWriteCombined = 4 };
enum { cudaHostRegisterDefault, cudaHostRegisterPortable, cudaHostRegisterMapped };
enum { cudaMemAttachGlobal = 1, cudaMemAttachHost, cudaMemAttachSingle = 4 };
enum { cudaSharedmemCarveoutDefault = -1, cudaSharedmemCarveoutMaxL1, cudaSharedmemCarveoutMaxShared = 100 };
enum { cudaCpuDeviceId = -1 };

// Launches run one after another, so a hint that they may overlap changes nothing.
enum cudaLaunchAttributeID {
    cudaLaunchAttributeIgnore,
    cudaLaunchAttributeCooperative = 2,
    cudaLaunchAttributeClusterDimension = 4,
    cudaLaunchAttributeProgrammaticStreamSerialization = 6,
    cudaLaunchAttributePriority = 8,
};
struct cudaLaunchAttribute {
    cudaLaunchAttributeID id;
    union {
        int cooperative, programmaticStreamSerializationAllowed, priority;
        uint3 clusterDim;
    } val;
};
struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
    cudaLaunchAttribute* attrs;
    unsigned numAttrs;
};
inline void cudaGridDependencySynchronize() {}
inline void cudaTriggerProgrammaticLaunchCompletion() {}

struct cudaFuncAttributes {
    size_t sharedSizeBytes = 0, constSizeBytes = 0, localSizeBytes = 0;
    int maxThreadsPerBlock = 1024, numRegs = 32, ptxVersion = OW_ARCH, binaryVersion = OW_ARCH;
    int maxDynamicSharedSizeBytes = ow::emulate::max_shared_bytes;
};
struct cudaPointerAttributes {
    cudaMemoryType type;
    int device;
    void *devicePointer, *hostPointer;
};

template <typename Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel) {
    return *attributes = {}, cudaSuccess;
}
inline cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
    return *attributes = {cudaMemoryTypeDevice, 0, (void*)pointer, (void*)pointer}, cudaSuccess;
}
inline cudaError_t cudaMemGetInfo(size_t* unused, size_t* total) {
    return *unused = *total = cudaDeviceProp().totalGlobalMem, cudaSuccess;
}
inline cudaError_t cudaRuntimeGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
inline cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }
inline cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) { return *can = 0, cudaSuccess; }
inline cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
    return *status = cudaStreamCaptureStatusNone, cudaSuccess;
}
inline cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
    return cudaStreamCreate(stream);
}
inline cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* most) {
    return *least = *most = 0, cudaSuccess;
}
inline cudaError_t cudaLaunchHostFunc(cudaStream_t, void (*function)(void*), void* data) {
    return function(data), cudaSuccess;
}
inline cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t function, void* data,
                                         unsigned) {
    return function(stream, cudaSuccess, data), cudaSuccess;
}
inline cudaError_t cudaDeviceEnablePeerAccess(int, unsigned) {
    return ow::emulate::refuse(cudaErrorInvalidDevice);
}
inline cudaError_t cudaDeviceDisablePeerAccess(int) { return ow::emulate::refuse(cudaErrorInvalidDevice); }

template <typename T>
cudaError_t cudaHostAlloc(T** pointer, size_t bytes, unsigned) {
    return cudaMallocHost(pointer, bytes);
}
template <typename T>
cudaError_t cudaHostGetDevicePointer(T** pointer, void* on_host, unsigned) {
    return *pointer = (T*)on_host, cudaSuccess;
}
template <typename T>
cudaError_t cudaGetSymbolAddress(void** pointer, const T& symbol) {
    return *pointer = (void*)&symbol, cudaSuccess;
}
template <typename T>
cudaError_t cudaMallocPitch(T** pointer, size_t* pitch, size_t width, size_t height) {
    return cudaMalloc(pointer, (*pitch = (width + 511) / 512 * 512) * height);
}

OW_BUILTIN cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                                         size_t width, size_t height, cudaMemcpyKind kind,
                                         cudaStream_t = nullptr) {
    if (width > to_pitch || width > from_pitch) return ow::emulate::refuse(cudaErrorInvalidValue);
    for (size_t y = 0; y < height; ++y)
        if (const cudaError_t error =
                cudaMemcpy((char*)to + y * to_pitch, (const char*)from + y * from_pitch, width, kind))
            return error;
    return cudaSuccess;
}
OW_BUILTIN cudaError_t cudaMemset2DAsync(void* to, size_t pitch, int value, size_t width, size_t height,
                                         cudaStream_t = nullptr) {
    if (width > pitch) return ow::emulate::refuse(cudaErrorInvalidValue);
    for (size_t y = 0; y < height; ++y)
        if (const cudaError_t error = cudaMemset((char*)to + y * pitch, value, width)) return error;
    return cudaSuccess;
}
#define cudaMemcpy2D cudaMemcpy2DAsync
#define cudaMemset2D cudaMemset2DAsync
