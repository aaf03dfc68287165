// Replaces ATen/cuda/CUDAContext.h and c10/cuda.
#pragma once

#include <cuda_runtime.h>

#include "opweld/light/aten.h"

#define C10_CUDA_CHECK(...)                                                              \
    do {                                                                                 \
        const cudaError_t ow_error = __VA_ARGS__;                                        \
        TORCH_CHECK(ow_error == cudaSuccess,                                             \
                    "CUDA error: ", (cudaGetLastError(), cudaGetErrorString(ow_error))); \
    } while (false)
#define AT_CUDA_CHECK C10_CUDA_CHECK
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())
#define C10_CUDA_CHECK_WARN(...)                                                              \
    do {                                                                                      \
        const cudaError_t ow_error = __VA_ARGS__;                                             \
        if (ow_error != cudaSuccess)                                                          \
            TORCH_WARN("CUDA warning: ", (cudaGetLastError(), cudaGetErrorString(ow_error))); \
    } while (false)
#define C10_CUDA_ERROR_HANDLED(...) __VA_ARGS__
#define C10_CUDA_CLEAR_ERROR() ((void)cudaGetLastError())
#define C10_CUDA_IGNORE_ERROR(...) ((void)(__VA_ARGS__), (void)cudaGetLastError())

namespace c10::cuda {

class CUDAStream {
  public:
    CUDAStream(int device, cudaStream_t stream) : device_(device), stream_(stream) {}
    explicit CUDAStream(int device) : CUDAStream(device, cudaStream_t(ow::extension::host->stream(device))) {}

    operator cudaStream_t() const { return stream_; }
    cudaStream_t stream() const { return stream_; }
    int64_t id() const { return int64_t(stream_); }
    CUDAStream unwrap() const { return *this; }
    DeviceIndex device_index() const { return device_; }
    Device device() const { return {kCUDA, device_}; }
    bool query() const { return cudaStreamQuery(stream_) == cudaSuccess; }
    void synchronize() const { C10_CUDA_CHECK(cudaStreamSynchronize(stream_)); }

  private:
    int device_;
    cudaStream_t stream_;
};

using CUDAGuard = DeviceGuard;
using OptionalCUDAGuard = DeviceGuard;
using ow::extension::current_device;

inline CUDAStream getCurrentCUDAStream(int device = -1) {
    return CUDAStream(device < 0 ? current_device() : device);
}

inline cudaDeviceProp* getDeviceProperties(int device) {
    static thread_local cudaDeviceProp* known[128];
    TORCH_CHECK(0 <= device && device < 128, "there is no CUDA device ", device);
    if (!known[device]) {
        cudaDeviceProp properties;
        C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, device));
        known[device] = new cudaDeviceProp(properties);
    }
    return known[device];
}
inline cudaDeviceProp* getCurrentDeviceProperties() { return getDeviceProperties(current_device()); }
inline DeviceIndex device_count() {
    int count = 0;
    return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}
inline int64_t getNumGPUs() { return device_count(); }
inline bool is_available() { return device_count() > 0; }
inline void set_device(int device) { C10_CUDA_CHECK(cudaSetDevice(device)); }
inline cudaError_t MaybeSetDevice(int device) {
    return device == current_device() ? cudaSuccess : cudaSetDevice(device);
}
inline void device_synchronize() { C10_CUDA_CHECK(cudaDeviceSynchronize()); }
inline void stream_synchronize(cudaStream_t stream) { C10_CUDA_CHECK(cudaStreamSynchronize(stream)); }
inline int warp_size() { return 32; }

template <typename T>
C10_HOST_DEVICE T ATenCeilDiv(T a, T b) {
    return (a + b - 1) / b;
}

}  // namespace c10::cuda

namespace at {

template <typename T>
C10_HOST_DEVICE T ceil_div(T a, T b) {
    return (a + b - 1) / b;
}
template <typename T>
C10_HOST_DEVICE T round_up(T a, T b) {
    return ceil_div(a, b) * b;
}

}  // namespace at
