// The metaball field and its gradient on the CPU. Vectors run along a row of pixels, and their sums stay in
// registers during the loop over the balls.
#include "../huge_pages.h"
#include "../vectors.h"
#include "balls.h"

using balls::Ball;
constexpr int64_t kTermsPerThread = 1 << 17;
constexpr int kVectors = 4, kSpan = 1024, kStaged = 128;

template <typename A>
OW_INLINE auto columns_from(int x) {
    return __builtin_convertvector(simd::Lanes<A>::kIndex, typename simd::Lanes<A>::Vector) + A(x);
}

// Fills `pixels` pixels, at most kSpan, of row y of image z, from column `left` on.
template <int Axes, typename T>
void fill_span(const T* balls, int64_t K, int z, int y, int left, int pixels, T* out) {
    using A = ow::acc_t<T>;
    using S = simd::Vectors<A>;
    using Vector = typename S::Vector;
    const int vectors = (pixels + kVectors * S::kLanes - 1) / (kVectors * S::kLanes) * kVectors;
    Vector sums[kSpan / S::kLanes];
    for (int v = 0; v < vectors; ++v) sums[v] = Vector{};

    for (int64_t first = 0; first < K; first += kStaged) {
        const int count = K - first < kStaged ? K - first : kStaged;
        A x[kStaged], dy2[kStaged], r2[kStaged];
        bool moderate = true;
        for (int k = 0; k < count + count % 2; ++k) {
            const Ball<A> ball = balls::ball_at<Axes>(balls, first + k, K, z);
            const A dy = A(y) - ball.y;
            x[k] = ball.x, dy2[k] = dy * dy + ball.least, r2[k] = ball.r2;
            moderate &= ball.is_moderate();
        }
        for (int v = 0; v < vectors; v += kVectors) {
            Vector columns[kVectors], sum[kVectors];
            for (int i = 0; i < kVectors; ++i)
                columns[i] = columns_from<A>(left + (v + i) * S::kLanes), sum[i] = sums[v + i];
            const auto distance = [&](int k, int i) {
                return (columns[i] - x[k]) * (columns[i] - x[k]) + dy2[k];
            };
            if (moderate)
                for (int k = 0; k < count; k += 2)
                    for (int i = 0; i < kVectors; ++i) {
                        const Vector to_a = distance(k, i), to_b = distance(k + 1, i);
                        sum[i] += (r2[k] * to_b + r2[k + 1] * to_a) / (to_a * to_b);
                    }
            else
                for (int k = 0; k < count; ++k)
                    for (int i = 0; i < kVectors; ++i) sum[i] += r2[k] / distance(k, i);
            for (int i = 0; i < kVectors; ++i) sums[v + i] = sum[i];
        }
    }
    for (int at = 0; at < pixels; at += S::kLanes) S::store(out + at, sums[at / S::kLanes] - 1, pixels - at);
}

template <int Axes, typename T>
void fill(const T* balls, int64_t K, int depth, int height, int width, T* field, int64_t size) {
    if (!size) return;
    const int64_t spans = (width + kSpan - 1) / kSpan,
                  grain = kTermsPerThread / ((K + 1) * (width / spans)) + 1;
    ow::parallel_for(0, size / width * spans, grain, [=](int64_t low, int64_t high) {
        for (int64_t job = low; job < high; ++job) {
            const int64_t row = job / spans, image = row / height;
            const int left = job % spans * kSpan, pixels = width - left < kSpan ? width - left : kSpan;
            fill_span<Axes>(balls + image / depth * K * (Axes + 1), K, image % depth, row % height, left,
                            pixels, field + row * width + left);
        }
    });
}

template <typename T>
void metaballs(const T* balls, int64_t K, int height, int width, T* field, int64_t field_numel) {
    fill<2>(balls, K, 1, height, width, field, field_numel);
}

template <typename T>
void metaballs_3d(const T* balls, int64_t K, int depth, int height, int width, T* field,
                  int64_t field_numel) {
    prefer_huge_pages(field, field_numel * sizeof(T));
    fill<3>(balls, K, depth, height, width, field, field_numel);
}

// A job is one ball in one part.
template <int Axes, typename T>
void gradient(const T* balls, const T* grad, int64_t K, balls::Strips strips, ow::acc_t<T>* parts,
              int64_t jobs) {
    using A = ow::acc_t<T>;
    using S = simd::Vectors<A>;
    using Vector = typename S::Vector;
    if (!jobs) return;
    const int H = strips.height, W = strips.width, down = strips.down();
    const int64_t grain = kTermsPerThread / (strips.first(1) * STRIP * W + 1) + 1;
    const auto total = [](Vector v) { return 2 * S::across(v, [](Vector a, Vector b) { return a + b; })[0]; };
    ow::parallel_for(0, jobs, grain, [=](int64_t low, int64_t high) {
        for (int64_t job = low; job < high; ++job) {
            const int64_t field = job / K / strips.parts, part = job / K % strips.parts;
            double sums[Axes + 1] = {};
            for (int64_t strip = strips.first(part), end = strips.first(part + 1); strip < end; ++strip) {
                const int z = strip / down, top = strip % down * STRIP;
                const Ball<A> ball = balls::ball_at<Axes>(balls + field * K * (Axes + 1), job % K, K, z);
                Vector along_x = {}, along_y = {}, along_z = {}, radial = {};
                for (int y = top; y < top + STRIP && y < H; ++y) {
                    const A dy = A(y) - ball.y, dy2 = dy * dy + ball.least;
                    const T* row = grad + ((field * strips.depth + z) * H + y) * W;
                    Vector pull = {}, columns = columns_from<A>(0);
                    const auto add = [&](Vector incoming) {
                        const Vector dx = columns - ball.x, inverse = 1 / (dx * dx + dy2);
                        const Vector once = incoming * inverse, twice = once * inverse;
                        along_x += twice * dx, pull += twice, radial += once;
                        columns += A(S::kLanes);
                    };
                    int x = 0;
                    for (; x + S::kLanes <= W; x += S::kLanes) add(S::load(row + x));
                    if (x < W) add(S::load(row + x, W - x));
                    along_y += pull * dy, along_z += pull * ball.dz;
                }
                sums[0] += total(along_x) * ball.r2, sums[1] += total(along_y) * ball.r2;
                if (Axes == 3) sums[2] += total(along_z) * ball.r2;
                sums[Axes] += total(radial) * ball.r;
            }
            for (int i = 0; i <= Axes; ++i) parts[(Axes + 1) * job + i] = sums[i];
        }
    });
}

template <typename T>
void metaballs_backward(const T* balls, const T* grad, int64_t K, int H, int W, ow::acc_t<T>* strips,
                        int64_t strips_numel) {
    gradient<2>(balls, grad, K, {1, H, W, (H + STRIP - 1) / STRIP}, strips, strips_numel / 3);
}

template <typename T>
void metaballs_3d_backward(const T* balls, const T* grad, int64_t K, int D, int H, int W, int P,
                           ow::acc_t<T>* parts, int64_t parts_numel) {
    gradient<3>(balls, grad, K, {D, H, W, P}, parts, parts_numel / 4);
}
