// The operations on tensors: methods, free functions, operators, factories and indexing.
#pragma once

#include "opweld/light/tensor.h"

namespace at {

#define OW_CALL(name, ...) ow::extension::call<Tensor>(name, {__VA_ARGS__})

inline Tensor clone(const Tensor& x, optional<MemoryFormat> format = {}) { return x.clone(format); }
inline int64_t numel(const Tensor& x) { return x.numel(); }
inline int64_t size(const Tensor& x, int64_t d) { return x.size(d); }
inline int64_t stride(const Tensor& x, int64_t d) { return x.stride(d); }
inline bool is_floating_point(const Tensor& x) { return x.is_floating_point(); }
inline bool is_complex(const Tensor& x) { return x.is_complex(); }
inline Tensor conj(const Tensor& x) { return OW_CALL(".conj", x); }
inline std::string spelled(const Tensor& x) {
    return x.defined() ? ow::extension::call<std::string>("text", {x}) : "[ Tensor (undefined) ]";
}
inline optional<Device> device_of(const Tensor& x) {
    return x.defined() ? optional<Device>(x.device()) : nullopt;
}

// `reflected` has the Scalar `a` on the left.
#define OW_OPERATOR(op, name, reflected)                                                            \
    inline Tensor operator op(const Tensor& a, const Tensor& b) { return OW_CALL("." name, a, b); } \
    inline Tensor operator op(const Tensor& a, const Scalar& b) { return OW_CALL("." name, a, b); } \
    inline Tensor operator op(const Scalar& a, const Tensor& b) { return reflected; }
#define OW_ARITHMETIC(op, name, reflected)                                                                   \
    OW_OPERATOR(op, name, reflected)                                                                         \
    inline Tensor operator op## = (const Tensor& a, const Tensor& b) { return OW_CALL("." name "_", a, b); } \
    inline Tensor operator op## = (const Tensor& a, const Scalar& b) { return OW_CALL("." name "_", a, b); }
// As torch's C++ does it. Python's `a / b` multiplies by a reciprocal, and promotes integers.
#define OW_FILLED(name) OW_CALL(name, OW_CALL(".fill_", OW_CALL("empty_like", b), a), b)
// clang-format off
OW_ARITHMETIC(+, "add", OW_CALL(".add", b, a)) OW_ARITHMETIC(-, "sub", OW_FILLED(".sub_")) OW_ARITHMETIC(*, "mul", OW_CALL(".mul", b, a))
OW_ARITHMETIC(/, "div", OW_FILLED(".div_")) OW_ARITHMETIC(%, "remainder", OW_FILLED(".remainder_"))
OW_ARITHMETIC(&, "bitwise_and", OW_CALL(".bitwise_and", b, a)) OW_ARITHMETIC(|, "bitwise_or", OW_CALL(".bitwise_or", b, a))
OW_ARITHMETIC(^, "bitwise_xor", OW_CALL(".bitwise_xor", b, a))
OW_OPERATOR(<, "lt", OW_CALL(".gt", b, a)) OW_OPERATOR(<=, "le", OW_CALL(".ge", b, a)) OW_OPERATOR(==, "eq", OW_CALL(".eq", b, a))
OW_OPERATOR(>, "gt", OW_CALL(".lt", b, a)) OW_OPERATOR(>=, "ge", OW_CALL(".le", b, a)) OW_OPERATOR(!=, "ne", OW_CALL(".ne", b, a))
#undef OW_FILLED
#undef OW_ARITHMETIC
#undef OW_OPERATOR
inline Tensor operator-(const Tensor& x) { return OW_CALL(".neg", x); }
// clang-format on
inline Tensor operator~(const Tensor& x) { return OW_CALL(".bitwise_not", x); }

// With no device, C++ makes a tensor on the CPU, whatever Python's default device is.
#define OW_MAKE(name, options, ...) ow::extension::call<Tensor>(name, {__VA_ARGS__}, &(options).given)
#define OW_NEW(name, options, ...) \
    (options = options.has_device() ? options : options.device(kCPU), OW_MAKE(name, options, __VA_ARGS__))

namespace light {

inline Tensor make(const char* name, bool zeroed, IntArrayRef size, TensorOptions options) {
    using namespace ow::extension;
    if (!options.has_device()) options = options.device(kCPU);
    const Owned made(host->allocate(size.data(), nullptr, size.size(), options.given, zeroed));
    return made.get() ? from_object<Tensor>(made) : OW_MAKE(name, options, size);
}

// Fills in the dtype and the device from `x` where `options` has none.
inline TensorOptions inherited(const Tensor& x, TensorOptions options) {
    if (!options.has_dtype()) options = options.dtype(x.scalar_type());
    return options.has_device() ? options : options.device(x.device());
}

inline Tensor make_like(const char* name, bool zeroed, const Tensor& x, TensorOptions options) {
    using namespace ow::extension;
    const bool plain = x.is_contiguous() && x.numel();
    const Owned made(plain ? host->allocate(x.sizes().data(), x.strides().data(), x.dim(),
                                            inherited(x, options).given, zeroed)
                           : nullptr);
    return made.get() ? from_object<Tensor>(made) : OW_MAKE(name, options, x);
}

}  // namespace light

#define OW_FACTORY(name, body, body_like)                                                                  \
    inline Tensor name(IntArrayRef size, TensorOptions options = {}, optional<MemoryFormat> format = {}) { \
        return options = options.memory_format(format), body;                                              \
    }                                                                                                      \
    inline Tensor name##_like(const Tensor& x, TensorOptions options = {},                                 \
                              optional<MemoryFormat> format = {}) {                                        \
        return options = options.memory_format(format), body_like;                                         \
    }
#define OW_QUICK(name, zeroed)                                  \
    OW_FACTORY(name, light::make(#name, zeroed, size, options), \
               light::make_like(#name "_like", zeroed, x, options))
#define OW_SLOW(name) OW_FACTORY(name, OW_NEW(#name, options, size), OW_MAKE(#name "_like", options, x))
#define OW_METHOD(name)                                                               \
    inline Tensor Tensor::new_##name(IntArrayRef size, TensorOptions options) const { \
        return name(size, light::inherited(*this, options));                          \
    }
// clang-format off
OW_QUICK(empty, false) OW_QUICK(zeros, true) OW_SLOW(ones) OW_SLOW(rand) OW_SLOW(randn)
OW_METHOD(empty) OW_METHOD(zeros) OW_METHOD(ones)
#undef OW_METHOD
#undef OW_SLOW
#undef OW_QUICK
#undef OW_FACTORY

inline Tensor full(IntArrayRef size, const Scalar& value, TensorOptions options = {}) {
    // clang-format on
    return OW_NEW("full", options, size, value);
}
inline Tensor full_like(const Tensor& x, const Scalar& value, TensorOptions options = {},
                        optional<MemoryFormat> format = {}) {
    return options = options.memory_format(format), OW_MAKE("full_like", options, x, value);
}
inline Tensor Tensor::new_full(IntArrayRef size, const Scalar& value, TensorOptions options) const {
    return OW_MAKE(".new_full", options, *this, size, value);
}
inline Tensor empty_strided(IntArrayRef size, IntArrayRef stride, TensorOptions options = {}) {
    return OW_NEW("empty_strided", options, size, stride);
}
inline Tensor arange(const Scalar& start, const Scalar& end, const Scalar& step, TensorOptions options = {}) {
    return OW_NEW("arange", options, start, end, step);
}
inline Tensor arange(const Scalar& start, const Scalar& end, TensorOptions options = {}) {
    return arange(start, end, 1, options);
}
inline Tensor arange(const Scalar& end, TensorOptions options = {}) { return arange(0, end, 1, options); }

namespace indexing {

constexpr nullopt_t None = nullopt;
constexpr struct EllipsisIndexType {
} Ellipsis;

struct Slice {
    Slice(optional<int64_t> start = {}, optional<int64_t> stop = {}, optional<int64_t> step = {})
        : start(start), stop(stop), step(step) {}
    optional<int64_t> start, stop, step;
};

struct TensorIndex {
    template <typename T, typename = std::enable_if_t<std::is_integral_v<T> || std::is_same_v<T, Tensor>>>
    TensorIndex(const T& value) : object(ow::extension::to_object(value)) {}
    TensorIndex(nullopt_t) : object(ow::extension::none()) {}
    TensorIndex(EllipsisIndexType)
        : object(ow::extension::host->constant(ow::extension::Constant::ellipsis, 0)) {}
    TensorIndex(const char (&dots)[4]) : TensorIndex(Ellipsis) {
        TORCH_CHECK_VALUE(std::string(dots) == "...", "expected \"...\" for an ellipsis, got ", dots);
    }
    TensorIndex(const Slice& s) : object(ow::extension::invoke("slice", {s.start, s.stop, s.step})) {}

    ow::extension::Owned object;
};

}  // namespace indexing
}  // namespace at

template <>
struct ow::extension::Caster<at::indexing::TensorIndex> {
    static Object* cast(const at::indexing::TensorIndex& index) { return host->keep(index.object.get()); }
};
template <>
struct ow::extension::Caster<std::initializer_list<at::indexing::TensorIndex>> {
    static Object* cast(std::initializer_list<at::indexing::TensorIndex> indices) {
        Owned tuple(host->sequence(indices.size(), true));
        size_t i = 0;
        for (const auto& index : indices) host->put(tuple.get(), i++, host->keep(index.object.get()));
        return tuple.release();
    }
};

namespace at {

inline Tensor Tensor::index(std::initializer_list<indexing::TensorIndex> indices) const {
    return OW_CALL(".__getitem__", *this, indices);
}
inline Tensor Tensor::index_put_(std::initializer_list<indexing::TensorIndex> indices,
                                 const Tensor& value) const {
    return ow::extension::invoke(".__setitem__", {*this, indices, value}), *this;
}
inline Tensor Tensor::index_put_(std::initializer_list<indexing::TensorIndex> indices,
                                 const Scalar& value) const {
    return ow::extension::invoke(".__setitem__", {*this, indices, value}), *this;
}

}  // namespace at

#undef OW_NEW
#undef OW_MAKE
#undef OW_CALL

// Made for each source from torch's schemas: the operations that it names.
#include "opweld/aten/functions.h"
