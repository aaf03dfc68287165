// CUB's small types, functors and macros, with those that CUDA 13 dropped.
#pragma once

#include "numeric_limits.h"

#define CUB_VERSION 300001
#define CUB_MAJOR_VERSION 3
#define CUB_MINOR_VERSION 0
#define CUB_NS_QUALIFIER ::cub
#define CUB_RUNTIME_FUNCTION
#define CUB_PTX_WARP_THREADS 32
#define CUB_PTX_LOG_WARP_THREADS 5
#define CUB_WARP_THREADS(arch) 32
#define CUB_LOG_WARP_THREADS(arch) 5
#define CUB_MAX(a, b) (((b) > (a)) ? (b) : (a))
#define CUB_MIN(a, b) (((b) < (a)) ? (b) : (a))
#define CUB_QUOTIENT_CEILING(x, y) (((x) + (y) - 1) / (y))
#define CubDebug(error) (cudaError_t(error))
#define CubDebugExit(error) (cudaError_t(error) ? __builtin_abort() : void())

namespace cub {

struct NullType {};

template <int Value>
struct Int2Type {
    static constexpr int VALUE = Value;
};

// Rounded up.
template <int Value>
struct Log2 : Int2Type<(Value > 1 ? 32 - __builtin_clz(Value - 1) : 0)>{};

template <int Value>
struct PowerOfTwo : Int2Type<(Value & (Value - 1)) == 0> {};

// Storage for a T whose constructor does not run. Kernels lay these end to end, so the size keeps any
// alignment.
template <typename T>
struct Uninitialized {
    alignas(T) unsigned char storage[(sizeof(T) + 15) / 16 * 16];
    OW_BUILTIN T& Alias() { return reinterpret_cast<T&>(*this); }
};

template <typename KeyType, typename ValueType>
struct KeyValuePair {
    using Key = KeyType;
    using Value = ValueType;
    Key key;
    Value value;

    KeyValuePair() = default;
    constexpr KeyValuePair(const Key& key, const Value& value) : key(key), value(value) {}
    constexpr bool operator!=(const KeyValuePair& other) const {
        return key != other.key || value != other.value;
    }
};

template <typename T>
struct DoubleBuffer {
    T* d_buffers[2] = {};
    int selector = 0;

    DoubleBuffer() = default;
    DoubleBuffer(T* current, T* alternate) : d_buffers{current, alternate} {}
    T* Current() const { return d_buffers[selector]; }
    T* Alternate() const { return d_buffers[selector ^ 1]; }
};

template <typename T>
struct Traits {
    static constexpr T Max() { return ::cuda::std::numeric_limits<T>::max(); }
    static constexpr T Lowest() { return ::cuda::std::numeric_limits<T>::lowest(); }
};
template <typename T>
using FpLimits = Traits<T>;

using Sum = ow::functors::plus<>;
using Min = ow::functors::minimum<>;
using Max = ow::functors::maximum<>;
using Equality = ow::functors::equal_to<>;

struct Inequality {
    template <typename Left, typename Right>
    constexpr bool operator()(const Left& a, const Right& b) const {
        return a != b;
    }
};

struct Difference {
    template <typename Left, typename Right>
    constexpr auto operator()(const Left& a, const Right& b) const {
        return a - b;
    }
};

template <typename To>
struct CastOp {
    template <typename From>
    constexpr To operator()(const From& value) const {
        return To(value);
    }
};

// Of equal values, these keep the lower key.
struct ArgMax {
    template <typename Pair>
    constexpr Pair operator()(const Pair& a, const Pair& b) const {
        return b.value > a.value || (a.value == b.value && b.key < a.key) ? b : a;
    }
};
struct ArgMin {
    template <typename Pair>
    constexpr Pair operator()(const Pair& a, const Pair& b) const {
        return b.value < a.value || (a.value == b.value && b.key < a.key) ? b : a;
    }
};

template <typename Left, typename Right>
constexpr Left DivideAndRoundUp(Left a, Right b) {
    return ::cuda::ceil_div(a, b);
}

template <typename T, int Items, typename Op>
OW_BUILTIN std::remove_const_t<T> ThreadReduce(T (&items)[Items], Op op) {
    std::remove_const_t<T> total = items[0];
    for (int i = 1; i < Items; ++i) total = op(total, items[i]);
    return total;
}

enum CacheLoadModifier { LOAD_DEFAULT, LOAD_CA, LOAD_CG, LOAD_CS, LOAD_CV, LOAD_LDG, LOAD_VOLATILE };
enum CacheStoreModifier { STORE_DEFAULT, STORE_WB, STORE_CG, STORE_CS, STORE_WT, STORE_VOLATILE };

template <CacheLoadModifier Cache, typename Iterator>
OW_BUILTIN auto ThreadLoad(Iterator from) {
    if constexpr (Cache == LOAD_VOLATILE || Cache == LOAD_CV)
        return *static_cast<const volatile std::remove_pointer_t<Iterator>*>(from);
    else
        return *from;
}

template <CacheStoreModifier Cache, typename Iterator, typename T>
OW_BUILTIN void ThreadStore(Iterator to, T value) {
    if constexpr (Cache == STORE_VOLATILE)
        *static_cast<volatile std::remove_pointer_t<Iterator>*>(to) = value;
    else
        *to = value;
}

}  // namespace cub
