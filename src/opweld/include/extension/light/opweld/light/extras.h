// Small names of torch's that few sources use.
#pragma once

#include "opweld/light/aten.h"

#define C10_THROW_ERROR(Kind, ...) throw ::c10::Error(::c10::Kind##_fault, ::c10::str(__VA_ARGS__))
#define RECORD_FUNCTION(...)
#define AT_PRIVATE_CASE_TYPE_USING_HINT(dtype, alias, ...) OW_CASE(alias, dtype, __VA_ARGS__)

namespace c10 {

constexpr auto Error_fault = ow::extension::Fault::runtime, ValueError_fault = ow::extension::Fault::value,
               TypeError_fault = ow::extension::Fault::type, IndexError_fault = ow::extension::Fault::index,
               NotImplementedError_fault = ow::extension::Fault::not_implemented;

inline ScalarType promoteTypes(ScalarType a, ScalarType b) {
    return ow::extension::call<ScalarType>("promote_types", {a, b});
}
inline ScalarType get_default_dtype_as_scalartype() {
    return ow::extension::call<ScalarType>("get_default_dtype", {});
}
inline TypeMeta get_default_dtype() { return {get_default_dtype_as_scalartype()}; }

inline bool canCast(ScalarType from, ScalarType to) {
    return ow::extension::call<bool>("can_cast", {from, to});
}

template <typename To, typename From>
C10_HOST_DEVICE To convert(From value) {
    return static_cast<To>(value);
}

// It only turns gradients off.
struct InferenceMode : at::AutoGradMode {
    explicit InferenceMode(bool enabled = true) : AutoGradMode(!enabled && at::GradMode::is_enabled()) {}
};

}  // namespace c10

namespace detail {
inline c10::ScalarType scalar_type(c10::ScalarType dtype) { return dtype; }
}  // namespace detail

namespace at {

namespace internal {
constexpr int64_t GRAIN_SIZE = 32768;
}

namespace Reduction {
enum Reduction { None, Mean, Sum, END };
}

namespace autocast {
inline bool is_autocast_enabled(DeviceType type) {
    return ow::extension::call<bool>("is_autocast_enabled",
                                     {ow::extension::host->emulates_cuda() ? "cpu" : spelled(type)});
}
inline ScalarType get_autocast_dtype(DeviceType type) {
    return ow::extension::call<ScalarType>("get_autocast_dtype",
                                           {ow::extension::host->emulates_cuda() ? "cpu" : spelled(type)});
}
inline bool is_enabled() { return is_autocast_enabled(kCUDA); }
inline ScalarType get_autocast_gpu_dtype() { return get_autocast_dtype(kCUDA); }
}  // namespace autocast

namespace native {
using at::empty_like, at::ones_like, at::zeros_like;
}
namespace detail {
inline Tensor empty_cuda(IntArrayRef size, TensorOptions options) {
    return empty(size, options.has_device() ? options : options.device(kCUDA));
}
}  // namespace detail

inline MaybeOwned<Tensor> borrow_from_optional_tensor(const optional<Tensor>& x) {
    return x.value_or(Tensor());
}
inline void init_num_threads() {}
inline int64_t divup(int64_t a, int64_t b) { return (a + b - 1) / b; }

inline std::vector<int64_t> infer_size(IntArrayRef a, IntArrayRef b) {
    return ow::extension::call<std::vector<int64_t>>("broadcast_shapes", {a, b});
}
template <typename... More>
auto expand_outplace(const Tensor& first, const More&... more) {
    const std::vector<Tensor> all = broadcast_tensors({first, more...});
    size_t i = 0;
    return std::tuple{MaybeOwned<Tensor>(all[i++]), MaybeOwned<More>(all[i++])...};
}

inline void set_num_threads(int count) { ow::extension::invoke("set_num_threads", {count}); }

template <typename T, typename Body, typename Combine>
T parallel_reduce(int64_t begin, int64_t end, int64_t grain, T identity, const Body& body,
                  const Combine& combine) {
    const int64_t count = end - begin,
                  parts = count <= grain ? count > 0 : std::min<int64_t>(get_num_threads(), count);
    struct Part {
        T value;
    };
    std::vector<Part> results(parts, {identity});
    parallel_for(0, parts, 1, [&](int64_t first, int64_t last) {
        for (int64_t i = first; i < last; ++i)
            results[i].value = body(begin + count * i / parts, begin + count * (i + 1) / parts, identity);
    });
    for (const Part& part : results) identity = combine(identity, part.value);
    return identity;
}

}  // namespace at

namespace torch::autograd {
inline std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                                const std::vector<Tensor>& gradients = {}, optional<bool> retains = {},
                                bool creates_graph = false, bool allows_unused = false) {
    std::vector<Tensor> found;
    for (const auto& each : ow::extension::call<std::vector<optional<Tensor>>>(
             "gradients_of", {outputs, inputs, gradients, retains, creates_graph, allows_unused}))
        found.push_back(each.value_or(Tensor()));
    return found;
}
}  // namespace torch::autograd

namespace at::cuda {
inline bool check_device(ArrayRef<Tensor> tensors) {
    for (const Tensor& tensor : tensors)
        if (tensor.device() != Device(kCUDA, ow::extension::current_device())) return false;
    return true;
}
}  // namespace at::cuda

namespace torch::utils {
inline Tensor flatten_dense_tensors(TensorList tensors) { return at::flatten_dense_tensors(tensors); }
inline std::vector<Tensor> unflatten_dense_tensors(const Tensor& flat, TensorList tensors) {
    return at::unflatten_dense_tensors(flat, tensors);
}
}  // namespace torch::utils

namespace torch::cuda {
using namespace at::cuda;  // which this name means to source that includes only torch/types.h
inline size_t device_count() {
    return ow::extension::host->emulates_cuda() ? 1 : ow::extension::call<size_t>("cuda.device_count", {});
}
inline bool is_available() { return device_count(); }
inline void synchronize(int64_t device = -1) {
    if (!ow::extension::host->emulates_cuda())
        ow::extension::invoke("cuda.synchronize", {device < 0 ? nullopt : optional<int64_t>(device)});
}
}  // namespace torch::cuda
