"""The rows of a Ragged change after the host has seen them, as those of a CUDA graph's static input do."""

import pytest
import torch

import opweld as ow
from opweld import ops
from opweld.cli import scenes

from .neighbour_cases import device_of, running_on
from .test_ragged_ops import BY_ROW, compare, ragged, run

EVEN = [50] * 400
SKEWED = [3, 0, 12000, 7, *[0] * 392, 1, 7900, 0, 89]
KERNELS = ["emulated", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture
def wrong_hint(monkeypatch):
    monkeypatch.setattr(ow.Ragged, "longest", 1)


def unpadded(padded, lengths):
    zeros = padded.new_zeros(max(lengths), *padded.shape[2:])
    return torch.cat([torch.cat([row, zeros])[:length] for row, length in zip(padded, lengths, strict=True)])


def refill(static, x):
    static.values.detach().copy_(x.values)
    static.offsets.copy_(x.offsets)


@pytest.mark.parametrize("target", KERNELS)
@pytest.mark.parametrize("name, item", [*((name, ()) for name in BY_ROW), ("mean", (37,)), ("softmax", (37,))])
def test_a_wrong_hint_changes_no_result(wrong_hint, target, name, item):
    with running_on(target):
        compare(name, ragged([2, 1900, 0, 1100, 3] if item else SKEWED, item, device=device_of(target)))


@pytest.mark.parametrize("target", [*KERNELS, "checked"])
@pytest.mark.parametrize(
    "item, dtype, length", [((), torch.float32, 50), ((3,), torch.float16, 7), ((), torch.int8, 1)]
)
def test_a_wrong_hint_leaves_nothing_unwritten(wrong_hint, target, item, dtype, length):
    rows = ragged(SKEWED, device=device_of(target))
    padded = torch.randint(1, 99, (len(rows), length, *item)).to(rows.device, dtype)
    expected = unpadded(padded, SKEWED)
    torch.ones_like(expected)  # so that the memory which the result is likely to get is not zero already
    with running_on(target):
        assert torch.equal(ops.padded_to_ragged(padded, rows).values, expected)


@pytest.mark.parametrize("inference", [False, True])
def test_padding_follows_the_rows(device, inference):
    with torch.inference_mode(inference):
        static, later = ragged([2, 2], device=device), ragged([1, 3], device=device)
        for x in (later, ragged([2, 2], device=device)):
            refill(static, x)
            assert torch.equal(ops.ragged_to_padded(static), x.to_padded())


@pytest.mark.gpu
@pytest.mark.parametrize("item", [(), (12,)])
def test_a_graph_replays_on_other_rows(item):
    static, later = ragged(EVEN, item, device="cuda"), ragged(SKEWED, item, device="cuda")
    padded = torch.randn(400, 50, *item, device="cuda")

    def everything():
        return [run(name, static) for name in BY_ROW], ops.padded_to_ragged(padded, static)

    everything()
    assert static.longest == 50
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results, back = everything()
    graph.replay()
    refill(static, later)
    graph.replay()
    for got, by_row in zip(results, BY_ROW.values(), strict=True):
        expected = torch.cat([by_row(row) for row in later.cpu().to(torch.float64)])
        torch.testing.assert_close(
            got.cpu().double(), expected, rtol=1e-4, atol=1e-3, equal_nan=by_row is BY_ROW["mean"]
        )
    assert torch.equal(back.values, unpadded(padded, SKEWED))


@pytest.mark.gpu
def test_a_graphed_callable_takes_other_rows():
    def model(x):
        return ops.ragged_sum(x) + ops.ragged_to_padded(x, length=50).sum(1)

    sample = ow.Ragged.from_counts(torch.ones(20000, device="cuda", requires_grad=True), EVEN)
    later = ow.Ragged.from_counts(torch.ones(20000, device="cuda", requires_grad=True), SKEWED)
    out = torch.cuda.make_graphed_callables(model, (sample,))(later)
    out.sum().backward()
    assert out.tolist() == [n + min(n, 50) for n in SKEWED]
    assert later.values.grad.tolist() == [2 if i < 50 else 1 for n in SKEWED for i in range(n)]


@pytest.mark.gpu
def test_a_graph_of_searches_replays_on_other_clouds():
    static, later = (ow.Ragged.from_counts(scenes.street(20000).cuda(), lengths) for lengths in (EVEN, SKEWED))

    def everything(x):
        grouped = ops.query_and_group(x, x, 0.5, 4)
        return ops.farthest_point_sample(x, 16), grouped.values, *(result.values for result in ops.three_nn(x, x))

    expected = everything(later.cpu())
    everything(static)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = everything(static)
    refill(static, later)
    graph.replay()
    assert all(torch.equal(got.cpu(), wanted) for got, wanted in zip(results, expected, strict=True))


@pytest.mark.gpu
def test_a_capture_refuses_shapes_that_the_rows_decide():
    x = ragged([2, 1], device="cuda")
    padded, lengths = ops.ragged_to_padded(x), x.lengths
    for call, remedy in [
        (lambda: ops.ragged_to_padded(x), "pass length="),
        (lambda: ops.padded_to_ragged(padded, lengths), "as an ow.Ragged"),
        (lambda: ow.Ragged.from_counts(x.values, lengths), "check=False"),
    ]:
        with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(ow.Error, match=remedy):
            x.values.add_(0)  # torch warns of an empty graph
            call()
