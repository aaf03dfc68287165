"""Adam over any number of tensors, in one launch."""

import torch

import opweld as ow

CHUNK = 2048

adam = ow.op(
    """demo::adam(List[float32[...]]! params, List[float32[...]] grads, List[float32[...]]! means,
                  List[float32[...]]! squares, float rate, float unbias, float beta1, float beta2, float eps) -> ()""",
    source=r"""
    struct Settings { float rate, unbias, beta1, beta2, eps; };

    __device__ void update(float& p, float g, float& m, float& v, const Settings& s) {
        m += (1 - s.beta1) * (g - m);
        v += (1 - s.beta2) * (g * g - v);
        p -= s.rate * m / (sqrtf(v) * s.unbias + s.eps);
    }

    // The tensors are treated as one long array, and a block owns CHUNK elements of it, whatever their sizes.
    // Inside a tensor, a block's range is rounded up to a multiple of four, so a thread can load a float4.
    __global__ void adam(ow::TensorList<float> params, ow::TensorList<const float> grads,
                         ow::TensorList<float> means, ow::TensorList<float> squares, Settings s) {
        const int64_t start = blockIdx.x * int64_t(CHUNK);
        for (int64_t t = params.find(start); t < params.size() && params.offset(t) < start + CHUNK; ++t) {
            const int64_t count = params.numel(t), from = start - params.offset(t);
            const int64_t first = from > 0 ? (from + 3) & -4 : 0, last = from + CHUNK < count ? from + CHUNK : count;
            float *p = params.data(t), *m = means.data(t), *v = squares.data(t);
            const float* g = grads.data(t);
            for (int64_t i = first + 4 * threadIdx.x; i < last; i += 4 * blockDim.x) {
                if (i + 4 > count) {
                    for (int64_t j = i; j < count; ++j) update(p[j], g[j], m[j], v[j], s);
                    break;
                }
                float4 p4 = *(float4*)(p + i), m4 = *(float4*)(m + i), v4 = *(float4*)(v + i);
                const float4 g4 = *(const float4*)(g + i);
                update(p4.x, g4.x, m4.x, v4.x, s), update(p4.y, g4.y, m4.y, v4.y, s);
                update(p4.z, g4.z, m4.z, v4.z, s), update(p4.w, g4.w, m4.w, v4.w, s);
                *(float4*)(p + i) = p4, *(float4*)(m + i) = m4, *(float4*)(v + i) = v4;
            }
        }
    }""",
    cpu=r"""
    #include <cmath>

    void adam(ow::TensorList<float> params, ow::TensorList<const float> grads, ow::TensorList<float> means,
              ow::TensorList<float> squares, float rate, float unbias, float beta1, float beta2, float eps) {
        ow::parallel_for(0, params.size(), 1, [=](int64_t first, int64_t last) {
            for (int64_t t = first; t < last; ++t) {
                float *p = params.data(t), *m = means.data(t), *v = squares.data(t);
                const float *g = grads.data(t), a = 1 - beta1, b = 1 - beta2, r = rate, u = unbias, e = eps;
                for (int64_t i = 0, count = params.numel(t); i < count; ++i) {
                    const float mean = m[i] + a * (g[i] - m[i]), square = v[i] + b * (g[i] * g[i] - v[i]);
                    m[i] = mean, v[i] = square, p[i] -= r * mean / (std::sqrt(square) * u + e);
                }
            }
        });
    }""",
    grid="cdiv(params_numel, CHUNK)",
    block=256,
    defines={"CHUNK": CHUNK},
)


class Adam:
    def __init__(self, params, lr=1e-3, betas=(0.9, 0.999), eps=1e-8):
        self.params, self.lr, self.betas, self.eps, self.steps = list(params), lr, betas, eps, 0
        self.means = [torch.zeros_like(p) for p in self.params]
        self.squares = [torch.zeros_like(p) for p in self.params]

    @torch.no_grad()
    def step(self):
        self.steps += 1
        first, second = (1 - beta**self.steps for beta in self.betas)
        grads = [p.grad for p in self.params]
        adam(self.params, grads, self.means, self.squares, self.lr / first, second**-0.5, *self.betas, self.eps)


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    ours = [torch.randn(i % 7, i % 50 + 1, device=device) for i in range(999)] + [torch.randn(9001, device=device)]
    theirs = [p.clone() for p in ours]
    optimiser, reference = Adam(ours, lr=0.01), torch.optim.Adam(theirs, lr=0.01)
    for mode in (torch.no_grad, torch.no_grad, ow.checked):
        for p, q in zip(ours, theirs, strict=True):
            p.grad = q.grad = torch.randn_like(p)
        with mode():
            optimiser.step()
        reference.step()
    torch.testing.assert_close(ours, theirs)
    print(f"three steps on {len(ours)} tensors match torch.optim.Adam")


if __name__ == "__main__":
    main()
