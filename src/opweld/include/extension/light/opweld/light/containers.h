// Replaces c10's lists, small vectors, dicts, counted pointers and IValue.
#pragma once

#include <map>
#include <memory>

#include "opweld/light/handles.h"

namespace c10 {

// Unlike torch's, a copy does not share its items.
template <typename T>
struct List : std::vector<T> {
    using std::vector<T>::vector;
    List(const std::vector<T>& items) : std::vector<T>(items) {}
    List(ArrayRef<T> items) : List(items.vec()) {}

    T get(size_t i) const { return this->at(i); }
    void set(size_t i, T value) { this->at(i) = std::move(value); }
    std::vector<T> vec() const { return *this; }
    List copy() const { return *this; }
};

template <typename T, unsigned = 0>
struct SmallVector : std::vector<T> {
    using std::vector<T>::vector;
    SmallVector(ArrayRef<T> items) : std::vector<T>(items.begin(), items.end()) {}
    template <typename Iterator>
    void append(Iterator first, Iterator last) {
        this->insert(this->end(), first, last);
    }
    void append(ArrayRef<T> items) { append(items.begin(), items.end()); }
};
template <typename T, unsigned N>
std::string spelled(const SmallVector<T, N>& items) {
    return spelled(ArrayRef<T>(items));
}
using DimVector = SmallVector<int64_t, 5>;

template <typename Key, typename Value>
struct Dict {
    using key_type = Key;
    using mapped_type = Value;
    struct Entry : std::pair<Key, Value> {
        const Key& key() const { return this->first; }
        const Value& value() const { return this->second; }
    };

    auto begin() const { return entries_.begin(); }
    auto end() const { return entries_.end(); }
    size_t size() const { return entries_.size(); }
    bool empty() const { return entries_.empty(); }
    bool contains(const Key& key) const { return places_.count(key); }
    auto find(const Key& key) const { return contains(key) ? begin() + places_.at(key) : end(); }
    Value at(const Key& key) const { return entries_[places_.at(key)].second; }
    void insert(const Key& key, const Value& value) {
        if (places_.emplace(key, size()).second) entries_.push_back({{key, value}});
    }
    void emplace(const Key& key, const Value& value) { insert(key, value); }
    void insert_or_assign(const Key& key, const Value& value) {
        insert(key, value), entries_[places_.at(key)].second = value;
    }

  private:
    std::vector<Entry> entries_;
    std::map<Key, size_t> places_;
};

struct intrusive_ptr_target {
    virtual ~intrusive_ptr_target() = default;
};
template <typename T>
using intrusive_ptr = std::shared_ptr<T>;
template <typename T, typename... P>
intrusive_ptr<T> make_intrusive(P&&... arguments) {
    return std::make_shared<T>(std::forward<P>(arguments)...);
}

// Any value that Python can hold.
class IValue {
  public:
    IValue() = default;
    template <typename T>
    IValue(const T& value) : held_(ow::extension::Owned(ow::extension::to_object(value))) {}

    template <typename T>
    T to() const {
        return held_.cast<T>();
    }
    template <typename T>
    optional<T> toOptional() const {
        return isNone() ? nullopt : optional<T>(to<T>());
    }
    bool isNone() const { return !held_ || held_.is_none(); }
    at::Tensor toTensor() const { return isNone() ? at::Tensor() : to<at::Tensor>(); }
    bool isTensor() const { return is<at::Tensor>(); }
    bool isBool() const { return is<bool>(); }
    bool isInt() const { return is<int64_t>() && !isBool(); }
    bool isDouble() const { return is<double>(); }
    bool isString() const { return is<std::string>(); }
    const std::string& toStringRef() const { return text_ = to<std::string>(); }
#define OW_TO(Name, ...) \
    __VA_ARGS__ to##Name() const { return to<__VA_ARGS__>(); }
    // clang-format off
    OW_TO(Int, int64_t) OW_TO(SymInt, SymInt) OW_TO(Double, double) OW_TO(Bool, bool) OW_TO(Scalar, Scalar)
    OW_TO(ScalarType, ScalarType) OW_TO(Device, Device) OW_TO(IntVector, std::vector<int64_t>)
    OW_TO(SymIntVector, std::vector<int64_t>) OW_TO(DoubleVector, std::vector<double>)
    OW_TO(TensorVector, std::vector<at::Tensor>)
#undef OW_TO
    List<int64_t> toIntList() const { return toIntVector(); }
    // clang-format on
    List<double> toDoubleList() const { return toDoubleVector(); }
    List<at::Tensor> toTensorList() const { return toTensorVector(); }
    List<IValue> toList() const;

  private:
    friend struct ow::extension::Caster<IValue>;
    template <typename T>
    bool is() const {
        return held_ && ow::extension::Slot<T>().load(held_.ptr(), false);
    }

    py::handle held_;
    mutable std::string text_;
};

}  // namespace c10

namespace torch {
struct CustomClassHolder : c10::intrusive_ptr_target {};
namespace jit {
using c10::IValue;
using torch::CustomClassHolder;
}  // namespace jit
}  // namespace torch

namespace ow::extension {

template <typename T>
struct Caster<c10::List<T>> : Caster<std::vector<T>> {};
template <typename T, unsigned Size>
struct Caster<c10::SmallVector<T, Size>> : Caster<std::vector<T>> {};

template <>
struct Caster<c10::IValue> {
    static constexpr const char* name = "any value";
    static bool load(Object* object, bool, c10::IValue& value) {
        return value.held_ = Owned(host->keep(object)), true;
    }
    static Object* cast(const c10::IValue& value) { return to_object(value.held_); }
};

}  // namespace ow::extension

inline c10::List<c10::IValue> c10::IValue::toList() const { return to<std::vector<IValue>>(); }
