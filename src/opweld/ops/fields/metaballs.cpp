// The metaball field and its gradient on the CPU: vectors run along a row of pixels, and stay in registers
// while the balls go by.
#include "../vectors.h"
#include "balls.h"

using balls::Ball;
constexpr int64_t kTermsWorthAThread = 1 << 17;
constexpr int kVectors = 4, kSpan = 1024, kStaged = 128;

template <typename A>
OW_INLINE auto columns_from(int x) {
    return __builtin_convertvector(simd::Lanes<A>::kIndex, typename simd::Lanes<A>::Vector) + A(x);
}

// `pixels` of row y from column `left` on, at most kSpan.
template <typename T>
void fill_span(const T* balls, int64_t K, int y, int left, int pixels, T* out) {
    using A = ow::acc_t<T>;
    using S = simd::Vectors<A>;
    using Vector = typename S::Vector;
    const int vectors = (pixels + kVectors * S::kLanes - 1) / (kVectors * S::kLanes) * kVectors;
    Vector sums[kSpan / S::kLanes];
    for (int v = 0; v < vectors; ++v) sums[v] = Vector{};

    for (int64_t first = 0; first < K; first += kStaged) {
        const int count = K - first < kStaged ? K - first : kStaged;
        A x[kStaged], dy2[kStaged], r2[kStaged];
        bool tame = true;
        for (int k = 0; k < count + count % 2; ++k) {
            const Ball<A> ball = balls::ball_at(balls, first + k, K);
            const A dy = A(y) - ball.y;
            x[k] = ball.x, dy2[k] = dy * dy + A(balls::kSoftening), r2[k] = ball.r2;
            tame &= ball.is_tame();
        }
        for (int v = 0; v < vectors; v += kVectors) {
            Vector columns[kVectors], sum[kVectors];
            for (int i = 0; i < kVectors; ++i)
                columns[i] = columns_from<A>(left + (v + i) * S::kLanes), sum[i] = sums[v + i];
            const auto distance = [&](int k, int i) {
                return (columns[i] - x[k]) * (columns[i] - x[k]) + dy2[k];
            };
            if (tame)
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

template <typename T>
void metaballs(const T* balls, int64_t K, int height, int width, T* field, int64_t field_numel) {
    if (!field_numel) return;
    const int64_t spans = (width + kSpan - 1) / kSpan,
                  grain = kTermsWorthAThread / ((K + 1) * (width / spans)) + 1;
    ow::parallel_for(0, field_numel / width * spans, grain, [=](int64_t low, int64_t high) {
        for (int64_t job = low; job < high; ++job) {
            const int64_t row = job / spans;
            const int left = job % spans * kSpan, pixels = width - left < kSpan ? width - left : kSpan;
            fill_span(balls + row / height * K * 3, K, row % height, left, pixels,
                      field + row * width + left);
        }
    });
}

template <typename T>
void metaballs_backward(const T* balls, const T* grad, int64_t K, int H, int W, ow::acc_t<T>* strips,
                        int64_t strips_numel) {
    using A = ow::acc_t<T>;
    using S = simd::Vectors<A>;
    using Vector = typename S::Vector;
    const int64_t down = (H + STRIP - 1) / STRIP;
    const int64_t grain = kTermsWorthAThread / (STRIP * (W + 1L)) + 1;
    ow::parallel_for(0, strips_numel / 3, grain, [=](int64_t low, int64_t high) {
        for (int64_t job = low; job < high; ++job) {
            const int64_t image = job / K / down;
            const int top = job / K % down * STRIP;
            const Ball<A> ball = balls::ball_at(balls + image * K * 3, job % K, K);
            Vector along_x = {}, along_y = {}, radial = {};
            for (int y = top; y < top + STRIP && y < H; ++y) {
                const A dy = A(y) - ball.y, dy2 = dy * dy + A(balls::kSoftening);
                const T* row = grad + (image * H + y) * W;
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
                along_y += pull * dy;
            }
            const auto total = [](Vector v) {
                return 2 * S::across(v, [](Vector a, Vector b) { return a + b; })[0];
            };
            strips[3 * job] = total(along_x) * ball.r2;
            strips[3 * job + 1] = total(along_y) * ball.r2;
            strips[3 * job + 2] = total(radial) * ball.r;
        }
    });
}
