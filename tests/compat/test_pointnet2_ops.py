import pickle

import pytest
import torch

from opweld.compat import pointnet2_batch_cuda
from opweld.compat.pointnet2_ops import _ext
from opweld.compat.pointnet2_ops import pointnet2_modules as modules
from opweld.compat.pointnet2_ops import pointnet2_utils as utils

each_device = pytest.mark.usefixtures("on_device")


@each_device
def test_sampling_passes_over_points_at_the_origin():
    points = torch.tensor([[[x, 0.0, 0.0] for x in (9, 0.01, 5, 8)]])
    assert _ext.furthest_point_sampling(points, 4).tolist() == [[0, 2, 3, 0]]
    assert utils.furthest_point_sample(points, 4).tolist() == [[0, 2, 3, 0]]


@each_device
def test_the_extensions_searches():
    points, queries = torch.tensor([[[5.0, 0, 0], [0, 0, 0]]]), torch.tensor([[[1.0, 0, 0], [-7, 0, 0]]])
    assert _ext.ball_query(queries, points, 2.0, 2).tolist() == [[[1, 1], [0, 0]]]
    dist2, idx = _ext.three_nn(queries[:, :1], points)
    assert (dist2.tolist(), idx.tolist()) == ([[[1, 16, torch.inf]]], [[[1, 0, 0]]])


@each_device
@pytest.mark.parametrize("name", ["gather_points", "group_points", "three_interpolate"])
def test_the_extensions_gathers(name):
    features, idx = torch.randn(1, 4, 7, requires_grad=True), torch.randint(7, (1, 8, 3), dtype=torch.int32)
    idx = idx[..., 0] if name == "gather_points" else idx
    weights = [torch.rand(1, 8, 3)] if name == "three_interpolate" else []
    expected = (features[:, :, idx[0]] * weights[0]).sum(-1) if weights else features[:, :, idx[0]]
    out, grad = getattr(_ext, name)(features, idx, *weights), torch.randn_like(expected)
    assert not out.requires_grad
    torch.testing.assert_close(out, expected)
    gradient = getattr(_ext, f"{name}_grad")(grad, idx, *weights, 7)
    torch.testing.assert_close(gradient, torch.autograd.grad(expected, features, grad)[0])


def shapes(module):
    return {name: tuple(value.shape) for name, value in module.state_dict().items()}


def test_checkpoints_keys():
    norm = {"weight": (8,), "bias": (8,), "running_mean": (8,), "running_var": (8,), "num_batches_tracked": ()}
    assert shapes(modules.PointnetSAModuleMSG(4, [0.1, 0.2], [2, 2], [[1, 8], [1, 8, 8]])) == {
        "mlps.0.0.weight": (8, 4, 1, 1),
        "mlps.1.0.weight": (8, 4, 1, 1),
        "mlps.1.3.weight": (8, 8, 1, 1),
        **{f"mlps.{layer}.{name}": shape for layer in ("0.1", "1.1", "1.4") for name, shape in norm.items()},
    }
    assert shapes(modules.PointnetFPModule([2, 3, 4], bn=False)) == {
        "mlp.0.weight": (3, 2, 1, 1),
        "mlp.0.bias": (3,),
        "mlp.2.weight": (4, 3, 1, 1),
        "mlp.2.bias": (4,),
    }


@each_device
def test_set_abstraction():
    points, features = torch.rand(1, 20, 3) + 1, torch.randn(1, 4, 20)
    layer = modules.PointnetSAModule([4, 6], npoint=5, radius=0.5, nsample=20, bn=False).double()
    centres, pooled = layer(points, features.double())
    assert torch.equal(centres[0], points[0, utils.furthest_point_sample(points, 5)[0]])
    for centre, got in zip(centres[0], pooled[0].t(), strict=True):
        near = (points[0] - centre).norm(dim=1) < 0.5
        inputs = torch.cat([(points[0] - centre).t(), features[0]])[None, :, near, None]
        torch.testing.assert_close(got, layer.mlps[0](inputs.double()).amax((0, 2, 3)))
    centres, pooled = modules.PointnetSAModule([4, 6])(points, features)
    assert (centres, pooled.shape) == (None, (1, 6, 1))


@each_device
def test_feature_propagation():
    unknown, known, own, features = torch.rand(1, 9, 3), torch.rand(1, 3, 3), torch.randn(1, 2, 9), torch.randn(1, 4, 3)
    layer, closeness = modules.PointnetFPModule([6]), 1 / (unknown[:, None] - known[:, :, None]).norm(dim=-1)
    expected = torch.cat([features @ (closeness / closeness.sum(1, keepdim=True)), own], 1)
    torch.testing.assert_close(layer(unknown, known, own, features), expected)
    assert torch.equal(layer(unknown, None, None, features[..., :1]), features[..., :1].expand(1, 4, 9))


@each_device
def test_torch_compile():
    layer, points = modules.PointnetSAModule([4, 6], 5, 0.5, 4), torch.rand(2, 20, 3)
    features = torch.randn(2, 4, 20, requires_grad=True)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(
        *(torch.autograd.grad(f(points, features)[1].square().sum(), features) for f in (compiled, layer))
    )


def test_extension_functions_compile_and_pickle_and_autograd_does_not_see_them():
    def gathered(features, idx):
        out = features.new_empty(1, 1, 2)
        code = pointnet2_batch_cuda.gather_points_wrapper(1, 1, 3, 2, features, idx, out)
        return code * out + _ext.gather_points(features, idx)

    features, idx = torch.tensor([[[1.0, 2, 3]]], requires_grad=True), torch.tensor([[2, 0]], dtype=torch.int32)
    for run in (gathered, torch.compile(gathered, fullgraph=True, backend="aot_eager")):
        out = run(features, idx)
        assert (out.tolist(), out.requires_grad) == ([[[6, 2]]], False)
    function = pointnet2_batch_cuda.gather_points_wrapper
    assert pickle.loads(pickle.dumps(function)) is function
