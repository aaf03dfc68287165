// Tensors from C++'s own memory: from_blob shares it, and torch::tensor copies it.
#pragma once

#include "opweld/light/aten.h"

namespace at {
namespace light {

inline Tensor blob(const void* data, IntArrayRef sizes, OptionalIntArrayRef strides,
                   ArrayRef<uintptr_t> release, TensorOptions options) {
    return ow::extension::call<Tensor>("from_blob", {uintptr_t(data), sizes, strides, release},
                                       &options.given);
}

template <typename Deleter>
Tensor owned_blob(void* data, IntArrayRef sizes, OptionalIntArrayRef strides, Deleter deleter,
                  TensorOptions options) {
    using Held = std::pair<Deleter, void*>;
    void (*release)(Held*) = [](Held* held) { held->first(held->second), delete held; };
    return blob(data, sizes, strides, {uintptr_t(release), uintptr_t(new Held(std::move(deleter), data))},
                options);
}

template <typename T>
using IfDeleter = std::enable_if_t<std::is_invocable_v<T, void*>>;

// As in torch, integers of any width make int64, and reals the default dtype.
template <typename Values>
Tensor copied(const Values& values, TensorOptions options) {
    return ow::extension::call<Tensor>(
        "tensor", {values}, &(options = options.has_device() ? options : options.device(kCPU)).given);
}

}  // namespace light

inline Tensor from_blob(void* data, IntArrayRef sizes, TensorOptions options = {}) {
    return light::blob(data, sizes, {}, {}, options);
}
inline Tensor from_blob(void* data, IntArrayRef sizes, IntArrayRef strides, TensorOptions options = {}) {
    return light::blob(data, sizes, strides, {}, options);
}
template <typename Deleter, typename = light::IfDeleter<Deleter>>
Tensor from_blob(void* data, IntArrayRef sizes, Deleter deleter, TensorOptions options = {}) {
    return light::owned_blob(data, sizes, {}, std::move(deleter), options);
}
template <typename Deleter, typename = light::IfDeleter<Deleter>>
Tensor from_blob(void* data, IntArrayRef sizes, IntArrayRef strides, Deleter deleter,
                 TensorOptions options = {}) {
    return light::owned_blob(data, sizes, strides, std::move(deleter), options);
}

// Unlike torch::tensor, it keeps the values' own type.
template <typename T>
Tensor tensor(ArrayRef<T> values, TensorOptions options = {}) {
    return light::copied(values, options.has_dtype() ? options : options.dtype<T>());
}
template <typename T>
Tensor tensor(std::initializer_list<T> values, TensorOptions options = {}) {
    return tensor(ArrayRef<T>(values), options);
}
template <typename T>
Tensor tensor(const std::vector<T>& values, TensorOptions options = {}) {
    return tensor(ArrayRef<T>(values), options);
}
template <typename T, typename = std::enable_if_t<std::is_arithmetic_v<T>>>
Tensor tensor(T value, TensorOptions options = {}) {
    return tensor(ArrayRef<T>(value), options);
}

}  // namespace at

namespace torch {

template <typename Values>
Tensor tensor(const Values& values, TensorOptions options = {}) {
    return light::copied(values, options);
}
template <typename T>
Tensor tensor(std::initializer_list<T> values, TensorOptions options = {}) {
    return light::copied(ArrayRef<T>(values), options);
}
template <typename T>
Tensor tensor(std::initializer_list<std::initializer_list<T>> rows, TensorOptions options = {}) {
    return light::copied(std::vector<std::vector<T>>(rows.begin(), rows.end()), options);
}

}  // namespace torch
