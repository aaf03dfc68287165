"""Checked mode knows which bytes of a host side's own tensors were written, whatever their values."""

import pytest
import torch

import opweld as ow

kernels = ow.Module(r"""
template <typename T> __global__ void copy(const T* from, T* to) { to[threadIdx.x] = from[threadIdx.x]; }
__global__ void count(int* total) { atomicAdd(total, 1); }
""")


def run(body, x):
    dtype = str(x.dtype).removeprefix("torch.")
    with ow.checked():
        return ow.op(f"unwritten::run({dtype}[N] x) -> {dtype}[?M] out")(body)(x)


def copied(x, count):
    out = torch.empty_like(x)
    kernels["copy", x.dtype][1, count](x, out)
    return out


def assigned(x):
    out = x.new_empty(8)
    out[:4] = x[:4]
    out[torch.arange(4, 8)] = x[4:]
    return out


RIGHT = {
    "by a kernel": lambda x: copied(x, 8),
    "by torch": assigned,
    "into out=": lambda x: torch.index_select(x, 0, torch.arange(8), out=torch.empty_like(x)),
    "not allocated empty": lambda x: x.clone(),
    "cut to what was written": lambda x: copied(x, 4)[:4].repeat(2),
    "chosen around the rest": lambda x: torch.where(torch.arange(8) < 4, copied(x, 4), x),
}


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32])
@pytest.mark.parametrize("body", RIGHT.values(), ids=RIGHT)
def test_any_value_may_be_written(body, dtype):
    x = torch.full((8 * dtype.itemsize,), 0xFB, dtype=torch.uint8).view(dtype)
    assert torch.equal(run(lambda x: body(x), x), x)


WRONG = {
    "as it is": (lambda x: copied(x, 5), "3 of the 8"),
    "strided": (lambda x: copied(x, 5)[::2], "1 of the 4"),
    "converted": (lambda x: (copied(x, 7).double() + 1).to(x.dtype), "1 of the 8"),
    "reduced": (lambda x: copied(x, 7).view(2, 4).amax(1), "1 of the 2"),
    "scattered": (lambda x: torch.empty_like(x).index_fill_(0, torch.tensor([1, 2]), 0), "6 of the 8"),
    "grown": (lambda x: x.clone().resize_(9), "1 of the 9"),
}


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32])
@pytest.mark.parametrize(("body", "said"), WRONG.values(), ids=WRONG)
def test_what_is_unwritten_is_followed_through_torch(body, said, dtype):
    with pytest.raises(ow.KernelError, match=f"nobody wrote {said} elements of the result 'out'"):
        run(lambda x: body(x), torch.ones(8, dtype=dtype))


def test_a_kernel_must_not_read_scratch_that_nobody_wrote(device):
    def total(x):
        kernels.count[1, 8](out := x.new_empty(1))
        return out

    with pytest.raises(ow.KernelError, match="uninitialised read of element 0 of 'total'"):
        run(total, torch.ones(1, dtype=torch.int32, device=device))


def test_plain_cpp_must_not_read_its_result_first():
    total = ow.op(
        "unwritten::total(int32[1] x) -> int32[1] out", cpu="void total(const int* x, int* out) { *out += *x; }"
    )
    with ow.checked(), pytest.raises(ow.KernelError, match="uninitialised read of element 0 of 'out'"):
        total(torch.ones(1, dtype=torch.int32))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_random_numbers_are_those_of_a_plain_run(mode):
    with mode():
        drawn = run(lambda x: torch.empty_like(x).uniform_() + torch.rand_like(torch.empty_like(x)), torch.ones(8))
    torch.manual_seed(0)
    assert torch.equal(drawn, torch.empty(8).uniform_() + torch.rand(8))
