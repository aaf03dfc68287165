// nvcuda::wmma on the CPU. Fragments of 16 by 16 hold their elements where an sm_80 or a later GPU does.
#pragma once

#include "cuda_bf16.h"

#ifdef __CUDACC__
#include "opweld/emulate/ptx/conversion.h"
#include "opweld/emulate/ptx/matrices.h"

namespace nvcuda::wmma {

struct row_major;
struct col_major;
struct matrix_a;
struct matrix_b;
struct accumulator;
enum layout_t { mem_row_major, mem_col_major };

namespace precision {
struct tf32;
}

OW_BUILTIN float __float_to_tf32(float x) {
    return __uint_as_float(ow::ptx::to_tf32<ow::ptx::With<ow::ptx::mod::rna>>(x).bits);
}

}  // namespace nvcuda::wmma

namespace ow::wmma {

using namespace ptx;
using nvcuda::wmma::matrix_a, nvcuda::wmma::matrix_b;

template <typename T>
using Element = If<same<T, __half>, f16,
                   If<same<T, __nv_bfloat16>, bf16,
                      If<same<T, nvcuda::wmma::precision::tf32>, tf32, If<same<T, char>, s8, T>>>>;

template <typename Use, int M, int N, int K, typename T>
using Layout = If<
    same<Use, matrix_a>, Fragment<Role::left, Element<T>, M, K>,
    If<same<Use, matrix_b>, Fragment<Role::right, Element<T>, K, N>, Fragment<Role::sum, Element<T>, M, N>>>;

template <typename F>
static OW_BUILTIN size_t offset_of(int element, unsigned stride, bool is_by_rows) {
    const Position at = F::position(emulate::lane(), element % F::elements);
    return is_by_rows ? size_t(at.row) * stride + at.column : size_t(at.column) * stride + at.row;
}

// Loads and stores wait for the whole warp, before and after.
template <typename T>
static OW_BUILTIN void begin_access(const char* name, const T* memory, unsigned stride, Place place) {
    require_aligned(memory, 16, name), require_aligned(memory + stride, 16, name);
    meet_whole_warp(name, place);
}

template <typename Held, typename T>
static OW_BUILTIN void load(Held& fragment, const T* memory, unsigned stride, bool is_by_rows, Place place) {
    begin_access("load_matrix_sync", memory, stride, place);
    for (int i = 0; i < Held::num_elements; ++i)
        fragment.x[i] = memory[offset_of<typename Held::ow_layout>(i, stride, is_by_rows)];
    __syncwarp(~0u, place);
}

template <typename Held>
OW_BUILTIN auto registers(const Held& fragment) {
    typename Held::ow_layout::Registers words;
    __builtin_memcpy(&words, fragment.x, sizeof words);
    return words;
}

}  // namespace ow::wmma

namespace nvcuda::wmma {

template <typename Use, int M, int N, int K, typename T, typename Order = void>
struct fragment {
    using ow_layout = ow::wmma::Layout<Use, M, N, K, T>;
    using element_type = T;
    using storage_element_type = ow::ptx::If<ow::device::same<T, precision::tf32>, float, T>;
    // A factor of halves repeats its elements.
    enum {
        num_elements = ow::device::same<T, __half> && !ow::device::same<Use, accumulator>
            ? 16
            : ow_layout::elements,
        num_storage_elements = num_elements
    };

    alignas(4) storage_element_type x[num_elements];
};

#define OW_FRAGMENT template <typename Use, int M, int N, int K, typename T, typename Order>
#define OW_HELD fragment<Use, M, N, K, T, Order>

OW_FRAGMENT OW_BUILTIN void fill_fragment(OW_HELD& held,
                                          const typename OW_HELD::storage_element_type& value) {
    for (auto& element : held.x) element = value;
}

OW_FRAGMENT static OW_BUILTIN void load_matrix_sync(OW_HELD& held,
                                                    const typename OW_HELD::storage_element_type* memory,
                                                    unsigned stride, OW_HERE) {
    static_assert(!ow::device::same<Use, accumulator>,
                  "give mem_row_major or mem_col_major for an accumulator");
    ow::wmma::load(held, memory, stride, ow::device::same<Order, row_major>, place);
}

OW_FRAGMENT static OW_BUILTIN void load_matrix_sync(OW_HELD& held,
                                                    const typename OW_HELD::storage_element_type* memory,
                                                    unsigned stride, layout_t order, OW_HERE) {
    ow::wmma::load(held, memory, stride, order == mem_row_major, place);
}

OW_FRAGMENT static OW_BUILTIN void store_matrix_sync(typename OW_HELD::storage_element_type* memory,
                                                     const OW_HELD& held, unsigned stride, layout_t order,
                                                     OW_HERE) {
    ow::wmma::begin_access("store_matrix_sync", memory, stride, place);
    for (int i = 0; i < held.num_elements; ++i)
        memory[ow::wmma::offset_of<typename OW_HELD::ow_layout>(i, stride, order == mem_row_major)] =
            held.x[i];
    __syncwarp(~0u, place);
}

#undef OW_HELD
#undef OW_FRAGMENT

template <int M, int N, int K, typename D, typename A, typename B, typename C, typename OrderA,
          typename OrderB>
static OW_BUILTIN void mma_sync(fragment<accumulator, M, N, K, D>& d,
                                const fragment<matrix_a, M, N, K, A, OrderA>& a,
                                const fragment<matrix_b, M, N, K, B, OrderB>& b,
                                const fragment<accumulator, M, N, K, C>& c, bool saturates = false, OW_HERE) {
    using namespace ow::wmma;
    const auto product = [&](auto modifiers) __attribute__((always_inline)) {
        return ow::ptx::multiply<decltype(modifiers), Layout<accumulator, M, N, K, D>,
                                 Layout<matrix_a, M, N, K, A>, Layout<matrix_b, M, N, K, B>,
                                 Layout<accumulator, M, N, K, C>>(registers(a), registers(b), registers(c), 0,
                                                                  0, place);
    };
    const auto words =
        saturates ? product(ow::ptx::With<ow::ptx::mod::satfinite>()) : product(ow::ptx::With<>());
    __builtin_memcpy(static_cast<void*>(d.x), &words, sizeof words);
}

}  // namespace nvcuda::wmma
#else
namespace nvcuda::wmma {}
#endif
