"""The ragged operators against torch applied to one row at a time."""

import contextlib
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import opweld as ow
from opweld import ops
from opweld.ops.ragged import padding, rows

INF, NAN = math.inf, math.nan
TOLERANCE = {torch.float64: 1e-12, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}
BY_ROW = {
    "sum": lambda row: row.sum(0, keepdim=True),
    "mean": lambda row: row.mean(0, keepdim=True),
    "max": lambda row: row.amax(0, keepdim=True) if len(row) else row.sum(0, keepdim=True) - INF,
    "softmax": lambda row: row.softmax(0),
}
# Lengths for a few lanes, a warp and a block; two cut rows that meet in one tile; runs of empty rows.
MIXED = [0, 3, 1, 8, 9, 0, 0, 33, 700, 2, 1500, 5, 40000, 35000, *[0] * 300, *range(40), 4097, 1, 0]


def ragged(lengths, item=(), dtype=torch.float32, device="cpu"):
    return ow.Ragged.from_counts(torch.randn(sum(lengths), *item).to(device, dtype), lengths)


def run(name, x):
    result = getattr(ops, f"ragged_{name}")(x)
    return result.values if name == "softmax" else result


def compare(name, x, gradient=True):
    x = x.with_values(x.values.detach().requires_grad_(gradient))
    exact = x.values.detach().cpu().double().requires_grad_()
    expected = torch.cat([BY_ROW[name](row) for row in exact.split(x.lengths.tolist())])
    got = run(name, x)
    assert (got.dtype, got.device) == (x.dtype, x.device)
    # A sum's error grows with the root of its length, and a softmax's values shrink with it.
    rtol = TOLERANCE[x.dtype]
    atol = {"sum": 20 * rtol, "mean": rtol, "max": 0, "softmax": rtol * 1e-4}[name]
    torch.testing.assert_close(got.cpu().double(), expected, rtol=rtol, atol=atol, equal_nan=name == "mean")
    if gradient:
        incoming = torch.randn(got.shape).to(x.dtype)
        (grad,) = torch.autograd.grad(got, x.values, incoming.to(x.device))
        (wanted,) = torch.autograd.grad(expected, exact, incoming.double())
        scale = expected.detach() if name == "softmax" else wanted.abs()
        assert bool(((grad.cpu() - wanted).abs() <= 10 * rtol * (scale + 1e-4)).all())


@pytest.mark.parametrize("name", BY_ROW)
@pytest.mark.parametrize("item", [(), (3,)])
def test_rows_of_every_length(where, name, item):
    compare(name, ragged(MIXED, item, device=where), gradient=not item or name == "mean" or where == "cuda")


@pytest.mark.parametrize(
    "name, item",
    [
        ("mean", (2, 4)),
        ("softmax", (37,)),
        *(
            pytest.param(*case, marks=pytest.mark.long)
            for case in [("softmax", (132,)), ("mean", (37,)), ("max", (37,))]
        ),
    ],
)
def test_wide_items(where, name, item):
    compare(
        name,
        ragged([2, 0, 7, 40, 1, 1900, 1100, 3, 0], item, device=where),
        gradient=(name, item) == ("softmax", (37,)),
    )


@pytest.mark.gpu
@pytest.mark.parametrize("lengths", [[1, 3, 0, 2] * 500, [1, 30, 0, 20000] * 5])
def test_a_wide_softmax_with_each_size_of_batch(lengths):
    compare("softmax", ragged(lengths, (64,), device="cuda"))


@pytest.mark.parametrize("name, dtype", [("sum", torch.float16), ("softmax", torch.bfloat16), ("max", torch.float64)])
def test_other_dtypes(where, name, dtype):
    compare(name, ragged(MIXED, (), dtype, where), gradient=False)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("item", [(), (2,), (3,), (4,), (12,)])
@pytest.mark.parametrize("name", BY_ROW)
def test_every_dtype_on_a_gpu(name, item, dtype):
    compare(name, ragged(MIXED, item, dtype, "cuda"))


def test_bfloat16_results_round_to_nearest_even(device):
    pairs = (torch.randn(500, 2, 8) * 4).bfloat16()
    pairs[0, 0, :3] = torch.tensor([NAN, INF, -INF])
    got = ops.ragged_sum(ow.Ragged.from_counts(pairs.flatten(0, 1).to(device), [2] * 500))
    torch.testing.assert_close(got.cpu(), pairs.float().sum(1).bfloat16(), rtol=0, atol=0, equal_nan=True)


def compare_integers(lengths, item, dtype, device):
    limits = torch.iinfo(dtype)
    shift = 20 if dtype == torch.int64 else 0  # so that a sum fits, though float64 would round it
    values = torch.randint(limits.min >> shift, limits.max >> shift, (sum(lengths), *item))
    values[::2] = -values[::2].abs() if limits.min else values[::2]
    x, parts = ow.Ragged.from_counts(values.to(device, dtype), lengths), values.split(lengths)
    total, peak = ops.ragged_sum(x), ops.ragged_max(x)
    assert (total.dtype, peak.dtype) == (torch.int64, dtype)
    assert total.tolist() == [part.sum(0).tolist() for part in parts]
    assert peak.tolist() == [(part.amax(0) if len(part) else torch.full(item, limits.min)).tolist() for part in parts]


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.int8, torch.uint8, torch.uint32])
@pytest.mark.parametrize("item", [(), (2,), (3,), (4,), (7,), (4, 10)])
def test_integers_are_exact(device, dtype, item):
    compare_integers(MIXED, item, dtype, device)


@pytest.mark.long
@pytest.mark.parametrize(("dtype", "item"), [(torch.int32, ()), (torch.int64, (7,))], ids=str)
def test_integers_in_checked_mode(dtype, item):
    with ow.checked():
        compare_integers([0, 3, 9000, 1, 700, *range(20)], item, dtype, "cpu")


def test_a_sum_of_booleans_counts_them(device):
    x = ow.Ragged.from_list([[True, False, True], [], [False]]).to(device)
    assert (ops.ragged_sum(x).tolist(), ops.ragged_max(x).tolist()) == ([2, 0, 0], [True, False, False])


def test_integers_under_torch_compile():
    both = torch.compile(lambda x: (ops.ragged_sum(x), ops.ragged_max(x=x)), fullgraph=True, backend="aot_eager")
    x = ow.Ragged.from_list([[100, 90], []], torch.int8)
    assert [result.tolist() for result in both(x)] == [[190, 0], [100, -128]]


def test_halves_are_summed_in_float32(where):
    ones = ow.Ragged.from_counts(torch.ones(70000, dtype=torch.float16, device=where), [5000, 65000])
    assert ops.ragged_sum(ones).tolist() == [5000, 64992]
    assert ops.ragged_mean(ones).tolist() == [1, 1]


@pytest.mark.parametrize("mode", [contextlib.nullcontext, ow.emulate])
@settings(max_examples=25)
@given(
    lengths=st.lists(st.integers(0, 10) | st.integers(0, 80) | st.sampled_from([2047, 4096, 4097]), min_size=1),
    width=st.sampled_from([1, 1, 5, 9]),
    name=st.sampled_from(list(BY_ROW)),
)
def test_any_lengths(mode, lengths, width, name):
    with mode():
        compare(name, ragged(lengths, (width,)), gradient=width == 1)


@pytest.mark.parametrize("name", BY_ROW)
def test_nan_and_infinities_are_as_in_torch(where, name):
    short = [[1, NAN, 2], [NAN], [-INF, -INF], [-INF, 0, -INF], [INF, 1], [INF, -INF], [-3e38, 3e38], [1, 2]]
    long = [[-INF] * 39999 + [5.0], [0.0] * 20000 + [NAN] + [1.0] * 20000, [-INF] * 100]
    x = ow.Ragged.from_list(short + long, torch.float32)
    expected = torch.cat([BY_ROW[name](row) for row in x])
    torch.testing.assert_close(run(name, x.to(where)).cpu(), expected, equal_nan=True)


def test_ties_and_nans_share_the_gradient_of_a_maximum(where):
    x = ow.Ragged.from_list([[2, 1, 2], [], [0, -1], [-INF, -INF], [1, NAN]], device=where)
    x.values.requires_grad_()
    ops.ragged_max(x).backward(torch.ones(5, device=where))
    assert x.values.grad.tolist() == [0.5, 0, 0.5, 1, 0, 0.5, 0.5, 0, 1]


def test_nothing_to_reduce(where):
    empty_rows = ragged([0, 0], (3,), device=where)
    assert ops.ragged_sum(empty_rows).tolist() == [[0, 0, 0]] * 2
    assert ops.ragged_max(empty_rows).tolist() == [[-INF] * 3] * 2
    assert ops.ragged_mean(empty_rows).isnan().all()
    assert ops.ragged_softmax(empty_rows).tolist() == [[], []]
    assert ops.ragged_to_padded(empty_rows).shape == (2, 0, 3)
    assert ops.ragged_sum(ragged([], device=where)).shape == (0,)
    assert ops.ragged_to_padded(ragged([], device=where), length=3).shape == (0, 3)
    assert ops.ragged_max(ragged([2, 1], (0,), device=where)).shape == (2, 0)


def test_rows_of_unknown_length(where):
    """With no check there is no longest row to go by."""
    x = ragged(MIXED, device=where)
    for y in (x, ragged([3, 5000, 0, 2] * 9, device=where)):
        unknown = ow.Ragged(y.values, y.offsets.clone(), check=False)
        assert all(torch.equal(run(name, unknown), run(name, y)) for name in ("sum", "softmax"))


@pytest.mark.parametrize("name", BY_ROW)
@pytest.mark.parametrize("longest", [8, 31, 40])
def test_the_cpus_groups_of_short_rows(name, longest):
    """Values that are not finite stay in their own rows, though a vector reaches into the next."""
    lengths = torch.randint(0, longest + 1, (700,)).tolist()
    x = ragged(lengths)
    compare(name, x)
    x.values[5::97], x.values[7::89], x.values[::5] = NAN, INF, -INF
    expected = torch.cat([BY_ROW[name](row) for row in x])
    torch.testing.assert_close(run(name, x), expected, equal_nan=True)


@pytest.mark.parametrize("item", [(), (3,), (45,)])
def test_the_pieces_of_a_cut_row_may_have_very_different_maxima(item):
    length = 100_000 // math.prod(item)
    x = ragged([2, length, 3], item)
    x.values[: length // 2] -= 30
    x.values[2 : length // 4] = -INF
    compare("softmax", x, gradient=False)


@pytest.mark.parametrize("item", [(), (13,)])
def test_results_do_not_depend_on_the_number_of_threads(item):
    lengths = [n // math.prod(item) for n in (50, 300000, 70, 90000, 40000)]
    x, before = ragged(lengths, item), torch.get_num_threads()
    try:
        results = [(torch.set_num_threads(n), run("sum", x), run("softmax", x))[1:] for n in (1, 3)]
    finally:
        torch.set_num_threads(before)
    assert all(map(torch.equal, *results))


@pytest.mark.gpu
@pytest.mark.parametrize("item", [(), (64,)])
def test_a_gpu_repeats_itself_and_is_never_waited_for(item):
    lengths = torch.randint(0, 9, (100000,))
    lengths[777] = 400000
    x = ragged(lengths.tolist(), item, device="cuda")
    x.values.requires_grad_()

    def everything():
        back = ops.padded_to_ragged(ops.ragged_to_padded(x, length=6), x).values
        results = [run(name, x) for name in ("sum", "max", "softmax")] + [back]
        return results + [torch.autograd.grad(r, x.values, r.detach())[0] for r in results]

    first = everything()
    exact = torch.segment_reduce(x.values.detach().double(), "sum", offsets=x.offsets)
    torch.testing.assert_close(first[0].double(), exact, rtol=1e-4, atol=1e-3)
    torch.cuda.set_sync_debug_mode("error")
    try:
        second = everything()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(map(torch.equal, first, second))


@pytest.mark.parametrize("name", [*BY_ROW, "to_padded"])
def test_first_and_second_derivatives(name):
    x = ragged([3, 1, 5], (2,), torch.float64)
    values = x.values.requires_grad_()
    assert torch.autograd.gradcheck(lambda v: run(name, x.with_values(v)), values)
    assert torch.autograd.gradgradcheck(lambda v: run(name, x.with_values(v)), values)


def test_padding_by_lengths(where):
    """pytorch 159380."""
    x = ow.Ragged.from_counts(torch.tensor([7.0, 8, 8, 9], device=where), [1, 3])
    padded = ops.ragged_to_padded(x, -1)
    assert padded.tolist() == [[7, -1, -1], [8, 8, 9]]
    assert ops.padded_to_ragged(padded, [1, 3]).tolist() == [[7], [8, 8, 9]]
    assert ops.ragged_to_padded(x, length=2).tolist() == [[7, 0], [8, 8]]
    assert ops.padded_to_ragged(padded[:, :2], x).tolist() == [[7], [8, 8, 0]]


@pytest.mark.parametrize(
    "item, dtype",
    [((), torch.float32), ((3,), torch.float16), ((2, 4), torch.float32), ((), torch.int64), ((), torch.int8)],
)
@pytest.mark.parametrize(
    "lengths, length",
    [
        ([0, 3, 1, 8, 2, 0, 5] * 900, 7),
        ([4, 30000, 0, 900], 20001),
        ([2, 1] * 3000 + [50000, 0, 17001] + [3, 0, 9] * 3000 + [20003], 3),
        ([1, 0, 2] * 7000, 1),
        ([2, 0, 1], 0),
    ],
)
def test_padding_both_ways(where, item, dtype, lengths, length):
    x = ragged(lengths, item, device=where)
    x = x.with_values((x.values * 100).to(dtype))
    expected = torch.full((len(x), length, *item), -1, dtype=dtype)
    cropped = x.values.cpu().clone()
    row = torch.repeat_interleave(torch.tensor(lengths))
    at = torch.arange(len(row)) - x.offsets.cpu()[row]
    kept = at < length
    expected[row[kept], at[kept]] = cropped[kept]
    cropped[~kept] = 0
    padded = ops.ragged_to_padded(x, -1, length)
    assert torch.equal(padded.cpu(), expected)
    torch.ones_like(x.values)  # so that the memory which the result is likely to get is not zero already
    assert torch.equal(ops.padded_to_ragged(padded, x).values.cpu(), cropped)


def test_bad_arguments_are_named():
    x = ow.Ragged.from_list([[1, 2], [3]], torch.uint8)
    for pad in (-1, 0.5, NAN):
        with pytest.raises(ValueError, match="cannot hold the pad value"):
            ops.ragged_to_padded(x, pad)
    with pytest.raises(ValueError, match="length"):
        ops.ragged_to_padded(x, length=-1)
    with pytest.raises(TypeError, match="Ragged, got Tensor"):
        ops.ragged_sum(torch.ones(2, 2))
    with pytest.raises(TypeError, match="uint8"):
        ops.ragged_softmax(x)
    with pytest.raises(TypeError, match=r"ragged_sum: uint64 is not supported.*x\.to\(torch\.int64\)"):
        ops.ragged_sum(x.to(torch.uint64))
    for lengths in ([1], [1, 4], [-1, 2]):
        with pytest.raises(ValueError, match="2 lengths from 0 to 3"):
            ops.padded_to_ragged(torch.ones(2, 3), lengths)
    with pytest.raises(ValueError, match="rows"):
        ops.padded_to_ragged(torch.ones(3, 3), x)


@pytest.mark.parametrize("item", [(), (5,)])
def test_checked_mode_finds_nothing(item):
    x = ragged([0, 3, 1, 8, 40, 1100, 5000, 4500, *[2] * 70], item)
    with ow.checked():
        compare("max" if item else "softmax", x, gradient=not item)
        back = ops.padded_to_ragged(ops.ragged_to_padded(x, length=5), x)
    assert torch.equal(back[1], x[1])


def test_torch_compile(device):
    def model(x):
        weights = ops.ragged_softmax(x)
        cropped = ops.padded_to_ragged(ops.ragged_to_padded(weights, 0, 4), x)
        return ops.ragged_sum(cropped) * ops.ragged_max(x) + ops.ragged_mean(x)

    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for lengths in ([3, 1, 6], [2, 5, 1, 9]):
        x = ragged(lengths, device=device)
        values = x.values.requires_grad_()
        got, expected = compiled(x), model(x)
        assert torch.equal(got, expected)
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), values) for y in (got, expected)))


@pytest.mark.parametrize("arch, dtype, narrow", [("sm_80", torch.bfloat16, 0), ("sm_90", torch.float32, 1)])
def test_builds_for_gpus(arch, dtype, narrow):
    for kind in list(rows.Kind)[narrow::2] + [rows.Kind.SUM] * narrow:
        rows._kernels.compile("over_rows", dtype, kind, 1 if narrow else 4, narrow, 0 if narrow else 4, 3, arch=arch)
    padding._pad.compile(arch, T=dtype)
    for name in ("unpad", "clear"):
        padding._kernels.compile(name, torch.int32 if narrow else torch.int16, not narrow, *padding.Fitted(), arch=arch)


@pytest.mark.gpu
@pytest.mark.long
def test_more_items_than_an_int_counts():
    lengths = [3, 2**31 + 5, 0, 2]
    x = ow.Ragged.from_counts(torch.zeros(sum(lengths), dtype=torch.bfloat16, device="cuda"), lengths)
    x.values[-4:] = torch.tensor([1, 2, 3, 4])
    assert ops.ragged_sum(x).tolist() == [0, 3, 0, 7]
    assert ops.ragged_softmax(x).values[-2:].tolist() == pytest.approx([0.269, 0.731], abs=0.005)
    padded = ops.ragged_to_padded(x, -1, 3)
    assert padded[3].tolist() == [3, 4, -1]
    assert ops.padded_to_ragged(padded, x).values[-4:].tolist() == [0, 0, 3, 4]
