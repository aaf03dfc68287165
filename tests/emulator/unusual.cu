// clang-format off
// Valid code that the rewriter could misread. Each CASE must give true when `one` is 1.
#include <cuda_fp16.h>

#include <utility>

template <int Line> __device__ int holds(int) { return -1; }
#define CASE template <> __device__ int holds<__LINE__>(int one)

// Whatever calls this, or calls a variable, has its path kept.
__device__ int ask(int x) { return __activemask() ? x : 0; }
struct Asker {
    int v;
    __device__ int ask(int x) const { return ::ask(x + v); }
    __device__ Asker twin() const { return {ask(0)}; }
    __device__ static int of(int x) { return ::ask(x); }
    template <bool Twice> __device__ int times(int x) const { return ask(Twice ? 2 * x : x); }
};
struct Asked { int v; __device__ Asked(int x) : v(ask(x)) {} };
struct Pinned { int v; __device__ Pinned(int x) : v(ask(x)) {} Pinned(Pinned&&) = delete; };
struct Tally { int ask; };
struct Pair { int a, b; };
struct Scale { int& total; __device__ void operator*(int x) { total *= x; } };
struct Explicit { explicit Explicit() = default; int v; };
struct Holder { Explicit inner; };
struct Statics { int v; static int x; };
struct Bits { int x : 3; unsigned y : 1; int z[2]; __device__ int w() const { return x; } };
class Hidden { int x; public: int y; };
template <typename> struct Signature { static constexpr int value = 1; };
template <typename T, int N> struct Node { T v; Node* next; };
template <int A, int B, bool C> __device__ int pick() { return C ? A : B; }
template <bool B> __device__ Asker make(int v) { return {B ? v : 0}; }
template <typename T> __device__ int dependent(int x) { typename T::type a, b[2]; a = b[1] = x; return a + b[1]; }
template <typename T> __device__ int rows(const T x) { T a[2] = {x, x}; T (&r)[2] = a; T (*p)[2] = &r; return (*p)[1]; }
template <typename... F> __device__ int all(F... f) { return (f(1) + ...); }
struct Int { using type = int; };
struct Empty {};
__device__ constexpr int folded(int n) { Empty e; (void)e; int s = 0; for (int i = 0; i < n; ++i) s += i; return s; }
#define SQUARE(x) ({ const int t = (x); t * t; })
#define SWAP(a, b) do { decltype(a) t; t = a, a = b, b = t; } while (0)

// Declarations.
CASE { switch (one) { int v; case 1: v = 2; return v == 2; default: float w; w = 0; return w; } }
CASE { if (one) goto end; int skipped; end: skipped = 1; return skipped; }
CASE { if (int v; (v = one)) for (int i, j = 0; j < 1; ++j) return i = v; return 0; }
CASE { const auto [a, b] = Pair{one, 2}; auto [c, d](Pair{a, b}); return c + d == 3; }
CASE { union { int i; float f; }; union U { int i; char c[4]; } u; i = u.i = one; return i == u.i; }
CASE { Bits b; Hidden h; Holder o; Statics s; b.x = h.y = o.inner.v = s.v = one; return b.w() + h.y + o.inner.v + s.v == 4; }
CASE { int v, &r = v, *p, (*f)(int), Pair::*m; r = one, p = &v, f = ask, m = &Pair::b; return f(*p) == Pair{0, 1}.*m; }
CASE { [[maybe_unused]] int a; alignas(16) int b[4]; int c __attribute__((unused)); b[0] = one; return b[0]; }
CASE { typedef struct { int v; } __attribute__((aligned(16))) Wide; Wide w; w.v = one; return w.v; }
CASE { typedef struct { int v; } const Fixed; Fixed f{one}; return f.v; }
CASE { volatile int a; volatile float2 b; int* __restrict__ p; const Empty e; a = one, b.x = 1, p = &one; return a == *p; }
CASE { enum class E : char { a, b }; E e; __int128 big; decltype(nullptr) none; __half2 h; e = E::b, big = one; return int(e) == big; }
CASE { struct Local { int v; float w[2]; __device__ int get() const { int t; t = v; return t; } }; Local l; l.v = one; return l.get(); }
CASE { if (one) int unused; else float other; for (int i = 0; i < 1; ++i) int again; return 1; }
CASE { int a = one, b = 2; SWAP(a, b); return a == 2 && dependent<Int>(b) == 2; }
CASE { constexpr int K = 2; int r = pick<1, K, K < 4>(), s; s = r; return s; }
CASE { static_assert(folded(3) == 3); return folded(one + 2) == 3; }

// Expressions that look like declarations.
CASE { return SQUARE(one + 2) == 9; }
CASE { int a = 4, b = one; a or_eq b; a xor_eq b; return a == 4 && b == 1; }
CASE { int total = 2, by = one + 2; Scale scale{total}; scale * by; return total == 6 && by == 3; }
CASE { int a = one, b = one; int c = one ? a++, b, a : 0; return b == 1 && c == 2; }

// Comparisons that look like template arguments.
CASE { int i = 0, n = one, j = 3; return !(i < n && j > (n + 1) * 2); }
CASE { Tally t{0}; int j = 3; return !(t.ask < one && j > (one + 1) * 2); }
CASE { Asker a{1}, *p = &a; int j = 3; return !(threadIdx.x < 99 && j > (*p).ask(one) + 5); }
CASE { Asker a{1}, *p = &a; return max(one < 2, 3 > (*p).ask(one) + 5) == 1; }
CASE { return make<true && true>(one).ask(1) == 2 && Asker{0}.times<true || false>(one) == 2; }
CASE { int j = 3; return !(0 < one && j > ::ask(one) + 5); }

// Calls.
CASE { return Asker{1}.ask(one) == 2; }
CASE { Asker a{1}; return decltype(a)::of(one); }
CASE { Asker a[2] = {{1}, {2}}, *p = a; return p++->ask(one) == 2; }
CASE { Asker a{300}, *p = &a; return (char)(*p).twin().v == 44; }
CASE { Asker a{1}; return static_cast<const Asker&>(a).ask(one) + (&a)->Asker::ask(one) == 4; }
CASE { Pinned p = Pinned(one); const Asked& kept = Asked(one); return p.v == kept.v; }
CASE { using F = Asked(int); return Signature<Asked(int)>::value + Signature<Asked()>::value + Signature<F>::value == 3; }
CASE { return rows(one); }
CASE { return [&] { return Asker{one}; }().ask(1) == 2; }
CASE { if (!one) { return 0; } (void)ask(1); { one = ask(one); } (&one)[0] += Asker{0}.ask(1); return one == 2; }
CASE { using Byte = char; Asker a{300}, *p = &a; return (Byte)(*p).twin().v == 44; }
CASE { int i = 0, j = 3; return max(i < one, j > (one + 1) * 2) == 1; }
CASE { if (one) [[likely]] { return ask(one); } return 0; }
CASE { volatile int s = 2; while (s > int{0}) s = s - 1; return !s; }
CASE { int const* ask(&one); for (int i(0), of(1); i < of; ++i) return *ask; return 0; }
CASE { auto f = [](int x) constexpr { return x ? x : ask(x); }; return f(one); }
CASE { auto f = [](int x) __attribute__((always_inline)) { return ask(x); }; return f(one); }
CASE { auto f = [] __device__ { return ask(1); }; auto g = [v = ask(one)]() mutable noexcept { return v; }; return f() == g(); }
CASE { auto f = [](int x = ask(1)) -> decltype(ask(x)) { return x; }; return f(); }
CASE { int a[2]{ask(one), [&] { return one; }()}; return a[0] == a[1]; }
CASE { constexpr auto f = [](int x) { return 2 * x; }; int a[f(1)]; Node<int, f(2)> n; static_assert(f(1) == 2); return sizeof a == 8; }
CASE { return all([](int x) { return ask(x); }, [&](int) { return one; }) == 2; }
CASE { auto f = [](auto x) -> decltype(auto) { return ask(x); }; return f(one); }

// Loops.
CASE { int s = 0; if (!one) for (;;) ask(0); else while (s < 2) s += ask(1); return s == 2; }
CASE { int s = 0; if (one) do s += ask(1); while (s < 2); else s = 5; return s == 2; }
CASE { int s = 0, a[] = {1, 2}; _Pragma("unroll") for (int v : a) _Pragma("unroll 2") for (int i = 0; i < v; ++i) s += ask(1); return s == 3; }
CASE { int s = 0; switch (one) { case 0: do { s += ask(4); case 1: s += ask(1); } while (s < 2); } return s == 6; }
CASE { volatile int s = 0; Node<int, 2> n{one, nullptr}, *at = &n; while (Node<int, 2>* p = at) s = s + p->v, at = p->next; return s; }
CASE { volatile int s = 0; int* at = &one; while (int* const p = at) s = s + *p, at = nullptr; return s; }
CASE { volatile int s = 2; int n = 0; while (decltype(n) left = s) s = left - 1, ++n; return n == 2; }
CASE { volatile int s = 2; int n, *p = &n; while ((*p = s)) s = n - 1; for (; int left{s};) s = 0; return !n; }

// Shared memory, and subscripts that touch nothing.
CASE { switch (one) { case 0: __shared__ int a[2]; default: return a[1] = one; } }
CASE { if (one) goto used; extern __shared__ int pool[]; pool[0] = 0; used: return pool[0] = one; }
CASE { switch (one) { __shared__ int a, b; case 0: [[fallthrough]]; case 1: case 2: a = b = one ? 1 : 0; } return 1; }
CASE { auto f = [&] { __shared__ Pair p[sizeof(int) > 2 ? 2 : 1]; return p[1].a = one; }; return f(); }
CASE { __shared__ struct { int v; } __attribute__((aligned(16))) s; s.v = one; return s.v; }
CASE { int a[2] = {1, 2}, s = 0; for (int* p = &a[0]; p != &a[one + 1]; ++p) s += *p; return s == 3; }
CASE { int a[2][2] = {{1, 2}, {3, 4}}; const int* end = a[one + 1]; return end[-1] == 4; }
CASE { int a[2] = {1, 2}; return (one > 1 ? a[one + 5] : sizeof a[one + 5]) == 4; }
CASE { int a[2] = {1, 2}; const int &r = one ? a[0] : a[1], *p = &(a[one + 1]); return p - &r == 2; }

// Host code may have arrays of variable length.
__host__ __device__ int varying(int n) {
#ifndef __CUDA_ARCH__
    float a[n], b[n][2], c[2][n];
    a[0] = b[0][0] = c[0][0] = n;
    n = a[0] * b[0][0] * c[0][0];
#endif
    return n;
}
CASE { return varying(one); }

template <int... Lines>
__device__ void run(int* out, int one, std::integer_sequence<int, Lines...>) {
    ((out[Lines] = holds<Lines>(one)), ...);
}
__global__ void cases(int* out, int one) { run(out, one, std::make_integer_sequence<int, __LINE__>()); }
