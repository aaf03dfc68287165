"""The drop-ins for PyTorch Geometric, against the originals' rules written out as loops."""

import importlib.util
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import opweld as ow
from opweld.compat import _pyg
from opweld.compat import torch_cluster as cluster
from opweld.compat._graphs import batches, sampling, searches

needs_pyg = pytest.mark.skipif(not importlib.util.find_spec("torch_geometric"), reason="needs torch-geometric")


def squared_distances(points, centre):
    """From the first axis on: each a fused multiply-add, done in float64 and rounded."""
    total = np.zeros(len(points), np.float32)
    for difference in (points - centre).astype(np.float64).T:
        total = (difference**2 + total).astype(np.float32)
    return total


def best(scores, lanes):
    """The highest score of the lowest thread that has it, when `lanes` threads are dealt the points."""
    return int(min(np.flatnonzero(scores == scores.max()), key=lambda index: (index % lanes, index)))


def expected_samples(x, batch, ratio, on_gpu, starts=None):
    rows = []
    for cloud in batch.unique().tolist():
        (own,) = np.nonzero(batch.numpy() == cloud)
        points, picks = x.numpy()[own], [starts[cloud] if starts else 0]
        nearest = np.full(len(own), 5e4 if on_gpu else np.inf, np.float32)
        while len(picks) < np.float32(len(own)) * np.float32(ratio):
            nearest = np.minimum(nearest, squared_distances(points, points[picks[-1]]))
            picks.append(best(nearest, 256 if on_gpu else 1))
        rows += own[picks].tolist()
    return rows


def expected_edges(x, y, batch_x, batch_y, choose):
    """choose(query, rows of its cloud, their squared distances) gives its neighbours."""
    edges = []
    for query, centre in enumerate(y.numpy()):
        (own,) = np.nonzero(batch_x.numpy() == int(batch_y[query]))
        edges += [[query, int(row)] for row in choose(query, own, squared_distances(x.numpy()[own], centre))]
    return edges


def k_nearest(k):
    return lambda _, rows, squares: rows[squares.argsort(kind="stable")[:k]]


def within(r, most, loops=True):
    return lambda query, rows, squares: rows[(squares < np.float32(r * r)) & (loops | (rows != query))][:most]


def pairs(edges):
    assert edges.dtype == torch.int64 and edges.shape[0] == 2 and edges.is_contiguous()
    return edges.T.tolist()


def batch_of(lengths):
    return torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths, dtype=torch.int64))


def ptr_of(lengths, device="cpu"):
    return torch.tensor([0, *lengths], device=device).cumsum(0)


def points_of(n, dims):
    """On a lattice whose step float32 cannot hold: ties, duplicates, and near ties that the rounding decides."""
    return torch.randint(6, (n, dims)) * 0.1


@pytest.fixture
def pyg():
    _pyg.install()
    return torch.ops.pyg


@pytest.fixture(params=["cpu", "gpu's rules", pytest.param("cuda", marks=pytest.mark.gpu)])
def rules(request, monkeypatch):
    """A device, and whether ties go as in the originals' GPU kernels."""
    if request.param == "gpu's rules":
        monkeypatch.setattr(sampling, "_ON_CPU", sampling._ON_GPU)
    return ("cuda" if request.param == "cuda" else "cpu"), request.param != "cpu"


@pytest.mark.parametrize(("dims", "scale"), [(1, 1), (3, 1), (3, 1000), (5, 1), (5, 1000)])
@pytest.mark.parametrize(("lengths", "ratio"), [((700, 0, 1, 30), 0.4), ((600, 600), 0.1), ((10, 100), 0.3)])
def test_fps(pyg, rules, dims, scale, lengths, ratio):
    (device, on_gpu), x, batch = rules, points_of(sum(lengths), dims) * scale, batch_of(lengths)
    expected, there = expected_samples(x, batch, ratio, on_gpu), x.to(device)
    assert cluster.fps(there, batch.to(device), ratio, random_start=False).tolist() == expected
    assert cluster.fps(there, None, torch.tensor(ratio), False, ptr=ptr_of(lengths).tolist()).tolist() == expected
    assert pyg.fps(there, ptr_of(lengths, device), ratio, False).tolist() == expected


def test_fps_starts_where_the_seed_says(rules):
    (device, on_gpu), lengths = rules, [900, 0, 300]
    x, batch = points_of(1200, 3), batch_of(lengths)
    torch.manual_seed(5)
    starts = (torch.rand(3, device=device).cpu() * torch.tensor(lengths)).long().tolist()
    torch.manual_seed(5)
    first, second = (cluster.fps(x.to(device), batch.to(device)).tolist() for _ in range(2))
    assert first == expected_samples(x, batch, 0.5, on_gpu, starts) != second


def test_fps_with_a_ratio_for_each_cloud(device):
    x, batch = torch.arange(8.0, device=device), batch_of([4, 4]).to(device)
    assert cluster.fps(x, batch, torch.tensor([0.25, 1.25]), False).tolist() == [0, 4, 7, 5, 6, 4]
    assert cluster.fps(x.view(2, 2, 2), ratio=1, random_start=False).tolist() == [0, 1]


@settings(max_examples=30)
@given(
    sizes=st.lists(st.tuples(st.integers(0, 60), st.integers(0, 20)), min_size=1, max_size=4),
    even=st.booleans(),
    dims=st.sampled_from([1, 2, 3, 7]),
    k=st.sampled_from([0, 1, 3, 4]),
    r=st.sampled_from([0.0, 0.1, 0.3, 0.5, math.inf]),
    loops=st.booleans(),
)
def test_any_search(sizes, even, dims, k, r, loops):
    _pyg.install()
    in_x, in_y = zip(*(sizes[:1] * 3 if even else sizes), strict=True)
    x, y, batch_x, batch_y = points_of(sum(in_x), dims), points_of(sum(in_y), dims), batch_of(in_x), batch_of(in_y)
    near, inside = (expected_edges(x, y, batch_x, batch_y, rule) for rule in (k_nearest(k), within(r, k, loops)))
    for device in ["cpu", *["cuda"] * torch.cuda.is_available()]:
        sides, batches = (x.to(device), y.to(device)), (batch_x.to(device), batch_y.to(device))
        ptrs = (ptr_of(in_x, device), ptr_of(in_y, device))
        assert pairs(cluster.knn(*sides, k, *batches)) == near == pairs(torch.ops.pyg.knn(*sides, *ptrs, k))
        assert pairs(cluster.radius(*sides, r, *batches, k, 1, len(in_x), not loops)) == inside
        assert pairs(torch.ops.pyg.radius(*sides, *ptrs, r, k, 1, not loops)) == inside


@pytest.mark.parametrize("loop", [False, True])
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_graphs(device, loop, flow):
    x, batch = points_of(300, 2), batch_of([250, 0, 2, 48])
    near = [(a, b) for a, b in expected_edges(x, x, batch, batch, k_nearest(4 - loop)) if loop or a != b]
    inside = expected_edges(x, x, batch, batch, within(0.15, 9, loop))
    turn = slice(None, None, -1 if flow == "source_to_target" else 1)
    x, batch = x.to(device).requires_grad_(), batch.to(device).int()
    assert pairs(cluster.knn_graph(x, 3, batch, loop, flow)) == [list(edge)[turn] for edge in near]
    assert pairs(cluster.radius_graph(x, 0.15, batch, loop, 9, flow)) == [edge[turn] for edge in inside]


def test_a_table_grows_only_as_far_as_the_fullest_ball(device, monkeypatch):
    monkeypatch.setattr(searches, "_MOST_INITIAL_ENTRIES", 0)
    x, batch = points_of(900, 1), batch_of([900])
    edges = cluster.radius(x.to(device), x[:9].to(device), 0.05, max_num_neighbors=2**40)
    assert pairs(edges) == expected_edges(x, x[:9], batch, batch, within(0.05, 900)) and edges.shape[1] > 9 * 65


@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.long), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_the_short_way_to_read_a_batch_vector(device):
    def offsets(batch, batch_size=None):
        found = batches.Partition._in_one_launch(torch.tensor(batch, dtype=torch.int64, device=device), batch_size)
        return None if found is None else found.offsets_on(device).tolist()

    assert offsets([1, 1, 4]) == [0, 0, 2, 2, 2, 3] and offsets([0], 3) == [0, 1, 1, 1] and offsets([]) == [0]
    assert offsets([1023]) == [0] * 1024 + [1]
    assert [offsets(batch) for batch in ([1, 0], [-1, 0], [0, -(2**63)], [1024], [0, 2**63 - 1])] == [None] * 5
    assert offsets([0, 2], 2) is None


def test_cosine(device):
    x, y = torch.randn(200, 7) * torch.rand(200, 1).mul(9).exp(), torch.randn(20, 7)
    x[0] = 0
    angles = torch.nn.functional.normalize(y.double()) @ torch.nn.functional.normalize(x.double()).T
    expected = (angles[:, 1:].topk(3).indices + 1).flatten().tolist()
    assert cluster.knn(x.to(device), y.to(device), 3, cosine=True)[1].tolist() == expected


def test_nearest(pyg, device):
    in_x, in_y = [40, 0, 9], [2500, 3, 1]
    x, y, batch_x, batch_y = points_of(49, 3) + 0.05, points_of(2504, 3), batch_of(in_x), batch_of(in_y)
    lanes = 1024 if device == "cuda" else 1
    edges = expected_edges(y, x, batch_y, batch_x, lambda _, rows, squares: [rows[best(-squares, lanes)]])
    x, y, expected = x.to(device), y.to(device), [row for _, row in edges]
    assert cluster.nearest(x, y, batch_x.to(device), batch_y.to(device)).tolist() == expected
    assert pyg.nearest(x, y, ptr_of(in_x, device), ptr_of(in_y, device)).tolist() == expected


@pytest.mark.parametrize("dtype", [torch.float16, torch.int32, pytest.param(torch.float64, marks=pytest.mark.long)])
def test_other_dtypes_and_points_that_are_not_finite(device, dtype):
    x = torch.tensor([0, 1, 3, 7], device=device, dtype=dtype)
    if dtype.is_floating_point:
        x = torch.cat([x, x.new_tensor([math.nan, math.inf])])
    assert pairs(cluster.knn_graph(x, 1)) == [[1, 0], [0, 1], [1, 2], [2, 3]]
    assert pairs(cluster.radius(x, x[1:2], 2.5)) == [[0, 0], [0, 1], [0, 2]]
    assert cluster.fps(x, ratio=0.5, random_start=False).tolist()[:2] == [0, 3]


def test_no_points(device):
    none, some = torch.empty(0, 3, device=device), torch.rand(4, 3, device=device)
    assert cluster.knn(none, some, 2).shape == cluster.radius(some, none, 1.0).shape == (2, 0)
    assert cluster.fps(none, batch_of([]).to(device)).shape == cluster.nearest(none, some).shape == (0,)


X, TWO = torch.zeros(4, 3), torch.tensor([0, 0, 1, 1])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: cluster.knn(X, X, 1, TWO.flip(0), TWO), "knn: batch_x: batch must be sorted"),
        (lambda: cluster.radius(X, X, 1.0, TWO, TWO[:3]), "radius: batch_y: .* each of 4 values, got 3"),
        (lambda: cluster.knn(X, X, 1, TWO), "both batch_x and batch_y are needed"),
        (lambda: cluster.knn(X, X, 1, TWO, TWO, batch_size=1), "below batch_size"),
        (lambda: cluster.knn(X, X[:, :2], 1), r"\by\b"),
        (lambda: cluster.knn(X, X, -1), "k >= 0"),
        (lambda: cluster.knn_graph(X, 1, TWO.float()), "must hold integers"),
        (lambda: cluster.knn_graph(X, 1, flow="up"), "flow must be"),
        (lambda: cluster.radius(X, X, math.nan), "r >= 0"),
        (lambda: cluster.fps(X, ratio=0.0), "ratio must be positive"),
        (lambda: cluster.fps(X, TWO, torch.ones(3)), "one for each of 2 clouds"),
        (lambda: cluster.fps(X, ptr=[0, 9, 4]), "ptr: it must ascend from 0 to 4"),
        (lambda: cluster.nearest(X, X, TWO, TWO * 0), "cloud 1 has points in x but none in y"),
        (lambda: torch.ops.pyg.fps(X, torch.tensor([0, 4]), 1.5), "at most 1"),
        (lambda: torch.ops.pyg.knn(X, X, torch.tensor([0, 5]), torch.tensor([0, 4])), "ptr_x: it must ascend"),
        (lambda: cluster.grid_cluster(X, X[0]), "has no grid_cluster"),
    ],
)
def test_bad_arguments_are_named(pyg, call, words):
    with pytest.raises((ValueError, TypeError, NotImplementedError), match=words):
        call()


def searched(x: torch.Tensor, batch: torch.Tensor) -> list[torch.Tensor]:
    rows = cluster.fps(x, batch, 0.5, False)
    return [
        cluster.knn(x, x[rows], 3, batch, batch[rows]),
        cluster.radius_graph(x, 0.3, batch),
        cluster.nearest(x, x[rows], batch, batch[rows]),
        torch.ops.pyg.knn(x, x, None, None, 2),
    ]


@pytest.mark.filterwarnings("ignore:`torch.jit")
@pytest.mark.parametrize(
    "wrap",
    [
        lambda function: torch.compile(function, fullgraph=True, backend="aot_eager"),
        torch.jit.script,
        pytest.param(lambda function: ow.checked()(function), marks=pytest.mark.long),
    ],
    ids=["compiled", "scripted", "checked"],
)
def test_other_ways_to_run(pyg, device, wrap):
    given = (torch.rand(50, 3, device=device), batch_of([30, 20]).to(device))
    assert [each.tolist() for each in wrap(searched)(*given)] == [each.tolist() for each in searched(*given)]


def shapes(device):
    """Eight clouds of unlike sizes: by turns a ball's surface and a flat disc."""
    lengths = range(60, 100, 5)
    clouds = [torch.nn.functional.normalize(torch.randn(n, 3)) * torch.tensor([1, 1, n % 2]) for n in lengths]
    return torch.cat(clouds).to(device), batch_of(lengths).to(device), (torch.tensor(lengths) % 2).to(device)


def pointnet2(nn):
    down, up = nn.PointNetConv(nn.MLP([3, 16, 16]), add_self_loops=False), nn.MLP([16, 16, 2])

    def forward(pos, batch):
        rows = nn.fps(pos, batch, ratio=0.25)
        edges = nn.radius(pos, pos[rows], 0.7, batch, batch[rows], max_num_neighbors=16).flip(0)
        coarse = down(None, (pos, pos[rows]), edges)
        return nn.global_mean_pool(up(nn.knn_interpolate(coarse, pos[rows], pos, batch[rows], batch, k=3)), batch)

    return torch.nn.ModuleList([down, up]), forward


def dgcnn(nn):
    first, second = nn.DynamicEdgeConv(nn.MLP([6, 16, 16]), 16), nn.DynamicEdgeConv(nn.MLP([32, 16, 2]), 16)
    return torch.nn.ModuleList([first, second]), lambda pos, b: nn.global_mean_pool(second(first(pos, b), b), b)


@needs_pyg
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*torch-scatter")
@pytest.mark.parametrize("network", [pointnet2, dgcnn])
def test_the_layers_of_pyg_train(pyg, device, network):
    layers, forward = network(importlib.import_module("torch_geometric.nn"))
    optimiser, (pos, batch, labels) = torch.optim.Adam(layers.to(device).parameters(), 0.02), shapes(device)
    losses = []
    for _ in range(25):
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(forward(pos, batch), labels)
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 5 and forward(pos, batch).argmax(1).tolist() == labels.tolist()


@needs_pyg
@pytest.mark.long
@pytest.mark.parametrize("early", ["", "import torch_geometric.nn"])
def test_pyg_may_be_imported_before_or_after(python, early):
    script = f"""
import torch, opweld.compat
{early}
opweld.compat.install("pyg", "torch_cluster")
opweld.compat.install("pyg")
from torch_geometric import nn, typing
from torch_cluster.knn import knn_graph
x = torch.tensor([[0.0], [1], [3]])
print(nn.knn_graph(x, 1).tolist(), knn_graph(x, 1).tolist(), typing.WITH_PYG_LIB, typing.WITH_GRACLUS)
"""
    assert python(script).strip() == "[[1, 0, 1], [0, 1, 2]] [[1, 0, 1], [0, 1, 2]] False False"


@pytest.mark.long
def test_an_installed_pyg_lib_keeps_its_other_operators(python, tmp_path):
    (tmp_path / "pyg_lib.py").write_text(f"""
import torch
library = torch.library.Library("pyg", "DEF")
library.define("index_sort(Tensor x) -> Tensor")
library.impl("index_sort", lambda x: x.sort().values, "CPU")
library.define("nearest({_pyg._INPUTS}) -> Tensor")
library.impl("nearest", lambda x, y: x * 0, "CPU")
""")
    script = """
import torch, opweld.compat
opweld.compat.install("pyg")
import pyg_lib
x, ops = torch.tensor([4.0, 1]), torch.ops.pyg
print(pyg_lib.library.kind, ops.index_sort(x).tolist(), ops.nearest(x, x).tolist(), ops.knn(x, x)[1].tolist())
"""
    assert python(script).strip() == "DEF [1.0, 4.0] [0, 1] [0, 1]"
