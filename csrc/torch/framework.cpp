#include "torch/framework.h"

#include <algorithm>

#include "core/plan.h"
#include "cuda/driver.h"
#include "torch/shim.h"

namespace ow::torch {
namespace {

int32_t device_type(int device) { return device == host_device ? shim::cpu_device : shim::cuda_device; }

View view_of(TensorHandle tensor) {
    View view{};
    int32_t layout, device_type;
    int64_t *sizes, *strides;
    void* data;
    view.device = foreign_device;
    shim::aoti_torch_get_dtype(tensor, &view.dtype);
    shim::aoti_torch_get_layout(tensor, &layout);
    shim::aoti_torch_get_device_type(tensor, &device_type);
    if (layout != shim::strided_layout || device_type > shim::cuda_device ||
        shim::aoti_torch_get_sizes(tensor, &sizes) || shim::aoti_torch_get_strides(tensor, &strides) ||
        shim::aoti_torch_get_data_ptr(tensor, &data))
        return view;
    shim::aoti_torch_get_dim(tensor, &view.rank);
    view.data = static_cast<char*>(data);
    view.sizes = sizes;
    view.strides = strides;
    view.numel = 1;
    for (int64_t d = 0; d < view.rank; ++d) view.numel *= sizes[d];
    int64_t offset;  // into a storage that may have been freed, as FSDP does
    shim::aoti_torch_get_storage_offset(tensor, &offset);
    if (view.numel && reinterpret_cast<int64_t>(data) <= offset * DType::of(view.dtype).element_size())
        return view;
    view.device = host_device;
    if (device_type == shim::cuda_device) shim::aoti_torch_get_device_index(tensor, &view.device);
    return view;
}

TensorHandle allocate(const View& v) {
    TensorHandle tensor;
    const bool failed = shim::aoti_torch_empty_strided(v.rank, v.sizes, v.strides, v.dtype,
                                                       device_type(v.device), v.device, &tensor);
    return failed ? nullptr : tensor;
}

TensorHandle borrow(const View& v) {
    TensorHandle tensor;
    const bool failed = shim::aoti_torch_create_tensor_from_blob(
        v.data, v.rank, v.sizes, v.strides, 0, v.dtype, device_type(v.device), v.device, &tensor);
    return failed ? nullptr : tensor;
}

void release(TensorHandle tensor) { shim::aoti_torch_delete_tensor_object(tensor); }

// Memory is filled in words: those of an element, or 32-bit parts of a larger one.
struct Filling {
    Filling(const View& view, const Element& value)
        : size(DType::of(view.dtype).element_size()), bytes(std::min(size, 4)), each(size / bytes) {
        std::memcpy(words, value.words, sizeof words);
    }

    bool is_uniform() const { return std::count(words, words + each, words[0]) == each; }

    const int size, bytes, each;
    int32_t words[4];
};

// torch takes a value as a double, which holds any word but not every element.
bool fill_by_torch(const View& view, const Filling& filling) {
    int64_t strides[max_rank];
    for (int64_t d = 0; d < view.rank; ++d) strides[d] = view.strides[d] * filling.each;
    View part = view;
    part.strides = strides;
    part.dtype = filling.bytes == 4   ? dtype_code::Int
                 : filling.bytes == 2 ? dtype_code::Short
                                      : dtype_code::Byte;
    for (int word = 0; word < filling.each; ++word, part.data += filling.bytes) {
        const int32_t value = filling.words[word];
        const TensorHandle tensor = borrow(part);
        if (!tensor) return false;
        const bool failed =
            shim::aoti_torch_aten_fill__Scalar(tensor, filling.bytes == 2 ? int16_t(value) : value);
        release(tensor);
        if (failed) return false;
    }
    return true;
}

// torch's own fill costs more than a small launch, so it is used only for strided or large tensors.
bool fill(const View& view, const Element& value) {
    constexpr int64_t most_on_one_thread = 1 << 16;  // words
    const Filling filling(view, value);
    if (!view.is_contiguous() || !filling.is_uniform()) return fill_by_torch(view, filling);
    const int64_t count = view.numel * filling.each, step = 1;
    const int32_t word = filling.words[0];
    if (view.device != host_device) {
        cuda::fill(view.data, word, filling.bytes, count, view.device);
    } else if (count > most_on_one_thread) {
        const View flat{view.data,  &count, &step, 1, count, filling.each > 1 ? dtype_code::Int : view.dtype,
                        view.device};
        return fill_by_torch(flat, Filling(flat, value));
    } else if (filling.bytes == 4) {
        std::fill_n(reinterpret_cast<int32_t*>(view.data), count, word);
    } else if (filling.bytes == 2) {
        std::fill_n(reinterpret_cast<int16_t*>(view.data), count, word);
    } else {
        std::fill_n(view.data, count, word);
    }
    return true;
}

void* current_stream(int device) {
    void* stream;
    if (!shim::aoti_torch_get_current_cuda_stream ||
        shim::aoti_torch_get_current_cuda_stream(device, &stream))
        fail(Fault::toolchain, "torch has no stream on cuda:", device, "; is it a CUDA build?");
    return stream;
}

}  // namespace

void connect(const std::string& library) {
    shim::load(library);
    framework.view = view_of;
    framework.allocate = allocate;
    framework.borrow = borrow;
    framework.release = release;
    framework.copy = [](TensorHandle to, TensorHandle from) { return !shim::aoti_torch_copy_(to, from, 0); };
    framework.fill = fill;
    framework.transfer = cuda::copy;
    framework.stream = current_stream;
    framework.upload = cuda::upload;
    framework.multiprocessors = cuda::multiprocessors;
    framework.encode_tensor_map = cuda::encode_tensor_map;
    framework.settings = settings;
    framework.thread_count = [] {
        uint32_t count = 1;
        shim::torch_get_num_threads(&count);
        return int(count);
    };
    framework.parallel_for = [](int64_t begin, int64_t end, int64_t grain,
                                void (*body)(int64_t, int64_t, void*), void* closure) {
        shim::torch_parallel_for(begin, end, grain, body, closure);
    };
}

std::optional<int64_t> settings() {
    static const auto context = shim::find_function<void*()>("_ZN2at13globalContextEv");
    static const auto is_deterministic =
        shim::find_function<bool(void*)>("_ZNK2at7Context23deterministicAlgorithmsEv");
    static const auto default_dtype =
        shim::find_function<int8_t()>("_ZN3c1031get_default_dtype_as_scalartypeEv");
    if (!context || !is_deterministic || !default_dtype) return {};
    return default_dtype() << 1 | is_deterministic(context());
}

}  // namespace ow::torch
