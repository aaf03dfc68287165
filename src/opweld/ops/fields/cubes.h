// What marching cubes does for one point and for 64, for CUDA and for the CPU. Every device gives the same
// bits: no inexact product is added to anything, so fused multiply-adds cannot change a result.
//
// The fields of a batch lie end to end, and their points are numbered in that order. A point owns the three
// edges that leave it along x, y and z, and the cell between them. Each edge that the level crosses has a
// vertex. Vertices are ordered by point and then by axis, and faces by cell.
//
// The field is read once, to get one bit per value. All counting is done on those bits, a word of 64 points
// at a time. A chunk is CHUNK words, and each chunk is counted independently.
#pragma once

#include "crossing.h"

namespace cubes {

using Bits = unsigned long long;
constexpr int kChunkShift = 14;
static_assert(64 * CHUNK == 1 << kChunkShift, "a chunk's vertices are counted in 16 bits");

template <typename Unsigned>
OW_INLINE int ones(Unsigned bits) {
#ifdef __CUDA_ARCH__
    return sizeof bits == 8 ? __popcll(bits) : __popc(bits);
#else
    return __builtin_popcountll(bits);
#endif
}

OW_INLINE Bits lowest(int count) { return count < 64 ? (Bits(1) << count) - 1 : ~Bits(0); }

// A row of the table that cube_cases.py derives.
struct alignas(16) Case {
    uint16_t faces[7], count;
};

// A face of a case has five bits for each edge that it joins: the cell's corner that owns it, and its axis.
struct Edge {
    int corner, axis;
};
OW_INLINE Edge edge_of(int code) { return {code & 7, code >> 3}; }

struct Place {
    int x, y, z;
    int64_t field;
};

// A bit for each of a word's points, along each axis.
struct Axes {
    Bits x, y, z;
};

// For numbers under 2^40 and sides from 2 to 2^24, given (2^64 - 1) / side.
OW_INLINE Bits quotient(Bits number, Bits per_side) {
#ifdef __CUDA_ARCH__
    return __umul64hi(number, per_side + 1);
#else
    return static_cast<unsigned __int128>(number) * (per_side + 1) >> 64;
#endif
}

// The limits in marching_cubes.py ensure that an int can hold a word's number, and the distance from a chunk
// to the next slice.
struct Grid {
    int64_t size;  // of all the fields
    int depth, height, width;
    Bits per_depth = ~Bits(0) / depth, per_height = ~Bits(0) / height, per_width = ~Bits(0) / width;
    int area = height * width;
    int words = ((size + 32) >> 11 << 5) + 32;  // whole warps of them, with a few points to spare
    int chunks = unsigned(words + CHUNK - 1) / CHUNK;

    OW_INLINE int to_corner(int corner) const {
        return (corner & 1) + (corner & 2 ? width : 0) + (corner & 4 ? area : 0);
    }

    OW_INLINE Place place(Bits point) const {
        const Bits row = quotient(point, per_width), slice = quotient(row, per_height);
        const Bits field = quotient(slice, per_depth);
        const auto rest = [](unsigned whole, unsigned part, int side) { return int(whole - part * side); };
        return {rest(point, row, width), rest(row, slice, height), rest(slice, field, depth), int64_t(field)};
    }

    // How many of a word's points are in the fields.
    OW_INLINE int filled(int word) const {
        return word < int(size >> 6) ? 64 : word == int(size >> 6) ? size & 63 : 0;
    }

    // Of a word's points, those that have a next one along each axis.
    OW_INLINE Axes continued(int word) const {
        Axes ways = {};
        Place at = place(64L * word);
        const int end = filled(word);
        for (int bit = 0; bit < end; bit += width - at.x, at.x = 0) {
            const Bits all_but_last = lowest(width - at.x - 1), row = (all_but_last << 1 | 1) << bit;
            ways.x |= all_but_last << bit;
            if (at.z + 1 < depth) ways.z |= row;
            if (++at.y < height)
                ways.y |= row;
            else
                at.y = 0, at.z = at.z + 1 < depth ? at.z + 1 : 0;
        }
        return ways;
    }
};

template <typename Number>
struct alignas(2 * sizeof(Number)) Counts {
    Number vertices, faces;
};

// The crossed edges and cells of a word's points.
struct Word {
    Bits corners[8];  // whether that corner of each cell is inside
    Axes edges;
    Bits cells;

    // Sets only `corners`; `keep` finds the rest. inside(n) gives the bits of the word that is n words later.
    template <typename Inside>
    OW_INLINE static Word from(const Grid& grid, Inside inside) {
        Word word = {};
        for (int corner = 0; corner < 8; corner += 2) {
            const int step = grid.to_corner(corner);
            const Bits low = inside(step >> 6) >> (step & 63), high = inside((step >> 6) + 1) << (~step & 63);
            word.corners[corner] = low | high << 1, word.corners[corner + 1] = low >> 1 | high;
        }
        return word;
    }

    OW_INLINE Bits crossed() const {
        Bits differ = 0;
        for (int corner = 1; corner < 8; ++corner) differ |= corners[0] ^ corners[corner];
        return differ;
    }

    OW_INLINE void keep(Axes ways) {
        const Bits own = corners[0];
        edges = {(own ^ corners[1]) & ways.x, (own ^ corners[2]) & ways.y, (own ^ corners[4]) & ways.z};
        cells = crossed() & ways.x & ways.y & ways.z;
    }

    OW_INLINE Bits with_vertices() const { return edges.x | edges.y | edges.z; }

    // Counts the vertices and faces of the points in `among`. A loop through n edges has n - 2 faces, and
    // Euler's formula gives the number of loops in a cell. The result is one face per inside corner, minus
    // two if a whole side is inside, and minus four if exactly two opposite corners are outside.
    OW_INLINE Counts<unsigned> count(Bits among) const {
        const Bits* c = corners;
        const Bits in = cells & among;
        int faces = 0;
        for (int corner = 0; corner < 8; ++corner) faces += ones(c[corner] & in);
        faces -= 2 * ones(((c[0] & c[2] & c[4] & c[6]) | (c[1] & c[3] & c[5] & c[7])) & in);
        faces -= 2 * ones(((c[0] & c[1] & c[4] & c[5]) | (c[2] & c[3] & c[6] & c[7])) & in);
        faces -= 2 * ones(((c[0] & c[1] & c[2] & c[3]) | (c[4] & c[5] & c[6] & c[7])) & in);
        const Bits lopsided = (c[0] ^ c[7]) | (c[1] ^ c[6]) | (c[2] ^ c[5]) | (c[3] ^ c[4]);
        const Bits three = (c[0] & c[1] & (c[2] ^ c[3])) | (c[2] & c[3] & (c[0] ^ c[1]));
        faces -= 4 * ones(three & ~lopsided & in);
        const int vertices = ones(edges.x & among) + ones(edges.y & among) + ones(edges.z & among);
        return {unsigned(vertices), unsigned(faces)};
    }
};

// `busy` marks the points of a word that have a vertex or a face. `before` counts those of the chunk's
// earlier words.
struct alignas(16) Tally {
    Bits busy;
    Counts<unsigned> before;
};

// For each 16 points of a word: 16 bits for the crossed edges along each of x, y and z, then the number of
// earlier vertices in the chunk.
struct alignas(16) Quarters {
    Bits of[4];
};

// (stencil(axis) << point) - stencil(0) is the mask of a quarter's edges that come before that point's edge
// along that axis.
OW_INLINE constexpr Bits stencil(int axis) { return 0x100010001 + (axis > 0) + (axis > 1) * 0x10000; }

// Finds the numbers of vertices. Its points are counted from the start of a chunk.
struct Numbering {
    const Bits* quarters;
    const Counts<int64_t>* before_chunk;

    // For a crossed edge, given the stencil of its axis.
    template <typename Integer>
    OW_INLINE unsigned vertex(Integer point, Bits axis) const {
        const Bits quarter = quarters[point >> 4];
        return unsigned(before_chunk[point >> kChunkShift].vertices) + unsigned(quarter >> 48) +
               ones(quarter & ((axis << (point & 15)) - stencil(0)));
    }
};

// The scratch memory. marching_cubes.py computes its size.
struct Index {
    Grid grid;
    int64_t* header;  // the numbers of vertices and faces, and of a GPU's blocks that have finished counting
    Bits* quarters;   // written only for words that have a vertex
    Tally* tallies;   // written only in chunks that the surface crosses
    Bits* inside;
    Counts<int64_t>* before_chunk;  // and after the last

    OW_INLINE Index(const Grid& grid, int64_t* memory)
        : grid(grid),
          header(memory),
          quarters(reinterpret_cast<Bits*>(memory + 4)),
          tallies(reinterpret_cast<Tally*>(quarters + 4L * grid.words)),
          inside(reinterpret_cast<Bits*>(tallies + grid.words)),
          before_chunk(reinterpret_cast<Counts<int64_t>*>(inside + grid.words)) {}

    OW_INLINE Numbering from_chunk(int chunk) const {
        return {quarters + 4L * CHUNK * chunk, before_chunk + chunk};
    }

    // Beyond the fields its bits are arbitrary.
    OW_INLINE Bits inside_at(unsigned word) const {
        return inside[word < grid.words - 1u ? word : grid.words - 1u];
    }

    OW_INLINE Word word_at(int number) const {
        return Word::from(grid, [&](int ahead) { return inside_at(number + ahead); });
    }

    OW_INLINE void record(int number, const Word& word, Counts<unsigned> before) const {
        tallies[number] = {word.with_vertices() | word.cells, before};
        if (!word.with_vertices()) return;
        Quarters four;
        for (int i = 0; i < 4; ++i) {
            const auto part = [=](Bits edges) { return edges >> 16 * i & 0xffff; };
            const Bits edges = part(word.edges.x) | part(word.edges.y) << 16 | part(word.edges.z) << 32;
            four.of[i] = edges | Bits(before.vertices) << 48;
            before.vertices += ones(edges);
        }
        reinterpret_cast<Quarters*>(quarters)[number] = four;
    }

    OW_INLINE bool is_empty(int chunk) const {
        const Counts<int64_t> here = before_chunk[chunk], next = before_chunk[chunk + 1];
        return (here.vertices == next.vertices) & (here.faces == next.faces);
    }

    // The vertices and faces of all the points before `point`.
    OW_INLINE Counts<int64_t> before(int64_t point) const {
        const int number = point / 64;
        const Counts<int64_t> chunk = before_chunk[number / CHUNK];
        if (is_empty(number / CHUNK)) return chunk;
        Word word = word_at(number);
        word.keep(grid.continued(number));
        const Counts<unsigned> words = tallies[number].before, own = word.count(lowest(point % 64));
        return {chunk.vertices + words.vertices + own.vertices, chunk.faces + words.faces + own.faces};
    }

    // Of a word's points, those that end a crossed edge, and a few more at the fields' borders.
    OW_INLINE Bits near_surface(int word) const {
        const auto differ = [&](int step) {
            const int at = word + (step >> 6);
            return inside[word] ^ (inside_at(at) >> (step & 63) | inside_at(at + 1) << 1 << (~step & 63));
        };
        const Bits along_x = differ(1) | differ(-1), along_y = differ(grid.width) | differ(-grid.width);
        return (along_x | along_y | differ(grid.area) | differ(-grid.area)) & lowest(grid.filled(word));
    }

    // The gradient of the value at a chunk's point, from those of the vertices on its six edges. `grad` has
    // `room` rows.
    template <typename T>
    OW_INLINE T gradient(const T* values, T level, int chunk, int point, const float* grad,
                         unsigned room) const {
        const int64_t number = 64L * CHUNK * chunk + point;
        const Place at = grid.place(number);
        const int steps[6] = {at.x + 1 < grid.width,
                              at.x ? -1 : 0,
                              at.y + 1 < grid.height ? grid.width : 0,
                              at.y ? -grid.width : 0,
                              at.z + 1 < grid.depth ? grid.area : 0,
                              at.z ? -grid.area : 0};
        const T own = values[number];
        T others[6];
        for (int i = 0; i < 6; ++i) others[i] = (values + number)[steps[i]];
        T sum = 0;
        for (int i = 0; i < 6; ++i) {
            if ((own >= level) == (others[i] >= level) || !crossing::is_finite(others[i] - own)) continue;
            const unsigned vertex = from_chunk(chunk).vertex(point + i % 2 * steps[i], stencil(i / 2));
            if (vertex >= room) continue;
            const T rise = others[i] - own, pull = grad[3L * vertex + i / 2];
            sum += (i % 2 ? -pull : pull) * ((level - others[i]) / rise) / rise;
        }
        return sum;
    }
};

// Writes the vertex on the edge that leaves a place along an axis, from the values at its ends.
template <typename T>
OW_INLINE void write_vertex(float* to, Place at, int axis, T low, T high, T level) {
    const T along = crossing::fraction(low, high, level);
    to[0] = float(at.x), to[1] = float(at.y), to[2] = float(at.z);
    to[axis] = float(to[axis] + along);
}

}  // namespace cubes
