// Replaces ATen/cuda/CUDAGeneratorImpl.h: a generator's seed and offset, for a kernel's own Philox.
#pragma once

#include <mutex>

#include "opweld/light/aten.h"

namespace at {

struct PhiloxCudaState {
    PhiloxCudaState() = default;
    PhiloxCudaState(uint64_t seed, uint64_t offset) : seed_{seed}, offset_{offset} {}

    union Payload {
        uint64_t val;
        int64_t* ptr;
    } seed_{}, offset_{};
    uint64_t offset_intragraph_ = 0;
    bool captured_ = false;
};

struct CUDAGeneratorImpl {
    std::pair<uint64_t, uint64_t> philox_engine_inputs(uint64_t count) const {
        return ow::extension::call<std::pair<uint64_t, uint64_t>>("philox_state", {generator, count});
    }
    PhiloxCudaState philox_cuda_state(uint64_t count) const {
        const auto [seed, offset] = philox_engine_inputs(count);
        return {seed, offset};
    }
    uint64_t current_seed() const { return generator.current_seed(); }
    void set_current_seed(uint64_t seed) const { generator.set_current_seed(seed); }

    Generator generator;
    // The runtime locks the generator. To wait for a shared mutex while holding the GIL could deadlock.
    static inline thread_local std::mutex mutex_;
};

inline uint64_t Generator::current_seed() const {
    return ow::extension::call<uint64_t>("generator_seed", {*this});
}
inline void Generator::set_current_seed(uint64_t seed) const {
    ow::extension::invoke("seed_generator", {*this, seed});
}
inline auto& Generator::mutex() const { return CUDAGeneratorImpl::mutex_; }

// There is one for each generator that was ever asked for it, as the pointer may be kept.
template <typename Impl>
Impl* Generator::get() const {
    TORCH_CHECK(defined(), "the generator is undefined");
    static thread_local auto& known = *new std::vector<Impl*>;
    for (Impl* each : known)
        if (each->generator.object_ == object_) return each;
    return known.emplace_back(new Impl{*this});
}

template <typename Impl>
Impl* check_generator(const optional<Generator>& given) {
    TORCH_CHECK(given, "Expected Generator but received nullopt");
    return given->get<Impl>();
}
template <typename Impl>
Impl* get_generator_or_default(const optional<Generator>& given, const Generator& otherwise) {
    return (given && given->defined() ? *given : otherwise).template get<Impl>();
}

namespace detail {
inline Generator getDefaultCPUGenerator() {
    return ow::extension::call<Generator>("default_generator", {Device(kCPU)});
}
inline Generator createCPUGenerator(uint64_t seed = 67280421310721) {
    return ow::extension::call<Generator>("new_generator", {Device(kCPU), seed});
}
}  // namespace detail

namespace cuda::detail {
inline Generator getDefaultCUDAGenerator(int device = -1) {
    return ow::extension::call<Generator>("default_generator", {Device(kCUDA, device)});
}
inline Generator createCUDAGenerator(int device = -1) {
    return ow::extension::call<Generator>("new_generator", {Device(kCUDA, device), 67280421310721});
}
}  // namespace cuda::detail

namespace cuda::philox {
C10_HOST_DEVICE inline std::tuple<uint64_t, uint64_t> unpack(PhiloxCudaState state) {
    return {state.seed_.val, state.offset_.val};
}
}  // namespace cuda::philox

}  // namespace at
