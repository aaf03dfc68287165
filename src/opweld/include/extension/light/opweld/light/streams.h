// Side streams, which are managed through torch's Python API, and events. On the CPU there is one stream.
#pragma once

#include "opweld/light/cuda.h"

namespace c10::cuda {

inline CUDAStream getStreamFromExternal(cudaStream_t stream, int device) {
    return CUDAStream(device, stream);
}
inline CUDAStream getDefaultCUDAStream(int device = -1) {
    return CUDAStream(device < 0 ? current_device() : device, nullptr);
}
inline CUDAStream getStreamFromPool(bool is_urgent = false, int device = -1) {
    if (device < 0) device = current_device();
    if (ow::extension::host->emulates_cuda()) return CUDAStream(device);
    return CUDAStream(device,
                      cudaStream_t(ow::extension::call<uintptr_t>("new_stream", {device, is_urgent})));
}
inline void setCurrentCUDAStream(CUDAStream stream) {
    if (!ow::extension::host->emulates_cuda())
        ow::extension::invoke("set_stream", {int(stream.device_index()), uintptr_t(stream.stream())});
}

class CUDAStreamGuard {
  public:
    explicit CUDAStreamGuard(CUDAStream stream) : device_(stream.device()), before_(stream.device_index()) {
        setCurrentCUDAStream(stream);
    }
    CUDAStreamGuard(const CUDAStreamGuard&) = delete;
    ~CUDAStreamGuard() { setCurrentCUDAStream(before_); }

  private:
    DeviceGuard device_;
    CUDAStream before_;
};

class CUDAEvent {
  public:
    explicit CUDAEvent(unsigned flags = cudaEventDisableTiming) : flags_(flags) {}
    CUDAEvent(CUDAEvent&& other) noexcept
        : flags_(other.flags_), event_(std::exchange(other.event_, nullptr)) {}
    ~CUDAEvent() {
        if (event_) cudaEventDestroy(event_);
    }

    operator cudaEvent_t() const { return event_; }
    cudaEvent_t event() const { return event_; }
    void record(const CUDAStream& stream = getCurrentCUDAStream()) {
        if (!event_) C10_CUDA_CHECK(cudaEventCreateWithFlags(&event_, flags_));
        C10_CUDA_CHECK(cudaEventRecord(event_, stream));
    }
    void block(const CUDAStream& stream) const {
        if (event_) C10_CUDA_CHECK(cudaStreamWaitEvent(stream, event_, 0));
    }
    void synchronize() const {
        if (event_) C10_CUDA_CHECK(cudaEventSynchronize(event_));
    }
    bool query() const { return !event_ || cudaEventQuery(event_) == cudaSuccess; }
    float elapsed_time(const CUDAEvent& end) const {
        float milliseconds;
        TORCH_CHECK(event_ && end.event_, "both events must be recorded before their time is taken");
        C10_CUDA_CHECK(cudaEventElapsedTime(&milliseconds, event_, end));
        return milliseconds;
    }

  private:
    unsigned flags_;
    cudaEvent_t event_ = nullptr;
};

}  // namespace c10::cuda
