// PTX's moves, logic, shifts and bit fields.
#pragma once

#include "opweld/device/integer.h"
#include "opweld/emulate/ptx/types.h"

#define OW_PTX(name)                  \
    template <typename M, typename T> \
    OW_BUILTIN auto name

namespace ow::ptx {

template <typename T>
inline constexpr u32 width = 8 * sizeof(T);

// The lowest `count` bits; all of them from 64 on.
OW_BUILTIN u64 ones(u32 count) { return count < 64 ? (1ull << count) - 1 : ~0ull; }

OW_PTX(mov)(T a) { return a; }

template <typename M, typename T, int Count>
OW_BUILTIN T pack(Several<u64, Count> parts) {
    constexpr u32 each = width<T> / Count;
    u64 bits = 0;
    for (int i = 0; i < Count; ++i) bits |= (parts.at[i] & ones(each)) << each * i;
    return bits;
}

template <typename M, int Count, typename T>
OW_BUILTIN Several<u64, Count> unpack(T whole) {
    constexpr u32 each = width<T> / Count;
    Several<u64, Count> parts;
    for (int i = 0; i < Count; ++i) parts.at[i] = whole >> each * i & ones(each);
    return parts;
}

OW_PTX(and_)(T a, T b) { return T(a & b); }
OW_PTX(or_)(T a, T b) { return T(a | b); }
OW_PTX(xor_)(T a, T b) { return T(a ^ b); }
OW_PTX(not_)(T a) { return same<T, pred> ? T(!a) : T(~u64(a)); }
OW_PTX(cnot)(T a) { return T(!a); }

OW_PTX(lop3)(T a, T b, T c, u32 table) {
    T bits = 0;
#pragma GCC unroll 8
    for (int row = 0; row < 8; ++row)
        bits |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c) & -T(table >> row & 1);
    return bits;
}

OW_PTX(shl)(T a, u32 by) { return by < width<T> ? T(u64(a) << by) : T(0); }
OW_PTX(shr)(T a, u32 by) { return by < width<T> ? T(a >> by) : T(a < 0 ? -1 : 0); }

OW_PTX(shf)(T low, T high, u32 by) {
    if constexpr (has<M, mod::wrap>) by &= 31;
    return has<M, mod::l> ? __funnelshift_lc(low, high, by) : __funnelshift_rc(low, high, by);
}

OW_PTX(popc)(T a) { return u32(__builtin_popcountll(a)); }
OW_PTX(clz)(T a) { return u32(__clzll(a) - (64 - width<T>)); }
OW_PTX(brev)(T a) { return T(__brevll(a) >> (64 - width<T>)); }
OW_PTX(fns)(T mask, u32 base, s32 offset) { return __fns(mask, base, offset); }

OW_PTX(bfind)(T a) {
    const u32 place = 63 - __clzll(a < 0 ? ~a : a);
    return has<M, mod::shiftamt> && place != ~0u ? width<T> - 1 - place : place;
}

OW_PTX(bfe)(T a, u32 start, u32 length) {
    start &= 0xff, length &= 0xff;
    const u64 field = shr<M, T>(a, start), kept = ones(length);
    const bool is_negative = is_signed<T> && length && (shr<M, T>(a, start + length - 1) & 1);
    return T(is_negative ? field | ~kept : field & kept);
}

OW_PTX(bfi)(T field, T whole, u32 start, u32 length) {
    const T mask = shl<M, T>(ones(length & 0xff), start & 0xff);
    return T((whole & ~mask) | (shl<M, T>(field, start & 0xff) & mask));
}

OW_PTX(bmsk)(u32 start, u32 length) {
    if constexpr (has<M, mod::wrap>) start &= 31, length &= 31;
    return shl<M, T>(ones(length), start);
}

OW_PTX(szext)(T a, u32 length) {
    return bfe<M, T>(a, 0, has<M, mod::wrap> ? length & 31 : length < 32 ? length : 32);
}

OW_PTX(prmt)(T low, T high, u32 selector) {
    // For each mode, what its four selectors stand for.
    constexpr u64 modes = has<M, mod::f4e>    ? 0x6543'5432'4321'3210
                          : has<M, mod::b4e>  ? 0x0123'7012'6701'5670
                          : has<M, mod::rc8>  ? 0x3333'2222'1111'0000
                          : has<M, mod::ecl>  ? 0x3333'3222'3211'3210
                          : has<M, mod::ecr>  ? 0x3210'2210'1110'0000
                          : has<M, mod::rc16> ? 0x3232'1010'3232'1010
                                              : 0;
    if constexpr (modes != 0) selector = modes >> 16 * (selector & 3);
    u32 bytes = 0;
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
        const u32 pick = selector >> 4 * i;
        const s8 byte = (pick & 4 ? high : low) >> 8 * (pick & 3);
        bytes |= u32(u8(pick & 8 ? byte >> 7 : byte)) << 8 * i;
    }
    return bytes;
}

}  // namespace ow::ptx

#undef OW_PTX
