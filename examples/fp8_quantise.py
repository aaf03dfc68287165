"""Quantises each row to fp8, with a scale that maps the row's largest value to the largest fp8 value."""

import torch

import opweld as ow

quantise = ow.op(
    "demo::quantise(T[R, C] x, float? cap = None, dtype Q = float8_e4m3fn) -> (Q[R, C] q, float32[R] scale)",
    source=r"""
    template <typename Q> __device__ constexpr float largest() { return 448; }
    template <> __device__ constexpr float largest<__nv_fp8_e5m2>() { return 57344; }

    // A warp owns a row. Its second pass finds the row in the cache.
    template <typename T, typename Q>
    __global__ void quantise(const T* x, int64_t x_stride0, ow::Optional<float> cap, Q* q, float* scale,
                             int64_t R, int64_t C) {
        const int64_t r = (blockIdx.x * int64_t(blockDim.x) + threadIdx.x) / 32;
        if (r >= R) return;
        const int lane = threadIdx.x % 32;
        const T* row = x + r * x_stride0;
        float most = 1e-12f;
        for (int64_t c = lane; c < C; c += 32) most = fmaxf(most, fabsf(float(row[c])));
        for (int other = 16; other; other /= 2) most = fmaxf(most, __shfl_xor_sync(~0u, most, other));
        if (cap) most = fminf(most, *cap);  // larger values saturate
        const float step = most / largest<Q>();
        for (int64_t c = lane; c < C; c += 32) q[r * C + c] = Q(float(row[c]) / step);
        if (lane == 0) scale[r] = step;
    }""",
    threads="32 * R",
    types={"T": ("float32", "float16", "bfloat16"), "Q": ("float8_e4m3fn", "float8_e5m2")},
    batch="R",
)


def reference(x, cap=None, Q=torch.float8_e4m3fn):
    largest = torch.tensor(torch.finfo(Q).max, device=x.device)
    scale = x.float().abs().amax(1).clamp(1e-12, cap) / largest
    return (x.float() / scale[:, None]).clamp(-largest, largest).to(Q), scale


def main():
    packed = torch.randn(37, 300, device="cuda" if torch.cuda.is_available() else "cpu", dtype=torch.bfloat16)
    x = packed[:, 100:200]  # the kernel names x_stride0, so this is not copied
    q, scale = quantise(x)
    print(f"{q.dtype}: the largest error is {(q.float() * scale[:, None] - x).abs().max():.3f}")
    ow.testing.check(quantise, reference, x, cap=2.0)
    q, scale = quantise(x, Q=torch.float8_e5m2)
    assert torch.equal(q.float(), reference(x, Q=torch.float8_e5m2)[0].float())


if __name__ == "__main__":
    main()
