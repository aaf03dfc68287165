import contextlib
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import opweld as ow
from opweld.ops import gather_points, group_points, query_and_group, three_interpolate
from opweld.ops.grouping import any_layout, copies, planes, rows

from .neighbour_cases import TARGETS, device_of, replayed, running_on, squared_distances

LAYOUTS = ["dense", "ragged"]
OPS = {"gather": gather_points, "group": group_points, "interpolate": three_interpolate}
TOLERANCE = {torch.float16: 2e-3, torch.bfloat16: 2e-2, torch.float32: 2e-5, torch.float64: 1e-12}
gpu = pytest.param("cuda", marks=pytest.mark.gpu)


def reference(features, idx, weight=None):
    """One cloud, channels last, by plain indexing: -1 is a last row of zeros."""
    taken = torch.cat([features, features.new_zeros(1, features.shape[1])])[idx.long()]
    if weight is not None:
        return (taken * torch.where(idx >= 0, weight, 0)[..., None]).sum(1)
    return taken.movedim(-1, 1)


def batch(layout, clouds, channels_first=False):
    if layout == "ragged":
        return ow.Ragged.from_list(clouds)
    return torch.stack([cloud.transpose(0, 1) if channels_first else cloud for cloud in clouds])


def values(given):
    return given.values if isinstance(given, ow.Ragged) else given


def gradient(leaf):
    return torch.zeros_like(leaf) if leaf.grad is None else leaf.grad


def indices(n, shape, dtype=torch.int32):
    """Rows as a ball query leaves them: some hits, then the first again; and -1 here and there."""
    idx = torch.randint(-1, n, shape, dtype=dtype)
    if len(shape) == 2 and shape[1]:
        hits = torch.randint(1, shape[1] + 1, (shape[0], 1))
        idx = torch.where(torch.arange(shape[1]) < hits, idx, idx[:, :1])
    return idx


def case(name, layout, sizes, C, k, dtype=torch.float32, index=torch.int32):
    """Lists by cloud: features, indices and, to interpolate, weights. `sizes` holds (points, queries)."""
    sizes = sizes if layout == "ragged" else sizes[:1] * len(sizes)
    tail = {"gather": (), "group": (k,), "interpolate": (3,)}[name]
    lists = [[torch.randn(n, C).to(dtype) for n, _ in sizes], [indices(n, (m, *tail), index) for n, m in sizes]]
    return [*lists, [torch.rand(m, 3).to(dtype) for _, m in sizes]] if name == "interpolate" else lists


def arguments(layout, lists, device="cpu"):
    batches = [batch(layout, clouds, i == 0).to(device) for i, clouds in enumerate(lists)]
    for floats in batches[::2]:
        values(floats).requires_grad_()
    return batches


def assert_close(got, expected, dtype):
    scale = float(expected.abs().max()) if expected.numel() else 0
    torch.testing.assert_close(got.cpu().double(), expected, rtol=0, atol=TOLERANCE[dtype] * scale)


def check(target, name, layout, lists):
    """The result and every gradient, against the reference in float64."""
    dtype = lists[0][0].dtype
    exact = [[x.double().clone().requires_grad_() if x.is_floating_point() else x for x in clouds] for clouds in lists]
    expected = values(batch(layout, [reference(*cloud) for cloud in zip(*exact, strict=True)], True))
    grad = torch.randn(expected.shape).to(dtype)
    expected.backward(grad.double())

    given = arguments(layout, lists, device_of(target))
    with running_on(target):
        out = values(OPS[name](*given))
        out.backward(grad.to(out.device))
    assert out.dtype == dtype
    if name == "interpolate":
        assert_close(out.detach(), expected.detach(), dtype)
    else:
        assert torch.equal(out.cpu().double(), expected)
    for i in range(0, len(lists), 2):
        assert_close(values(given[i]).grad, values(batch(layout, list(map(gradient, exact[i])), i == 0)), dtype)


@contextlib.contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize("target", TARGETS)
@settings(max_examples=25)
@given(
    sizes=st.lists(st.tuples(st.integers(0, 3) | st.integers(0, 300), st.integers(0, 70)), min_size=1, max_size=3),
    C=st.sampled_from([0, 1, 3, 4, 8, 13, 36]),
    k=st.sampled_from([0, 1, 3, 4, 12, 16, 32]),
)
def test_any_shape(target, name, layout, sizes, C, k):
    check(target, name, layout, case(name, layout, sizes, C, k))


@pytest.mark.parametrize("name", ["group", "interpolate"])
@pytest.mark.parametrize(
    ("target", "layout", "dtype", "index"),
    [
        *(("cpu", layout, torch.float16, torch.int64) for layout in LAYOUTS),
        ("cpu", "ragged", torch.bfloat16, torch.int32),
        pytest.param("cpu", "dense", torch.bfloat16, torch.int32, marks=pytest.mark.long),
        *(pytest.param("cuda", layout, t, torch.int64, marks=pytest.mark.gpu) for layout in LAYOUTS for t in TOLERANCE),
    ],
)
def test_dtypes(target, name, layout, dtype, index):
    check(target, name, layout, case(name, layout, [(20, 40), (7, 13)], 12, 8, dtype, index))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["group", "interpolate"])
@pytest.mark.parametrize("n", [1, 64, 4096, 16_384, 40_000])
@pytest.mark.parametrize("target", ["cpu", gpu])
def test_many_blocks_and_threads(target, name, layout, n):
    check(target, name, layout, case(name, layout, [(n, 12_000 if name == "group" else 30_000), (n, 999)], 12, 8))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["group", "interpolate"])
def test_checked_mode_finds_nothing(name, layout):
    check("checked", name, layout, case(name, layout, [(9, 52), (0, 3), (5, 1)], 12, 8))
    check("checked", name, layout, case(name, layout, [(90, 5), (1, 3)], 5, 3))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", OPS)
def test_first_and_second_derivatives(device, name, layout):
    given = arguments(layout, case(name, layout, [(4, 3), (2, 2)], 2, 2, torch.float64), device)

    def op(*floats):
        mixed = list(given)
        mixed[::2] = floats if layout == "dense" else map(ow.Ragged.with_values, given[::2], floats)
        return values(OPS[name](*mixed))

    floats = [values(x) for x in given[::2]]
    assert torch.autograd.gradcheck(op, floats, nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(op, floats, nondet_tol=1e-12)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["group", "interpolate"])
@pytest.mark.parametrize("target", TARGETS)
def test_deterministic_gradients(target, name, layout):
    lists = case(name, layout, [(11, 3000), (5, 1000)], 8, 8)
    given = arguments(layout, lists, device_of(target))
    with deterministic():
        check(target, name, layout, lists)
        with running_on(target):
            out = values(OPS[name](*given))
            grad = torch.randn_like(out)
            first, *others = (torch.autograd.grad(out, values(given[0]), grad, True)[0] for _ in range(4))
    assert all(torch.equal(first, other) for other in others)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("target", [target for target in TARGETS if target != "cpu"])
def test_interpolation_has_the_same_bits_everywhere(target, layout):
    lists = case("interpolate", layout, [(20, 40), (7, 13)], 12, 3)
    expected = values(three_interpolate(*arguments(layout, lists)))
    with running_on(target):
        assert torch.equal(values(three_interpolate(*arguments(layout, lists, device_of(target)))).cpu(), expected)


def test_interpolation_gives_each_point_its_weight(device):
    features = torch.tensor([[[1.0, 2.0, 4.0]]], device=device, requires_grad=True)
    weight = torch.tensor([[[0.5, 0.3, 0.2]]], device=device)
    three_interpolate(features, torch.tensor([[[0, 1, 2]]], device=device).int(), weight).sum().backward()
    assert torch.equal(features.grad, weight)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("target", TARGETS)
def test_none_adds_nothing_whatever_its_weight(target, layout):
    idx = torch.tensor([[1, -1, -1], [-1, -1, -1]], dtype=torch.int32)
    weight = torch.tensor([[1.0, math.inf, math.nan], [math.nan] * 3])
    check(target, "interpolate", layout, [[torch.randn(2, 4)], [idx], [weight]])


@pytest.mark.parametrize("name", ["group", "interpolate"])
@pytest.mark.parametrize("target", [*TARGETS, "checked"])
def test_queries_that_share_their_points(target, name):
    lists = case(name, "dense", [(20, 200)], 4, 8)
    lists[1][0] = lists[1][0][torch.arange(200) // 37]
    check(target, name, "dense", lists)


@pytest.mark.parametrize(("target", "C"), [("checked", 32), pytest.param("cuda", 1024, marks=pytest.mark.gpu)])
def test_teams_of_threads_share_wide_tiles(target, C):
    check(target, "interpolate", "dense", case("interpolate", "dense", [(9, 300)] * 4, C, 3))


def test_halves_are_summed_in_float32(device):
    features = torch.zeros(1, 1, 1, dtype=torch.float16, device=device, requires_grad=True)
    group_points(features, torch.zeros(1, 5000, 1, dtype=torch.int64, device=device)).sum().backward()
    assert features.grad.item() == 5000  # a half stops counting at 2,048


def neighbourhoods(points, centres, features, radius, k):
    out = []
    for centre, near in zip(centres, squared_distances(points.float(), centres.float()) < radius**2, strict=True):
        hits = near.nonzero()[:k, 0].tolist()
        idx = hits + hits[:1] * (k - len(hits))
        rows = torch.cat([points[idx] - centre, features[idx]], 1).t()
        out.append(rows if hits else rows.new_zeros(len(rows), k) + 0 * (centre.sum() + rows.sum()))
    return torch.stack(out)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("C", "k"), [(None, 4), (8, 8), (4, 1), (5, 3)])
@pytest.mark.parametrize("target", TARGETS)
def test_query_and_group(target, layout, C, k):
    sizes = [(60, 20), (0, 1), (9, 4)] if layout == "ragged" else [(60, 20)] * 2
    lists = [[torch.rand(n, 3) for n, _ in sizes], [torch.rand(m, 3) * 1.4 for _, m in sizes]]
    lists.append([torch.randn(n, C or 0) for n, _ in sizes])
    exact = [[x.double().requires_grad_() for x in clouds] for clouds in lists]
    expected = values(batch(layout, [neighbourhoods(*x, 0.375, k) for x in zip(*exact, strict=True)], True))
    grad = torch.randn(expected.shape)
    expected.backward(grad.double())

    given = [batch(layout, clouds, i == 2).to(device_of(target)) for i, clouds in enumerate(lists)][: 3 if C else 2]
    for x in given:
        values(x).requires_grad_()
    with running_on(target):
        out = values(query_and_group(*given[:2], 0.375, k, *given[2:]))
        out.backward(grad.to(out.device))
    assert torch.equal(out.cpu(), expected.float())
    for i, x in enumerate(given):
        assert_close(values(x).grad, values(batch(layout, list(map(gradient, exact[i])), i == 2)), torch.float32)


def test_query_and_group_subtracts_before_it_rounds(device):
    points = torch.tensor([[[5000.25, 0.0, 0.0]]], device=device)
    features = torch.ones(1, 1, 1, dtype=torch.float16, device=device)
    out = query_and_group(points, points.floor(), 1.0, 1, features)
    assert out.dtype == torch.float16
    assert out.flatten().tolist() == [0.25, 0, 0, 1]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize(("wrong", "index"), [(5, torch.int32), (-2, torch.int32), (2**32 + 1, torch.int64)])
def test_an_index_out_of_range_is_named(name, layout, wrong, index):
    dtype = torch.float32 if index == torch.int32 else torch.float16  # the pairs that other tests build
    lists = case(name, layout, [(5, 4), (9, 4)], 4, 4, dtype, index)
    lists[1][0][2] = wrong
    with pytest.raises(IndexError, match=f"index {wrong} .* cloud of 5 points"):
        OPS[name](*arguments(layout, lists))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("wrong", [5, -2, 2**31 - 1])
def test_the_cuda_source_asserts_its_indices(layout, wrong):
    lists = case("group", layout, [(5, 4), (9, 4)], 4, 4)
    lists[1][0][2] = wrong
    with ow.emulate(), pytest.raises(ow.KernelError, match="index out of range"):
        group_points(*arguments(layout, lists))


@pytest.mark.gpu
def test_an_index_out_of_range_is_a_device_assertion(python):
    script = """
import torch
from opweld.ops import gather_points
try:
    gather_points(torch.ones(1, 2, 5, device="cuda"), torch.tensor([[5]], device="cuda")).cpu()
except RuntimeError as error:
    print(error)
"""
    assert "device-side assert" in python(script)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, i: group_points(x, i[0]), "idx"),
        (lambda x, i: group_points(x[:1], i), "idx"),
        (lambda x, i: group_points(x, i.float()), "idx"),
        (lambda x, i: gather_points(x.int(), i[..., 0]), "features"),
        (lambda x, i: group_points(ow.Ragged.from_list(list(x)), i), "features is ragged but idx is not"),
        (lambda x, i: gather_points(ow.Ragged.from_list(list(x)), i), r"idx must be ragged or \[B, M\]"),
        (lambda x, i: three_interpolate(x, i, x[:, :2]), "weight"),
        (lambda x, i: three_interpolate(x, i, None), "weight"),
        (lambda x, i: query_and_group(x, x, 1.0, 2, x), "features"),
    ],
)
def test_wrong_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(torch.ones(2, 4, 3), torch.zeros(2, 4, 3, dtype=torch.int32))


def layer(points, features, idx, weight):
    grouped = query_and_group(points, points, 0.4, 4, three_interpolate(features, idx, weight))
    return values(grouped).square().sum() + values(group_points(features, idx)).sin().sum()


def layer_case(layout, device):
    features, idx, weight = arguments(layout, case("interpolate", layout, [(9, 12), (4, 7)], 4, 3), device)
    points = torch.rand_like(values(weight))
    return points if layout == "dense" else idx.with_values(points), features, idx, weight


def layer_gradients(function, given):
    return torch.autograd.grad(function(*given), [values(given[1]), values(given[3])])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_torch_compile(device, layout):
    given = layer_case(layout, device)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(layer_gradients(compiled, given), layer_gradients(layer, given))


@pytest.mark.gpu
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("mode", [contextlib.nullcontext, deterministic])
def test_cuda_graph(layout, mode):
    given = layer_case(layout, "cuda")
    buffer = values(given[1]).detach()
    with mode():
        got = replayed(lambda: layer_gradients(layer, given), buffer, torch.randn_like(buffer))
    torch.testing.assert_close(got, layer_gradients(layer, given))


@pytest.mark.gpu
@pytest.mark.long
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_result_of_more_than_two_billion_values(layout):
    features = torch.arange(1, 5).half().repeat(512, 1).t()
    given = arguments(layout, [[features], [torch.full((2**18 + 1, 16), -1, dtype=torch.int32)]], "cuda")
    values(given[1]).view(-1)[-1] = 2
    out = values(group_points(*given))
    assert out.flatten()[-1] == 3
    out.backward(out.detach())
    assert values(given[0]).grad.sum() == 3 * 512


@pytest.mark.parametrize(("arch", "word"), [("sm_80", 2), ("sm_90", 4)])
def test_kernels_compile(arch, word):
    f32, f16, i32, i64 = torch.float32, torch.float16, torch.int32, torch.int64
    for module, *kernel in [
        (planes, "gather_planes", f16, i64, 3, 4, 8, True),
        (planes, "scatter_planes", f32, i32, 1, 4, word, True),
        (rows, "gather_rows", f32, i32, i32, 1, 4, 4),
        (rows, "scatter_rows", f16, i64, i64, 3, 1, 4),
        (copies, "narrow", f16),
        (copies, "narrow", torch.bfloat16),
        (any_layout, "find_rows", i32, i64),
        (any_layout, "sum_in_order", torch.bfloat16, 3),
        (any_layout, "dot_channels", torch.float64, 16),
        (any_layout, "centre_neighbours", f16, i32, 4, torch.float64, f32),
    ]:
        module._kernels.compile(*kernel, arch=arch)
