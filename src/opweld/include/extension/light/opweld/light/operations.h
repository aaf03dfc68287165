// torch's operations that the light headers have, as lists for tensor.h to declare and functions.h to define.
//
// X(Result, name, (parameters with their defaults), (parameters), arguments for the Python method...)
#pragma once

// clang-format off
#define OW_PLAIN(X, name) X(Tensor, name, (), ())
#define OW_ONE(X, Result, name, Type) X(Result, name, (, Type a), (, Type a), a)
#define OW_TWO(X, Result, name, TypeA, TypeB) X(Result, name, (, TypeA a, TypeB b), (, TypeA a, TypeB b), a, b)
#define OW_DEFAULT(X, Result, name, Type, value) X(Result, name, (, Type a = value), (, Type a), a)

#define OW_UNARY(X, name) OW_PLAIN(X, name) OW_PLAIN(X, name##_)
#define OW_EITHER(X, name) OW_ONE(X, Tensor, name, const Tensor&) OW_ONE(X, Tensor, name, const Scalar&)
#define OW_BINARY(X, name) OW_EITHER(X, name) OW_EITHER(X, name##_)
#define OW_SCALED(X, name, Type) \
    X(Tensor, name, (, Type a, const Scalar& alpha = 1), (, Type a, const Scalar& alpha), a, {alpha, "alpha"})
#define OW_SUM(X, name) \
    OW_SCALED(X, name, const Tensor&) OW_SCALED(X, name, const Scalar&) \
    OW_SCALED(X, name##_, const Tensor&) OW_SCALED(X, name##_, const Scalar&)
#define OW_ALONG(X, Result, name, Dim) \
    X(Result, name, (, Dim dim, bool keep = false), (, Dim dim, bool keep), dim, {keep, "keepdim"})
#define OW_TOTAL(X, name, Dim) \
    X(Tensor, name, (, optional<ScalarType> dtype = {}), (, optional<ScalarType> dtype), {dtype, "dtype"}) \
    X(Tensor, name, (, Dim dim, bool keep = false, optional<ScalarType> dtype = {}), \
      (, Dim dim, bool keep, optional<ScalarType> dtype), dim, keep, {dtype, "dtype"})
#define OW_SCAN(X, name) \
    X(Tensor, name, (, int64_t dim, optional<ScalarType> dtype = {}), (, int64_t dim, optional<ScalarType> dtype), \
      dim, {dtype, "dtype"})
#define OW_PRODUCT(X, name) \
    X(Tensor, name, (, const Tensor& a, const Tensor& b, const Scalar& beta = 1, const Scalar& alpha = 1), \
      (, const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha), \
      a, b, {beta, "beta"}, {alpha, "alpha"})
#define OW_THREE(X, name, TypeA, TypeB, TypeC) \
    X(Tensor, name, (, TypeA a, TypeB b, TypeC c), (, TypeA a, TypeB b, TypeC c), a, b, c)
#define OW_AT_INDICES(X, name) \
    OW_THREE(X, name, int64_t, const Tensor&, const Tensor&) OW_THREE(X, name##_, int64_t, const Tensor&, const Tensor&)
#define OW_CLAMP(X, name) \
    X(Tensor, name, (, const optional<Scalar>& low, const optional<Scalar>& high = {}), \
      (, const optional<Scalar>& low, const optional<Scalar>& high), low, high)

#define OW_OPERATIONS(X) \
    OW_UNARY(X, abs) OW_UNARY(X, neg) OW_UNARY(X, sign) OW_UNARY(X, reciprocal) OW_UNARY(X, square) \
    OW_UNARY(X, sqrt) OW_UNARY(X, rsqrt) OW_UNARY(X, exp) OW_UNARY(X, log) OW_UNARY(X, log2) \
    OW_UNARY(X, sin) OW_UNARY(X, cos) OW_UNARY(X, tanh) OW_UNARY(X, sigmoid) OW_UNARY(X, relu) OW_UNARY(X, erf) \
    OW_UNARY(X, floor) OW_UNARY(X, ceil) OW_UNARY(X, round) OW_UNARY(X, t) OW_UNARY(X, squeeze) \
    OW_UNARY(X, detach) OW_PLAIN(X, zero_) OW_PLAIN(X, nonzero) OW_PLAIN(X, isnan) OW_PLAIN(X, isfinite) \
    OW_PLAIN(X, inverse) OW_PLAIN(X, logical_not) OW_PLAIN(X, bitwise_not) \
    OW_SUM(X, add) OW_SUM(X, sub) OW_BINARY(X, mul) OW_BINARY(X, div) OW_BINARY(X, pow) OW_BINARY(X, remainder) \
    OW_EITHER(X, eq) OW_EITHER(X, ne) OW_EITHER(X, lt) OW_EITHER(X, le) OW_EITHER(X, gt) OW_EITHER(X, ge) \
    OW_EITHER(X, bitwise_and) OW_EITHER(X, bitwise_or) OW_EITHER(X, fill_) \
    OW_CLAMP(X, clamp) OW_CLAMP(X, clamp_) OW_BINARY(X, clamp_min) OW_BINARY(X, clamp_max) \
    OW_ONE(X, Tensor, mm, const Tensor&) OW_ONE(X, Tensor, bmm, const Tensor&) OW_ONE(X, Tensor, dot, const Tensor&) \
    OW_ONE(X, Tensor, matmul, const Tensor&) OW_PRODUCT(X, addmm) OW_PRODUCT(X, addmm_) OW_PRODUCT(X, baddbmm) \
    OW_ONE(X, Tensor, minimum, const Tensor&) OW_ONE(X, Tensor, maximum, const Tensor&) \
    OW_ONE(X, Tensor, min, const Tensor&) OW_ONE(X, Tensor, max, const Tensor&) OW_ONE(X, bool, equal, const Tensor&) \
    OW_TOTAL(X, sum, IntArrayRef) OW_TOTAL(X, mean, IntArrayRef) OW_TOTAL(X, prod, int64_t) \
    OW_PLAIN(X, min) OW_PLAIN(X, max) OW_ALONG(X, Tensor::Pair, min, int64_t) OW_ALONG(X, Tensor::Pair, max, int64_t) \
    OW_PLAIN(X, any) OW_PLAIN(X, all) OW_ALONG(X, Tensor, any, int64_t) OW_ALONG(X, Tensor, all, int64_t) \
    OW_PLAIN(X, argmin) OW_ALONG(X, Tensor, argmin, optional<int64_t>) \
    OW_PLAIN(X, argmax) OW_ALONG(X, Tensor, argmax, optional<int64_t>) \
    OW_SCAN(X, cumsum) OW_SCAN(X, softmax) OW_SCAN(X, log_softmax) \
    X(Tensor::Pair, sort, (, int64_t dim = -1, bool down = false), (, int64_t dim, bool down), dim, down) \
    X(Tensor, argsort, (, int64_t dim = -1, bool down = false), (, int64_t dim, bool down), dim, down) \
    X(Tensor, argsort, (, bool stable, int64_t dim = -1, bool down = false), (, bool stable, int64_t dim, bool down), \
      {stable, "stable"}, {dim, "dim"}, {down, "descending"}) \
    X(Tensor::Pair, topk, (, int64_t k, int64_t dim = -1, bool largest = true, bool sorted = true), \
      (, int64_t k, int64_t dim, bool largest, bool sorted), k, dim, largest, sorted) \
    OW_ONE(X, Tensor, view, IntArrayRef) OW_ONE(X, Tensor, view, ScalarType) OW_ONE(X, Tensor, reshape, IntArrayRef) \
    OW_ONE(X, Tensor, permute, IntArrayRef) OW_ONE(X, Tensor, expand, IntArrayRef) OW_ONE(X, Tensor, flip, IntArrayRef) \
    OW_ONE(X, Tensor, repeat, IntArrayRef) OW_ONE(X, Tensor, resize_, IntArrayRef) \
    OW_ONE(X, Tensor, view_as, const Tensor&) OW_ONE(X, Tensor, expand_as, const Tensor&) \
    OW_ONE(X, Tensor, type_as, const Tensor&) OW_ONE(X, Tensor, resize_as_, const Tensor&) \
    OW_ONE(X, Tensor, squeeze, int64_t) OW_ONE(X, Tensor, squeeze_, int64_t) \
    OW_ONE(X, Tensor, unsqueeze, int64_t) OW_ONE(X, Tensor, unsqueeze_, int64_t) \
    OW_TWO(X, Tensor, transpose, int64_t, int64_t) OW_TWO(X, Tensor, transpose_, int64_t, int64_t) \
    OW_TWO(X, Tensor, select, int64_t, int64_t) OW_THREE(X, narrow, int64_t, int64_t, int64_t) \
    X(Tensor, flatten, (, int64_t first = 0, int64_t last = -1), (, int64_t first, int64_t last), first, last) \
    X(Tensor, slice, (, int64_t dim = 0, optional<int64_t> start = {}, optional<int64_t> end = {}, int64_t step = 1), \
      (, int64_t dim, optional<int64_t> start, optional<int64_t> end, int64_t step), dim, start, end, step) \
    X(Tensor::Tensors, chunk, (, int64_t count, int64_t dim = 0), (, int64_t count, int64_t dim), count, dim) \
    X(Tensor::Tensors, split, (, int64_t size, int64_t dim = 0), (, int64_t size, int64_t dim), size, dim) \
    OW_DEFAULT(X, Tensor::Tensors, unbind, int64_t, 0) OW_DEFAULT(X, Tensor, requires_grad_, bool, true) \
    X(Tensor, copy_, (, const Tensor& from, bool later = false), (, const Tensor& from, bool later), from, later) \
    OW_TWO(X, Tensor, index_select, int64_t, const Tensor&) OW_TWO(X, Tensor, gather, int64_t, const Tensor&) \
    OW_AT_INDICES(X, scatter) OW_AT_INDICES(X, scatter_add) OW_AT_INDICES(X, index_add) OW_AT_INDICES(X, index_copy) \
    OW_ONE(X, Tensor, masked_select, const Tensor&) OW_TWO(X, Tensor, masked_fill, const Tensor&, const Scalar&) \
    OW_TWO(X, Tensor, masked_fill_, const Tensor&, const Scalar&)
// clang-format on

// Each list of parameters starts with a comma, to follow a free function's `self`.
#define OW_AFTER_SELF(...) __VA_ARGS__
#define OW_WITHOUT_SELF(nothing, ...) __VA_ARGS__
