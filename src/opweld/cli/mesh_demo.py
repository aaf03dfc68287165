"""`opweld demo metaballs --3d`: a ring of drops that run together, as a mesh and a picture of it."""

from __future__ import annotations

import math
import time
from pathlib import Path
from typing import cast

import numpy as np
import torch

from opweld import ops
from opweld.cli import mesh_picture, picture
from opweld.cli.output_file import check_output

_SIDES = (128, 112, 160)  # depth, height and width; y points up
_DEFAULT_OUTPUT = Path("opweld-metaballs.obj")


def run(device: str, output: Path | None) -> None:
    """`output` names the mesh or the picture, and the other goes beside it."""
    mesh_path, picture_path = _paths(output or _DEFAULT_OUTPUT)
    balls = _balls().to(device)
    _mesh(balls)  # builds the kernels
    began = time.perf_counter()
    vertices, faces = _mesh(balls)
    milliseconds = 1e3 * (time.perf_counter() - began)
    mesh_path.write_bytes(_FORMATS[mesh_path.suffix.lower()](vertices.numpy(), faces.numpy()))
    picture_path.write_bytes(picture.png(mesh_picture.draw(vertices, faces)))
    print(f"Wrote {len(vertices):,} vertices and {len(faces):,} faces to {mesh_path}, and a picture to {picture_path}.")
    print(f"The field, {' × '.join(map(str, _SIDES))}, and its mesh took {milliseconds:.2f} ms on {device}.")


def _paths(output: Path) -> tuple[Path, Path]:
    check_output(output, *_FORMATS, ".png")
    is_picture = output.suffix.lower() == ".png"
    other = output.with_suffix(".obj" if is_picture else ".png")
    check_output(other, other.suffix)
    return (other, output) if is_picture else (output, other)


def _balls() -> torch.Tensor:
    """A wavy ring, and drops above it."""
    turn = torch.arange(11) * (2 * math.pi / 11)
    ring = [80 + 50 * turn.cos(), 36 + 9 * (3 * turn).sin(), 64 + 38 * turn.sin(), 9.7 + 1.5 * (4 * turn).cos()]
    drops = [[122.0, 64, 50, 7], [112, 86, 54, 4], [50, 68, 44, 7.5], [68, 79, 48, 5], [24, 76, 76, 3.5]]
    return torch.cat([torch.stack(ring, 1), torch.tensor(drops)])


def _mesh(balls: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    vertices, faces = ops.marching_cubes(ops.metaballs(balls, *_SIDES))
    return cast(torch.Tensor, vertices.cpu()), cast(torch.Tensor, faces.cpu())


def _obj(vertices: np.ndarray, faces: np.ndarray) -> bytes:
    lines = [f"v {x:.9g} {y:.9g} {z:.9g}\n" for x, y, z in vertices.tolist()]
    lines += [f"f {a} {b} {c}\n" for a, b, c in (faces + 1).tolist()]
    return "".join(lines).encode()


def _ply(vertices: np.ndarray, faces: np.ndarray) -> bytes:
    header = (
        f"ply\nformat binary_little_endian 1.0\nelement vertex {len(vertices)}\n"
        "property float x\nproperty float y\nproperty float z\n"
        f"element face {len(faces)}\nproperty list uchar int vertex_indices\nend_header\n"
    )
    rows = np.insert(faces.astype("<i4").view(np.uint8), 0, 3, axis=1)
    return header.encode() + vertices.astype("<f4").tobytes() + rows.tobytes()


_FORMATS = {".obj": _obj, ".ply": _ply}
