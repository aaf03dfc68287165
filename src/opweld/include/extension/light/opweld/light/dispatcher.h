// Calling an op through torch's dispatcher, and the guards that go with it.
#pragma once

#include "opweld/light/library.h"

namespace ow::extension {

template <typename Result, typename... P>
Result call_op(const std::string& name, const std::string& overload, const P&... arguments) {
    const Owned result = invoke("call_op", {name, overload, arguments...});
    if constexpr (!std::is_void_v<Result>) return returned(result, static_cast<Result*>(nullptr));
}

// Keeps some of the dispatcher's keys out for a scope.
class Excluding {
  public:
    explicit Excluding(const char* keys) : guard_(invoke("exclude_keys", {keys})) {}
    Excluding(const Excluding&) = delete;
    ~Excluding() { guard_.attr("close")(); }

  private:
    py::handle guard_;
};

}  // namespace ow::extension

namespace c10 {

template <typename Type>
struct TypedOperatorHandle;
template <typename Result, typename... P>
struct TypedOperatorHandle<Result(P...)> {
    std::string name, overload;

    Result call(P... arguments) const {
        if constexpr (std::is_reference_v<Result>)
            return ow::extension::call_op<void>(name, overload, arguments...),
                   std::get<0>(std::tie(arguments...));
        else
            return ow::extension::call_op<Result>(name, overload, arguments...);
    }
};

struct OperatorHandle {
    std::string name, overload;

    template <typename Type>
    TypedOperatorHandle<Type> typed() const {
        return {name, overload};
    }
};

struct Dispatcher {
    static Dispatcher singleton() { return {}; }
    OperatorHandle findSchemaOrThrow(const char* name, const char* overload) const {
        return {name, overload};
    }
};

namespace impl {
struct ExcludeDispatchKeyGuard : ow::extension::Excluding {
    explicit ExcludeDispatchKeyGuard(DispatchKey key) : Excluding(toString(key)) {}
};
}  // namespace impl

}  // namespace c10

namespace at {

struct AutoDispatchBelowAutograd : ow::extension::Excluding {
    explicit AutoDispatchBelowAutograd(bool = true) : Excluding("Autograd") {}
};
struct AutoDispatchBelowADInplaceOrView : ow::extension::Excluding {
    AutoDispatchBelowADInplaceOrView() : Excluding("Autograd ADInplaceOrView") {}
};
using AutoNonVariableTypeMode = AutoDispatchBelowAutograd;

namespace autocast {
template <typename T>
T cached_cast(ScalarType dtype, const T& value, DeviceType = kCUDA) {
    if constexpr (std::is_same_v<T, Tensor>)
        return value.defined() && value.is_floating_point() && value.scalar_type() != kDouble
                   ? value.to(dtype)
                   : value;
    else if constexpr (std::is_same_v<T, optional<Tensor>>)
        return value ? T(cached_cast(dtype, *value)) : value;
    else
        return value;
}
}  // namespace autocast

}  // namespace at
