"""Calls of an exported library's ops, in a process that has no opweld."""

import re

import pytest
import torch
from torch.testing import assert_close

import opweld as ow


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(7,), (3, 100, 5), (0, 4)])
def test_a_declared_op_takes_any_shape(loaded, ops, device, dtype, shape):
    x, bias = torch.randn(shape, dtype=dtype, device=device), torch.randn(shape[-1], dtype=dtype, device=device)
    assert_close(loaded(ops.affine, x)[0], 2 * x)
    out, count = loaded(ops.affine, x, bias, 0.5, 0.25, True)
    assert_close(out, -(0.5 * x + bias).clamp(max=0.25))
    assert count.item() == (0.5 * x + bias > 0.25).sum()


def test_a_view_is_copied(loaded, ops, device):
    x = torch.randn(9, 6, device=device).T[1:, ::2]
    assert_close(loaded(ops.affine, x)[0], 2 * x)


def test_ragged_rows_scratch_and_writing_in_place(loaded, ops, device):
    values, offsets = torch.arange(6.0, device=device), torch.tensor([0, 1, 1, 6], device=device)
    results, (_, _, total) = loaded.ask("call", ops.add_rows.name, values, offsets, torch.ones(6, device=device)[::2])
    assert results is None and total.tolist() == [1, 1, 16]


def test_lists_dtypes_and_the_random_numbers_of_python(loaded, ops, device):
    xs = [torch.randn(2, 3, device=device).T, torch.randn(4, device=device)]
    out = loaded(ops.noisy_join, xs, 10, torch.float64)
    noise = out - torch.cat([x.flatten() for x in xs])
    assert out.dtype == torch.float64 and noise.min() > -1e-6 and noise.max() < 1 + 1e-6 and noise.std() > 0.05
    torch.manual_seed(0)
    assert_close(out, ops.noisy_join(xs, 10))


def test_a_generator_that_torch_can_pass(loaded):
    script = """
draw = lambda seed: torch.ops.exported.noisy_join([torch.zeros(9)], 9, generator=torch.Generator().manual_seed(seed))
result = [draw(seed).tolist() for seed in (1, 1, 2)] if torch.__version__ >= "2.13" else None
"""
    if (drawn := loaded.ask("run", script)) is None:
        pytest.skip("torch passes a generator to a stable kernel from 2.13 on")
    assert drawn[0] == drawn[1] != drawn[2]


@pytest.mark.parametrize(("n", "k", "spare", "tile"), [(16, 1, 0, 8), (12, 7, 0, 4), (3, 1, 0, 1), (8, 1, 40_000, 4)])
def test_the_first_tuned_value_that_fits_is_taken(loaded, ops, device, n, k, spare, tile):
    if spare and device == "cuda" and ow.device_info(torch.empty(0, device=device)).max_shared < 4 * spare:
        pytest.skip("needs a GPU with more shared memory")
    assert loaded(ops.report, torch.empty(n, device=device), k, spare).tolist() == [k, tile]


@pytest.mark.parametrize(("n", "a"), [(5, 3.0), (300, 0.1)])
def test_a_host_side_is_replayed_for_its_examples(loaded, ops, device, n, a):
    x = torch.randn(2 * n, device=device)[::2]
    out, limits = loaded(ops.scaled, x, a)
    assert_close(out, a * x)
    info = ow.device_info(x)
    assert limits.tolist() == [info.multiprocessors, info.max_shared, x.is_cuda]


X, OFFSETS = torch.ones(4), torch.tensor([0, 4])
WRONG = [
    ("affine", (X.int(),), "argument 'x' must be one of float32, float64, got int32"),
    ("affine", (X.to(torch.complex64),), "argument 'x' must be one of float32, float64, got complex64"),
    ("affine", (X[0],), "argument 'x' must be T[..., C], with at least 1 dimension, got shape []"),
    ("affine", (X, X.double()), "argument 'bias' must be float32, got float64"),
    ("affine", (X, X[:3]), "argument 'bias' must be T[C]?, so shape [4] (here C = 4), got [3]"),
    ("affine", (X, None, -0.5), "affine requires a > 0 (here a = -0.5)"),
    ("affine", (None,), "argument 'x' must be T[..., C], got None"),
    ("affine", (X.to("meta"),), "argument 'x' must be a dense tensor with memory"),
    ("affine", (X.to_sparse(),), "argument 'x' must be a dense tensor with memory"),
    ("affine", (torch.ones([1] * 64 + [2]),), "'x' has more than 64 dimensions"),
    ("add_rows", (X, OFFSETS + 1, X[:1].clone()), "the offsets of 'x' must ascend from 0"),
    ("add_rows", (X, OFFSETS[:0], X[:1].clone()), "argument 'x_offsets' must be"),
    ("add_rows", (X, torch.arange(5), torch.ones(1).expand(4)), "'total' is written in place, but overlaps itself"),
    ("noisy_join", ([X, X.double()], 1), "argument 'xs[1]' must be float32, got float64"),
    ("noisy_join", ([X], 1, torch.int8), "argument 'O' must be one of float64, got int8"),
    ("noisy_join", ([X], -1), "a dimension of 'out', n, is -1, and cannot be negative"),
    ("noisy_join", ([X], 2**61), "cpu has no room for 'out', float64[2305843009213693952]"),
    ("report", (X, 2), "has no build of exported::report with K = 2"),
    ("report", (torch.ones(5), 1), "requires N % TILE == 0 and N != 5 (here N = 5, TILE = 1)"),
    ("report", (X, 1, -1), "the shared memory, TILE * spare, is -4, and cannot be negative"),
    (
        "scaled",
        (X, 3.0),
        "exported::scaled was not exported for (x = float32[4], a = 3). For an op with a Python host side",
    ),
    ("scaled", (torch.ones(5), 3.5), "its examples:\n  (x = float32[5], a = 3)\n  (x = float32[300], a = 0.1)"),
    ("scaled", (X[None], 3.0), "argument 'x' must be float32[N], with 1 dimension, got shape [1, 4]"),
]


@pytest.mark.parametrize(("op", "arguments", "words"), WRONG, ids=[words[:40] for *_, words in WRONG])
def test_what_is_wrong_is_put_into_words(loaded, op, arguments, words):
    with pytest.raises(RuntimeError, match=re.escape(words)):
        loaded(f"exported::{op}", *arguments)


def test_calls_from_many_threads_keep_no_argument(loaded):
    script = """
from concurrent.futures import ThreadPoolExecutor
import contextlib
x, ops = torch.ones(5), torch.ops.exported
def work(_):
    with contextlib.suppress(RuntimeError):
        ops.noisy_join([x, x], -1)
    return float(ops.affine(x, x, 1.0, 9.0)[0].sum() + ops.scaled(x, 3.0)[0].sum() + ops.noisy_join([x], 0).sum())
with ThreadPoolExecutor(4) as pool:
    result = set(pool.map(work, range(200))), x._use_count()
"""
    assert loaded.ask("run", script) == ({25.0}, 1)
