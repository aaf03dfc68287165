// The small values of torch's C++ API: dtypes, devices, options, scalars and array references.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "opweld/dtypes.h"
#include "opweld/light/errors.h"
#include "opweld/light/half.h"

namespace c10 {

using std::make_optional;
using std::nullopt;
using std::nullopt_t;
using std::optional;
using std::string_view;
template <typename T>
using MaybeOwned = optional<T>;

// complex.h and float8.h define these.
template <typename T>
struct complex;
template <int Exponent, bool HasInfinity, bool HasNegativeZero>
struct Float8;
using Float8_e5m2 = Float8<5, true, true>;
using Float8_e4m3fn = Float8<4, false, true>;
using Float8_e5m2fnuz = Float8<5, false, false>;
using Float8_e4m3fnuz = Float8<4, false, false>;

#define OW_DTYPES(X) OW_REAL_DTYPES(X) OW_COMPLEX_DTYPES(X) OW_OTHER_DTYPES(X)

enum class ScalarType : int8_t {
#define OW_EACH(name, Name, number, ...) Name = number,
    OW_DTYPES(OW_EACH)
#undef OW_EACH
        Undefined = 46,
    NumOptions
};
#define OW_EACH(name, Name, ...) constexpr ScalarType k##Name = ScalarType::Name;
OW_DTYPES(OW_EACH)
#undef OW_EACH
using Dtype = ScalarType;

template <typename T>
struct CppTypeToScalarType;
namespace impl {
template <ScalarType>
struct ScalarTypeToCPPType;
template <ScalarType Dtype>
using ScalarTypeToCPPTypeT = typename ScalarTypeToCPPType<Dtype>::type;
}  // namespace impl

#define OW_EACH(name, Name, number, InKernel, Type, ...)                                        \
    template <>                                                                                 \
    struct CppTypeToScalarType<Type> : std::integral_constant<ScalarType, ScalarType::Name> {}; \
    template <>                                                                                 \
    struct impl::ScalarTypeToCPPType<ScalarType::Name> {                                        \
        using type = Type;                                                                      \
    };
#define OW_NAMED(Name, Type) OW_EACH(, Name, , , Type, )
// clang-format off
OW_REAL_DTYPES(OW_EACH) OW_COMPLEX_DTYPES(OW_EACH) OW_NAMED(ComplexHalf, complex<Half>)
OW_NAMED(Float8_e5m2, Float8_e5m2) OW_NAMED(Float8_e5m2fnuz, Float8_e5m2fnuz)
OW_NAMED(Float8_e4m3fn, Float8_e4m3fn) OW_NAMED(Float8_e4m3fnuz, Float8_e4m3fnuz)
#undef OW_NAMED
#undef OW_EACH
template <>
            // clang-format on
            struct CppTypeToScalarType<long long> : CppTypeToScalarType<int64_t> {
};

constexpr ScalarType kUInt8 = kByte, kInt8 = kChar, kInt16 = kShort, kInt32 = kInt, kInt64 = kLong;
constexpr ScalarType kFloat16 = kHalf, kFloat32 = kFloat, kFloat64 = kDouble;
constexpr ScalarType kU8 = kByte, kI8 = kChar, kI16 = kShort, kI32 = kInt, kI64 = kLong;
constexpr ScalarType kF16 = kHalf, kF32 = kFloat, kF64 = kDouble;

inline const char* toString(ScalarType dtype) {
#define OW_EACH(name, Name, ...) dtype == ScalarType::Name ? #Name:
    return OW_DTYPES(OW_EACH) "Undefined";
#undef OW_EACH
}
inline std::string spelled(ScalarType dtype) { return toString(dtype); }

inline size_t elementSize(ScalarType dtype) {
#define OW_EACH(name, Name, number, InKernel, Type, ...) \
    if (dtype == ScalarType::Name) return sizeof(Type);
    OW_REAL_DTYPES(OW_EACH)
#undef OW_EACH
#define OW_EACH(name, Name, number, bytes) \
    if (dtype == ScalarType::Name) return bytes;
    OW_OTHER_DTYPES(OW_EACH)
#undef OW_EACH
    if (dtype == kComplexFloat || dtype == kComplexDouble) return dtype == kComplexFloat ? 8 : 16;
    AT_ERROR("opweld's light headers do not know the size of ", dtype);
}
constexpr bool isFloat8Type(ScalarType dtype) {
    return (kFloat8_e5m2 <= dtype && dtype <= kFloat8_e4m3fnuz) || dtype == kFloat8_e8m0fnu;
}
constexpr bool isReducedFloatingType(ScalarType dtype) {
    return dtype == kHalf || dtype == kBFloat16 || isFloat8Type(dtype) || dtype == kFloat4_e2m1fn_x2;
}
constexpr bool isFloatingType(ScalarType dtype) {
    return dtype == kFloat || dtype == kDouble || isReducedFloatingType(dtype);
}
constexpr bool isComplexType(ScalarType dtype) { return kComplexHalf <= dtype && dtype <= kComplexDouble; }
constexpr bool isIntegralType(ScalarType dtype, bool or_boolean = false) {
    return dtype <= kLong || (kUInt16 <= dtype && dtype <= kUInt64) || (or_boolean && dtype == kBool);
}
constexpr bool isSignedType(ScalarType dtype) {
    return dtype != kByte && dtype != kBool && dtype != kFloat8_e8m0fnu &&
           !(kUInt16 <= dtype && dtype <= kUInt64);
}
constexpr ScalarType toComplexType(ScalarType dtype) {
    return isComplexType(dtype) ? dtype
           : dtype == kHalf     ? kComplexHalf
           : dtype == kDouble   ? kComplexDouble
                                : kComplexFloat;
}
constexpr ScalarType toRealValueType(ScalarType dtype) {
    return dtype == kComplexHalf     ? kHalf
           : dtype == kComplexFloat  ? kFloat
           : dtype == kComplexDouble ? kDouble
                                     : dtype;
}

// What Tensor::dtype() gives.
struct TypeMeta {
    ScalarType dtype = ScalarType::Undefined;

    TypeMeta& operator=(ScalarType other) { return dtype = other, *this; }
    static TypeMeta fromScalarType(ScalarType dtype) { return {dtype}; }
    operator ScalarType() const { return dtype; }
    bool isScalarType(ScalarType other) const { return dtype == other; }
    ScalarType toScalarType() const { return dtype; }
    size_t itemsize() const { return elementSize(dtype); }
    const char* name() const { return toString(dtype); }
    template <typename T>
    bool Match() const {
        return dtype == CppTypeToScalarType<T>::value;
    }
    template <typename T>
    static TypeMeta Make() {
        return {CppTypeToScalarType<T>::value};
    }
};
inline ScalarType typeMetaToScalarType(TypeMeta meta) { return meta; }
inline TypeMeta scalarTypeToTypeMeta(ScalarType dtype) { return {dtype}; }

enum class DeviceType : int8_t {
    CPU,
    CUDA,
    HIP = 6,
    XLA = 9,
    XPU = 12,
    MPS = 13,
    Meta = 14,
    PrivateUse1 = 20,
    COMPILE_TIME_MAX_DEVICE_TYPES
};
constexpr DeviceType kCPU = DeviceType::CPU, kCUDA = DeviceType::CUDA, kMeta = DeviceType::Meta;
constexpr DeviceType kHIP = DeviceType::HIP, kXLA = DeviceType::XLA, kXPU = DeviceType::XPU,
                     kMPS = DeviceType::MPS;
constexpr DeviceType kPrivateUse1 = DeviceType::PrivateUse1;
using DeviceIndex = int8_t;
inline std::string spelled(DeviceType type) {
    return type == kCPU ? "cpu" : type == kCUDA ? "cuda" : type == kMeta ? "meta" : "another device";
}
inline std::string DeviceTypeName(DeviceType type, bool lower_case = false) {
    return lower_case || type > kCUDA ? spelled(type) : type == kCPU ? "CPU" : "CUDA";
}

// Where CUDA code runs on the CPU there is one device. Its type is the call's ReportedDevice.
class Device {
  public:
    using Type = DeviceType;

    Device(DeviceType type, int index = -1) : type_(type), index_(index) {}
    Device(const std::string& name) : Device(name == "cpu" ? kCPU : kCUDA) {
        TORCH_CHECK(name == "cpu" || name == "cuda" || name.compare(0, 5, "cuda:") == 0,
                    "no such device: ", name);
        if (name.size() > 5) index_ = atoi(name.c_str() + 5);
    }
    static Device of(int code) {
        if (code == ow::extension::meta_device) return kMeta;
        if (ow::extension::host->emulates_cuda()) return Device(Emulated());
        if (code == ow::extension::cpu_device) return kCPU;
        return {kCUDA, code < 0 ? -1 : code};
    }
    int code() const {
        if (is_meta()) return ow::extension::meta_device;
        if (type_ == kCPU || ow::extension::host->emulates_cuda()) return ow::extension::cpu_device;
        return has_index() ? index_ : ow::extension::current_cuda_device;
    }

    DeviceType type() const {
        return reports(ReportedDevice::cpu) || reports(ReportedDevice::both_named_cpu) ? kCPU : type_;
    }
    DeviceIndex index() const { return index_; }
    bool has_index() const { return index_ >= 0; }
    bool is_cuda() const { return type_ == kCUDA && !reports(ReportedDevice::cpu); }
    bool is_cpu() const { return type_ == kCPU || (is_emulated_ && !reports(ReportedDevice::cuda)); }
    bool is_meta() const { return type_ == kMeta; }
    bool is_mps() const { return false; }
    bool is_xpu() const { return false; }
    bool is_hip() const { return false; }
    bool is_privateuseone() const { return false; }
    std::string str() const {
        return is_cuda() && has_index() ? c10::str("cuda:", int(index_)) : spelled(type());
    }

    friend bool operator==(Device a, Device b) {
        if (a.is_emulated_ == b.is_emulated_ || a.code() != b.code()) return a.code() == b.code();
        const Device &emulated = a.is_emulated_ ? a : b, &named = a.is_emulated_ ? b : a;
        return named.type_ == kCPU ? emulated.is_cpu() : emulated.is_cuda();
    }
    friend bool operator!=(Device a, Device b) { return !(a == b); }

  private:
    using ReportedDevice = ow::extension::ReportedDevice;
    struct Emulated {};
    explicit Device(Emulated) : type_(kCUDA), index_(0), is_emulated_(true) {}
    bool reports(ReportedDevice reported) const {
        return is_emulated_ && ow::extension::host->reported_device() == reported;
    }

    DeviceType type_;
    DeviceIndex index_;
    bool is_emulated_ = false;
};
template <typename T, typename = std::enable_if_t<std::is_same_v<T, Device>>>
std::string spelled(const T& device) {
    return device.str();
}

enum class Backend { CPU, CUDA };
enum class Layout { Strided, Sparse, SparseCsr, Mkldnn, SparseCsc, SparseBsr, SparseBsc, Jagged };
constexpr Layout kStrided = Layout::Strided, kSparse = Layout::Sparse, kSparseCsr = Layout::SparseCsr,
                 kMkldnn = Layout::Mkldnn, kSparseCsc = Layout::SparseCsc, kJagged = Layout::Jagged;
enum class MemoryFormat { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };
#define LEGACY_CONTIGUOUS_MEMORY_FORMAT ::c10::MemoryFormat::Contiguous
inline std::string spelled(Layout layout) {
    constexpr const char* names[] = {"Strided",   "Sparse",    "SparseCsr", "Mkldnn",
                                     "SparseCsc", "SparseBsr", "SparseBsc", "Jagged"};
    return names[int(layout)];
}
inline std::string spelled(MemoryFormat format) {
    constexpr const char* names[] = {"Contiguous", "Preserve", "ChannelsLast", "ChannelsLast3d"};
    return names[int(format)];
}

struct TensorOptions;

// What the old Tensor::type() gives.
struct DeprecatedTypeProperties {
    ScalarType dtype;
    Device place;

    operator ScalarType() const { return dtype; }
    ScalarType scalarType() const { return dtype; }
    DeviceType device_type() const { return place.type(); }
    bool is_cuda() const { return place.is_cuda(); }
    bool is_sparse() const { return false; }
    Backend backend() const { return is_cuda() ? Backend::CUDA : Backend::CPU; }
    DeprecatedTypeProperties toBackend(Backend other) const {
        return {dtype, other == Backend::CUDA ? kCUDA : kCPU};
    }
    TensorOptions options() const;
    size_t elementSizeInBytes() const { return elementSize(dtype); }
    DeprecatedTypeProperties toScalarType(ScalarType other) const { return {other, place}; }
    std::string toString() const { return c10::str(is_cuda() ? "CUDA" : "CPU", dtype, "Type"); }

    friend bool operator==(const DeprecatedTypeProperties& a, const DeprecatedTypeProperties& b) {
        return a.dtype == b.dtype && (a.place == b.place || a.place.type() == b.place.type());
    }
    friend bool operator!=(const DeprecatedTypeProperties& a, const DeprecatedTypeProperties& b) {
        return !(a == b);
    }
};
inline DeprecatedTypeProperties CUDA(ScalarType dtype) { return {dtype, kCUDA}; }
inline DeprecatedTypeProperties CPU(ScalarType dtype) { return {dtype, kCPU}; }

struct TensorOptions {
    using Given = ow::extension::Options;
    Given given;

    TensorOptions() = default;
    TensorOptions(ScalarType dtype) { given.dtype = int(dtype); }
    TensorOptions(TypeMeta dtype) : TensorOptions(dtype.dtype) {}
    template <typename T, typename = std::enable_if_t<std::is_same_v<T, Device>>>
    TensorOptions(T device) {
        given.device = device.code();
    }
    TensorOptions(DeviceType type, int index = -1) : TensorOptions(Device(type, index)) {}
    TensorOptions(Layout layout) {
        TORCH_CHECK_NOT_IMPLEMENTED(layout == kStrided,
                                    "opweld's light headers have no options for the layout ", layout);
    }
    TensorOptions(MemoryFormat format) { given.memory_format = int(format); }
    TensorOptions(const DeprecatedTypeProperties& type) { *this = dtype(type.dtype).device(type.place); }

    TensorOptions dtype(ScalarType dtype) const { return with(&Given::dtype, int(dtype)); }
    template <typename T, typename = std::enable_if_t<std::is_same_v<T, ScalarType>>>
    TensorOptions dtype(optional<T> wanted) const {
        return with(&Given::dtype, wanted ? int(*wanted) : ow::extension::unset);
    }
    TensorOptions device_index(int index) const { return device(kCUDA, index); }
    TensorOptions device(Device device) const { return with(&Given::device, device.code()); }
    template <typename T, typename = std::enable_if_t<std::is_same_v<T, Device>>>
    TensorOptions device(optional<T> wanted) const {
        return with(&Given::device, wanted ? wanted->code() : ow::extension::unset);
    }
    TensorOptions device(DeviceType type, int index) const { return device({type, index}); }
    TensorOptions device(const char* name) const { return device(Device(name)); }
    TensorOptions requires_grad(bool wanted) const { return with(&Given::requires_grad, wanted); }
    TensorOptions pinned_memory(bool wanted) const {
        return with(&Given::pinned,
                    wanted && (ow::extension::is_checked || !ow::extension::host->emulates_cuda()));
    }
    TensorOptions memory_format(optional<MemoryFormat> format) const {
        return format ? with(&Given::memory_format, int(*format)) : *this;
    }
    TensorOptions layout(Layout layout) const { return TensorOptions(layout), *this; }
    template <typename T>
    TensorOptions dtype() const {
        return dtype(CppTypeToScalarType<T>::value);
    }

    bool requires_grad() const { return given.requires_grad; }
    bool pinned_memory() const { return given.pinned; }
    Layout layout() const { return kStrided; }
    bool has_dtype() const { return given.dtype != ow::extension::unset; }
    bool has_device() const { return given.device != ow::extension::unset; }
    TypeMeta dtype() const { return {has_dtype() ? ScalarType(given.dtype) : kFloat}; }
    Device device() const { return has_device() ? Device::of(given.device) : kCPU; }
    int device_index() const { return device().index(); }
    optional<TypeMeta> dtype_opt() const { return has_dtype() ? optional(dtype()) : nullopt; }
    optional<Device> device_opt() const { return has_device() ? optional(device()) : nullopt; }
    bool is_sparse() const { return false; }
    bool type_equal(const TensorOptions& other) const {
        return dtype() == other.dtype() && device().type() == other.device().type();
    }

  private:
    template <typename T>
    TensorOptions with(T Given::* member, T value) const {
        TensorOptions other = *this;
        other.given.*member = value;
        return other;
    }
};
template <typename T, std::enable_if_t<std::is_same_v<T, TensorOptions>, int> = 0>
std::string spelled(const T& options) {
    return str("TensorOptions(dtype=", options.dtype(), ", device=", options.device(),
               ", requires_grad=", options.requires_grad() ? "true)" : "false)");
}
inline TensorOptions DeprecatedTypeProperties::options() const { return *this; }
inline TensorOptions layout(Layout layout) { return layout; }
inline TensorOptions memory_format(MemoryFormat format) { return format; }
inline TensorOptions dtype(ScalarType dtype) { return dtype; }
inline TensorOptions device(Device device) { return device; }
inline TensorOptions requires_grad(bool wanted = true) { return TensorOptions().requires_grad(wanted); }
template <typename T>
TensorOptions dtype() {
    return CppTypeToScalarType<T>::value;
}

class Scalar {
  public:
    Scalar() : Scalar(0) {}
    template <typename T, typename = std::enable_if_t<std::is_arithmetic_v<T>>>
    Scalar(T value) : dtype_(std::is_same_v<T, bool> ? kBool
                             : std::is_integral_v<T> ? kLong
                                                     : kDouble) {
        isFloatingPoint() ? void(real_ = value) : void(integer_ = value);
    }
    Scalar(Half value) : Scalar(float(value)) {}
    Scalar(BFloat16 value) : Scalar(float(value)) {}
    template <typename T>
    Scalar(const complex<T>& value) : Scalar(of_parts(value.real(), value.imag())) {}
    static Scalar of_parts(double real, double imaginary) {
        Scalar made = real;
        made.dtype_ = kComplexDouble, made.imaginary_ = imaginary;
        return made;
    }
    std::pair<double, double> parts() const {
        return {isIntegral(true) ? double(integer_) : real_, imaginary_};
    }

    Scalar operator-() const {
        return isComplex()         ? of_parts(-real_, -imaginary_)
               : isFloatingPoint() ? Scalar(-real_)
                                   : Scalar(-integer_);
    }
    bool equal(const Scalar& other) const {
        return isIntegral(true) && other.isIntegral(true) ? integer_ == other.integer_
                                                          : parts() == other.parts();
    }

    ScalarType type() const { return dtype_; }
    bool isFloatingPoint() const { return dtype_ == kDouble; }
    bool isComplex() const { return dtype_ == kComplexDouble; }
    bool isBoolean() const { return dtype_ == kBool; }
    bool isIntegral(bool or_boolean = false) const { return dtype_ == kLong || (or_boolean && isBoolean()); }

    template <typename T>
    T to() const {
        if constexpr (std::is_same_v<T, complex<float>> || std::is_same_v<T, complex<double>>) {
            return T(parts().first, parts().second);
        } else {
            TORCH_CHECK(!imaginary_, "a complex value cannot be converted to a real type");
            return isComplex() ? Scalar(real_).real<T>() : real<T>();
        }
    }
#define OW_EACH(name, Name, number, InKernel, Type, ...) \
    template <typename T = Type>                         \
    T to##Name() const {                                 \
        return to<T>();                                  \
    }
    OW_REAL_DTYPES(OW_EACH)
    OW_COMPLEX_DTYPES(OW_EACH)
#undef OW_EACH

  private:
    template <typename T>
    T real() const {
        if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
            const long double value = isFloatingPoint() ? (long double)real_ : (long double)integer_;
            const long double most = std::numeric_limits<T>::max();
            TORCH_CHECK(value >= -most - 1 && value <= most, "value cannot be converted to type ",
                        CppTypeToScalarType<T>::value, " without overflow");
        }
        return isFloatingPoint() ? T(real_) : T(integer_);
    }

    ScalarType dtype_;
    union {
        int64_t integer_;
        double real_;
    };
    double imaginary_ = 0;
};
template <typename T, std::enable_if_t<std::is_same_v<T, Scalar>, long> = 0>
std::string spelled(const T& value) {
    if (value.isComplex()) return str("(", value.parts().first, ",", value.parts().second, ")");
    return value.isFloatingPoint() ? str(value.toDouble()) : str(value.toLong());
}

template <typename T>
class ArrayRef {
  public:
    using value_type = T;
    using iterator = const T*;
    using const_iterator = const T*;

    constexpr ArrayRef() = default;
    constexpr ArrayRef(const T& one) : data_(&one), size_(1) {}
    constexpr ArrayRef(const T* data, size_t size) : data_(data), size_(size) {}
    template <typename End, typename = std::enable_if_t<std::is_same_v<End, T>>>
    constexpr ArrayRef(const T* begin, const End* end) : data_(begin), size_(end - begin) {}
    constexpr ArrayRef(const std::initializer_list<T>& items) : data_(items.begin()), size_(items.size()) {}
    template <size_t Size>
    constexpr ArrayRef(const T (&items)[Size]) : data_(items), size_(Size) {}
    template <typename Container,
              typename = std::enable_if_t<std::is_same_v<typename Container::value_type, T>>>
    constexpr ArrayRef(const Container& items) : data_(items.data()), size_(items.size()) {}

    const T* data() const { return data_; }
    const T* begin() const { return data_; }
    const T* end() const { return data_ + size_; }
    size_t size() const { return size_; }
    const T* cbegin() const { return begin(); }
    const T* cend() const { return end(); }
    auto rbegin() const { return std::reverse_iterator(end()); }
    auto rend() const { return std::reverse_iterator(begin()); }
    bool empty() const { return !size_; }
    const T& operator[](size_t i) const { return data_[i]; }
    const T& at(size_t i) const {
        TORCH_CHECK(i < size_, "ArrayRef: invalid index ", i, " for the length ", size_);
        return data_[i];
    }
    const T& front() const { return at(0); }
    const T& back() const { return at(size_ - 1); }
    ArrayRef slice(size_t start) const { return slice(start, size_ - start); }
    ArrayRef slice(size_t start, size_t count) const {
        TORCH_CHECK(start <= size_ && count <= size_ - start, "ArrayRef: invalid slice");
        return {data_ + start, count};
    }
    std::vector<T> vec() const { return {begin(), end()}; }
    bool equals(ArrayRef other) const {
        return size_ == other.size_ && std::equal(begin(), end(), other.data_);
    }

    friend bool operator==(ArrayRef a, ArrayRef b) { return a.equals(b); }
    friend bool operator!=(ArrayRef a, ArrayRef b) { return !a.equals(b); }

  private:
    const T* data_ = nullptr;
    size_t size_ = 0;
};
using IntArrayRef = ArrayRef<int64_t>;
using IntList = IntArrayRef;

// Sizes are never symbolic here.
struct SymInt {
    int64_t value;

    SymInt(int64_t value = 0) : value(value) {}
    operator int64_t() const { return value; }
    int64_t expect_int() const { return value; }
    int64_t guard_int(const char*, int64_t) const { return value; }
};
using SymIntArrayRef = IntArrayRef;

struct OptionalIntArrayRef : optional<IntArrayRef> {
    OptionalIntArrayRef() = default;
    OptionalIntArrayRef(nullopt_t) {}
    OptionalIntArrayRef(optional<IntArrayRef> items) : optional(items) {}
    OptionalIntArrayRef(const int64_t& one) : optional(IntArrayRef(one)) {}
    OptionalIntArrayRef(const std::initializer_list<int64_t>& items) : optional(IntArrayRef(items)) {}
    template <typename Items,
              typename = std::enable_if_t<std::is_same_v<typename Items::value_type, int64_t>>>
    OptionalIntArrayRef(const Items& items) : optional(IntArrayRef(items)) {}
};

inline int64_t maybe_wrap_dim(int64_t d, int64_t rank) {
    rank = rank ? rank : 1;
    TORCH_CHECK_INDEX(-rank <= d && d < rank, "Dimension out of range (the tensor has ", rank,
                      " dimensions, but got ", d, ")");
    return d < 0 ? d + rank : d;
}

template <typename T>
std::string spelled(ArrayRef<T> items) {
    std::string text;
    for (const T& item : items) text += (text.empty() ? "" : ", ") + ow::extension::spell(item);
    return "[" + text + "]";
}

}  // namespace c10

template <>
struct std::hash<c10::Device> {
    size_t operator()(c10::Device device) const { return device.code(); }
};

namespace caffe2 {
using c10::TypeMeta;
}
