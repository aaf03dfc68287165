// Replaces ATen/Context.h: torch's global settings.
#pragma once

#include "opweld/light/aten.h"

namespace at {

inline bool hasCUDA() {
    return ow::extension::host->emulates_cuda() || ow::extension::call<bool>("cuda.is_available", {});
}
inline void manual_seed(uint64_t seed) { ow::extension::invoke("manual_seed", {seed}); }

struct Context {
    static bool hasCUDA() { return at::hasCUDA(); }
    bool deterministicAlgorithms() const {
        return ow::extension::call<bool>("are_deterministic_algorithms_enabled", {});
    }
    bool deterministicAlgorithmsWarnOnly() const {
        return ow::extension::call<bool>("is_deterministic_algorithms_warn_only_enabled", {});
    }
    bool allowTF32CuBLAS() const { return ow::extension::call<bool>("allows_tf32", {}); }
    static void alertNotDeterministic(std::string_view caller) {
        ow::extension::invoke("alert_not_deterministic", {caller});
    }
};
inline Context& globalContext() {
    static Context context;
    return context;
}

}  // namespace at
