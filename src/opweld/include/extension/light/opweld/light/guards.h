// Scope guards for the current device, gradient mode and the GIL; and at::parallel_for.
#pragma once

#include "opweld/light/objects.h"

namespace ow::extension {

// Declared under other names, so that this header needs no CUDA header.
#ifdef OW_ON_CPU
inline int get_device(int* index) { return *index = 0; }
inline int set_device(int) { return 0; }
#else
int get_device(int* index) __asm__("cudaGetDevice");
int set_device(int index) __asm__("cudaSetDevice");
#endif

inline int current_device() {
    int index = 0;
    get_device(&index);
    return index;
}

template <bool Held>
class Gil {
  public:
    Gil() : before_(host->hold_gil(Held)) {}
    Gil(const Gil&) = delete;
    ~Gil() { host->hold_gil(before_); }

  private:
    bool before_;
};

}  // namespace ow::extension

namespace c10 {

class DeviceGuard {
  public:
    DeviceGuard() = default;
    explicit DeviceGuard(int index) { set_index(index); }
    explicit DeviceGuard(Device device) { set_device(device); }
    explicit DeviceGuard(optional<Device> device) { set_device(device.value_or(kCPU)); }
    DeviceGuard(const DeviceGuard&) = delete;
    ~DeviceGuard() { set_index(before_); }

    void set_device(Device device) { set_index(device.index()); }
    void reset() { set_index(before_); }
    Device current_device() const { return {kCUDA, ow::extension::current_device()}; }
    Device original_device() const { return before_ < 0 ? current_device() : Device(kCUDA, before_); }
    void reset_device(Device device) { set_device(device); }
    void set_index(int index) {
        const int current = index < 0 ? index : ow::extension::current_device();
        if (current == index) return;
        if (before_ < 0) before_ = current;
        ow::extension::set_device(index);
    }

  private:
    int before_ = -1;
};
using OptionalDeviceGuard = DeviceGuard;

namespace cuda {}

}  // namespace c10

namespace at {

namespace cuda {
using namespace c10::cuda;
}

struct GradMode {
    static bool is_enabled() {
        return ow::extension::from_object<bool>(ow::extension::invoke("is_grad_enabled", {}));
    }
    static void set_enabled(bool enabled) { ow::extension::invoke("set_grad_enabled", {enabled}); }
};

class AutoGradMode {
  public:
    explicit AutoGradMode(bool enabled) { GradMode::set_enabled(enabled); }
    AutoGradMode(const AutoGradMode&) = delete;
    ~AutoGradMode() { GradMode::set_enabled(before_); }

  private:
    bool before_ = GradMode::is_enabled();
};

struct NoGradGuard : AutoGradMode {
    NoGradGuard() : AutoGradMode(false) {}
};

inline int get_num_threads() {
    return ow::extension::from_object<int>(ow::extension::invoke("get_num_threads", {}));
}

namespace light {
inline thread_local int part_number = -1;
}
inline int get_thread_num() { return light::part_number < 0 ? 0 : light::part_number; }
inline bool in_parallel_region() { return light::part_number >= 0; }

// As in torch there are no more parts than threads, so a part's number can choose its scratch memory.
template <typename Body>
void parallel_for(int64_t begin, int64_t end, int64_t grain, const Body& body) {
    const int64_t count = end - begin;
    if (count <= grain || count <= 1 || in_parallel_region())
        return count > 0 ? void(body(begin, end)) : void();
    const int64_t most = grain > 1 ? (count + grain - 1) / grain : count, threads = get_num_threads();
    const int64_t parts = most < threads ? most : threads, size = (count + parts - 1) / parts;
    const auto run = [&](int64_t first, int64_t last) {
        struct Leave {
            ~Leave() { light::part_number = -1; }
        } leave;
        for (int64_t i = first; i < last && i * size < count; ++i)
            light::part_number = i,
            body(begin + i * size, (i + 1) * size < count ? begin + (i + 1) * size : end);
    };
    const auto part = [](int64_t first, int64_t last, void* closure) {
        (*static_cast<decltype(run)*>(closure))(first, last);
    };
    const ow::extension::Gil<false> released;
    ow::extension::host->parallel_for(0, parts, 1, part, (void*)&run);
}

}  // namespace at
