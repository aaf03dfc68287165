"""An op of several launches: a Python host side launches a block-wise sum until one value is left."""

import torch

import opweld as ow

BLOCK = 256

kernels = ow.Module(
    r"""
    // A block sums BLOCK elements: each warp by shuffles, then the first thread sums the warps.
    template <typename In, typename Out>
    __global__ void partial_sums(const In* x, Out* sums, int64_t n) {
        __shared__ Out of_warp[BLOCK / 32];
        const int64_t i = blockIdx.x * int64_t(BLOCK) + threadIdx.x;
        Out sum = i < n ? Out(x[i]) : Out(0);
        for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
        if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = sum;
        __syncthreads();
        if (threadIdx.x) return;
        for (int warp = 1; warp < BLOCK / 32; ++warp) sum += of_warp[warp];
        sums[blockIdx.x] = sum;
    }""",
    defines={"BLOCK": BLOCK},
)


@ow.op("demo::total(T[N] x) -> acc(T)[] out", backward=lambda grad_out, N: {"x": grad_out.expand(N)})
def total(x):
    while True:
        blocks = max(1, -(-len(x) // BLOCK))
        sums = x.new_empty(blocks, dtype=torch.promote_types(x.dtype, torch.float32))
        kernels["partial_sums", x.dtype, sums.dtype][blocks, BLOCK](x, sums, len(x))
        if blocks == 1:
            return sums.view(())
        x = sums


x = torch.rand(100_000, device="cuda" if torch.cuda.is_available() else "cpu").half()
print(total(x), x.sum(dtype=torch.float32))
torch.testing.assert_close(total(x), x.sum(dtype=torch.float32), rtol=1e-5, atol=0)
