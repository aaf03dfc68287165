// Replaces torch/csrc/stable, torch's stable ABI. A StableIValue here is a reference to a Python object.
#pragma once

#include "opweld/light/blob.h"
#include "opweld/light/dispatch_v2.h"
#include "opweld/light/dispatcher.h"

using StableIValue = uint64_t;
using AOTITorchError = int32_t;
#define AOTI_TORCH_SUCCESS 0
#define TORCH_SUCCESS 0
#define TORCH_ERROR_CODE_CHECK(...) TORCH_CHECK((__VA_ARGS__) == 0)
#define STABLE_TORCH_ERROR_CODE_CHECK TORCH_ERROR_CODE_CHECK
#define AOTI_TORCH_ERROR_CODE_CHECK TORCH_ERROR_CODE_CHECK
#define STD_CUDA_CHECK(...)                                                                 \
    do {                                                                                    \
        const cudaError_t ow_error = __VA_ARGS__;                                           \
        TORCH_CHECK(ow_error == cudaSuccess, "CUDA error: ", cudaGetErrorString(ow_error)); \
    } while (false)
#define STD_CUDA_KERNEL_LAUNCH_CHECK() STD_CUDA_CHECK(cudaGetLastError())
#define STABLE_TORCH_LIBRARY TORCH_LIBRARY
#define STABLE_TORCH_LIBRARY_FRAGMENT TORCH_LIBRARY
#define STABLE_TORCH_LIBRARY_IMPL TORCH_LIBRARY_IMPL
#define TORCH_BOX(...) __VA_ARGS__
#define TORCH_VERSION_2_10_0 0x020a000000000000ULL
#define TORCH_VERSION_2_11_0 0x020b000000000000ULL
#define TORCH_VERSION_2_12_0 0x020c000000000000ULL
#define TORCH_VERSION_2_13_0 0x020d000000000000ULL
#define TORCH_ABI_VERSION TORCH_VERSION_2_10_0
#ifdef TORCH_TARGET_VERSION
#define TORCH_FEATURE_VERSION TORCH_TARGET_VERSION
#else
#define TORCH_FEATURE_VERSION TORCH_ABI_VERSION
#endif

namespace torch::stable {

using c10::Device;
using c10::DeviceType;
using c10::Layout;
using c10::MemoryFormat;
using c10::ScalarType;
using DeviceIndex = int32_t;

// Not an at::Tensor, or ATen's functions would compete with the source's own.
class Tensor {
  public:
    Tensor() = default;
    Tensor(at::Tensor whole) : whole_(std::move(whole)) {}
    operator const at::Tensor&() const { return whole_; }

#define OW_SAME(name) \
    auto name() const { return whole_.name(); }
#define OW_TYPED(name)           \
    OW_SAME(name)                \
    template <typename T>        \
    auto* name() const {         \
        return whole_.name<T>(); \
    }
    // clang-format off
    OW_SAME(dim) OW_SAME(numel) OW_SAME(sizes) OW_SAME(strides) OW_SAME(is_contiguous) OW_SAME(is_cuda) OW_SAME(is_cpu)
    OW_SAME(defined) OW_SAME(storage_offset) OW_SAME(element_size) OW_SAME(scalar_type) OW_SAME(device) OW_SAME(layout)
    OW_SAME(get_device) OW_TYPED(data_ptr) OW_TYPED(mutable_data_ptr) OW_TYPED(const_data_ptr)
#undef OW_TYPED
#undef OW_SAME
    int64_t size(int64_t d) const { return whole_.size(d); }
    // clang-format on
    int64_t stride(int64_t d) const { return whole_.stride(d); }
    DeviceIndex get_device_index() const { return whole_.get_device(); }
    const Tensor& set_requires_grad(bool wanted) const { return whole_.set_requires_grad(wanted), *this; }

  private:
    at::Tensor whole_;
};

}  // namespace torch::stable

template <>
struct ow::extension::Caster<torch::stable::Tensor> : Caster<at::Tensor> {
    static bool load(Object* object, bool convert, torch::stable::Tensor& value) {
        at::Tensor whole;
        return Caster<at::Tensor>::load(object, convert, whole) && (value = whole, true);
    }
};

namespace torch::stable {

namespace detail {

template <typename T>
StableIValue from(const T& value) {
    return reinterpret_cast<StableIValue>(ow::extension::to_object(value));
}
// It takes over the reference.
template <typename T>
T to(StableIValue value) {
    return py::handle(ow::extension::Owned(reinterpret_cast<ow::extension::Object*>(value))).cast<T>();
}

inline TensorOptions options(optional<ScalarType> dtype, optional<Device> device, optional<bool> pinned) {
    const TensorOptions made = TensorOptions().dtype(dtype).pinned_memory(pinned.value_or(false));
    return device ? made.device(*device) : made;
}

}  // namespace detail

#define OW_OP(name, parameters, ...) \
    inline Tensor name parameters { return ow::extension::call<at::Tensor>("." #name, {__VA_ARGS__}); }
OW_OP(fill_, (const Tensor& x, double value), x, value)
OW_OP(zero_, (const Tensor& x), x)
OW_OP(copy_, (const Tensor& x, const Tensor& source, optional<bool> = {}), x, source)
OW_OP(clone, (const Tensor& x), x)
OW_OP(narrow, (const Tensor& x, int64_t d, int64_t start, int64_t length), x, d, start, length)
OW_OP(amax, (const Tensor& x, IntArrayRef dims, bool keeps = false), x, dims, keeps)
OW_OP(transpose, (const Tensor& x, int64_t a, int64_t b), x, a, b)
OW_OP(permute, (const Tensor& x, IntArrayRef dims), x, dims)
OW_OP(flatten, (const Tensor& x, int64_t first = 0, int64_t last = -1), x, first, last)
OW_OP(unsqueeze, (const Tensor& x, int64_t d), x, d)
OW_OP(squeeze, (const Tensor& x, int64_t d), x, d)
OW_OP(select, (const Tensor& x, int64_t d, int64_t index), x, d, index)
OW_OP(matmul, (const Tensor& x, const Tensor& y), x, y)
OW_OP(reshape, (const Tensor& x, IntArrayRef size), x, size)
OW_OP(view, (const Tensor& x, IntArrayRef size), x, size)
OW_OP(subtract, (const Tensor& x, const Tensor& y, double alpha = 1), x, y,
      {alpha == 1 ? Scalar(1) : Scalar(alpha), "alpha"})
OW_OP(sum,
      (const Tensor& x, OptionalIntArrayRef dims = {}, bool keeps = false, optional<ScalarType> dtype = {}),
      x, dims, keeps, {dtype, "dtype"})
#undef OW_OP

inline Tensor& sum_out(Tensor& out, const Tensor& x, OptionalIntArrayRef dims = {}, bool keeps = false,
                       optional<ScalarType> dtype = {}) {
    return ow::extension::invoke("sum", {x, dims, keeps, {dtype, "dtype"}, {out, "out"}}), out;
}
inline Tensor pad(const Tensor& x, IntArrayRef sizes, const std::string& mode = "constant",
                  double value = 0) {
    return ow::extension::call<at::Tensor>("nn.functional.pad", {x, sizes, mode, value});
}
inline Tensor contiguous(const Tensor& x, MemoryFormat format = MemoryFormat::Contiguous) {
    const at::Tensor& whole = x;
    return format == MemoryFormat::Contiguous ? whole.contiguous() : whole.contiguous(format);
}

#define OW_PLACE                                                                          \
    optional<ScalarType> dtype = {}, optional<Layout> = {}, optional<Device> device = {}, \
                         optional<bool> pinned = {}
#define OW_OPTIONS detail::options(dtype, device, pinned)
inline Tensor empty(IntArrayRef size, OW_PLACE, optional<MemoryFormat> format = {}) {
    return at::empty(size, OW_OPTIONS, format);
}
inline Tensor full(IntArrayRef size, double value, OW_PLACE) { return at::full(size, value, OW_OPTIONS); }
inline Tensor empty_like(const Tensor& x) { return at::empty_like(x); }
inline Tensor new_empty(const Tensor& x, IntArrayRef size, OW_PLACE) {
    return at::Tensor(x).new_empty(size, OW_OPTIONS);
}
inline Tensor new_zeros(const Tensor& x, IntArrayRef size, OW_PLACE) {
    return at::Tensor(x).new_zeros(size, OW_OPTIONS);
}
inline Tensor to(const Tensor& x, OW_PLACE, bool later = false, bool copy = false,
                 optional<MemoryFormat> format = {}) {
    return at::Tensor(x).to(OW_OPTIONS, later, copy, format);
}
#undef OW_OPTIONS
#undef OW_PLACE
inline Tensor to(const Tensor& x, Device device, bool later = false, bool copy = false) {
    return at::Tensor(x).to(device, later, copy);
}
inline Tensor from_blob(void* data, IntArrayRef size, IntArrayRef strides, Device device, ScalarType dtype,
                        int64_t offset = 0, Layout = kStrided) {
    return at::from_blob(static_cast<char*>(data) + offset * elementSize(dtype), size, strides,
                         TensorOptions(dtype).device(device));
}

using at::get_num_threads;
using at::parallel_for;

namespace accelerator {
using c10::DeviceGuard;
using stable::DeviceIndex;
struct Stream {
    void* handle;
    int64_t id() const { return reinterpret_cast<int64_t>(handle); }
    void* nativeHandle() const { return handle; }
};
inline DeviceIndex getCurrentDeviceIndex() { return ow::extension::current_device(); }
inline Stream getCurrentStream(DeviceIndex index) {
    return {ow::extension::host->stream(index < 0 ? getCurrentDeviceIndex() : index)};
}
}  // namespace accelerator

}  // namespace torch::stable

using torch::stable::detail::from;
using torch::stable::detail::to;

inline AOTITorchError aoti_torch_get_current_cuda_stream(int32_t device, void** stream) {
    return *stream = torch::stable::accelerator::getCurrentStream(device).handle, 0;
}

// It takes the arguments off the stack, and leaves the results there.
inline AOTITorchError torch_call_dispatcher(const char* name, const char* overload, StableIValue* stack,
                                            uint64_t = 0) {
    using namespace torch::stable::detail;
    std::vector<py::handle> values(ow::extension::call<size_t>("count_arguments", {name, overload}));
    for (size_t i = 0; i < values.size(); ++i) values[i] = to<py::handle>(stack[i]);
    for (const auto& result : ow::extension::call<decltype(values)>("call_boxed", {name, overload, values}))
        *stack++ = from(result);
    return 0;
}
#define aoti_torch_call_dispatcher torch_call_dispatcher

inline torch::Library& torch::Library::impl(const std::string& name,
                                            void (*boxed)(uint64_t*, uint64_t, uint64_t)) {
    CppFunction function = [boxed](std::vector<py::handle> values, size_t results) {
        std::vector<StableIValue> stack(values.size() + results);
        for (size_t i = 0; i < values.size(); ++i) stack[i] = from(values[i]);
        boxed(stack.data(), values.size(), results);
        values.resize(results);
        for (size_t i = 0; i < results; ++i) values[i] = ::to<py::handle>(stack[i]);
        return values;
    };
    return function.is_boxed = true, impl(name, function);
}
