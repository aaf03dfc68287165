"""Dropout that stores no mask: the backward regenerates the forward's random numbers from a saved key."""

import torch

import opweld as ow

SOURCE = r"""
// A thread owns 16 bytes, so it makes one load and one store, and wastes none of the random bits.
template <typename T>
__device__ void drop(const T* x, float p, ow::Random random, T* out, int64_t count) {
    constexpr int each = 16 / sizeof(T);
    struct alignas(16) Pack { T at[each]; };
    const int64_t thread = blockIdx.x * int64_t(blockDim.x) + threadIdx.x, first = thread * each;
    const bool is_whole = first + each <= count;
    Pack pack{};
    if (is_whole) pack = *reinterpret_cast<const Pack*>(x + first);
    const auto numbers = random.uniform<each>(thread);  // while the load is under way
    const ow::acc_t<T> scale = p < 1 ? 1 / (1 - ow::acc_t<T>(p)) : 0;
    const auto dropped = [&](T value, int j) { return T(ow::acc_t<T>(value) * (numbers[j] >= p ? scale : 0)); };
    if (is_whole) {
#pragma unroll
        for (int j = 0; j < each; ++j) pack.at[j] = dropped(pack.at[j], j);
        *reinterpret_cast<Pack*>(out + first) = pack;
    } else {
#pragma unroll
        for (int j = 0; j < each; ++j)
            if (first + j < count) out[first + j] = dropped(x[first + j], j);
    }
}

template <typename T>
__global__ void dropout(const T* x, float p, ow::Random generator, T* out, int64_t* key, int64_t x_numel) {
    drop(x, p, generator, out, x_numel);
    if (blockIdx.x == 0 && threadIdx.x == 0) *key = generator.key();
}

template <typename T>
__global__ void dropout_again(const T* x, float p, ow::Random key, T* out, int64_t x_numel) {
    drop(x, p, key, out, x_numel);
}"""
THREADS = "max(1, cdiv(x_numel * sizeof(T), 16))"

again = ow.op(
    "demo::dropout_again(T[...] x, int64[] key, float p) -> T[...] out",
    SOURCE,
    threads=THREADS,
    backward=lambda grad_out, key, p: {"x": again(grad_out, key, p)},
)
dropout = ow.op(
    "demo::dropout(T[...] x, float p = 0.5, Generator? generator = None) -> (T[...] out, int64[] key)",
    SOURCE,
    threads=THREADS,
    requires="0 <= p <= 1",
    backward=lambda grad_out, key, p: {"x": again(grad_out, key, p)},
)


def main():
    x = torch.ones(100_003, device="cuda" if torch.cuda.is_available() else "cpu", requires_grad=True)
    torch.manual_seed(0)
    out, _ = dropout(x, 0.25)
    out.sum().backward()
    share = (out == 0).float().mean().item()
    print(f"dropped {share:.1%}, and kept the mean at {out.mean():.3f}")
    assert abs(share - 0.25) < 0.01
    torch.testing.assert_close(out, (out != 0) / 0.75)
    assert torch.equal(x.grad, out)
    assert not torch.equal(dropout(x, 0.25)[0], out)

    torch.manual_seed(0)
    with ow.checked():
        assert torch.equal(dropout(x[:1003], 0.25)[0], out[:1003])


if __name__ == "__main__":
    main()
