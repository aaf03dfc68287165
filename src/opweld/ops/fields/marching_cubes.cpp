// Marching cubes on the CPU. See cubes.h.
//
// There are three passes. Vector comparisons turn the field into bits, threads count whole chunks, and then
// they write the mesh, visiting only set bits.
#include "../huge_pages.h"
#include "bitmasks.h"
#include "cubes.h"

using namespace cubes;
constexpr int64_t kChunksPerThread = 4;

// The words of a chunk.
struct Chunk {
    int number, first, end;

    Chunk(const Grid& grid, int number)
        : number(number),
          first(number * CHUNK),
          end(first + CHUNK < grid.words ? first + CHUNK : grid.words) {}
};

template <typename T>
void classify(const Index& index, const T* values, T level) {
    const int64_t size = index.grid.size, whole = size / 64;
    Bits* const inside = index.inside;
    ow::parallel_for(0, whole, kChunksPerThread * CHUNK, [=](int64_t low, int64_t high) {
        for (int64_t word = low; word < high; ++word) {
            for (int i = 0; i < 64; i += 64 / sizeof(T)) __builtin_prefetch(values + 64 * word + 1024 + i);
            inside[word] = Bitmasks<T>::inside(values + 64 * word, level);
        }
    });
    for (int64_t word = whole; word < index.grid.words; ++word) inside[word] = 0;
    for (int64_t point = 64 * whole; point < size; ++point)
        inside[whole] |= Bits(values[point] >= level) << point % 64;
}

// Most words are far from the surface, and a vectorised loop finds those that may not be.
OW_INLINE void find_crossed(const Index& index, const Chunk& chunk, Bits* __restrict__ crossed) {
    if (chunk.end + index.grid.to_corner(6) / 64 >= index.grid.words) {
        for (int64_t word = chunk.first; word < chunk.end; ++word)
            crossed[word - chunk.first] = index.word_at(word).crossed();
        return;
    }
    const Bits* inside = index.inside + chunk.first;
    const Grid grid = index.grid;
    for (int i = 0; i < CHUNK; ++i)
        crossed[i] = Word::from(grid, [=](int ahead) { return inside[i + ahead]; }).crossed();
}

Counts<unsigned> count_chunk(const Index index, const Chunk chunk) {
    Bits crossed[CHUNK], any = 0;
    find_crossed(index, chunk, crossed);
    for (int i = 0; i < chunk.end - chunk.first; ++i) any |= crossed[i];
    Counts<unsigned> before = {};
    if (!any) return before;
    for (int64_t number = chunk.first; number < chunk.end; ++number) {
        index.tallies[number] = {0, before};
        if (!crossed[number - chunk.first]) continue;
        Word word = index.word_at(number);
        word.keep(index.grid.continued(number));
        index.record(number, word, before);
        const Counts<unsigned> own = word.count(~Bits(0));
        before.vertices += own.vertices, before.faces += own.faces;
    }
    return before;
}

template <typename T>
void count_cpu(const T* values, T level, int64_t size, int depth, int height, int width, int64_t* memory) {
    const Grid grid = {size, depth, height, width};
    const Index index(grid, memory);
    prefer_huge_pages(memory, (index.inside + grid.words - reinterpret_cast<Bits*>(memory)) * sizeof(Bits));
    classify(index, values, level);
    ow::parallel_for(0, grid.chunks, kChunksPerThread, [=](int64_t low, int64_t high) {
        for (int64_t chunk = low; chunk < high; ++chunk) {
            const Counts<unsigned> own = count_chunk(index, Chunk(grid, chunk));
            index.before_chunk[chunk] = {own.vertices, own.faces};
        }
    });
    Counts<int64_t> before = {};
    for (int64_t chunk = 0; chunk < grid.chunks; ++chunk) {
        const Counts<int64_t> own = index.before_chunk[chunk];
        index.before_chunk[chunk] = before;
        before.vertices += own.vertices, before.faces += own.faces;
    }
    index.before_chunk[grid.chunks] = before;
    index.header[0] = before.vertices, index.header[1] = before.faces;
}

void find_offsets_cpu(int64_t size, int depth, int height, int width, int64_t* memory, int64_t fields,
                      int64_t* vertex_offsets, int64_t* face_offsets) {
    const Grid grid = {size, depth, height, width};
    const Index index(grid, memory);
    ow::parallel_for(0, fields + 1, 1024, [=](int64_t low, int64_t high) {
        for (int64_t field = low; field < high; ++field) {
            const Counts<int64_t> before = index.before(field * grid.depth * grid.area);
            vertex_offsets[field] = before.vertices, face_offsets[field] = before.faces;
        }
    });
}

// A word's corners as two vectors, from which one shift takes a cell's case.
struct Corners {
    using Four = simd::Lanes<double>::Mask;
    Four low, high;

    explicit Corners(const Word& word) {
        __builtin_memcpy(&low, word.corners, sizeof low);
        __builtin_memcpy(&high, word.corners + 4, sizeof high);
    }

    OW_INLINE unsigned at(int bit) const {
        const auto set = [=](Four four) { return Bitmasks<double>::bits(four << (63 - bit) < 0); };
        return set(low) | set(high) << 4;
    }
};

// Writes the mesh of one chunk. It first lists the edges and faces, so that the loops that write them are
// long and have few branches to mispredict.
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

    // An entry has a point's index in the chunk from bit 16 on. The low bits hold an axis, or a face of a
    // `Case`.
    unsigned edges[kRoom + 3 * 64 + 1], faces[kRoom + 5 * 64 + 8];
    int edge_count = 0, face_count = 0;
    // Indexed by the five bits of an edge. The first eight steps lead to a cell's corners.
    int64_t steps[24];
    Bits stencils[24];

    OW_INLINE void list(const Chunk& chunk, int64_t number) {
        Word word = index.word_at(number);
        const Bits busy = index.tallies[number].busy;
        word.keep(index.grid.continued(number));
        const Corners corners(word);
        __builtin_prefetch(index.quarters + 4 * (number + (index.grid.area >> 6)));
        __builtin_prefetch(index.tallies + number + CHUNK);
        unsigned *edge = edges + edge_count, *listed = faces + face_count;
        for (Bits left = busy; left; left &= left - 1) {
            const unsigned bit = __builtin_ctzll(left), point = (64 * (number - chunk.first) + bit) << 16;
            __builtin_prefetch(values + 64 * number + bit);
            __builtin_prefetch(values + 64 * number + bit + index.grid.area);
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

    OW_INLINE void write_vertices(const Chunk& chunk) {
        const Grid grid = index.grid;
        const T own_level = level, *first = values + 64L * chunk.first;
        float* to = vertex;
        for (unsigned i = 0, count = edge_count; i < count; ++i, to += 3) {
            const unsigned point = edges[i] >> 16, axis = edges[i] & 3;
            const Place at = grid.place(64L * chunk.first + point);
            write_vertex(to, at, axis, first[point], first[point + steps[1 << axis]], own_level);
        }
        vertex = to, edge_count = 0;
    }

    OW_INLINE void write_faces(const Chunk& chunk) {
        const Numbering numbering = index.from_chunk(chunk.number);
        int* to = face;
        const int count = face_count;
        for (int i = 0; i < count; ++i) {
            const unsigned listed = faces[i];
            for (int corner = 0; corner < 3; ++corner) {
                const unsigned code = listed >> 5 * corner & 31;
                *to++ = numbering.vertex((listed >> 16) + steps[code], stencils[code]);
            }
        }
        for (int i = 0; vertex_offsets && i < count; ++i) {
            const int first = vertex_offsets[index.grid.place(64L * chunk.first + (faces[i] >> 16)).field];
            for (int corner = 0; corner < 3; ++corner) face[3 * i + corner] -= first;
        }
        face = to, face_count = 0;
    }

    void write(const Chunk chunk) {
        for (int64_t number = chunk.first; number < chunk.end; ++number) {
            if (!index.tallies[number].busy) continue;
            list(chunk, number);
            if (face_count > kRoom || edge_count > kRoom) write_faces(chunk), write_vertices(chunk);
        }
        write_faces(chunk), write_vertices(chunk);
    }
};

template <typename T>
void emit_cpu(const T* values, T level, int64_t size, int depth, int height, int width, int64_t* memory,
              const void* table, const int64_t* vertex_offsets, float* vertices, int* faces) {
    const Grid grid = {size, depth, height, width};
    const Index index(grid, memory);
    prefer_huge_pages(vertices, 3 * index.header[0] * sizeof(float));
    prefer_huge_pages(faces, 3 * index.header[1] * sizeof(int));
    ow::parallel_for(0, grid.chunks, kChunksPerThread, [=](int64_t low, int64_t high) {
        const Counts<int64_t> before = index.before_chunk[low];
        Writer<T> writer = {index,
                            values,
                            level,
                            static_cast<const Case*>(table),
                            vertex_offsets,
                            vertices + 3 * before.vertices,
                            faces + 3 * before.faces};
        for (int code = 0; code < 24; ++code) {
            writer.steps[code] = grid.to_corner(edge_of(code).corner);
            writer.stencils[code] = stencil(edge_of(code).axis);
        }
        for (int64_t chunk = low; chunk < high; ++chunk)
            if (!index.is_empty(chunk)) writer.write(Chunk(grid, chunk));
    });
}

template <typename T>
void gradient_cpu(const T* values, T level, int64_t size, int depth, int height, int width, int64_t* memory,
                  const float* grad, unsigned room, T* grad_values) {
    const Grid grid = {size, depth, height, width};
    const Index index(grid, memory);
    prefer_huge_pages(grad_values, size * sizeof(T));
    const int64_t filled_chunks = (size - 1) / (64 * CHUNK) + 1;
    ow::parallel_for(0, filled_chunks, kChunksPerThread, [=](int64_t low, int64_t high) {
        for (int number = low; number < high; ++number) {
            const Chunk chunk(grid, number);
            const int64_t first = 64L * chunk.first, end = 64L * chunk.end < size ? 64L * chunk.end : size;
            __builtin_memset(grad_values + first, 0, (end - first) * sizeof(T));
            for (int word = chunk.first; word < chunk.end; ++word)
                for (Bits left = index.near_surface(word); left; left &= left - 1) {
                    const int point = 64 * (word - chunk.first) + __builtin_ctzll(left);
                    grad_values[first + point] = index.gradient(values, level, number, point, grad, room);
                }
        }
    });
}
