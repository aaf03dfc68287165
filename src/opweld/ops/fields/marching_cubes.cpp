// Marching cubes on the CPU. See cubes.h.
//
// Vector comparisons turn the field into bits. Threads then count whole books, and at last write them, visiting
// only set bits.
#include "../huge_pages.h"
#include "cubes.h"
#include "wide.h"

using namespace cubes;
constexpr int64_t kBooksWorthAThread = 4;

// The words of a book.
struct Book {
    int64_t first, end;
    Place start;

    Book(const Index& index, int64_t book)
        : first(book * BOOK),
          end(first + BOOK < index.words ? first + BOOK : index.words),
          start(index.grid.place(64 * first)) {}

    OW_INLINE Place place(const Index& index, int64_t word) const { return index.grid.advance(start, 64 * (word - first)); }
};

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

// Most words are far from the surface, and a vectorised loop finds those that may not be.
OW_INLINE void find_crossed(const Index& index, const Book& book, Bits* __restrict__ crossed) {
    if (book.end + index.grid.to_corner(6) / 64 >= index.words) {
        for (int64_t word = book.first; word < book.end; ++word) crossed[word - book.first] = index.word_at(word).crossed();
        return;
    }
    const Bits* inside = index.inside + book.first;
    const Grid grid = index.grid;
    for (int i = 0; i < BOOK; ++i) crossed[i] = Word::from(grid, [=](int64_t ahead) { return inside[i + ahead]; }).crossed();
}

Counts<unsigned> count_book(const Index index, const Book book) {
    Bits crossed[BOOK], any = 0;
    find_crossed(index, book, crossed);
    for (int i = 0; i < book.end - book.first; ++i) any |= crossed[i];
    Counts<unsigned> before = {};
    if (!any) return before;
    for (int64_t number = book.first; number < book.end; ++number) {
        index.tallies[number] = {0, before};
        if (!crossed[number - book.first]) continue;
        Word word = index.word_at(number);
        word.keep(index.grid.continued(number, book.place(index, number)));
        index.note(number, word, before);
        const Counts<unsigned> own = word.count(~Bits(0));
        before.vertices += own.vertices, before.faces += own.faces;
    }
    return before;
}

template <typename T>
void count_cpu(const T* values, T level, int64_t size, int depth, int height, int width, int64_t* memory) {
    const Index index(memory, {size, depth, height, width});
    classify(index, values, level);
    ow::parallel_for(0, index.books, kBooksWorthAThread, [=](int64_t low, int64_t high) {
        for (int64_t book = low; book < high; ++book) {
            const Counts<unsigned> own = count_book(index, {index, book});
            index.before_book[book] = {own.vertices, own.faces};
        }
    });
    Counts<int64_t> before = {};
    for (int64_t book = 0; book < index.books; ++book) {
        const Counts<int64_t> own = index.before_book[book];
        index.before_book[book] = before;
        before.vertices += own.vertices, before.faces += own.faces;
    }
    index.before_book[index.books] = before;
    index.header[0] = before.vertices, index.header[1] = before.faces;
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

// A word's corners as two vectors, from which one shift takes a cell's case.
struct Corners {
    using Four = simd::Lanes<double>::Mask;
    Four low, high;

    explicit Corners(const Word& word) {
        __builtin_memcpy(&low, word.corners, sizeof low), __builtin_memcpy(&high, word.corners + 4, sizeof high);
    }

    OW_INLINE unsigned at(int bit) const {
        const auto set = [=](Four four) { return Wide<double>::bits(four << (63 - bit) < 0); };
        return set(low) | set(high) << 4;
    }
};

// Writes the mesh of one book. Short lists of its busy points come first, so that the loops over them are long
// and have few branches to guess.
template <typename T>
struct Writer {
    static constexpr int kRoom = 512;

    const Index index;
    const T* const values;
    const T level;
    const Case* const table;
    const int64_t* const vertex_offsets;
    float* vertex;
    int* face;

    // Each has a point's place in the book from bit 16 on. Below is an axis, or a face of a Case.
    unsigned edges[kRoom + 3 * 64 + 1], faces[kRoom + 5 * 64 + 8];
    int edge_count = 0, face_count = 0;

    OW_INLINE void list(const Book& book, int64_t number) {
        Word word = index.word_at(number);
        const Bits busy = index.tallies[number].busy;
        word.keep(index.grid.continued(number, book.place(index, number)));
        const Corners corners(word);
        unsigned *edge = edges + edge_count, *listed = faces + face_count;
        for (Bits left = busy; left; left &= left - 1) {
            const unsigned bit = __builtin_ctzll(left), point = (64 * (number - book.first) + bit) << 16;
            __builtin_prefetch(values + 64 * number + bit);
            __builtin_prefetch(values + 64 * number + bit + index.grid.area());
            *edge = point, edge += word.edges.x >> bit & 1;
            *edge = point + 1, edge += word.edges.y >> bit & 1;
            *edge = point + 2, edge += word.edges.z >> bit & 1;
            const Case& found = table[corners.at(bit) & -(word.cells >> bit & 1)];
            simd::Vectors<float>::Halves row;
            __builtin_memcpy(&row, &found, sizeof row);
            const auto all = __builtin_convertvector(row, simd::Lanes<float>::Mask) | int(point);
            __builtin_memcpy(listed, &all, sizeof all);
            listed += found.count;
        }
        edge_count = edge - edges, face_count = listed - faces;
    }

    OW_INLINE void write_vertices(const Book& book) {
        const Grid grid = index.grid;
        const int64_t steps[3] = {1, grid.width, grid.area()};
        const T own_level = level, *first = values + 64 * book.first;
        float* to = vertex;
        Place at = book.start;
        for (unsigned i = 0, last = 0, count = edge_count; i < count; ++i, to += 3) {
            const unsigned point = edges[i] >> 16, axis = edges[i] & 3;
            at = grid.advance(at, point - last), last = point;
            write_vertex(to, at, axis, first[point], first[point + steps[axis]], own_level);
        }
        vertex = to, edge_count = 0;
    }

    OW_INLINE void write_faces(const Book& book) {
        const Index own = index;
        Bits points[24], stencils[24];  // by the five bits of an edge
        for (int code = 0; code < 24; ++code) {
            points[code] = 64 * book.first + own.grid.to_corner(edge_of(code, 0).corner);
            stencils[code] = stencil(edge_of(code, 0).axis);
        }
        int* to = face;
        const int count = face_count;
        for (int i = 0; i < count; ++i) {
            const unsigned listed = faces[i];
            for (int corner = 0; corner < 3; ++corner) {
                const unsigned code = listed >> 5 * corner & 31;
                *to++ = own.vertex(points[code] + (listed >> 16), stencils[code]);
            }
        }
        if (vertex_offsets) {
            Place at = book.start;
            for (unsigned i = 0, last = 0; i < unsigned(count); last = faces[i++] >> 16) {
                at = own.grid.advance(at, (faces[i] >> 16) - last);
                for (int corner = 0; corner < 3; ++corner) face[3 * i + corner] -= vertex_offsets[at.field];
            }
        }
        face = to, face_count = 0;
    }

    void write(const Book book) {
        for (int64_t number = book.first; number < book.end; ++number) {
            if (!index.tallies[number].busy) continue;
            list(book, number);
            if (face_count > kRoom || edge_count > kRoom) write_faces(book), write_vertices(book);
        }
        write_faces(book), write_vertices(book);
    }
};

template <typename T>
void emit_cpu(const T* values, T level, int64_t size, int depth, int height, int width, int64_t* memory,
              const void* table, const int64_t* vertex_offsets, float* vertices, int* faces) {
    const Index index(memory, {size, depth, height, width});
    prefer_huge_pages(vertices, 3 * index.header[0] * sizeof(float));
    prefer_huge_pages(faces, 3 * index.header[1] * sizeof(int));
    ow::parallel_for(0, index.books, kBooksWorthAThread, [=](int64_t low, int64_t high) {
        const Counts<int64_t> before = index.before_book[low];
        Writer<T> writer = {index, values, level, static_cast<const Case*>(table), vertex_offsets, vertices + 3 * before.vertices, faces + 3 * before.faces};
        for (int64_t book = low; book < high; ++book)
            if (!index.is_empty(book)) writer.write({index, book});
    });
}

template <typename T>
void pull_back_cpu(const T* values, T level, int64_t size, int depth, int height, int width, int64_t* memory,
                   const float* grad, int64_t room, T* grad_values) {
    const Index index(memory, {size, depth, height, width});
    prefer_huge_pages(grad_values, size * sizeof(T));
    ow::parallel_for(0, (size - 1) / (64 * BOOK) + 1, kBooksWorthAThread, [=](int64_t low, int64_t high) {
        for (int64_t number = low; number < high; ++number) {
            const Book book(index, number);
            const int64_t first = 64 * book.first, end = 64 * book.end < size ? 64 * book.end : size;
            __builtin_memset(grad_values + first, 0, (end - first) * sizeof(T));
            for (int64_t word = book.first; word < book.end; ++word)
                for (Bits left = index.near_surface(word); left; left &= left - 1) {
                    const int64_t point = 64 * word + __builtin_ctzll(left);
                    const Place at = index.grid.advance(book.start, point - first);
                    grad_values[point] = index.pull_back(values, level, point, at, grad, room);
                }
        }
    });
}
