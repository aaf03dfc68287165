// at::Tensor: a Python tensor. Its layout is read through torch's C functions, its maths is torch's Python
// API.
#pragma once

#include "opweld/light/accessors.h"
#include "opweld/light/generator.h"
#include "opweld/light/objects.h"

namespace at {

class Tensor;
using TensorBase = Tensor;
using c10::operator<<;
using TensorList = ArrayRef<Tensor>;
namespace indexing {
struct TensorIndex;
}

class Tensor {
  public:
    Tensor() = default;
    Tensor(const Tensor& other) noexcept : shared_(other.shared_) {
        if (shared_) __atomic_fetch_add(&shared_->owners, 1, __ATOMIC_RELAXED);
    }
    Tensor(Tensor&& other) noexcept : shared_(std::exchange(other.shared_, nullptr)) {}
    ~Tensor() { reset(); }
    Tensor& operator=(Tensor other) & noexcept {
        std::swap(shared_, other.shared_);
        return *this;
    }
    // As in `x[0] = y`, which writes the elements.
    Tensor operator=(const Tensor& other) && { return ask_with<Tensor>(".copy_", other); }
    Tensor operator=(const Scalar& value) && { return ask_with<Tensor>(".fill_", value); }

    __attribute__((noinline)) void reset() noexcept {
        if (!shared_) return;
        const bool alone = __atomic_load_n(&shared_->owners, __ATOMIC_ACQUIRE) == 1;
        if (alone || !__atomic_sub_fetch(&shared_->owners, 1, __ATOMIC_ACQ_REL)) delete shared_;
        shared_ = nullptr;
    }
    bool defined() const { return shared_; }
    bool is_same(const Tensor& other) const { return defined() && other.defined() && impl() == other.impl(); }

    IntArrayRef sizes() const {
        int64_t rank = 1;
        static constexpr int64_t of_undefined = 0;
        const int64_t* sizes = shared_ ? ow::extension::host->sizes(shared_->impl, &rank) : &of_undefined;
        return {sizes, size_t(rank)};
    }
    IntArrayRef strides() const { return {ow::extension::host->strides(impl()), size_t(dim())}; }
    int64_t dim() const { return shared_ ? ow::extension::host->rank(shared_->impl) : 1; }
    int64_t ndimension() const { return dim(); }
    int64_t size(int64_t d) const { return pick(sizes(), d); }
    int64_t stride(int64_t d) const { return pick(strides(), d); }
    int64_t numel() const {
        int64_t count = 1;
        for (const int64_t size : sizes()) count *= size;
        return count;
    }
    IntArrayRef sym_sizes() const { return sizes(); }
    IntArrayRef sym_strides() const { return strides(); }
    SymInt sym_size(int64_t d) const { return size(d); }
    SymInt sym_stride(int64_t d) const { return stride(d); }
    SymInt sym_numel() const { return numel(); }
    int64_t element_size() const { return elementSize(scalar_type()); }
    size_t itemsize() const { return element_size(); }
    size_t nbytes() const { return numel() * element_size(); }

    bool is_contiguous() const { return !shared_ || ow::extension::host->is_contiguous(shared_->impl); }
    bool is_contiguous(MemoryFormat format) const { return ask<bool>(".is_contiguous", format); }
    bool is_non_overlapping_and_dense() const { return is_contiguous() || ask<bool>("is_dense"); }
    MemoryFormat suggest_memory_format() const { return MemoryFormat(ask<int>("suggest_memory_format")); }
    int64_t storage_offset() const { return ask<int64_t>(".storage_offset"); }
    bool requires_grad() const { return ask<bool>("requires_grad"); }
    bool is_sparse() const { return ask<bool>("is_sparse"); }
    bool is_leaf() const { return ask<bool>("@is_leaf"); }
    bool is_quantized() const { return ask<bool>("@is_quantized"); }
    bool is_conj() const { return ask<bool>(".is_conj"); }
    bool is_neg() const { return ask<bool>(".is_neg"); }
    bool is_inference() const { return ask<bool>(".is_inference"); }
    bool is_signed() const { return ask<bool>(".is_signed"); }
    bool is_pinned() const { return ow::extension::host->emulates_cuda() || ask<bool>(".is_pinned"); }
    bool is_mkldnn() const { return ask<bool>("@is_mkldnn"); }
    bool is_sparse_csr() const { return ask<bool>("@is_sparse_csr"); }
    bool is_view() const { return ask<bool>("._is_view"); }
    bool is_variable() const { return true; }
    bool is_nested() const { return ask<bool>("@is_nested"); }
    bool is_alias_of(const Tensor& other) const { return ask_with<bool>("share_storage", other); }
    int64_t _version() const { return ask<int64_t>("@_version"); }
    void backward() const { backward(Tensor()); }
    void backward(const Tensor& gradient, optional<bool> retains = {}, bool creates_graph = false) const {
        ask_with<Tensor>(".backward", gradient, retains, creates_graph);
    }
    bool has_storage() const { return defined() && !is_sparse(); }
    Tensor grad() const { return ask<Tensor>("@grad"); }
    const Tensor& set_requires_grad(bool wanted) const {
        return ask_with<Tensor>(".requires_grad_", wanted), *this;
    }
    const Tensor& requires_grad_(bool wanted = true) const { return set_requires_grad(wanted); }
    void retain_grad() const { ask<Tensor>(".retain_grad"); }
    void set_data(const Tensor& other) const { ask_with<Tensor>("set_data", other); }
    Layout layout() const { return Layout(ask<int>("layout_number")); }

    ScalarType scalar_type() const { return ScalarType(ow::extension::host->dtype(impl())); }
    TypeMeta dtype() const { return {scalar_type()}; }
    bool is_floating_point() const { return isFloatingType(scalar_type()); }
    bool is_complex() const { return isComplexType(scalar_type()); }
    Device device() const { return Device::of(ow::extension::host->device(impl())); }
    int64_t get_device() const { return device().index(); }
    bool is_cuda() const { return defined() && device().is_cuda(); }
    bool is_cpu() const { return defined() && device().is_cpu(); }
    bool is_meta() const { return defined() && device().is_meta(); }
    bool is_mps() const { return false; }
    bool is_xpu() const { return false; }
    bool is_hip() const { return false; }
    bool is_xla() const { return false; }
    DeprecatedTypeProperties type() const { return {scalar_type(), device()}; }
    TensorOptions options() const { return type(); }
    std::string toString() const { return type().toString(); }

    void* data_ptr() const { return ow::extension::host->data(object(), impl()); }
    void* mutable_data_ptr() const { return data_ptr(); }
    const void* const_data_ptr() const { return data_ptr(); }
    template <typename T>
    T* data_ptr() const {
        return static_cast<T*>(data_of(CppTypeToScalarType<std::remove_const_t<T>>::value));
    }
    template <typename T>
    T* data() const {
        return data_ptr<T>();
    }
    template <typename T>
    T* mutable_data_ptr() const {
        return data_ptr<T>();
    }
    template <typename T>
    const T* const_data_ptr() const {
        return data_ptr<T>();
    }

    template <typename T, size_t Rank>
    TensorAccessor<T, Rank> accessor() const {
        return {data_ptr<T>(), sizes_of_rank(Rank), strides().data()};
    }
    template <typename T, size_t Rank, template <typename> class Traits = DefaultPtrTraits,
              typename Index = int64_t>
    GenericPackedTensorAccessor<T, Rank, Traits, Index> packed_accessor() const {
        return {data_ptr<T>(), sizes_of_rank(Rank), strides().data()};
    }
    template <typename T, size_t Rank, template <typename> class Traits = DefaultPtrTraits,
              typename Index = int64_t>
    GenericPackedTensorAccessor<T, Rank, Traits, Index> generic_packed_accessor() const {
        return packed_accessor<T, Rank, Traits, Index>();
    }
    template <typename T, size_t Rank, template <typename> class Traits = DefaultPtrTraits>
    PackedTensorAccessor32<T, Rank, Traits> packed_accessor32() const {
        TORCH_CHECK(numel() <= INT32_MAX,
                    "numel needs to be smaller than int32_t max; use packed_accessor64");
        return packed_accessor<T, Rank, Traits, int32_t>();
    }
    template <typename T, size_t Rank, template <typename> class Traits = DefaultPtrTraits>
    PackedTensorAccessor64<T, Rank, Traits> packed_accessor64() const {
        return packed_accessor<T, Rank, Traits>();
    }

    Scalar item() const { return ask<Scalar>(".item"); }
    template <typename T>
    T item() const {
        return item().to<T>();
    }

    Tensor contiguous() const { return is_contiguous() ? *this : ask<Tensor>(".contiguous"); }
    optional<Tensor> expect_contiguous() const;
    Tensor contiguous(MemoryFormat format) const { return ask<Tensor>(".contiguous", format); }
    Tensor clone(optional<MemoryFormat> format = {}) const {
        return ask<Tensor>(".clone", TensorOptions().memory_format(format));
    }
    Tensor to(TensorOptions options, bool = false, bool copy = false,
              optional<MemoryFormat> format = {}) const {
        const Tensor result = ask<Tensor>(".to", options.memory_format(format));
        return copy && result.is_same(*this) ? clone() : result;
    }
    Tensor to(Device device, ScalarType dtype, bool later = false, bool copy = false,
              optional<MemoryFormat> format = {}) const {
        return to(TensorOptions(dtype).device(device), later, copy, format);
    }
    Tensor to(const Tensor& other, bool later = false, bool copy = false) const {
        return to(other.options(), later, copy);
    }
    Tensor to(const char* device, bool = false) const { return to(Device(device)); }
    Tensor toBackend(Backend backend) const { return backend == Backend::CUDA ? cuda() : cpu(); }
    Tensor pin_memory() const {
        return ow::extension::host->emulates_cuda() ? to(kCPU) : ask<Tensor>(".pin_memory");
    }
    Tensor toType(ScalarType dtype) const { return to(dtype); }
    Tensor cpu() const { return to(kCPU); }
    Tensor cuda() const {
        const bool is_there = device().has_index();
        return is_there && !ow::extension::is_checked ? *this : to(is_there ? device() : kCUDA);
    }
    Tensor conj() const { return ask<Tensor>(".conj"); }
    Tensor data() const { return ask<Tensor>("data"); }
    Tensor tensor_data() const { return data(); }
    Tensor variable_data() const { return data(); }

    // The part of c10::Storage that extensions use.
    struct Memory;
    Memory storage() const;

    Tensor new_empty(IntArrayRef size, TensorOptions options = {}) const;
    Tensor new_zeros(IntArrayRef size, TensorOptions options = {}) const;
    Tensor new_ones(IntArrayRef size, TensorOptions options = {}) const;
    Tensor new_full(IntArrayRef size, const Scalar& value, TensorOptions options = {}) const;

    Tensor operator[](int64_t i) const { return ask_with<Tensor>(".select", 0, i); }
    Tensor operator[](const Tensor& i) const {
        TORCH_CHECK_INDEX(i.dim() == 0, "Can only index with tensors that are scalars (zero-dim)");
        return (*this)[i.item<int64_t>()];
    }
    Tensor index(std::initializer_list<indexing::TensorIndex> indices) const;
    Tensor index_put_(std::initializer_list<indexing::TensorIndex> indices, const Tensor& value) const;
    Tensor index_put_(std::initializer_list<indexing::TensorIndex> indices, const Scalar& value) const;
    // The same for a vector of indices.
    template <typename Index>
    Tensor index(const std::vector<Index>& indices) const {
        return ask_with<Tensor>("index", indices);
    }
    template <typename Index, typename Value>
    Tensor index_put_(const std::vector<Index>& indices, const Value& value) const {
        return ask_with<Tensor>("index_put_", indices, value), *this;
    }

    template <typename Stream>
    void record_stream(const Stream& stream) const {
        if (!ow::extension::host->emulates_cuda())
            ask_with<Tensor>("record_stream", uintptr_t(stream.stream()));
    }
    void print() const { printf("[%s %s]\n", toString().c_str(), spelled(sizes()).c_str()); }

    // Made for each source from torch's schemas: the methods that it names.
#include "opweld/aten/methods.h"

  private:
    friend struct ow::extension::Caster<Tensor>;

    // Copies of a Tensor share one reference, so that making them needs no GIL.
    struct Shared {
        ow::extension::Owned object;
        void* impl;
        int owners;
    };

    void* impl() const {
        TORCH_CHECK(shared_, "the tensor is undefined");
        return shared_->impl;
    }
    ow::extension::Object* object() const { return impl(), shared_->object.get(); }

    __attribute__((noinline)) static int64_t pick(IntArrayRef values, int64_t d) {
        const int64_t rank = values.size();
        TORCH_CHECK_INDEX(-rank <= d && d < rank, "Dimension out of range (the tensor has ", rank,
                          " dimensions, but got ", d, ")");
        return values[d < 0 ? d + rank : d];
    }
    __attribute__((noinline)) void* data_of(ScalarType wanted) const {
        TORCH_CHECK(scalar_type() == wanted, "expected scalar type ", wanted, " but found ", scalar_type());
        return data_ptr();
    }
    const int64_t* sizes_of_rank(int64_t rank) const {
        TORCH_CHECK(dim() == rank, "TensorAccessor expected ", rank, " dims but tensor has ", dim());
        return sizes().data();
    }

    template <typename Result>
    Result ask(const char* name, const TensorOptions& options = {}) const;
    template <typename Result, typename... T>
    Result ask_with(const char* name, const T&... arguments) const;

    Shared* shared_ = nullptr;
};

struct Tensor::Memory {
    Tensor tensor;

    void* data() const {
        return static_cast<char*>(tensor.data_ptr()) - tensor.storage_offset() * tensor.element_size();
    }
    void* mutable_data() const { return data(); }
    void* get() const { return data(); }
    const Memory& data_ptr() const { return *this; }
    size_t nbytes() const { return tensor.ask<size_t>("storage_bytes"); }
    Device device() const { return tensor.device(); }
    bool is_alias_of(const Memory& other) const { return tensor.is_alias_of(other.tensor); }
};
inline Tensor::Memory Tensor::storage() const { return {*this}; }

}  // namespace at

namespace ow::extension {

template <>
struct Caster<at::Tensor> {
    static constexpr const char* name = "torch.Tensor";
    __attribute__((noinline)) static bool load(Object* object, bool, at::Tensor& value) {
        void* impl = host->to_tensor(object);
        if (impl) value.shared_ = new at::Tensor::Shared{Owned(host->keep(object)), impl, 1};
        return impl;
    }
    static Object* cast(const at::Tensor& value) {
        return value.defined() ? host->keep(value.object()) : none();
    }
};

// Where torch's C++ returns an undefined tensor, its Python returns None.
template <typename T>
T returned(const Owned& object, T*) {
    return std::is_same_v<T, at::Tensor> && host->is_none(object.get()) ? blank<T>() : from_object<T>(object);
}
template <typename... T>
std::tuple<T...> returned(const Owned& object, std::tuple<T...>*) {
    size_t i = 0;
    return {returned(Owned(host->item(object.get(), i++)), static_cast<T*>(nullptr))...};
}

template <typename Result>
__attribute__((noinline)) Result call(const char* name, std::initializer_list<Value> arguments,
                                      const Options* options = nullptr) {
    return returned(invoke(name, arguments, options), static_cast<Result*>(nullptr));
}

}  // namespace ow::extension

inline std::optional<at::Tensor> at::Tensor::expect_contiguous() const { return contiguous(); }

template <typename Result>
Result at::Tensor::ask(const char* name, const TensorOptions& options) const {
    return ow::extension::call<Result>(name, {*this}, &options.given);
}
template <typename Result, typename... T>
Result at::Tensor::ask_with(const char* name, const T&... arguments) const {
    return ow::extension::call<Result>(name, {*this, arguments...});
}
