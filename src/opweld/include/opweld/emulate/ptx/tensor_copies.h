// Hopper's bulk copies between a box of a tensor and a tile in shared memory.
#pragma once

#include "opweld/emulate/ptx/asynchronous.h"
#include "opweld/tensor_map.h"

// For a long loop. Checked mode names an access by the user's line, so there it stays in place.
#ifdef OW_CHECKED
#define OW_LONG OW_BUILTIN
#else
#define OW_LONG inline __attribute__((__noinline__))
#endif

namespace ow::ptx {

// Within each `span` bytes, pieces of 16 change places by the number of their line of 128.
OW_BUILTIN char* swizzled(char* address, u32 span, u32 first_line = 0) {
    return generic(u64(address) ^ ((u64(address) / 128 - first_line) & (span / 16 - 1)) * 16);
}

// The part of a tensor that one copy moves, in pieces of 16 bytes along its first dimension.
struct Box {
    abi::TensorMap map;
    s32 corner[5];
    u32 rows, row_bytes;
    u32 span, pitch;  // of the swizzle, and of a row in the tile

    // The start of the tensor's row, or null if that lies outside.
    OW_BUILTIN char* row(u32 number) const {
        char* start = map.data;
        for (int d = 1; d < map.rank; ++d) {
            const u32 count = (map.box[d] + map.steps[d] - 1) / map.steps[d];
            const u64 index = s64(corner[d]) + number % count * map.steps[d];
            if (index >= map.sizes[d]) return nullptr;
            start += index * map.strides[d - 1], number /= count;
        }
        return start;
    }

    // Where the piece at `offset` starts in a row, and how many of its bytes are within the tensor.
    OW_BUILTIN s64 start(u32 offset) const { return s64(corner[0]) * map.element_bytes + offset; }
    OW_BUILTIN u32 inside(u32 offset) const {
        const s64 left = map.sizes[0] * map.element_bytes - start(offset);
        return start(offset) < 0 || left < 0 ? 0 : left < 16 ? left : 16;
    }
};

template <int Rank>
static OW_BUILTIN Box box_at(const void* map, Several<s32, Rank> corner, const char* tile, Place place) {
    Box box{*static_cast<const abi::TensorMap*>(map), {}, 1};
    for (int d = 0; d < Rank; ++d) box.corner[d] = corner.at[d];
    const char* fault = box.map.rank != Rank ? "a tensor map with as many dimensions as it has coordinates"
                        : size_t(tile) % 128 ? "a tile in shared memory that is aligned to 128 bytes"
                        : box.start(0) % 16  ? "a box that starts at a multiple of 16 bytes in its rows"
                                             : nullptr;
    if (fault) emulate::runtime->fail(emulate::thread_rank(), "a bulk tensor copy needs ", fault, place);
    for (int d = 1; d < Rank; ++d) box.rows *= (box.map.box[d] + box.map.steps[d] - 1) / box.map.steps[d];
    box.row_bytes = box.map.box[0] * box.map.element_bytes;
    box.span = 16 << box.map.swizzle;
    box.pitch = box.map.swizzle ? box.span : box.row_bytes;
    return box;
}

OW_LONG void read_box(const Box& box, char* tile) {
    const u16 fill = box.map.fills_with_nan ? 0x7ff7 : 0;
    for (u32 number = 0; number < box.rows; ++number) {
        const char* const row = box.row(number);
        for (u32 offset = 0; offset < box.row_bytes; offset += 16) {
            u16 piece[8] = {fill, fill, fill, fill, fill, fill, fill, fill};
            if (row) copy_bytes(piece, row + box.start(offset), box.inside(offset));
            copy_bytes(swizzled(tile + number * box.pitch + offset, box.span), piece, 16);
        }
    }
}

template <typename T>
static OW_BUILTIN void add_piece(char* to, const char* from, u32 bytes) {
    for (u32 at = 0; at < bytes; at += sizeof(T))
        red<With<mod::add>>(to + at, *reinterpret_cast<const Several<T, 1>*>(from + at));
}

template <bool Adds>
static OW_LONG void write_box(const Box& box, char* tile) {
    for (u32 number = 0; number < box.rows; ++number) {
        char* const row = box.row(number);
        for (u32 offset = 0; row && offset < box.row_bytes; offset += 16) {
            char *const to = row + box.start(offset), *const from = swizzled(
                                                          tile + number * box.pitch + offset, box.span);
            const u32 bytes = box.inside(offset), type = box.map.type;  // by the driver's numbers
            // clang-format off
            if (!Adds) copy_bytes(to, from, bytes);
            else if (type == 6) add_piece<f16>(to, from, bytes);
            else if (type == 7) add_piece<f32>(to, from, bytes);
            else if (type == 8) add_piece<f64>(to, from, bytes);
            else if (type == 9) add_piece<bf16>(to, from, bytes);
            else if (box.map.element_bytes == 4) add_piece<u32>(to, from, bytes);
            else add_piece<u64>(to, from, bytes);
            // clang-format on
        }
    }
}

// The barrier counts the whole box, with what lies outside the tensor.
template <typename M = With<>, int Rank>
static OW_BUILTIN void tensor_load(char* tile, const void* map, Several<s32, Rank> corner, void* barrier,
                                   u64 /*cache policy*/ = 0, Place place = Place::here()) {
    const Box box = box_at(map, corner, tile, place);
    tell(Event::copy_begins);
    read_box(box, tile);
    tell(Event::copy_in_flight, tile, box.rows * box.pitch);
    tell(Event::copies_tied, barrier, 1);
    mbarrier_complete(barrier, box.rows * box.row_bytes);
}

template <typename M = With<>, int Rank>
static OW_BUILTIN void tensor_store(const void* map, Several<s32, Rank> corner, char* tile,
                                    u64 /*cache policy*/ = 0, Place place = Place::here()) {
    const Box box = box_at(map, corner, tile, place);
    for (int d = 0; d < Rank; ++d)
        if (corner.at[d] < 0)
            emulate::runtime->fail(emulate::thread_rank(), "a bulk tensor copy to global memory takes ",
                                   "no negative coordinate", place);
    if (has<M, mod::add> && box.map.element_bytes < 4 && box.map.type < 6)
        emulate::runtime->fail(emulate::thread_rank(), "a bulk tensor copy cannot add ",
                               "integers of less than 32 bits", place);
    write_box<has<M, mod::add>>(box, tile);
}

}  // namespace ow::ptx
