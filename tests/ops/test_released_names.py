"""Every name that `opweld.ops` had in the first release keeps its type, its parameters and its pickled form."""

import inspect
import pickle

import pytest
import torch

import opweld as ow
from opweld import ops

# The module that a pickle names, and the parameters. More may follow, with defaults.
FUNCTIONS = {
    "ball_query": ("neighbours.ball_query", "points, centres, radius, k"),
    "contours": ("fields.contours", "field, level=0.0"),
    "farthest_point_sample": ("sampling.sampling", "points, m"),
    "gather_points": ("grouping.grouping", "features, idx"),
    "group_points": ("grouping.grouping", "features, idx"),
    "marching_squares": ("fields.marching_squares", "field, level=0.0"),
    "padded_to_ragged": ("ragged.padding", "padded, rows"),
    "query_and_group": ("grouping.neighbourhoods", "points, centres, radius, k, features=None"),
    "ragged_to_padded": ("ragged.padding", "x, pad=0, length=None"),
    "three_interpolate": ("grouping.interpolation", "features, idx, weight"),
    "three_nn": ("neighbours.three_nn", "points, queries"),
    "voxel_query": ("neighbours.voxel_query", "points, centres, centre_voxels, point_indices, reach, radius, k"),
}
# The module that a pickle imports, and the signature.
OPS = {
    "metaballs": ("fields.metaballs", "(T[..., K, 3] balls, int height, int width) -> T[..., height, width] field"),
    "ragged_max": ("ragged.reductions", "(T[B, *N, ...] x) -> T[B, ...] out"),
    "ragged_mean": ("ragged.reductions", "(T[B, *N, ...] x) -> T[B, ...] out"),
    "ragged_softmax": ("ragged.softmax", "(T[B, *N, ...] x) -> T[B, *N, ...] out"),
    "ragged_sum": ("ragged.reductions", "(T[B, *N, ...] x) -> T[B, ...] out"),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name):
    function, (module, released) = getattr(ops, name), FUNCTIONS[name]
    parameters, count = [*inspect.signature(function).parameters.values()], released.count(",") + 1
    assert inspect.isfunction(function)
    assert ", ".join(str(each.replace(annotation=each.empty)) for each in parameters[:count]) == released
    assert all(each.kind == each.POSITIONAL_OR_KEYWORD for each in parameters[:count])
    assert all(each.default is not each.empty for each in parameters[count:])
    assert pickle.loads(f"copweld.ops.{module}\n{name}\n.".encode()) is function
    assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.parametrize("name", OPS)
def test_ops(name):
    op, (module, signature) = getattr(ops, name), OPS[name]
    assert isinstance(op, ow.Op)
    assert (op.name, op.signature) == (f"opweld::{name}", f"opweld::{name}{signature}")
    assert op.torch_op is getattr(torch.ops.opweld, name).default
    assert [*inspect.signature(op).parameters] == (["balls", "height", "width"] if name == "metaballs" else ["x"])
    assert op.__reduce__()[1:] == ((op.name,), f"opweld.ops.{module}")
    assert pickle.loads(pickle.dumps(op)) is op


@pytest.mark.long
@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
def test_check_takes_a_ragged_sum(dtype):
    x = ow.Ragged.from_list([[1, 2], [], [3]], dtype)
    ow.testing.check(ops.ragged_sum, lambda x: torch.stack([row.sum() for row in x]), x)
