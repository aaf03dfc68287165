"""The layers under torch.export, with any number of clouds and points."""

import pytest
import torch

from opweld.compat.pointnet2_batch import pointnet2_utils as batch
from opweld.compat.pointnet2_ops import pointnet2_modules as modules
from opweld.compat.pointnet2_stack import pointnet2_utils as stack
from opweld.compat.pointnet2_stack import voxel_query_utils


class Dense(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.down = modules.PointnetSAModuleMSG(6, [0.3, 0.6], [4, 8], [[4, 5], [4, 2]])
        self.whole = modules.PointnetSAModule([7, 3])
        self.spread, self.up = modules.PointnetFPModule([10, 7]), modules.PointnetFPModule([11, 2])

    def forward(self, xyz, features):
        centres, pooled = self.down(xyz, features)
        pooled = self.spread(centres, None, pooled, self.whole(centres, pooled)[1])
        picked = batch.gather_operation(features, batch.farthest_point_sample(xyz, 5))
        return self.up(xyz, centres, features, pooled), picked

    @staticmethod
    def inputs(clouds, points):
        return torch.rand(clouds, points, 3), torch.randn(clouds, 4, points)


class Stacked(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.balls, self.voxels = (
            stack.QueryAndGroup(0.5, 4),
            voxel_query_utils.VoxelQueryAndGrouping([0, 0, 2], 0.9, 3),
        )

    def forward(self, xyz, features, counts, coords, grid):
        centres, few = xyz[stack.stack_farthest_point_sample(xyz, counts, 6)], torch.full_like(counts, 6)
        pooled = self.balls(xyz, counts, centres, few, features)[0].amax(2)
        distances, idx = stack.three_nn(xyz, counts, centres, few)
        in_voxels = self.voxels(coords, xyz, counts, xyz, counts, features, grid)
        return stack.three_interpolate(pooled, idx, distances), *in_voxels

    @staticmethod
    def inputs(clouds, points):
        rows = torch.arange(clouds * points, dtype=torch.int32)
        coords = torch.stack([rows // points, rows * 0, rows * 0, rows % points], 1)
        counts, grid = torch.full((clouds,), points, dtype=torch.int32), rows.view(clouds, 1, 1, points)
        return torch.rand(len(rows), 3), torch.randn(len(rows), 4), counts, coords, grid


B = torch.export.Dim("B", max=65535)  # the limit of torch's own layers on a GPU
N, X = torch.export.dims("N", "X")
DYNAMIC = {Dense: ({0: B, 1: N}, {0: B, 2: N}), Stacked: ({0: N}, {0: N}, {0: B}, {0: N}, {0: B, 3: X})}


@pytest.mark.parametrize("kind", DYNAMIC)
@pytest.mark.parametrize("strict", [False, True])
def test_any_batch_and_point_count(device, kind, strict):
    model = kind().eval().to(device)
    first, second = (tuple(x.to(device) for x in kind.inputs(*sizes)) for sizes in ((2, 20), (5, 33)))
    program = torch.export.export(model, first, dynamic_shapes=DYNAMIC[kind], strict=strict)
    torch.testing.assert_close(program.module()(*second), model(*second))


def test_saved_programs_load_after_the_import_alone(python, tmp_path):
    model, inputs = Dense().eval(), Dense.inputs(2, 20)
    torch.export.save(torch.export.export(model, inputs), tmp_path / "model.pt2")
    torch.jit.trace(model, inputs).save(tmp_path / "model.pt")
    torch.save((inputs, model(*inputs)), tmp_path / "case.pt")
    script = """
import pathlib, sys, torch, opweld.ops
def unread(package):
    folder = pathlib.Path(package.__file__).parent
    loaded = {getattr(module, "__file__", None) for name, module in sys.modules.items() if name.startswith("opweld")}
    return [path.name for path in folder.rglob("*.py") if str(path) not in loaded]
print(unread(opweld.ops))
import opweld.compat
print(unread(opweld.compat))
inputs, expected = torch.load("case.pt")
for model in (torch.export.load("model.pt2").module(), torch.jit.load("model.pt")):
    torch.testing.assert_close(model(*inputs), expected)
"""
    assert python(script) == "[]\n[]\n"
