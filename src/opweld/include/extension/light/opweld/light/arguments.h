// Replaces ATen/TensorUtils.h: checks whose errors name the argument and the function.
#pragma once

#include "opweld/light/aten.h"

namespace at {

using CheckedFrom = const char*;

struct TensorArg {
    TensorArg(const Tensor& tensor, const char* name, int pos) : tensor(tensor), name(name), pos(pos) {}
    const Tensor* operator->() const { return &tensor; }
    const Tensor& operator*() const { return tensor; }

    Tensor tensor;
    const char* name;
    int pos;
};
using TensorGeometryArg = TensorArg;

inline std::string spelled(const TensorArg& t) {
    return t.pos ? c10::str("argument #", t.pos, " '", t.name, "'") : c10::str("'", t.name, "'");
}

#define OW_EXPECT(condition, ...) \
    TORCH_CHECK(condition, "Expected ", __VA_ARGS__, " (while checking arguments for ", c, ")")

inline void checkDefined(CheckedFrom c, const TensorArg& t) {
    OW_EXPECT(t->defined(), "tensor for ", t, " to be non-null, but it was undefined");
}
inline void checkContiguous(CheckedFrom c, const TensorArg& t) {
    OW_EXPECT(t->is_contiguous(), "contiguous tensor, but got non-contiguous tensor for ", t);
}
inline void checkDim(CheckedFrom c, const TensorArg& t, int64_t dim) {
    OW_EXPECT(t->dim() == dim, dim, "-dimensional tensor, but got ", t->dim(), "-dimensional tensor for ", t);
}
inline void checkDim(CheckedFrom c, const Tensor& t, const char* name, int pos, int64_t dim) {
    checkDim(c, {t, name, pos}, dim);
}
inline void checkDimRange(CheckedFrom c, const TensorArg& t, int64_t start, int64_t end) {
    OW_EXPECT(start <= t->dim() && t->dim() < end, start, " to ", end - 1, " dimensions, but got ", t->dim(),
              "-dimensional tensor for ", t);
}
inline void checkSize(CheckedFrom c, const TensorArg& t, IntArrayRef sizes) {
    OW_EXPECT(t->sizes() == sizes, "tensor of size ", sizes, ", but got tensor of size ", t->sizes(), " for ",
              t);
}
inline void checkSize(CheckedFrom c, const TensorArg& t, int64_t dim, int64_t size) {
    OW_EXPECT(t->size(dim) == size, "tensor to have size ", size, " at dimension ", dim, ", but got size ",
              t->size(dim), " for ", t);
}
inline void checkNumel(CheckedFrom c, const TensorArg& t, int64_t numel) {
    OW_EXPECT(t->numel() == numel, "tensor for ", t, " to have ", numel, " elements; but it actually has ",
              t->numel());
}
inline void checkScalarTypes(CheckedFrom c, const TensorArg& t, ArrayRef<ScalarType> dtypes) {
    for (const ScalarType dtype : dtypes)
        if (t->scalar_type() == dtype) return;
    OW_EXPECT(false, "tensor for ", t, " to have a scalar type of ", dtypes, "; but got ", t->toString(),
              " instead");
}
inline void checkScalarType(CheckedFrom c, const TensorArg& t, ScalarType dtype) {
    checkScalarTypes(c, t, dtype);
}
inline void checkDeviceType(CheckedFrom c, TensorList tensors, DeviceType type) {
    for (const Tensor& t : tensors)
        OW_EXPECT(!t.defined() || (type == kCPU ? t.is_cpu() : t.is_cuda()), "tensor to have ", type,
                  " DeviceType, but got tensor on ", t.device());
}

inline void checkBackend(CheckedFrom c, TensorList tensors, Backend backend) {
    checkDeviceType(c, tensors, backend == Backend::CUDA ? kCUDA : kCPU);
}
inline void checkLayout(CheckedFrom c, TensorList tensors, Layout layout) {
    for (const Tensor& t : tensors)
        OW_EXPECT(!t.defined() || t.layout() == layout, "tensor to have ", layout, " Layout, but got ",
                  t.layout());
}
inline void check_dim_size(const Tensor& t, int64_t dim, int64_t which, int64_t size) {
    TORCH_CHECK(t.dim() == dim && t.size(which) == size, "Expected a tensor of dimension ", dim,
                " and tensor.size[", which, "] == ", size, " but got the size ", t.sizes());
}

#define OW_SAME(Name, what, property)                                                      \
    inline void checkSame##Name(CheckedFrom c, const TensorArg& a, const TensorArg& b) {   \
        OW_EXPECT(a->property() == b->property(), "tensor for ", a,                        \
                  " to have the same " what " as tensor for ", b, "; but ", a->property(), \
                  " does not equal ", b->property());                                      \
    }
OW_SAME(Dim, "dimension", dim)
OW_SAME(Size, "size", sizes)
OW_SAME(Numel, "number of elements", numel)
OW_SAME(Type, "type", toString)
#undef OW_SAME

inline void checkSameGPU(CheckedFrom c, const TensorArg& a, const TensorArg& b) {
    for (const TensorArg* t : {&a, &b})
        OW_EXPECT((*t)->is_cuda(), "tensor for ", *t, " to be on a GPU, but it is on the CPU");
    OW_EXPECT(a->device() == b->device(), "tensor for ", a, " to have the same device as tensor for ", b,
              "; but ", a->device(), " does not equal ", b->device());
}
#undef OW_EXPECT

// Undefined tensors are skipped.
#define OW_ALL_SAME(Name)                                                               \
    inline void checkAllSame##Name(CheckedFrom c, ArrayRef<TensorArg> all) {            \
        const TensorArg* first = nullptr;                                               \
        for (const TensorArg& t : all)                                                  \
            if (t->defined()) first ? checkSame##Name(c, *first, t) : void(first = &t); \
    }
OW_ALL_SAME(Size)
OW_ALL_SAME(Numel)
OW_ALL_SAME(Type)
OW_ALL_SAME(GPU)
#undef OW_ALL_SAME

inline void checkAllDefined(CheckedFrom c, ArrayRef<TensorArg> all) {
    for (const TensorArg& t : all) checkDefined(c, t);
}
inline void checkAllContiguous(CheckedFrom c, ArrayRef<TensorArg> all) {
    for (const TensorArg& t : all) checkContiguous(c, t);
}

}  // namespace at
