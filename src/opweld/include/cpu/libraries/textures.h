// Texture and surface objects. A handle is the address of a description in managed memory.
#pragma once

#include "arrays.h"

enum cudaTextureAddressMode {
    cudaAddressModeWrap,
    cudaAddressModeClamp,
    cudaAddressModeMirror,
    cudaAddressModeBorder
};
enum cudaTextureFilterMode { cudaFilterModePoint, cudaFilterModeLinear };
enum cudaTextureReadMode { cudaReadModeElementType, cudaReadModeNormalizedFloat };
enum cudaSurfaceBoundaryMode { cudaBoundaryModeZero, cudaBoundaryModeClamp, cudaBoundaryModeTrap };
enum cudaResourceType { cudaResourceTypeArray, cudaResourceTypeLinear = 2, cudaResourceTypePitch2D };

struct cudaResourceDesc {
    cudaResourceType resType;
    union {
        struct {
            cudaArray_t array;
        } array;
        struct {
            void* devPtr;
            cudaChannelFormatDesc desc;
            size_t sizeInBytes;
        } linear;
        struct {
            void* devPtr;
            cudaChannelFormatDesc desc;
            size_t width, height, pitchInBytes;
        } pitch2D;
    } res;
};
struct cudaTextureDesc {
    cudaTextureAddressMode addressMode[3];
    cudaTextureFilterMode filterMode;
    cudaTextureReadMode readMode;
    int sRGB;
    float borderColor[4];
    int normalizedCoords;
    unsigned maxAnisotropy;
};
typedef unsigned long long cudaTextureObject_t, cudaSurfaceObject_t;

namespace ow::libraries {

struct Texture : cudaArray {
    cudaTextureDesc how;

    // One channel as the hardware gives it: 32 bits, which the caller takes for an integer or a float.
    OW_BUILTIN unsigned word(const long (&at)[3], int channel) const {
        if ((at[0] | at[1] | at[2]) < 0) return __builtin_bit_cast(unsigned, how.borderColor[channel]);
        const int bits = format.x;
        if (size_t(channel * bits / 8) >= item_bytes()) return 0;
        const char* item = row(at[1], at[2]) + at[0] * item_bytes() + channel * bits / 8;
        if (bits == 32) return *(const unsigned*)item;
        const bool is_signed = format.f == cudaChannelFormatKindSigned;
        const unsigned raw = bits == 8 ? *(const unsigned char*)item : *(const unsigned short*)item;
        if (format.f == cudaChannelFormatKindFloat) return widened(raw);
        const int value = is_signed ? int(raw << (32 - bits)) >> (32 - bits) : raw;
        if (how.readMode == cudaReadModeElementType) return value;
        const float share = float(value) / ((1 << (bits - is_signed)) - 1);
        return __builtin_bit_cast(unsigned, share < -1 ? -1 : share);
    }

    // A half's bits to a float's.
    static OW_BUILTIN unsigned widened(unsigned half) {
        const unsigned size = (half & 0x7fff) << 13;
        const float scaled = __builtin_bit_cast(float, size) * 0x1p112f;
        return (half & 0x8000) << 16 |
               (size >> 23 == 31 ? size | 0x7f800000 : __builtin_bit_cast(unsigned, scaled));
    }

    // Where index i of this axis reads. Negative on the border.
    OW_BUILTIN long addressed(long i, int axis) const {
        const long n = size[axis];
        if (0 <= i && i < n) return i;
        if (how.addressMode[axis] == cudaAddressModeBorder) return -1;
        if (how.addressMode[axis] == cudaAddressModeClamp || !how.normalizedCoords) return i < 0 ? 0 : n - 1;
        i = (i % (2 * n) + 2 * n) % (2 * n);
        return i < n ? i : how.addressMode[axis] == cudaAddressModeWrap ? i - n : 2 * n - 1 - i;
    }
};

template <typename T, typename Word>
OW_BUILTIN T from_words(Word word) {
    using Item = typename Channels<T>::Item;
    static_assert(sizeof(Item) <= 4, "a texture has channels of at most 32 bits");
    Item items[channels<T>];
    for (int channel = 0; channel < channels<T>; ++channel) {
        const unsigned bits = word(channel);
        __builtin_memcpy(items + channel, &bits, sizeof(Item));
    }
    return __builtin_bit_cast(T, items);
}

// As on a GPU, a position between two items is rounded to 1/256 of their distance.
template <typename T, int Rank>
OW_BUILTIN T sample(cudaTextureObject_t handle, const float (&position)[Rank], int layer = 0) {
    const Texture& texture = *(const Texture*)handle;
    const bool blends = texture.how.filterMode == cudaFilterModeLinear;
    const long last_layer = texture.size[2] - 1;
    long ends[2][3] = {};
    float weight[Rank];
    ends[0][2] = ends[1][2] = layer < 0 ? 0 : layer < last_layer ? layer : last_layer;
    for (int axis = 0; axis < Rank; ++axis) {
        double x = position[axis] == position[axis] ? position[axis] : 0;
        x = __builtin_fmin(__builtin_fmax(x, -1e9), 1e9) *
            (texture.how.normalizedCoords ? texture.size[axis] : 1);
        if (blends) x = __builtin_floor((x - 0.5) * 256 + 0.5) / 256;
        const long i = __builtin_floor(x);
        ends[0][axis] = texture.addressed(i, axis), ends[1][axis] = texture.addressed(i + 1, axis);
        weight[axis] = x - i;
    }
    return from_words<T>([&](int channel) {
        if (!blends) return texture.word(ends[0], channel);
        float sum = 0;
        for (int corner = 0; corner < 1 << Rank; ++corner) {
            float share = 1;
            for (int axis = 0; axis < Rank; ++axis)
                share *= corner >> axis & 1 ? weight[axis] : 1 - weight[axis];
            const long at[3] = {ends[corner & 1][0], ends[corner >> 1 & 1][1], ends[corner >> 2][2]};
            if (share) sum += share * __builtin_bit_cast(float, texture.word(at, channel));
        }
        return __builtin_bit_cast(unsigned, sum);
    });
}

// `x` counts bytes. Null where nothing is to be read or written.
template <typename T>
OW_BUILTIN T* on_surface(cudaSurfaceObject_t handle, long x, long y, long z, cudaSurfaceBoundaryMode mode,
                         emulate::Place place) {
    const cudaArray& array = *(const Texture*)handle;
    const long last[3] = {long(array.pitch - sizeof(T)), long(array.size[1] - 1), long(array.size[2] - 1)};
    long at[3] = {x, y, z};
    for (int axis = 0; axis < 3; ++axis) {
        if (0 <= at[axis] && at[axis] <= last[axis]) continue;
        if (mode == cudaBoundaryModeTrap)
            emulate::runtime->fail(emulate::thread_rank(), "this position is outside the surface. ",
                                   "Its x counts bytes", place);
        if (mode != cudaBoundaryModeClamp) return nullptr;
        at[axis] = at[axis] < 0 ? 0 : last[axis];
    }
    return (T*)(array.row(at[1], at[2]) + at[0]);
}

}  // namespace ow::libraries

inline cudaError_t cudaCreateTextureObject(cudaTextureObject_t* handle, const cudaResourceDesc* resource,
                                           const cudaTextureDesc* how,
                                           const struct cudaResourceViewDesc* view) {
    cudaArray items{};
    if (resource->resType == cudaResourceTypeLinear) {
        const auto& given = resource->res.linear;
        items = {(char*)given.devPtr, given.desc, {0, 1, 1}, given.sizeInBytes};
        items.size[0] = items.item_bytes() ? given.sizeInBytes / items.item_bytes() : 0;
    } else if (resource->resType == cudaResourceTypePitch2D) {
        const auto& given = resource->res.pitch2D;
        items = {(char*)given.devPtr, given.desc, {given.width, given.height, 1}, given.pitchInBytes};
    } else if (resource->res.array.array) {
        items = *resource->res.array.array;
    }
    const bool gives_floats = items.format.f == cudaChannelFormatKindFloat || how->readMode;
    if (view || how->sRGB) return ow::emulate::refuse(cudaErrorNotSupported);
    if (!items.data || !items.size[0] || !items.size[1] || (how->filterMode && !gives_floats))
        return ow::emulate::refuse(cudaErrorInvalidValue);
    ow::libraries::Texture* made;
    if (const cudaError_t error = cudaMallocManaged(&made, sizeof *made)) return error;
    *made = {items, *how};
    return *handle = cudaTextureObject_t(made), cudaSuccess;
}
inline cudaError_t cudaCreateSurfaceObject(cudaSurfaceObject_t* handle, const cudaResourceDesc* resource) {
    const cudaTextureDesc how{};
    return cudaCreateTextureObject(handle, resource, &how, nullptr);
}
inline cudaError_t cudaDestroyTextureObject(cudaTextureObject_t handle) { return cudaFree((void*)handle); }
inline cudaError_t cudaDestroySurfaceObject(cudaSurfaceObject_t handle) { return cudaFree((void*)handle); }

template <typename T>
OW_BUILTIN T tex1Dfetch(cudaTextureObject_t handle, int i) {
    const auto& texture = *(const ow::libraries::Texture*)handle;
    if (i < 0 || size_t(i) >= texture.size[0]) return T();
    return ow::libraries::from_words<T>([&](int channel) { return texture.word({i, 0, 0}, channel); });
}
template <typename T>
OW_BUILTIN void tex1Dfetch(T* to, cudaTextureObject_t handle, int i) {
    *to = tex1Dfetch<T>(handle, i);
}

#define OW_LIST(...) __VA_ARGS__
#define OW_TEXTURE(name, parameters, ...)                                         \
    template <typename T>                                                         \
    OW_BUILTIN T name(cudaTextureObject_t handle, OW_LIST parameters) {           \
        return ow::libraries::sample<T>(handle, __VA_ARGS__);                     \
    }                                                                             \
    template <typename T>                                                         \
    OW_BUILTIN void name(T* to, cudaTextureObject_t handle, OW_LIST parameters) { \
        *to = ow::libraries::sample<T>(handle, __VA_ARGS__);                      \
    }
OW_TEXTURE(tex1D, (float x), {x})
OW_TEXTURE(tex2D, (float x, float y), {x, y})
OW_TEXTURE(tex3D, (float x, float y, float z), {x, y, z})
OW_TEXTURE(tex1DLayered, (float x, int layer), {x}, layer)
OW_TEXTURE(tex2DLayered, (float x, float y, int layer), {x, y}, layer)
#undef OW_TEXTURE

#define OW_MODE \
    cudaSurfaceBoundaryMode mode = cudaBoundaryModeTrap, ow::emulate::Place place = ow::emulate::Place::here()
#define OW_SURFACE(name, parameters, ...)                                                            \
    template <typename T>                                                                            \
    OW_BUILTIN T name##read(cudaSurfaceObject_t handle, OW_LIST parameters, OW_MODE) {               \
        const T* item = ow::libraries::on_surface<T>(handle, __VA_ARGS__, mode, place);              \
        return item ? *item : T();                                                                   \
    }                                                                                                \
    template <typename T>                                                                            \
    OW_BUILTIN void name##read(T* to, cudaSurfaceObject_t handle, OW_LIST parameters, OW_MODE) {     \
        const T* item = ow::libraries::on_surface<T>(handle, __VA_ARGS__, mode, place);              \
        *to = item ? *item : T();                                                                    \
    }                                                                                                \
    template <typename T>                                                                            \
    OW_BUILTIN void name##write(T value, cudaSurfaceObject_t handle, OW_LIST parameters, OW_MODE) {  \
        if (T* item = ow::libraries::on_surface<T>(handle, __VA_ARGS__, mode, place)) *item = value; \
    }
OW_SURFACE(surf1D, (int x), x, 0, 0)
OW_SURFACE(surf2D, (int x, int y), x, y, 0)
OW_SURFACE(surf3D, (int x, int y, int z), x, y, z)
OW_SURFACE(surf1DLayered, (int x, int layer), x, 0, layer)
OW_SURFACE(surf2DLayered, (int x, int y, int layer), x, y, layer)
#undef OW_SURFACE
#undef OW_MODE
#undef OW_LIST
