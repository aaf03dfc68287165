import numpy as np
import pytest
import torch

import opweld as ow

kernels = ow.Module(
    """
    template <typename T, int Step>
    __global__ void count(T* out, const T* start, int n) {
        int i = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
        if (i < n) out[i] = (start ? *start : 0) + i * Step;
    }
    __global__ void add(ow::Tensor<float, 1> x, float a) { x(threadIdx.x) += a; }
    __global__ void wide(float4* x) { x->w = 1; }
    """,
    cpu="void total(const float* x, int64_t n, float* out) { while (n--) *out += x[n]; }",
)
count = kernels["count", torch.float32, 2]


def test_launch(device):
    out = torch.zeros(8, device=device)
    count[(2, 2), 2](out, None, 7)
    assert out.tolist() == [0, 2, 4, 6, 8, 10, 12, 0]
    kernels.add[1, np.int64(4), 0](out[::2], np.float32(1))
    count[0, 0](out, None, 0)
    assert out.tolist() == [1, 2, 5, 6, 9, 10, 13, 0]


def test_host_function():
    out = torch.zeros(1)
    kernels.total(torch.nn.Parameter(torch.arange(4.0)), 4, out)
    assert out.item() == 6


@pytest.mark.parametrize(
    ("launch", "error", "message"),
    [
        (lambda x: count[1, 4](x[::2], None, 4), ValueError, "'out' .* needs a contiguous tensor"),
        (lambda x: count[1, 4](x.double(), None, 4), TypeError, "'out' is a pointer to float, .* float64"),
        (lambda x: count[1, 4](x, None, 4.0), TypeError, "'n' is int32_t, which does not fit a float"),
        (lambda x: count[1, 4](x, None, 2**31), ValueError, "cannot hold"),
        (lambda x: count[1, 4](x, None), TypeError, "expected 3 arguments, got 2"),
        (lambda x: count[1, 4](x, "text", 4), TypeError, "argument 2 must be a tensor"),
        (lambda x: count[1, 4](x.to("meta"), None, 4), ValueError, "argument 1 is not a dense tensor"),
        (lambda x: count[1, 2000](x, None, 4), ValueError, "1024"),
        (lambda x: count[(1, 70000), 1](x, None, 4), ValueError, "65535"),
        (lambda x: count[8 / 4, 4](x, None, 4), TypeError, "the grid is given in ints, got 2.0"),
        (lambda x: count[1](x, None, 4), TypeError, r"count\[grid, block\]"),
        (lambda x: count(x, None, 4), TypeError, r"count\[grid, block\]"),
        (lambda x: kernels.wide[1, 1](x[1:]), ValueError, "aligned to 16 bytes"),
        (lambda x: kernels.count[1, 1](x, None, 4), ow.CompileError, "is a template"),
        (lambda x: kernels["count", "float; evil()", 1], TypeError, "a dtype, an int or a bool"),
        (lambda x: kernels["add; evil"][1, 1](x), ow.SignatureError, "not the name"),
        (lambda x: kernels.counts, AttributeError, "Did you mean 'count'"),
    ],
)
def test_wrong_launches(device, launch, error, message):
    x = torch.zeros(8, device=device)
    with pytest.raises(error, match=message):
        launch(x)
    assert not x.any()


def test_numpy_arrays_are_not_copied():
    out, start = np.zeros(4, np.float32), np.ones(1, np.float32)
    start.flags.writeable = False
    count[1, 4](out, start, 4)
    kernels.add[1, 2](out[::2], 10)
    assert out.tolist() == [11, 3, 15, 7]
    with pytest.raises(ValueError, match="read-only"):
        count[1, 1](start, None, 1)
    with pytest.raises(ValueError, match="negative stride"):
        kernels.add[1, 4](out[::-1], 1)
    with pytest.raises(TypeError, match="DLPack"):
        count[1, 1](np.array(["text"]), None, 1)


@pytest.mark.gpu
def test_cupy_arrays_are_not_copied():
    cupy = pytest.importorskip("cupy")
    out = cupy.zeros(4, cupy.float32)
    count[1, 4](out, torch.ones(1, device="cuda"), 4)
    assert out.tolist() == [1, 3, 5, 7]
