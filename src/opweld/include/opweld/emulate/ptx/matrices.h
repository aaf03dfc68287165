// The matrices that a warp holds in its registers: how they are loaded, stored and multiplied.
//
// Lanes form eight groups of four. Each register of a matrix covers a tile of eight lines, one for each
// group.
#pragma once

#include "opweld/emulate/ptx/bits.h"
#include "opweld/emulate/ptx/memory.h"
#include "opweld/emulate/warp.h"

// For what works on whole matrices, and is too long to repeat at each instruction.
#define OW_APART __attribute__((__noinline__, __no_sanitize__("thread", "alignment", "bounds")))

namespace ow::ptx {

template <typename T>
inline constexpr int element_bits = same<T, u4> || same<T, s4> ? 4 : 8 * sizeof(T);

struct Position {
    int row, column;
};

// The factors and the sum of a product of Rows by Depth and Depth by Columns.
enum class Role { left, right, sum };

// One lane's part of a matrix.
template <Role Which, typename Element_, int Rows_, int Columns_>
struct Fragment {
    using Element = Element_;
    using Word = If<element_bits<Element> == 64, u64, u32>;
    static constexpr int rows = Rows_, columns = Columns_, elements = rows * columns / 32;
    static constexpr int bits = element_bits<Element>, in_a_word = 8 * sizeof(Word) / bits,
                         words = elements / in_a_word;
    using Registers = Several<Word, words>;

    static OW_BUILTIN constexpr Position position(int lane, int element) {
        constexpr int run = Which == Role::sum ? 2 : in_a_word;
        const int tile = element / run, group = lane / 4, along = lane % 4 * run + element % run;
        if constexpr (Which == Role::right) {
            constexpr int tiles = rows / (4 * run);
            return {tile % tiles * 4 * run + along, tile / tiles * 8 + group};
        } else {
            constexpr int tiles = rows / 8;
            return {tile % tiles * 8 + group, tile / tiles * 4 * run + along};
        }
    }

    // Of an element, given the word that holds it.
    static OW_BUILTIN double value(Word word, int element) {
        word >>= element % in_a_word * bits;
        if constexpr (bits == 4)
            return same<Element, s4> ? s32(word << 28) >> 28 : s32(word & 15);
        else
            return widen(get<Element>(word));
    }
};

template <typename M, typename T>
OW_BUILTIN T from_sum(double sum) {
    if constexpr (!is_real<T>)
        return has<M, mod::satfinite> ? clamped<T>(sum) : T(s64(sum));
    else if constexpr (__is_class(T))
        return rounded<With<>, T>(device::round_to_odd(sum));
    else
        return rounded<With<>, T>(T(sum));
}

// Where the lanes of a warp lay their registers side by side.
struct Table {
    u32 words[40][32];
    u32 arrived;

    template <typename Word, int Count>
    OW_INLINE void put(int first, int lane, const Several<Word, Count>& registers) {
        for (int i = 0; i < Count; ++i) {
            words[first + i * (sizeof(Word) / 4)][lane] = registers.at[i];
            if constexpr (sizeof(Word) == 8) words[first + 2 * i + 1][lane] = registers.at[i] >> 32;
        }
    }
    template <typename Word>
    OW_INLINE Word word(int first, int lane, int i) const {
        if constexpr (sizeof(Word) == 8)
            return u64(words[first + 2 * i + 1][lane]) << 32 | words[first + 2 * i][lane];
        return words[first + i][lane];
    }
    template <typename F>
    OW_APART void read(int first, double (&matrix)[F::rows][F::columns]) const {
#pragma GCC unroll 1
        for (int i = 0; i < F::elements; ++i) {
            double values[32];
            for (int lane = 0; lane < 32; ++lane)
                values[lane] = F::value(word<typename F::Word>(first, lane, i / F::in_a_word), i);
            const Position start = F::position(0, i);
            for (int lane = 0; lane < 32; ++lane) {
                const Position step = F::position(lane, 0);
                matrix[start.row + step.row][start.column + step.column] = values[lane];
            }
        }
    }
    template <typename M, typename F>
    OW_APART void write(int first, const double (&matrix)[F::rows][F::columns]) {
#pragma GCC unroll 1
        for (int lane = 0; lane < 32; ++lane) {
            typename F::Registers registers{};
            for (int i = 0; i < F::elements; ++i) {
                const Position at = F::position(lane, i);
                const typename F::Word bits =
                    bits_of(from_sum<M, typename F::Element>(matrix[at.row][at.column]));
                registers.at[i / F::in_a_word] |= bits << i % F::in_a_word * F::bits;
            }
            put(first, lane, registers);
        }
    }
};

template <int Rows, int Columns, int Depth>
OW_APART void add_product(double (&__restrict sum)[Rows][Columns], const double (&a)[Rows][Depth],
                          const double (&b)[Depth][Columns]) {
#pragma GCC unroll 1
    for (int k = 0; k < Depth; ++k) {
#pragma GCC unroll 1
        for (int row = 0; row < Rows; ++row)
            for (int column = 0; column < Columns; ++column) sum[row][column] += a[row][k] * b[k][column];
    }
}

static OW_INLINE Table& table_of_warp() {
    static thread_local Table tables[32];
    return tables[emulate::thread_rank() / 32];
}

OW_BUILTIN void require_whole_warp(const emulate::Runtime* runtime, u32 warp, u32 lanes, const char* name,
                                   Place place) {
    if (lanes != ~0u)
        runtime->fail(
            32 * warp + __builtin_ctz(lanes), name,
            " needs all 32 lanes of a warp, and only part of this warp comes to it: the others have "
            "returned, or lie outside the block",
            place);
}

static OW_UNCHECKED void meet_whole_warp(const char* name, Place place) {
    emulate::note(emulate::Event::whole_warp);
    const u32 lanes = emulate::ballot(name, ~0u, true, place);
    if (!OW_AS_WARP) require_whole_warp(emulate::runtime, emulate::thread_rank() / 32, lanes, name, place);
}

// D = A * B + C, summed in doubles and rounded once. A sparse A has two of each four elements along a row.
template <typename M, typename D, typename A, typename B, typename C>
struct Product {
    template <typename F>
    static constexpr int size = sizeof(typename F::Registers) / 4;
    static constexpr int at_b = size<A>, at_c = at_b + size<B>, at_d = at_c + size<C>,
                         at_places = at_d + size<D>;
    static constexpr bool is_sparse = A::columns < B::rows;

    static OW_INLINE void work_out(Table& table, u32 selector) {
        double a[A::rows][A::columns], b[B::rows][B::columns], sum[C::rows][C::columns];
        table.read<A>(0, a), table.read<B>(at_b, b), table.read<C>(at_c, sum);
        if constexpr (is_sparse) {
            for (int at = 0; at < A::rows * A::columns; ++at) {
                const int row = at / A::columns, i = at % A::columns;
                const u32 places =
                    table.words[at_places][(row % 8 * 4 + selector * (A::columns / 8) + i / 8) % 32];
                const int k = i / 2 * 4 + (places >> (row / 8 * 16 + i % 8 * 2) & 3);
                for (int column = 0; column < B::columns; ++column)
                    sum[row][column] += a[row][i] * b[k][column];
            }
        } else {
            add_product(sum, a, b);
        }
        table.write<M, D>(at_d, sum);
    }
};

// The warp engine knows this name, and calls it for one lane of a warp.
template <typename P>
OW_APART void once(Table& table, u32 selector, const emulate::Runtime* runtime, u32 warp, u32 lanes,
                   const char* file, int line) {
    require_whole_warp(runtime, warp, lanes, "mma", {file, line});
    P::work_out(table, selector);
}

// On fibers, the first lane that goes on works for all.
template <typename M, typename D, typename A, typename B, typename C>
static OW_UNCHECKED typename D::Registers multiply(typename A::Registers a, typename B::Registers b,
                                                   typename C::Registers c, u32 places, u32 selector,
                                                   Place place) {
    using P = Product<M, D, A, B, C>;
    Table& table = table_of_warp();
    const u32 lane = emulate::thread_rank() % 32;
    table.put(0, lane, a), table.put(P::at_b, lane, b), table.put(P::at_c, lane, c);
    if constexpr (P::is_sparse) table.words[P::at_places][lane] = places;
    if (!OW_AS_WARP) table.arrived |= 1u << lane;
    emulate::note(emulate::Event::whole_warp);
    const u32 lanes = emulate::ballot("mma", ~0u, true, place);
    if (OW_AS_WARP || (table.arrived & lanes) == lanes) {
        once<P>(table, selector, emulate::runtime, emulate::thread_rank() / 32, lanes, place.file,
                place.line);
        if (!OW_AS_WARP) table.arrived = 0;
    }
    typename D::Registers d;
    for (int i = 0; i < D::words; ++i) d.at[i] = table.word<typename D::Word>(P::at_d, lane, i);
    return d;
}

template <typename F, int Count>
OW_BUILTIN typename F::Registers registers_of(const Several<u64, Count>& given) {
    static_assert(Count == F::words, "a matrix of this instruction has another number of registers");
    typename F::Registers registers;
    for (int i = 0; i < Count; ++i) registers.at[i] = given.at[i];
    return registers;
}

template <int Rows, int Columns, int Depth>
struct Shape {
    static constexpr int m = Rows, n = Columns, k = Depth;
};

template <typename M, int, typename S, typename TD, typename TA, typename TB, typename TC, int NA, int NB,
          int NC>
static OW_BUILTIN auto mma(Several<u64, NA> a, Several<u64, NB> b, Several<u64, NC> c,
                           Place place = Place::here()) {
    using A = Fragment<Role::left, TA, S::m, S::k>;
    using B = Fragment<Role::right, TB, S::k, S::n>;
    using C = Fragment<Role::sum, TC, S::m, S::n>;
    return multiply<M, Fragment<Role::sum, TD, S::m, S::n>, A, B, C>(registers_of<A>(a), registers_of<B>(b),
                                                                     registers_of<C>(c), 0, 0, place);
}

template <typename M, int, typename S, typename TD, typename TA, typename TB, typename TC, int NA, int NB,
          int NC>
static OW_BUILTIN auto mma_sparse(Several<u64, NA> a, Several<u64, NB> b, Several<u64, NC> c, u32 places,
                                  u32 selector, Place place = Place::here()) {
    using A = Fragment<Role::left, TA, S::m, S::k / 2>;
    using B = Fragment<Role::right, TB, S::k, S::n>;
    using C = Fragment<Role::sum, TC, S::m, S::n>;
    return multiply<M, Fragment<Role::sum, TD, S::m, S::n>, A, B, C>(
        registers_of<A>(a), registers_of<B>(b), registers_of<C>(c), places, selector, place);
}

// Lanes 8i to 8i + 7 give the rows of the ith matrix. Finds where this lane's two elements of each lie.
template <typename M, int Count>
static OW_BUILTIN void find_elements(const char* name, char* row, char* (&found)[Count][2], Place place) {
    const u32 lane = emulate::lane();
    if (lane < 8 * Count) require_aligned(row, 16, name);
    u64 rows[Count][2];
    const auto source = [&](int i, int half) {
        return 8 * i + (has<M, mod::trans> ? lane % 4 * 2 + half : lane / 4);
    };
    if (OW_AS_WARP) {
        for (int i = 0; i < Count; ++i)
            for (int half = 0; half < 1 + has<M, mod::trans>; ++half)
                rows[i][half] = emulate::shuffle(name, ~0u, u64(row), source(i, half), place);
    } else {
        emulate::note(emulate::Event::whole_warp);
        const emulate::Met met = emulate::exchange(name, ~0u, u64(row), place);
        require_whole_warp(emulate::runtime, emulate::thread_rank() / 32, met.members(), name, place);
        for (int i = 0; i < Count; ++i)
            for (int half = 0; half < 2; ++half) rows[i][half] = met.all.values[source(i, half)];
    }
    for (int i = 0; i < Count; ++i)
        for (int half = 0; half < 1 + has<M, mod::trans>; ++half)
            found[i][half] = generic(rows[i][half]) + (has<M, mod::trans> ? lane / 4 * 2 : lane % 4 * 4);
}

template <typename M, int Count, typename>
static OW_BUILTIN Several<u32, Count> ldmatrix(char* row, Place place = Place::here()) {
    char* at[Count][2];
    find_elements<M>("ldmatrix", row, at, place);
    Several<u32, Count> registers;
    for (int i = 0; i < Count; ++i)
        registers.at[i] = has<M, mod::trans> ? *(u16*)at[i][0] | u32(*(u16*)at[i][1]) << 16 : *(u32*)at[i][0];
    emulate::ballot("ldmatrix", ~0u, false, place);
    return registers;
}

template <typename M, typename, int Count>
static OW_BUILTIN void stmatrix(char* row, Several<u32, Count> registers, Place place = Place::here()) {
    char* at[Count][2];
    find_elements<M>("stmatrix", row, at, place);
    for (int i = 0; i < Count; ++i) {
        if constexpr (has<M, mod::trans>)
            *(u16*)at[i][0] = registers.at[i], *(u16*)at[i][1] = registers.at[i] >> 16;
        else
            *(u32*)at[i][0] = registers.at[i];
    }
    emulate::ballot("stmatrix", ~0u, false, place);
}

template <typename M, typename>
static OW_BUILTIN u32 movmatrix(u32 pair, Place place = Place::here()) {
    const u32 lane = emulate::lane(), from = lane % 4 * 8 + lane / 8, shift = lane / 4 % 2 * 16;
    const u32 low = emulate::shuffle("movmatrix", ~0u, pair, from, place) >> shift & 0xffff;
    return low | emulate::shuffle("movmatrix", ~0u, pair, from + 4, place) >> shift << 16;
}

}  // namespace ow::ptx
