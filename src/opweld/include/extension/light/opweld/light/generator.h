// at::Generator: a Python torch.Generator.
#pragma once

#include "opweld/light/objects.h"

namespace at {

class Generator {
  public:
    Generator() = default;
    Generator(const Generator& other) { *this = other; }
    ~Generator() {
        if (object_) ow::extension::host->drop(object_);
    }
    Generator& operator=(const Generator& other) {
        const ow::extension::Owned old(
            std::exchange(object_, other.object_ ? ow::extension::host->keep(other.object_) : nullptr));
        return *this;
    }

    bool defined() const { return object_; }
    // philox.h defines the rest.
    uint64_t current_seed() const;
    void set_current_seed(uint64_t seed) const;
    auto& mutex() const;
    template <typename Impl>
    Impl* get() const;

  private:
    friend struct ow::extension::Caster<Generator>;
    ow::extension::Object* object_ = nullptr;
};

}  // namespace at

template <>
struct ow::extension::Caster<at::Generator> {
    static constexpr const char* name = "torch.Generator";
    static bool load(Object* object, bool, at::Generator& value) {
        const Argument given{object};
        if (!from_object<bool>(Owned(host->invoke("is_generator", &given, 1, nullptr)))) return false;
        return value.object_ = host->keep(object);
    }
    static Object* cast(const at::Generator& value) {
        return value.object_ ? host->keep(value.object_) : none();
    }
};
