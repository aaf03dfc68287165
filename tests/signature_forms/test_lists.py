import re

import pytest
import torch
from torch.testing import assert_close

import opweld as ow

SOURCE = r"""
__global__ void axpy(ow::TensorList<float> ys, ow::TensorList<const float> xs, float a, int past) {
    const int64_t e = blockIdx.x * int64_t(blockDim.x) + threadIdx.x, t = ys.find(e);
    if (t < ys.size()) ys.data(t)[e - ys.offset(t)] += a * xs.data(t)[e - ys.offset(t) + past];
}

__global__ void squares(ow::TensorList<const float> xs, float* out, int64_t* sizes, int xs_len, int xs_numel,
                        int xs_max_numel) {
    const int t = blockIdx.x * blockDim.x + threadIdx.x;
    if (t == 0) sizes[0] = xs_len, sizes[1] = xs_numel, sizes[2] = xs_max_numel;
    if (t >= xs.size()) return;
    float sum = 0;
    for (int i = 0; i < xs.numel(t); ++i) sum += xs.data(t)[i] * xs.data(t)[i];
    out[t] = sum;
}"""
axpy = ow.op(
    "forms::axpy(List[float32[...]]! ys, List[float32[...]] xs, float a = 2.0, int past = 0) -> ()",
    SOURCE,
    batch="...",
    backward=lambda grad_ys, a: {"ys": grad_ys, "xs": [a * grad for grad in grad_ys]},
)
squares = ow.op(
    "forms::squares(List[float32[...]] xs) -> (float32[xs_len] out, int64[3] sizes)",
    SOURCE,
    threads="xs_len + 1",
    backward=lambda grad_out, xs: {"xs": [2 * x * grad_out[k] for k, x in enumerate(xs)]},
    jvp=lambda tangent_xs, xs: {"out": torch.stack([2 * (x * t).sum() for x, t in zip(xs, tangent_xs, strict=True)])},
)
kernels = ow.Module(SOURCE)


def tensors(count, device="cpu"):
    return [torch.randn([(3, 2), (), (0,), (5,), (2, 1, 9)][i % 5], device=device) for i in range(count)]


def axpy_by_torch(ys, xs, a=2.0):
    for y, x in zip(ys, xs, strict=True):
        y.add_(x, alpha=a)


def squares_by_torch(xs):
    sizes = [x.numel() for x in xs]
    return torch.stack([x.square().sum() for x in xs]), torch.tensor([len(xs), sum(sizes), max(sizes)]).to(xs[0].device)


@pytest.mark.parametrize("count", [1, 166, 167, 1000, 3000])
def test_any_length(count, device):
    ys, xs = tensors(count, device), tensors(count, device)
    expected = torch.cat([(y + 3 * x).flatten() for y, x in zip(ys, xs, strict=True)])
    axpy(ys, tuple(xs), 3.0)
    assert_close(torch.cat([y.flatten() for y in ys]), expected)
    assert {y._version for y in ys} == {1}
    assert_close(squares(xs), squares_by_torch(xs))


def test_an_empty_list():
    axpy([], [])
    assert [result.tolist() for result in squares([])] == [[], [0, 0, 0]]


def test_checked_mode_layouts_gradients_and_opcheck(device):
    ow.testing.check(axpy, axpy_by_torch, tensors(5, device), tensors(5, device), 0.5)
    ow.testing.check(squares, squares_by_torch, tensors(5, device))


def test_checked_mode_tells_a_thousand_tensors_apart():
    ys, xs = ([torch.ones(0 if i < 700 else 4) for i in range(701)] + tensors(300) for _ in range(2))
    with ow.checked():
        axpy(ys, xs)
        assert ys[700].tolist() == [3] * 4
        with pytest.raises(ow.KernelError, match="element 4 of tensor 700 of 'xs'"):
            axpy(ys, xs, past=1)


def test_compile_and_export(device, compiled):
    def step(ys, xs):
        ys = [y * 1 for y in ys]
        axpy(ys, xs)
        return squares(ys)[0]

    ys, xs = tensors(2, device), [x.requires_grad_() for x in tensors(2, device)]
    expected = squares_by_torch([y + 2 * x for y, x in zip(ys, xs, strict=True)])[0]
    got = compiled(step, dynamic=True)(ys, xs)
    assert_close((got, torch.autograd.grad(got.sum(), xs)), (expected, torch.autograd.grad(expected.sum(), xs)))
    module = type("Step", (torch.nn.Module,), {"forward": staticmethod(step)})()
    xs = [x.detach() for x in xs]
    assert_close(torch.export.export(module, (ys, xs)).run_decompositions().module()(ys, xs), expected)


def test_transforms():
    ys, xs = [torch.randn(3, 2), torch.randn(4, 3)], [torch.randn(2), torch.randn(4)]
    expected = [ys[0] + 2 * xs[0], ys[1] + 2 * xs[1][:, None]]
    torch.vmap(lambda ys: axpy(ys, xs) or ys[0], in_dims=([0, 1],))(ys)
    assert_close(ys, expected)
    for transform in (torch.func.jacrev, torch.func.jacfwd):
        assert_close(transform(lambda xs: squares(xs)[0])(xs), transform(lambda xs: squares_by_torch(xs)[0])(xs))
    with torch.autocast("cpu"):
        assert_close(squares([x.bfloat16() for x in xs]), squares_by_torch([x.bfloat16().float() for x in xs]))


def test_through_the_dispatcher_an_overwritten_input_is_copied():
    x = torch.arange(5.0)
    torch.ops.forms.axpy([x[1:]], [x[:-1]], 1.0)
    assert x.tolist() == [0, 1, 3, 5, 7]


@pytest.mark.parametrize("replay", [False, True])
def test_a_host_side_passes_lists_to_a_module(replay, device):
    calls = []

    @ow.op("forms::hosted(List[float32[...]]! ys, List[float32[...]] xs) -> ()", replay=replay)
    def hosted(ys, xs):
        calls.append(1)
        ys[0].fill_(1)
        kernels.axpy[4, 256](ys, xs, 2.0, 0)

    for turned in (False, False, True):
        ys, xs = tensors(150, device), tensors(150, device)
        ys[0] = torch.randn(2, 3, device=device).t() if turned else ys[0]
        expected = [(y if k else 1) + 2 * x for k, (y, x) in enumerate(zip(ys, xs, strict=True))]
        hosted(ys, xs)
        assert_close(ys, expected)
    assert len(calls) == (1 if replay else 3)
    hosted(ys := [torch.ones(1, device=device), torch.ones(2, device=device)], [y.clone() for y in ys])
    hosted(ys := [torch.ones(2, device=device), torch.ones(1, device=device)], [y.clone() for y in ys])
    assert torch.cat(ys).tolist() == [3, 3, 3]


def test_named_dimensions_hold_for_every_tensor():
    widths = ow.op("forms::widths(List[T[..., 2 * C]] xs, T[xs_len] w) -> int64[C] out")(lambda C: torch.arange(C))
    assert widths([torch.ones(4), torch.ones(3, 4)], torch.ones(2)).tolist() == [0, 1]
    with pytest.raises(ValueError, match=re.escape("'xs[1]' must be List[T[..., 2 * C]], so shape [3, 4]")):
        widths([torch.ones(4), torch.ones(3, 6)], torch.ones(2))
    with pytest.raises(ValueError, match="xs_len = 1 from 'xs'"):
        widths([torch.ones(4)], torch.ones(2))


ONE, TWO = torch.ones(1), torch.ones(2)


@pytest.mark.parametrize(
    ("ys", "xs", "error", "message"),
    [
        (ONE, [ONE.clone()], TypeError, "'ys' must be a list of tensors"),
        ([ONE], [1.0], TypeError, "'xs[0]' must be a tensor"),
        ([ONE], [], ValueError, "'xs' must have 1 tensors as 'ys' has, got 0"),
        ([ONE], [TWO], ValueError, "so shape [1] (here ... = [1] from 'ys[0]'), got [2]"),
        ([ONE, TWO], [ONE + 1, TWO.double()], TypeError, "'xs[1]' must be float32, got float64"),
        ([ONE, TWO], [ONE + 1, TWO.to("meta")], ValueError, "'xs[1]' must be on cpu"),
        ([TWO, TWO[1:]], [TWO + 1, ONE], ValueError, "'ys[0]' is written in place, but overlaps 'ys[1]'"),
        ([ONE, TWO], [ONE + 1, TWO], ValueError, "'ys[1]' is written in place, but overlaps 'xs[1]'"),
        ([ONE.expand(2)], [TWO], ValueError, "'ys[0]' is written in place, but overlaps itself"),
        ([ONE.clone().requires_grad_()], [ONE], ow.Error, "'ys[0]' is written in place, but is a leaf"),
    ],
)
def test_bad_lists(ys, xs, error, message):
    with pytest.raises(error, match=re.escape(message)):
        axpy(ys, xs)
    assert (ONE.tolist(), TWO.tolist()) == ([1], [1, 1])


def test_a_module_refuses_what_it_would_have_to_copy():
    with pytest.raises(ValueError, match="needs contiguous tensors, and its item 1 is not"):
        kernels.axpy[1, 1]([ONE, torch.ones(4)[::2]], [ONE, TWO], 1.0, 0)
    with pytest.raises(ValueError, match="its item 1 has another dtype"):
        kernels.axpy[1, 1]([ONE, TWO.half()], [ONE, TWO], 1.0, 0)
    with pytest.raises(TypeError, match="'ys' must be a list of tensors"):
        kernels.axpy[1, 1]([ONE, None], [ONE, TWO], 1.0, 0)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_it_builds_for_a_gpu(arch):
    axpy.compile(arch)


@pytest.mark.gpu
def test_a_graph_keeps_its_own_list(captured):
    ys, xs = tensors(1000, "cuda"), tensors(1000, "cuda")
    expected = [y + 4 * x for y, x in zip(ys, xs, strict=True)]
    graph, _ = captured(lambda: axpy(ys, xs))
    axpy(tensors(1000, "cuda"), tensors(1000, "cuda"))
    graph.replay()
    graph.replay()
    assert_close(ys, expected)


@pytest.mark.gpu
def test_a_thousand_tensors_take_a_handful_of_launches():
    ys, xs = tensors(1000, "cuda"), tensors(1000, "cuda")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        xs[0].neg_()
        axpy(ys, xs)
        torch.cuda.synchronize()
    kernels = [event.name for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    if not kernels:
        pytest.skip("the profiler sees no kernel here, not even torch's")
    assert any("axpy" in name for name in kernels) and len(kernels) <= 8, kernels
