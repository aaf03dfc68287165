// CUDA's arrays, which textures and surfaces read, and its copies in three dimensions.
// Here an array is plain rows of device memory.
#pragma once

#include "../cuda_runtime.h"

enum cudaChannelFormatKind {
    cudaChannelFormatKindSigned,
    cudaChannelFormatKindUnsigned,
    cudaChannelFormatKindFloat,
    cudaChannelFormatKindNone
};
enum { cudaArrayDefault, cudaArrayLayered, cudaArraySurfaceLoadStore };

struct cudaChannelFormatDesc {
    int x, y, z, w;  // bits
    cudaChannelFormatKind f;
};
struct cudaExtent {
    size_t width, height, depth;
};
struct cudaPos {
    size_t x, y, z;
};
struct cudaPitchedPtr {
    void* ptr;
    size_t pitch, xsize, ysize;
};

struct cudaArray {
    char* data;
    cudaChannelFormatDesc format;
    size_t size[3], pitch;

    OW_BUILTIN size_t item_bytes() const { return (format.x + format.y + format.z + format.w) / 8; }
    OW_BUILTIN char* row(size_t y, size_t z) const { return data + (z * size[1] + y) * pitch; }
};
typedef cudaArray* cudaArray_t;
typedef const cudaArray* cudaArray_const_t;

struct cudaMemcpy3DParms {
    cudaArray_t srcArray;
    cudaPos srcPos;
    cudaPitchedPtr srcPtr;
    cudaArray_t dstArray;
    cudaPos dstPos;
    cudaPitchedPtr dstPtr;
    cudaExtent extent;
    cudaMemcpyKind kind;
};

namespace ow::libraries {

// A number, or a vector of them such as float4.
template <typename T, typename = void>
struct Channels {
    using Item = T;
};
template <typename T>
struct Channels<T, decltype(void(T::x))> {
    using Item = decltype(T::x);
};
template <typename T>
inline constexpr int channels = sizeof(T) / sizeof(typename Channels<T>::Item);

}  // namespace ow::libraries

inline cudaExtent make_cudaExtent(size_t width, size_t height, size_t depth) {
    return {width, height, depth};
}
inline cudaPos make_cudaPos(size_t x, size_t y, size_t z) { return {x, y, z}; }
inline cudaPitchedPtr make_cudaPitchedPtr(void* data, size_t pitch, size_t width, size_t height) {
    return {data, pitch, width, height};
}

inline cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w, cudaChannelFormatKind kind) {
    return {x, y, z, w, kind};
}
template <typename T>
cudaChannelFormatDesc cudaCreateChannelDesc() {
    using Item = typename ow::libraries::Channels<T>::Item;
    constexpr int count = ow::libraries::channels<T>, bits = 8 * sizeof(Item);
    const auto kind = Item(1) / 2    ? cudaChannelFormatKindFloat
                      : Item(-1) < 0 ? cudaChannelFormatKindSigned
                                     : cudaChannelFormatKindUnsigned;
    return {bits, bits * (count > 1), bits * (count > 2), bits * (count > 3), kind};
}
inline cudaChannelFormatDesc cudaCreateChannelDescHalf() { return {16, 0, 0, 0, cudaChannelFormatKindFloat}; }
inline cudaChannelFormatDesc cudaCreateChannelDescHalf2() {
    return {16, 16, 0, 0, cudaChannelFormatKindFloat};
}
inline cudaChannelFormatDesc cudaCreateChannelDescHalf4() {
    return {16, 16, 16, 16, cudaChannelFormatKindFloat};
}
inline cudaError_t cudaGetChannelDesc(cudaChannelFormatDesc* format, cudaArray_const_t array) {
    return *format = array->format, cudaSuccess;
}

inline cudaError_t cudaMalloc3DArray(cudaArray_t* array, const cudaChannelFormatDesc* format, cudaExtent size,
                                     unsigned = 0) {
    cudaArray made{nullptr, *format, {size.width, size.height + !size.height, size.depth + !size.depth}, 0};
    made.pitch = size.width * made.item_bytes();
    if (!made.pitch || format->x > 32) return ow::emulate::refuse(cudaErrorInvalidValue);
    if (const cudaError_t error = cudaMalloc(&made.data, made.pitch * made.size[1] * made.size[2]))
        return error;
    return *array = new cudaArray(made), cudaSuccess;
}
inline cudaError_t cudaMallocArray(cudaArray_t* array, const cudaChannelFormatDesc* format, size_t width,
                                   size_t height = 0, unsigned = 0) {
    return cudaMalloc3DArray(array, format, {width, height, 0});
}
inline cudaError_t cudaFreeArray(cudaArray_t array) {
    if (array) cudaFree(array->data);
    return delete array, cudaSuccess;
}
inline cudaError_t cudaMalloc3D(cudaPitchedPtr* made, cudaExtent size) {
    made->xsize = size.width, made->ysize = size.height;
    return cudaMallocPitch(&made->ptr, &made->pitch, size.width, size.height * size.depth);
}

// With an array on either side, the width counts its items, and so does a position in it. Else they count
// bytes.
OW_BUILTIN cudaError_t cudaMemcpy3DAsync(const cudaMemcpy3DParms* copy, cudaStream_t = nullptr) {
    const cudaArray* array = copy->srcArray ? copy->srcArray : copy->dstArray;
    const cudaExtent size = copy->extent;
    const size_t item = array ? array->item_bytes() : 1;
    const auto corner = [&](const cudaArray* array, const cudaPitchedPtr& plain, cudaPos at) {
        cudaArray side =
            array ? *array : cudaArray{(char*)plain.ptr, {}, {0, plain.ysize, ~size_t()}, plain.pitch};
        const size_t x = at.x * (array ? item : 1);
        const bool fits = side.data && x + size.width * item <= side.pitch &&
                          at.z + size.depth <= side.size[2] &&
                          (at.y + size.height <= side.size[1] || (!array && at.z + size.depth < 2));
        return side.data = fits ? side.row(at.y, at.z) + x : nullptr, side;
    };
    const cudaArray from = corner(copy->srcArray, copy->srcPtr, copy->srcPos);
    const cudaArray to = corner(copy->dstArray, copy->dstPtr, copy->dstPos);
    if (!from.data || !to.data) return ow::emulate::refuse(cudaErrorInvalidValue);
    for (size_t z = 0; z < size.depth; ++z)
        cudaMemcpy2D(to.row(0, z), to.pitch, from.row(0, z), from.pitch, size.width * item, size.height,
                     copy->kind);
    return cudaSuccess;
}
OW_BUILTIN cudaError_t cudaMemcpy2DToArrayAsync(cudaArray_t to, size_t x, size_t y, const void* from,
                                                size_t pitch, size_t width, size_t height,
                                                cudaMemcpyKind kind, cudaStream_t = nullptr) {
    if (x + width > to->pitch || y + height > to->size[1]) return ow::emulate::refuse(cudaErrorInvalidValue);
    return cudaMemcpy2D(to->row(y, 0) + x, to->pitch, from, pitch, width, height, kind);
}
OW_BUILTIN cudaError_t cudaMemcpy2DFromArrayAsync(void* to, size_t pitch, cudaArray_const_t from, size_t x,
                                                  size_t y, size_t width, size_t height, cudaMemcpyKind kind,
                                                  cudaStream_t = nullptr) {
    if (x + width > from->pitch || y + height > from->size[1])
        return ow::emulate::refuse(cudaErrorInvalidValue);
    return cudaMemcpy2D(to, pitch, from->row(y, 0) + x, from->pitch, width, height, kind);
}
OW_BUILTIN cudaError_t cudaMemcpyToArrayAsync(cudaArray_t to, size_t x, size_t y, const void* from,
                                              size_t bytes, cudaMemcpyKind kind, cudaStream_t = nullptr) {
    if (y * to->pitch + x + bytes > to->size[1] * to->pitch)
        return ow::emulate::refuse(cudaErrorInvalidValue);
    return cudaMemcpy(to->row(y, 0) + x, from, bytes, kind);
}
#define cudaMemcpy3D cudaMemcpy3DAsync
#define cudaMemcpy2DToArray cudaMemcpy2DToArrayAsync
#define cudaMemcpy2DFromArray cudaMemcpy2DFromArrayAsync
#define cudaMemcpyToArray cudaMemcpyToArrayAsync
