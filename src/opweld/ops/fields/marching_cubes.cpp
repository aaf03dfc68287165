// Marching cubes on the CPU. See cubes.h.
//
// Vector comparisons turn the field into bits. Threads then count whole books, and at last write them, visiting
// only set bits.
#include "../huge_pages.h"
#include "cubes.h"
#include "wide.h"

using namespace cubes;
constexpr int64_t kBooksWorthAThread = 2;

// Calls visit(number, place) for each word of a book.
template <typename Visit>
OW_INLINE void each_word(const Index& index, int64_t book, Visit visit) {
    const int64_t end = (book + 1) * BOOK < index.words ? (book + 1) * BOOK : index.words;
    Place at = index.grid.place(64 * BOOK * book);
    for (int64_t number = book * BOOK; number < end; ++number, at = index.grid.advance(at, 64)) visit(number, at);
}

template <typename T>
void classify(const Index& index, const T* values, T level) {
    const int64_t size = index.grid.size, whole = size / 64;
    Bits* const inside = index.inside;
    ow::parallel_for(0, whole, kBooksWorthAThread * BOOK, [=](int64_t low, int64_t high) {
        for (int64_t word = low; word < high; ++word) {
            for (int i = 0; i < 64; i += 64 / sizeof(T)) __builtin_prefetch(values + 64 * word + 1024 + i);
            inside[word] = Wide<T>::inside(values + 64 * word, level);
        }
    });
    for (int64_t word = whole; word < index.words; ++word) inside[word] = 0;
    for (int64_t point = 64 * whole; point < size; ++point)
        inside[whole] |= Bits(values[point] >= level) << point % 64;
}

template <typename T>
void count_cpu(const T* values, T level, int64_t size, int depth, int height, int width, int64_t* memory) {
    const Index shared(memory, {size, depth, height, width});
    classify(shared, values, level);
    ow::parallel_for(0, shared.books, kBooksWorthAThread, [=](int64_t low, int64_t high) {
        const Index index = shared;
        for (int64_t book = low; book < high; ++book) {
            Counts<unsigned> before = {};
            each_word(index, book, [&](int64_t number, Place at) {
                Word word = index.word_at(number);
                if (!word.crossed()) return void(index.tallies[number] = {0, before});
                word.keep(index.grid.continued(number, at));
                index.note(number, word, before);
                const Counts<unsigned> own = word.count(~Bits(0));
                before.vertices += own.vertices, before.faces += own.faces;
            });
            index.before_book[book] = {before.vertices, before.faces};
        }
    });
    Counts<int64_t> before = {};
    for (int64_t book = 0; book < shared.books; ++book) {
        const Counts<int64_t> own = shared.before_book[book];
        shared.before_book[book] = before;
        before.vertices += own.vertices, before.faces += own.faces;
    }
    shared.before_book[shared.books] = before;
    shared.header[0] = before.vertices, shared.header[1] = before.faces;
}

void find_offsets_cpu(int64_t size, int depth, int height, int width, int64_t* memory, int64_t fields,
                      int64_t* vertex_offsets, int64_t* face_offsets) {
    const Index index(memory, {size, depth, height, width});
    ow::parallel_for(0, fields + 1, 1024, [=](int64_t low, int64_t high) {
        for (int64_t field = low; field < high; ++field) {
            const Counts<int64_t> before = index.before(field * depth * index.grid.area());
            vertex_offsets[field] = before.vertices, face_offsets[field] = before.faces;
        }
    });
}

template <typename T>
void emit_cpu(const T* values, T level, int64_t size, int depth, int height, int width, int64_t* memory,
              const void* table, const int64_t* vertex_offsets, float* vertices, int* faces) {
    const Index shared(memory, {size, depth, height, width});
    prefer_huge_pages(vertices, 3 * shared.header[0] * sizeof(float));
    prefer_huge_pages(faces, 3 * shared.header[1] * sizeof(int));
    ow::parallel_for(0, shared.books, kBooksWorthAThread, [=](int64_t low, int64_t high) {
        const Index index = shared;
        int64_t steps[8];
        for (int corner = 0; corner < 8; ++corner) steps[corner] = index.grid.to_corner(corner);
        float* vertex = vertices + 3 * index.before_book[low].vertices;
        int* face = faces + 3 * index.before_book[low].faces;
        for (int64_t book = low; book < high; ++book) {
            if (index.is_empty(book)) continue;
            each_word(index, book, [&](int64_t number, Place first) {
                if (!index.tallies[number].busy) return;
                Word word = index.word_at(number);
                word.keep(index.grid.continued(number, first));
                for (Bits left = word.with_vertices(); left; left &= left - 1) {
                    const int bit = __builtin_ctzll(left);
                    const T* own = values + 64 * number + bit;
                    __builtin_prefetch(own + steps[4] + 2 * steps[2]);
                    const Place at = index.grid.advance(first, bit);
                    unsigned axes = (word.edges.x >> bit & 1) | (word.edges.y >> bit & 1) << 1 | (word.edges.z >> bit & 1) << 2;
                    for (; axes; axes &= axes - 1, vertex += 3) {
                        const int axis = __builtin_ctz(axes);
                        write_vertex(vertex, at, axis, *own, own[steps[1 << axis]], level);
                    }
                }
                for (Bits left = word.cells; left; left &= left - 1) {
                    const int bit = __builtin_ctzll(left);
                    unsigned inside = 0;
                    for (int corner = 0; corner < 8; ++corner) inside |= (word.corners[corner] >> bit & 1) << corner;
                    const Case& found = static_cast<const Case*>(table)[inside];
                    const unsigned base = vertex_offsets ? vertex_offsets[index.grid.advance(first, bit).field] : 0;
                    for (int f = 0; f < found.count; ++f)
                        for (int i = 0; i < 3; ++i) {
                            const Edge edge = edge_of(found.faces[f], i);
                            *face++ = index.vertex(64 * number + bit + steps[edge.corner], edge.axis) - base;
                        }
                }
            });
        }
    });
}

template <typename T>
void pull_back_cpu(const T* values, T level, int64_t size, int depth, int height, int width, int64_t* memory,
                   const float* grad, int64_t room, T* grad_values) {
    const Index shared(memory, {size, depth, height, width});
    prefer_huge_pages(grad_values, size * sizeof(T));
    ow::parallel_for(0, shared.books, kBooksWorthAThread, [=](int64_t low, int64_t high) {
        const Index index = shared;
        for (int64_t book = low; book < high; ++book)
            each_word(index, book, [&](int64_t number, Place first) {
                for (int64_t point = 64 * number; point < 64 * number + 64 && point < size; ++point) grad_values[point] = 0;
                for (Bits left = index.near_surface(number); left; left &= left - 1) {
                    const int bit = __builtin_ctzll(left);
                    const int64_t point = 64 * number + bit;
                    grad_values[point] = index.pull_back(values, level, point, index.grid.advance(first, bit), grad, room);
                }
            });
    });
}
