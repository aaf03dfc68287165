// PTX's addresses, loads, stores, atomics and fences.
#pragma once

#include "opweld/device/atomics.h"
#include "opweld/device/memory.h"
#include "opweld/emulate/ptx/arithmetic.h"
#include "opweld/emulate/shared_address.h"

namespace ow::ptx {

OW_BUILTIN char* generic(u64 address) { return reinterpret_cast<char*>(address); }

// A GPU also takes a whole pointer to shared memory, as it drops the high bits.
OW_BUILTIN char* in_shared(u64 address) {
    return address >> 32 ? generic(address) : emulate::shared_pointer(address);
}
OW_BUILTIN char* in_shared(u32 address) { return emulate::shared_pointer(address); }

template <typename M, typename T>
OW_BUILTIN T cvta(T address) {
    if constexpr (!has<M, mod::shared>) return address;
    return has<M, mod::to> ? emulate::shared_address(generic(address)) : u64(in_shared(address));
}

// For checked mode. `what` is the instruction.
OW_BUILTIN void require_aligned([[maybe_unused]] const void* address, [[maybe_unused]] size_t bytes,
                                [[maybe_unused]] const char* what) {
#ifdef OW_CHECKED
    if (size_t(address) % bytes) emulate::tell(emulate::Event::misaligned, address, bytes, int64_t(what));
#endif
}

template <typename M>
OW_BUILTIN void fence() {
    has<M, mod::cta> ? __threadfence_block() : __threadfence();
}

// For hints to a GPU's caches and schedulers, which do nothing here.
template <typename M, typename... T, typename... Operand>
OW_BUILTIN u64 hint(Operand...) {
    return 0;
}

template <typename M, int Count, typename T>
OW_BUILTIN Several<T, Count> ld(const char* address, u64 /*cache policy*/ = 0) {
    require_aligned(address, sizeof(T) * Count, "ld");
    return *reinterpret_cast<const Several<T, Count>*>(address);
}

// A load that may see what another thread has stored meanwhile. source/spins.py knows this name.
template <typename M, int Count, typename T>
OW_BUILTIN Several<T, Count> ow_load_anew(const char* address, u64 /*cache policy*/ = 0) {
    if constexpr (!has<M, mod::volatile_, mod::relaxed, mod::acquire>) {
        __asm__ volatile("" ::: "memory");
        return ld<M, Count, T>(address);
    }
    require_aligned(address, sizeof(T) * Count, "ld");
    const volatile Unsigned<T>* words = reinterpret_cast<const volatile Unsigned<T>*>(address);
    Several<T, Count> values;
    for (int i = 0; i < Count; ++i)
        values.at[i] =
            get<T>(has<M, mod::volatile_> ? words[i] : __atomic_load_n(words + i, __ATOMIC_ACQUIRE));
    return values;
}

template <typename M, typename T, int Count>
OW_BUILTIN void st(char* address, Several<T, Count> values, u64 /*cache policy*/ = 0) {
    require_aligned(address, sizeof values, "st");
    volatile Unsigned<T>* words = reinterpret_cast<volatile Unsigned<T>*>(address);
    if constexpr (has<M, mod::release>) fence<M>();
    if constexpr (has<M, mod::volatile_>)
        for (int i = 0; i < Count; ++i) words[i] = bits_of(values.at[i]);
    else if constexpr (has<M, mod::relaxed, mod::release>)
        for (int i = 0; i < Count; ++i) __atomic_store_n(words + i, bits_of(values.at[i]), __ATOMIC_RELAXED);
    else
        *reinterpret_cast<Several<T, Count>*>(address) = values;
}

template <typename M, typename T>
static OW_BUILTIN T updated(T old, T value) {
    if constexpr (has<M, mod::exch>)
        return value;
    else if constexpr (same<T, f16x2> || same<T, bf16x2>)
        return {updated<M>(old.low, value.low), updated<M>(old.high, value.high)};
    else if constexpr (has<M, mod::add>)
        return add<If<same<T, f32> && !has<M, mod::shared>, With<mod::ftz>, With<>>, T>(old, value);
    else if constexpr (has<M, mod::min, mod::max>)
        return extreme<With<>, has<M, mod::max>>(old, value);
    else if constexpr (has<M, mod::inc>)
        return old >= value ? 0 : old + 1;
    else if constexpr (has<M, mod::dec>)
        return old == 0 || old > value ? value : old - 1;
    else
        return has<M, mod::and_> ? old & value : has<M, mod::or_> ? old | value : old ^ value;
}

// source/spins.py knows these names too. As on a GPU, each element is atomic and the whole is not.
template <typename M, int, typename T, int Count>
static OW_BUILTIN Several<T, Count> ow_atom(char* address, Several<T, Count> values,
                                            u64 /*cache policy*/ = 0) {
    require_aligned(address, sizeof values, "an atomic");
    if constexpr (has<M, mod::release, mod::acq_rel>) fence<M>();
    for (int i = 0; i < Count; ++i) {
        T *const target = reinterpret_cast<T*>(address) + i, value = values.at[i];
        if constexpr (has<M, mod::add> && !is_real<T>)
            values.at[i] = __atomic_fetch_add(target, value, __ATOMIC_RELAXED);
        else
            values.at[i] =
                device::update<Unsigned<T>>(target, [value](T old) { return updated<M>(old, value); });
    }
    if constexpr (has<M, mod::acquire, mod::acq_rel>) fence<M>();
    return values;
}

template <typename M, typename T>
OW_BUILTIN T ow_atom_cas(char* address, T expected, T value) {
    if constexpr (has<M, mod::release, mod::acq_rel>) fence<M>();
    __atomic_compare_exchange_n(reinterpret_cast<T*>(address), &expected, value, false, __ATOMIC_ACQUIRE,
                                __ATOMIC_ACQUIRE);
    return expected;
}

template <typename M, typename T, int Count>
static OW_BUILTIN void red(char* address, Several<T, Count> values, u64 /*cache policy*/ = 0) {
    ow_atom<M, Count, T>(address, values);
}

}  // namespace ow::ptx
