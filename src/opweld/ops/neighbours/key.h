// A neighbour as the GPU's searches compare it.
#pragma once

constexpr uint32_t kInfinityBits = 0x7f800000u;

// A distance's bits sort in the same order as the distance. With the index in the low half, one comparison
// breaks ties too. NaN and infinity are never less than `none`.
struct alignas(8) Key {
    uint32_t index, distance;

    __device__ __forceinline__ static Key of(float distance, int index) {
        return {uint32_t(index), __float_as_uint(distance)};
    }
    __device__ __forceinline__ static Key none() { return {0, kInfinityBits}; }
    __device__ __forceinline__ uint64_t bits() const { return uint64_t(distance) << 32 | index; }
    __device__ __forceinline__ bool operator<(Key other) const { return bits() < other.bits(); }
    __device__ __forceinline__ bool exists() const { return distance < kInfinityBits; }
};
