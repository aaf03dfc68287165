// Replaces ATen/ATen.h and related headers.
#pragma once

#include <assert.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <string.h>

#include "opweld/light/dispatch.h"
#include "opweld/light/entry.h"
#include "opweld/light/functions.h"
#include "opweld/light/guards.h"

// The oldest torch that a built extension runs under.
#define TORCH_VERSION_MAJOR 2
#define TORCH_VERSION_MINOR 10
#define TORCH_VERSION_PATCH 0
#define TORCH_VERSION "2.10.0"

namespace torch {
namespace autograd {
using Variable = Tensor;
using at::AutoGradMode;
using at::GradMode;
inline void increment_version(const Tensor& x) {
    ow::extension::invoke("autograd.graph.increment_version", {x});
}
inline const Tensor& as_variable_ref(const Tensor& x) { return x; }
inline Tensor make_variable(const Tensor& x, bool requires_grad = false) {
    return x.data().requires_grad_(requires_grad);
}
}  // namespace autograd

namespace headeronly {
using namespace at;
template <typename T>
using HeaderOnlyArrayRef = ArrayRef<T>;
using IntHeaderOnlyArrayRef = IntArrayRef;
template <typename T, size_t Rank, template <typename> class Traits = DefaultPtrTraits,
          typename Index = int64_t>
using HeaderOnlyTensorAccessor = TensorAccessor<T, Rank, Traits, Index>;
template <typename T, size_t Rank, template <typename> class Traits = DefaultPtrTraits,
          typename Index = int64_t>
using HeaderOnlyGenericPackedTensorAccessor = GenericPackedTensorAccessor<T, Rank, Traits, Index>;
}  // namespace headeronly
}  // namespace torch
