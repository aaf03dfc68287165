// What marching cubes does for one point and for 64, for CUDA and for the CPU. No product meets a sum here,
// unless it is exact, so no compiler can fuse them and every device gives the same bits.
//
// Fields lie end to end, and their points are numbered in that order. A point owns the three edges that leave
// it along x, y and z, and the cell between them. Each edge that the level crosses has a vertex. Vertices come
// in the order of their points and then their axes, and faces in the order of their cells.
//
// The field is read once, for a bit of each value. All counting is done on those bits, a word of 64 points at
// a time. A book is BOOK words, and a count within a book needs no other.
#pragma once

#include "crossing.h"

namespace cubes {

using Bits = unsigned long long;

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

// One of the three edges that a face of a case joins: the cell's corner that owns it, and its axis.
struct Edge {
    int corner, axis;
};
OW_INLINE Edge edge_of(unsigned face, int i) { return {int(face >> 5 * i & 7), int(face >> (5 * i + 3) & 3)}; }

struct Place {
    int x, y, z;
    int64_t field;
};

// A bit for each of a word's points, along each axis.
struct Axes {
    Bits x, y, z;
};

struct Grid {
    int64_t size;  // of all the fields
    int depth, height, width;

    OW_INLINE int64_t area() const { return int64_t(height) * width; }

    OW_INLINE int64_t to_corner(int corner) const {
        return (corner & 1) + (corner & 2 ? width : 0) + (corner & 4 ? area() : 0);
    }

    OW_INLINE Place place(int64_t point) const {
        const int64_t row = point / width, slice = row / height, field = slice < depth ? 0 : slice / depth;
        return {int(point - row * width), int(row - slice * height), int(slice - field * depth), field};
    }

    // A place a little later, with as few divisions as it takes.
    OW_INLINE Place advance(Place from, unsigned points) const {
        unsigned x = from.x + points, y = from.y, z = from.z;
        if (x >= unsigned(width)) {
            y += x / width, x %= width;
            if (y >= unsigned(height)) z += y / height, y %= height;
            if (z >= unsigned(depth)) from.field += z / depth, z %= depth;
        }
        return {int(x), int(y), int(z), from.field};
    }

    // Of a word's points, those that have a next one along each axis.
    OW_INLINE Axes continued(int64_t word, Place at) const {
        Axes ways = {};
        const int end = size - 64 * word < 64 ? size - 64 * word : 64;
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

    // With its corners alone; `keep` finds the rest. inside(n) gives the bits of the word that is n later.
    template <typename Inside>
    OW_INLINE static Word from(const Grid& grid, Inside inside) {
        Word word = {};
        for (int corner = 0; corner < 8; corner += 2) {
            const int64_t step = grid.to_corner(corner);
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

    // A loop through n edges has n - 2 faces, and Euler's formula counts a cell's loops. That leaves a face for
    // each inside corner, less two for a side that is all inside, and less four where the inside is a belt
    // between two opposite corners.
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

// Of a word's points, those that have a vertex or a face; and what its book has before it.
struct alignas(16) Tally {
    Bits busy;
    Counts<unsigned> before;
};

// A quarter of a word has 16 bits for each of its crossed edges along x, y and z, and last for the vertices
// that its book has before it.
struct alignas(16) Quarters {
    Bits of[4];
};
static_assert(3 * 64 * BOOK < 1 << 16, "a book's vertices are counted in 16 bits");

// Shifted to a point of a quarter, and less that of axis 0, this has the bits of the edges before the point's own.
OW_INLINE constexpr Bits stencil(int axis) { return 0x100010001 + (axis > 0) + (axis > 1) * 0x10000; }

// The working memory, in the order and of the sizes that marching_cubes.py allows for.
struct Index {
    Grid grid;
    int64_t words, books;  // there are some words to spare
    int64_t* header;       // the numbers of vertices and faces, and of the books that a GPU has counted
    Bits* quarters;        // written only for words that have a vertex
    Tally* tallies;        // written only in books that have something
    Counts<int64_t>* before_book;  // and after the last
    Bits* inside;

    OW_INLINE Index(int64_t* memory, Grid grid)
        : grid(grid),
          words(((grid.size + 32) >> 11 << 5) + 32),
          books(Bits(words + BOOK - 1) / BOOK),
          header(memory),
          quarters(reinterpret_cast<Bits*>(memory + 4)),
          tallies(reinterpret_cast<Tally*>(quarters + 4 * words)),
          before_book(reinterpret_cast<Counts<int64_t>*>(tallies + words)),
          inside(reinterpret_cast<Bits*>(before_book + books + 1)) {}

    OW_INLINE Bits inside_at(int64_t word) const { return inside[Bits(word) < Bits(words) ? word : 0]; }

    // Whether the 64 points from any point on are inside. Those beyond the fields are arbitrary.
    OW_INLINE Bits inside_from(int64_t point) const {
        return inside_at(point >> 6) >> (point & 63) | inside_at((point >> 6) + 1) << 1 << (~point & 63);
    }

    OW_INLINE Word word_at(int64_t number) const {
        return Word::from(grid, [&](int64_t ahead) { return inside_at(number + ahead); });
    }

    OW_INLINE void note(int64_t number, const Word& word, Counts<unsigned> before) const {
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

    OW_INLINE bool is_empty(int64_t book) const {
        const Counts<int64_t> here = before_book[book], next = before_book[book + 1];
        return (here.vertices == next.vertices) & (here.faces == next.faces);
    }

    // What the points before any point have.
    OW_INLINE Counts<int64_t> before(int64_t point) const {
        const int64_t number = point / 64;
        const Counts<int64_t> book = before_book[number / BOOK];
        if (is_empty(number / BOOK)) return book;
        Word word = word_at(number);
        word.keep(grid.continued(number, grid.place(64 * number)));
        const Counts<unsigned> words = tallies[number].before, own = word.count(lowest(point % 64));
        return {book.vertices + words.vertices + own.vertices, book.faces + words.faces + own.faces};
    }

    // The number of the vertex on a crossed edge, given the stencil of its axis.
    OW_INLINE unsigned vertex(Bits point, Bits axis) const {
        const Bits quarter = quarters[point / 16];
        return unsigned(before_book[point / (64 * BOOK)].vertices) + unsigned(quarter >> 48) +
               ones(quarter & ((axis << point % 16) - stencil(0)));
    }

    // Of a word's points, those that end a crossed edge, and a few more at the fields' borders.
    OW_INLINE Bits near_surface(int64_t word) const {
        Bits differ = 0;
        for (int axis = 0; axis < 3; ++axis) {
            const int64_t step = grid.to_corner(1 << axis);
            differ |= inside[word] ^ inside_from(64 * word + step);
            differ |= inside[word] ^ inside_from(64 * word - step);
        }
        return 64 * word < grid.size ? differ & lowest(grid.size - 64 * word < 64 ? grid.size % 64 : 64) : 0;
    }

    // The gradient of a point's value, from those of the vertices on its six edges. `grad` has `room` rows.
    template <typename T>
    OW_INLINE T pull_back(const T* values, T level, int64_t point, Place at, const float* grad,
                          int64_t room) const {
        const int places[3] = {at.x, at.y, at.z}, sides[3] = {grid.width, grid.height, grid.depth};
        T sum = 0;
        for (int axis = 0; axis < 3; ++axis)
            for (int is_high = 0; is_high < 2; ++is_high) {
                if (places[axis] == (is_high ? 0 : sides[axis] - 1)) continue;
                const int64_t step = grid.to_corner(1 << axis), low = point - is_high * step;
                if (is_inside(low) == is_inside(low + step)) continue;
                const T a = values[low], b = values[low + step];
                const int64_t number = vertex(low, stencil(axis));
                if (!crossing::is_finite(b - a) || number >= room) continue;
                const T t = (level - a) / (b - a);
                sum += T(grad[3 * number + axis]) * (is_high ? -t : t - 1) / (b - a);
            }
        return sum;
    }

    OW_INLINE bool is_inside(Bits point) const { return inside[point / 64] >> point % 64 & 1; }
};

// Writes the vertex on the edge that leaves a place along an axis, from the values at its ends.
template <typename T>
OW_INLINE void write_vertex(float* to, Place at, int axis, T low, T high, T level) {
    const T along = crossing::fraction(low, high, level);
    to[0] = float(at.x), to[1] = float(at.y), to[2] = float(at.z);
    to[axis] = float(to[axis] + along);
}

}  // namespace cubes
