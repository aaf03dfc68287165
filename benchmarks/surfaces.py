"""Marching cubes beside PyTorch3D, VTK and scikit-image, and metaballs in space beside PyTorch."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, cast

import numpy as np
import torch

from opweld import ops
from opweld.cli.bench.harness import Settings, Table, Work, cpu_threads, gpu_time, ratio, require_equal, wall_times

Mesh = tuple[torch.Tensor, torch.Tensor]
_BALLS = 32


def run(settings: Settings) -> Iterator[Table]:
    yield _on_a_gpu(settings) if settings.device == "cuda" else _on_one_thread(settings)
    yield _growth(settings)
    yield _metaballs(settings)


def _mesh(field: torch.Tensor) -> Mesh:
    return cast(Mesh, ops.marching_cubes(field))


def _axes(side: int, device: str) -> tuple[torch.Tensor, ...]:
    """x, y and z, from 0 to 1."""
    line = torch.linspace(0, 1, side, device=device)
    return line, line[:, None], line[:, None, None]


def _sphere(side: int, device: str) -> torch.Tensor:
    x, y, z = (axis - 0.5 for axis in _axes(side, device))
    return 0.4 - (x * x + y * y + z * z).sqrt()


def _gyroid(side: int, device: str, periods: int = 2) -> torch.Tensor:
    x, y, z = (2 * math.pi * periods * axis + 0.1 for axis in _axes(side, device))
    return x.sin() * y.cos() + y.sin() * z.cos() + z.sin() * x.cos()


def _noise(side: int, device: str) -> torch.Tensor:
    return torch.randn(side, side, side, generator=torch.Generator().manual_seed(0)).to(device)


def _fields(settings: Settings, side: int) -> Iterator[tuple[str, torch.Tensor]]:
    side, device = 32 if settings.quick else side, settings.device
    yield f"sphere, {side}³", _sphere(side, device)
    yield f"gyroid, {side}³", _gyroid(side, device)
    yield f"gyroid, {side // 4}³", _gyroid(side // 4, device, 1)
    yield f"noise, {side // 2}³", _noise(side // 2, device)


def _require_same_surface(who: str, name: str, theirs: tuple[Any, Any], ours: Mesh) -> None:
    """Peers have their own order, and their own triangles in a cell. On noise those change the area."""

    def summary(vertices: Any, faces: Any) -> tuple[torch.Tensor, ...]:
        points = torch.as_tensor(vertices).double()
        a, b, c = points[torch.as_tensor(faces).long()].unbind(1)
        turns = 2 * math.pi * points  # these tell where on its edge each vertex lies
        moments = torch.cat([points.mean(0), turns.sin().mean(0), turns.cos().mean(0)])
        return moments, torch.linalg.cross(b - a, c - a).norm(dim=1).sum()

    (moments, area), (our_moments, our_area) = summary(*theirs), summary(*ours)
    require_equal(f"{who}'s number of vertices", len(theirs[0]) / len(ours[0]), 1.0, 1e-3)
    require_equal(f"{who}'s vertices", moments, our_moments, 1e-3)
    require_equal(f"{who}'s area", area / our_area, 1.0, 0.05 if "noise" in name else 0.005)


def _on_a_gpu(settings: Settings) -> Table:
    table = Table(
        "Marching cubes: µs a call, host and its wait included",
        ("Field", "Faces", "opweld", "Read and write", "Over that", "Its gradient", "PyTorch3D", "Speed-up"),
    )
    table.notes.append(
        "Read and write is the faster of field.sum() and field.max(), then filling tensors of the mesh's size, "
        "on the GPU's own clock."
    )
    table.notes.append("PyTorch3D is left out on noise, to keep the run short.")
    pytorch3d = table.peer("pytorch3d.ops.marching_cubes")
    for name, field in _fields(settings, 512):
        mesh = _mesh(field)
        for got, expected in zip(mesh, _mesh(field.cpu()), strict=True):
            require_equal("marching_cubes", got, expected)
        works: dict[str, Work] = {"ours": partial(_mesh, field), "gradient": _gradient(field)}
        if pytorch3d and "noise" not in name:
            works["peer"] = partial(pytorch3d.marching_cubes, field[None], 0.0, return_local_coords=False)
            (vertices,), (faces,) = cast(Any, works["peer"]())
            _require_same_surface("PyTorch3D", name, (vertices, faces), mesh)
        times = {who: 1e6 * wall_times({who: work}, "cuda", 0.05)[who] for who, work in works.items()}
        read = min(gpu_time(field.sum), gpu_time(field.max))
        limit = 1e6 * (read + sum(gpu_time(partial(part.fill_, 1)) for part in mesh))
        ours, peer = times["ours"], times.get("peer")
        table.add(name, len(mesh[1]), ours, limit, ratio(ours, limit), times["gradient"], peer, ratio(peer, ours))
    return table


def _gradient(field: torch.Tensor) -> Work:
    leaf = field.detach().requires_grad_()
    vertices, _ = _mesh(leaf)
    return partial(torch.autograd.grad, vertices, leaf, torch.ones_like(vertices), retain_graph=True)


def _on_one_thread(settings: Settings) -> Table:
    table = Table(
        "Marching cubes on one thread: ms a call",
        ("Field", "Faces", "opweld", "Its gradient", "VTK", "scikit-image", "Speed-up"),
    )
    table.notes.append("VTK runs Flying Edges, with no normals or scalars. The speed-up is over the faster peer.")
    vtk, measure = table.peer("vtkmodules.vtkFiltersCore"), table.peer("skimage.measure")
    for name, field in _fields(settings, 256):
        with cpu_threads(1):
            mesh = _mesh(field)
            works: dict[str, Work] = {"ours": partial(_mesh, field), "gradient": _gradient(field)}
            if vtk:
                works["vtk"] = flying_edges = _flying_edges(field)
                _require_same_surface("VTK", name, flying_edges(), mesh)
            if measure:
                works["skimage"] = partial(measure.marching_cubes, field.numpy(), 0, method="lorensen")
                points, faces, *_ = cast(Any, works["skimage"]())
                _require_same_surface("scikit-image", name, (points[:, ::-1].copy(), faces.copy()), mesh)
            times = {who: 1e3 * s for who, s in wall_times(works, seconds=0.01 if settings.quick else 0.5).items()}
        peers = [times.get("vtk"), times.get("skimage")]
        best = min((peer for peer in peers if peer), default=None)
        table.add(name, len(mesh[1]), times["ours"], times["gradient"], *peers, ratio(best, times["ours"]))
    return table


def _flying_edges(field: torch.Tensor) -> Callable[[], tuple[np.ndarray, np.ndarray]]:
    from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
    from vtkmodules.vtkCommonCore import vtkSMPTools
    from vtkmodules.vtkCommonDataModel import vtkImageData
    from vtkmodules.vtkFiltersCore import vtkFlyingEdges3D

    vtkSMPTools.SetBackend("Sequential")
    image = vtkImageData()
    image.SetDimensions(*reversed(field.shape))
    image.GetPointData().SetScalars(numpy_to_vtk(field.numpy().ravel()))
    surface = vtkFlyingEdges3D()
    surface.SetInputData(image)
    surface.SetValue(0, 0.0)
    surface.ComputeNormalsOff()
    surface.ComputeScalarsOff()

    def extract() -> tuple[np.ndarray, np.ndarray]:
        surface.Modified()
        surface.Update()
        mesh = surface.GetOutput()
        corners = vtk_to_numpy(mesh.GetPolys().GetConnectivityArray())
        return vtk_to_numpy(mesh.GetPoints().GetData()), corners.reshape(-1, 3)

    return extract


def _growth(settings: Settings) -> Table:
    table = Table("Marching cubes on a gyroid, at ten times the size", ("Field", "Faces", "ms", "Growth"))
    side = 16 if settings.quick else 384 if settings.device == "cuda" else 160
    cell, first = _gyroid(side, settings.device), None
    cases = {f"{side}³": cell, "ten times as deep": cell.repeat(10, 1, 1), "a batch of ten": cell.repeat(10, 1, 1, 1)}
    for name, field in cases.items():
        work = partial(ops.marching_cubes, field)
        with cpu_threads(1):
            taken = wall_times({name: work}, settings.device, 0.01 if settings.quick else 0.1)[name]
        first, faces = first or taken, work()[1]
        table.add(
            name, len(faces if isinstance(faces, torch.Tensor) else faces.values), 1e3 * taken, ratio(taken, first)
        )
    return table


def _in_pytorch(balls: torch.Tensor, side: int) -> torch.Tensor:
    cx, cy, cz, r = balls[:, :, None, None, None].unbind(1)
    line = torch.arange(side, device=balls.device)
    return (r * r / ((line - cx) ** 2 + ((line[:, None] - cy) ** 2 + ((line[:, None, None] - cz) ** 2 + 0.1)))).sum(
        0
    ) - 1


def _metaballs(settings: Settings) -> Table:
    side = 16 if settings.quick else 256 if settings.device == "cuda" else 128
    table = Table(f"Metaballs, {_BALLS} balls in {side}³: µs", ("Work", "A call", "Times opweld's field"))
    unit = torch.rand(_BALLS, 4, generator=torch.Generator().manual_seed(0))
    balls = (side * unit * torch.tensor([1, 1, 1, 0.08])).to(settings.device)
    field = partial(ops.metaballs, balls, side, side, side)
    require_equal("metaballs", field(), _in_pytorch(balls, side), 1e-4)
    leaf = balls.clone().requires_grad_()
    values = ops.metaballs(leaf, side, side, side)
    works: dict[str, Work] = {
        "field, opweld": field,
        "field, eager PyTorch": partial(_in_pytorch, balls, side),
        "its gradient, opweld": partial(torch.autograd.grad, values, leaf, torch.ones_like(values), retain_graph=True),
        "field and mesh, opweld": lambda: _mesh(field()),
    }
    times = wall_times(works, settings.device, 0.01 if settings.quick else 0.1)
    for who, seconds in times.items():
        table.add(who, 1e6 * seconds, ratio(seconds, times["field, opweld"]))
    return table
