// Replaces c10/cuda/CUDACachingAllocator.h. Each block is a tensor of bytes, so it comes from torch's
// cache.
#pragma once

#include <map>
#include <mutex>

#include "opweld/light/aten.h"

namespace c10 {

class DataPtr {
  public:
    DataPtr() = default;
    explicit DataPtr(at::Tensor bytes) : bytes_(std::move(bytes)), address_(bytes_.data_ptr()) {}
    DataPtr(DataPtr&&) = default;
    DataPtr& operator=(DataPtr&&) = default;

    void* get() const { return bytes_.defined() ? address_ : nullptr; }
    void* mutable_get() const { return get(); }
    explicit operator bool() const { return get(); }
    Device device() const { return bytes_.device(); }
    void clear() { bytes_.reset(); }
    const at::Tensor& bytes() const { return bytes_; }

  private:
    at::Tensor bytes_;
    void* address_ = nullptr;
};

class Allocator {
  public:
    DataPtr allocate(size_t bytes) const {
        return DataPtr(at::empty(int64_t(bytes), at::device(kCUDA).dtype(kByte)));
    }

    // No tensor is made or dropped under the mutex, as that may wait for the GIL.
    void* raw_allocate(size_t bytes) {
        DataPtr block = allocate(bytes);
        void* const address = block.get();
        const std::lock_guard<std::mutex> lock(mutex_);
        if (address) blocks_[address] = std::move(block);
        return address;
    }
    void raw_deallocate(void* address) {
        std::unique_lock<std::mutex> lock(mutex_);
        const auto block = blocks_.extract(address);
        lock.unlock();
        TORCH_CHECK(block || !address, "invalid device pointer: the caching allocator did not give it");
    }
    void* raw_alloc(size_t bytes) { return raw_allocate(bytes); }
    void raw_delete(void* address) { raw_deallocate(address); }

  private:
    std::mutex mutex_;
    std::map<void*, DataPtr> blocks_;
};

namespace cuda {
namespace CUDACachingAllocator {

using CUDAAllocator = Allocator;

inline Allocator* get() {
    static Allocator* const allocator = new Allocator;
    return allocator;
}
inline void* raw_alloc(size_t bytes) { return get()->raw_alloc(bytes); }
inline void raw_delete(void* address) { get()->raw_delete(address); }
template <typename Stream>
void recordStream(const DataPtr& block, const Stream& stream) {
    block.bytes().record_stream(stream);
}
template <typename Stream>
void recordStream(const at::Tensor::Memory& block, const Stream& stream) {
    block.tensor.record_stream(stream);
}
inline void emptyCache() { ow::extension::invoke("cuda.empty_cache", {}); }

}  // namespace CUDACachingAllocator

inline Allocator* getCUDADeviceAllocator() { return CUDACachingAllocator::get(); }

}  // namespace cuda
}  // namespace c10
