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

namespace torch::utils {
inline Tensor flatten_dense_tensors(TensorList tensors) { return at::flatten_dense_tensors(tensors); }
inline std::vector<Tensor> unflatten_dense_tensors(const Tensor& flat, TensorList tensors) {
    return at::unflatten_dense_tensors(flat, tensors);
}
}  // namespace torch::utils

namespace torch::cuda {
inline size_t device_count() {
    return ow::extension::host->pretends() ? 1 : ow::extension::call<size_t>("cuda.device_count", {});
}
inline bool is_available() { return device_count(); }
inline void synchronize(int64_t device = -1) {
    if (!ow::extension::host->pretends())
        ow::extension::invoke("cuda.synchronize", {device < 0 ? nullopt : optional<int64_t>(device)});
}
}  // namespace torch::cuda
