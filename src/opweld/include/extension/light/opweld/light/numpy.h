// Replaces pybind11/numpy.h.
#pragma once

#include <complex>

#include "opweld/light/builtins.h"

namespace pybind11 {

template <typename T>
struct format_descriptor {
    static constexpr bool is_complex =
        std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>;
    static_assert(is_complex || (std::is_arithmetic_v<T> && sizeof(T) <= 8),
                  "opweld's pybind11::array_t holds only numbers");
    static constexpr char code = std::is_same_v<T, bool> ? '?'
                                 : is_complex            ? "FD"[sizeof(T) == 16]
                                 : std::is_floating_point_v<T>
                                     ? "fd"[sizeof(T) == 8]
                                     : "bhiqBHIQ"[__builtin_ctz(sizeof(T)) + 4 * std::is_unsigned_v<T>];
    static constexpr char value[] = {code, 0};
    static std::string format() { return value; }
};

// Sizes, strides or an index, from a number or any list of them.
struct Numbers : std::vector<ssize_t> {
    Numbers() = default;
    template <typename... T, typename = std::enable_if_t<(std::is_integral_v<T> && ...)>>
    Numbers(T... each) : vector{ssize_t(each)...} {}
    template <typename Items, typename = typename Items::value_type>
    Numbers(const Items& items) : vector(items.begin(), items.end()) {}
};

struct buffer_info {
    buffer_info() = default;
    buffer_info(void* ptr, ssize_t itemsize, const std::string& format, ssize_t ndim, Numbers shape,
                Numbers strides)
        : ptr(ptr), itemsize(itemsize), format(format), ndim(ndim), shape(shape), strides(strides) {
        for (const ssize_t each : shape) size *= each;
    }

    void* ptr = nullptr;
    ssize_t itemsize = 0, size = 1;
    std::string format;
    ssize_t ndim = 0;
    std::vector<ssize_t> shape, strides;
};

// What `unchecked` gives.
template <typename T>
struct Elements {
    buffer_info info;

    template <typename... Index>
    T& operator()(Index... index) const {
        const ssize_t* stride = info.strides.data();
        char* place = static_cast<char*>(info.ptr);
        return ((place += ssize_t(index) * *stride++), ...), *reinterpret_cast<T*>(place);
    }
    T& operator[](ssize_t index) const { return (*this)(index); }
    template <typename... Index>
    T* data(Index... index) const {
        return &(*this)(index...);
    }
    template <typename... Index>
    T* mutable_data(Index... index) const {
        return data(index...);
    }
    ssize_t shape(ssize_t d) const { return info.shape[d]; }
    ssize_t ndim() const { return info.ndim; }
    ssize_t size() const { return info.size; }
};

class array : public object {
  public:
    enum { c_style = 1, f_style = 2, forcecast = 16 };
    static constexpr const char* kind = "array";

    array() = default;
    array(const handle& other) : object(other) {}
    explicit array(const buffer_info& info)
        : array(info.format.c_str(), info.shape, info.strides, info.ptr) {}
    template <typename T>
    array(Numbers shape, const T* data) : array(format_descriptor<T>::value, shape, {}, data) {}

    buffer_info request(bool writable = false) const { return described(writable); }
    ssize_t ndim() const { return described().ndim; }
    ssize_t size() const { return described().size; }
    ssize_t itemsize() const { return described().itemsize; }
    ssize_t nbytes() const { return size() * itemsize(); }
    const ssize_t* shape() const { return described().shape.data(); }
    const ssize_t* strides() const { return described().strides.data(); }
    ssize_t shape(ssize_t d) const { return described().shape.at(d); }
    ssize_t strides(ssize_t d) const { return described().strides.at(d); }
    const void* data() const { return described().ptr; }
    void* mutable_data() const { return described(true).ptr; }
    array reshape(Numbers shape) const { return attr("reshape")(std::vector<ssize_t>(shape)); }
    void resize(Numbers shape, bool = true) {
        attr("resize")(std::vector<ssize_t>(shape), arg("refcheck") = false);
        described_ = nullptr;
    }

  protected:
    // It copies `data`, unless that belongs to a `base`.
    array(const char* format, std::vector<ssize_t> shape, std::vector<ssize_t> strides, const void* data,
          const handle& base = {}, bool by_columns = false)
        : object(ow::extension::invoke("make_array",
                                       {format, shape, strides, uintptr_t(data), base, by_columns})) {}

    const buffer_info& described(bool writable = false) const {
        if (described_ != ptr()) {
            using List = std::vector<ssize_t>;
            const auto [address, itemsize, format, shape, strides, is_writable] =
                ask<std::tuple<uintptr_t, ssize_t, std::string, List, List, bool>>("describe_array");
            info_ = {
                reinterpret_cast<void*>(address), itemsize, format, ssize_t(shape.size()), shape, strides};
            described_ = ptr(), is_writable_ = is_writable;
        }
        if (writable && !is_writable_) throw value_error("array is not writeable");
        return info_;
    }

  private:
    mutable buffer_info info_;
    mutable const void* described_ = nullptr;
    mutable bool is_writable_ = false;
};
using buffer = array;

template <typename T, int Flags = array::forcecast>
class array_t : public array {
    using Format = format_descriptor<std::remove_const_t<T>>;
    // The dtype, the order, and whether a cast may lose something.
    static constexpr char wanted[] = {'a',
                                      'r',
                                      'r',
                                      'a',
                                      'y',
                                      ' ',
                                      Format::code,
                                      ' ',
                                      Flags & c_style   ? 'C'
                                      : Flags & f_style ? 'F'
                                                        : 'K',
                                      ' ',
                                      Flags & forcecast ? '!' : '=',
                                      0};

  public:
    using value_type = T;
    static constexpr const char* kind = wanted;

    array_t() : array_t(0) {}
    array_t(const object& other) : array(other.cast<array_t>()) {}
    explicit array_t(const buffer_info& info) : array(info) {}
    template <typename Count, typename = std::enable_if_t<std::is_integral_v<Count>>>
    explicit array_t(Count count, const T* data = nullptr, const handle& base = {})
        : array_t(Numbers(count), data, base) {}
    explicit array_t(Numbers shape, const T* data = nullptr, const handle& base = {})
        : array_t(shape, Numbers(), data, base) {}
    array_t(Numbers shape, Numbers strides, const T* data = nullptr, const handle& base = {})
        : array(Format::value, shape, strides, data, base, Flags & f_style) {}
    static array_t ensure(const handle& other) { return object(other); }

    template <typename... Index>
    const T* data(Index... index) const {
        return place(described(), {ssize_t(index)...});
    }
    template <typename... Index>
    T* mutable_data(Index... index) const {
        return place(described(true), {ssize_t(index)...});
    }
    template <typename... Index>
    const T& at(Index... index) const {
        return *data(index...);
    }
    template <typename... Index>
    T& mutable_at(Index... index) const {
        return *mutable_data(index...);
    }
    template <ssize_t Rank = -1>
    Elements<const T> unchecked() const {
        return {of_rank(Rank, false)};
    }
    template <ssize_t Rank = -1>
    Elements<T> mutable_unchecked() const {
        return {of_rank(Rank, true)};
    }

  private:
    static T* place(const buffer_info& info, std::initializer_list<ssize_t> index) {
        char* found = static_cast<char*>(info.ptr);
        ssize_t d = 0;
        for (const ssize_t i : index) {
            TORCH_CHECK_INDEX(d < info.ndim && 0 <= i && i < info.shape[d], "index ", i,
                              " is out of bounds for axis ", d);
            found += i * info.strides[d++];
        }
        return reinterpret_cast<T*>(found);
    }
    const buffer_info& of_rank(ssize_t rank, bool writable) const {
        TORCH_CHECK_VALUE(rank < 0 || rank == ndim(), "array has ", ndim(), " dimensions; expected ", rank);
        return described(writable);
    }
};

// Owns C++ memory for as long as Python holds it.
struct capsule : object {
    capsule(const void* data, void (*release)(void*))
        : object(ow::extension::invoke("owner", {uintptr_t(release), uintptr_t(data)})) {}
};

}  // namespace pybind11
