// PTX's video instructions, which work on a byte or a half of each operand, or on all of them side by side.
//
// Those on one part follow an H200, which departs from the PTX manual where the comments say so.
#pragma once

#include "opweld/emulate/ptx/bits.h"

namespace ow::ptx {

// What a suffix such as .b2 or .h1 picks from a register.
struct Part {
    u32 start, length;
};

template <typename T>
OW_BUILTIN s64 part_of(T value, Part part) {
    return bfe<With<>, T>(value, part.start, part.length);
}

template <typename M>
OW_BUILTIN s64 video_operation(s64 a, s64 b) {
    using namespace mod;
    if constexpr (has<M, vshl, vshr>) b = has<M, wrap> ? b & 31 : b < 32 ? b : 32;
    if constexpr (has<M, vshl>) return s64(u64(a) << b << 30) >> 30;
    if constexpr (has<M, vshr>) return a >> b;
    if constexpr (has<M, vadd, vadd2, vadd4>) return a + b;
    if constexpr (has<M, vsub, vsub2, vsub4>) return a - b;
    if constexpr (has<M, vavrg2, vavrg4>) return (a + b + (a + b >= 0)) >> 1;
    if constexpr (has<M, vabsdiff, vabsdiff2, vabsdiff4>) return a < b ? b - a : a - b;
    return (a < b) == has<M, vmin, vmin2, vmin4> ? a : b;
}

template <typename M, typename To>
OW_BUILTIN s64 saturated(s64 value, u32 length) {
    const s64 highest = ones(length - is_signed<To>), lowest = is_signed<To> ? ~highest : 0;
    return !has<M, mod::sat> ? value : value < lowest ? lowest : value > highest ? highest : value;
}

template <typename M, typename To, typename A, typename B>
OW_BUILTIN u32 video(Part to, A a, Part of_a, B b, Part of_b, To c = 0) {
    const s64 exact = video_operation<M>(part_of(a, of_a), part_of(b, of_b));
    // An unsigned word saturates only downwards, and a part takes a negative number for a large one.
    const If<is_signed<To>, s64, u64> value = to.length < 32
                                                  ? saturated<M, To>(u32(exact), to.length)
                                                  : saturated<M, To>(exact, is_signed<To> ? 32 : 40);
    if constexpr (has<M, mod::add>) return value + c;
    if constexpr (has<M, mod::min, mod::max>) return (value < c) == has<M, mod::min> ? value : c;
    const bool is_h1 = to.start == 16 && to.length == 16;  // which takes the value's own high half
    return bfi<M, u32>(is_h1 ? value >> 16 : value, c, to.start, to.length);
}

template <typename M, typename To, typename A, typename B>
OW_BUILTIN u32 vmad(A a, Part of_a, B b, Part of_b, u32 c) {
    using Sum = If<is_signed<A> || is_signed<B>, s32, u32>;
    // The addend is signed, whatever the types.
    const __int128_t sum = __int128_t(part_of(a, of_a)) * part_of(b, of_b) + s32(c) + has<M, mod::po>;
    const __int128_t scaled = sum >> (has<M, mod::shr7> ? 7 : has<M, mod::shr15> ? 15 : 0);
    return has<M, mod::sat> ? clamped<Sum>(scaled) : Sum(scaled);
}

template <typename M, typename To, typename A, typename B>
OW_BUILTIN u32 video_lanes(A a, B b, u32 c) {
    using namespace mod;
    constexpr u32 length = has<M, vadd2, vsub2, vavrg2, vabsdiff2, vmin2, vmax2> ? 16 : 8;
    for (u32 start = 0; start < 32; start += length) {
        const Part part{start, length};
        const u32 value = saturated<M, To>(video_operation<M>(part_of(a, part), part_of(b, part)), length);
        c = has<M, mod::add> ? c + value : bfi<M, u32>(value, c, start, length);
    }
    return c;
}

}  // namespace ow::ptx
