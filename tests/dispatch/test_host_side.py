import pytest
import torch

import opweld as ow


def test_it_gets_dense_inputs_and_the_dimensions_it_names():
    @ow.op("host::seen(float32[B, N] x, int k = 3) -> int64[4] out")
    def seen(N, x, k):
        """What the host side saw."""
        return torch.tensor([N, k, x.is_contiguous(), x.data_ptr() % 16])

    assert seen(torch.ones(5, 2).t()).tolist() == [5, 3, 1, 0]
    assert seen(torch.ones(3, 1)[1:], k=4).tolist() == [1, 4, 1, 0]
    assert "What the host side saw" in seen.__doc__


def test_a_size_that_the_data_decides(device):
    @ow.op("host::positive(float32[N] x) -> (float32[?K] kept, int64[K] where)")
    def positive(x):
        return x[x > 0], (x > 0).nonzero()[:, 0]

    x = torch.tensor([1.0, -1, 2], device=device)
    assert [result.tolist() for result in positive(x)] == [[1, 2], [0, 2]]
    assert torch.compile(lambda x: positive(x)[0].sum(), backend="aot_eager", fullgraph=True)(x).item() == 3
    torch.library.opcheck(positive.torch_op, (x,))
    with pytest.raises(ow.Error, match="only the data decides"):
        positive(x.to("meta"))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x[1:], ValueError, r"result 'out' must be float32\[N\], so shape \[3\].* got \[2\]"),
        (lambda x: x.double(), TypeError, "result 'out' must be float32, got float64"),
        (lambda x: x.to("meta"), ValueError, "must be on cpu"),
        (lambda x: None, TypeError, "must return out"),
        (lambda x: 1.0, TypeError, "must be a tensor"),
        (lambda x: 1 / 0, ZeroDivisionError, "division"),
    ],
)
def test_results_are_checked(function, error, message):
    with pytest.raises(error, match=message):
        ow.op("host::bad(float32[N] x) -> float32[N] out")(function)(torch.ones(3))


def test_results_share_memory_with_nothing():
    @ow.op("host::aliases(float32[N, N] x) -> (float32[N, N] a, float32[N, N] b, float32[N, N] c, float32[N, N] d)")
    def aliases(x):
        doubled = x * 2
        return x, doubled, doubled, (x + 0).t()

    x = torch.rand(2, 2)
    results = aliases(x)
    assert len({t.data_ptr() for t in (x, *results)}) == 5
    torch.testing.assert_close(results, (x, x * 2, x * 2, x.t()))
    torch.library.opcheck(aliases.torch_op, (x,))


def test_a_definition_that_does_not_fit():
    with pytest.raises(ow.SignatureError, match="Did you mean 'points'"):
        ow.op("host::f(float32[N] points) -> ()")(lambda point: None)
    with pytest.raises(ow.SignatureError, match="not pre-filled"):
        ow.op("host::f(float32[N] x) -> float32[N] out = 0")(lambda x: x)
    with pytest.raises(ow.SignatureError, match="host side"):
        ow.op("host::f(float32[N] x) -> float32[?K] out", "__global__ void f() {}")


@pytest.mark.parametrize("part", [lambda t: t, lambda t: t[:2], lambda t: t.detach(), lambda t: t.view(2)])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode, ow.checked])
def test_a_buffer_that_it_keeps_is_not_handed_out(route, part, mode):
    kept = torch.zeros(2)
    op = route(ow.op("host::kept(float32[N] x) -> float32[N] out")(lambda x: part(kept.copy_(x))))
    with mode():
        first = op(torch.ones(2))
        op(torch.zeros(2))
    assert first.tolist() == [1, 1]


@pytest.mark.parametrize("part", [lambda t: t, lambda t: t[:2]])
def test_what_it_does_not_keep_is_not_copied(route, part):
    addresses = []

    @ow.op("host::own(float32[N] x) -> (float32[?K] a, float32[N] b)")
    def own(x):
        a, b = x + 1, x + 2
        addresses.extend([a.data_ptr(), b.data_ptr()])
        return part(a), b

    assert [result.data_ptr() for result in route(own)(torch.ones(3))] == addresses


def test_a_lazy_conjugate_is_resolved():
    op = ow.op("host::conjugate(complex64[N] z) -> complex64[N] out")(lambda z: (2 * z).conj())
    assert torch.view_as_real(op(torch.tensor([1 + 2j]))).tolist() == [[2, -4]]


def test_autograd_does_not_follow_it(route):
    weight = torch.nn.Parameter(torch.full((2,), 2.0))
    op = ow.op("host::closed(float32[N] x) -> float32[N] out")(lambda x: torch.mul(x, weight, out=torch.empty(2)))
    assert route(op)(torch.ones(2)).tolist() == [2, 2]
    assert torch.is_grad_enabled()
