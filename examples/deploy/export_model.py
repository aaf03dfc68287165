"""Exports a small PointNet++ for main.cpp: an AOTInductor package, and its ops as a library.

python examples/deploy/export_model.py FOLDER [--device cpu] [--arch 9.0]
"""

import argparse
from pathlib import Path

import torch
from torch import nn

import opweld as ow
from opweld.ops import ball_query, farthest_point_sample, gather_points, group_points


class SetAbstraction(nn.Module):
    """Picks centres, and pools the ball around each into one feature vector."""

    def __init__(self, centres, radius, inputs, outputs):
        super().__init__()
        self.centres, self.radius, self.layer = centres, radius, nn.Linear(3 + inputs, outputs)

    def forward(self, points, features):
        centres = gather_points(points.mT, farthest_point_sample(points, self.centres))
        idx = ball_query(points, centres.mT, self.radius, 16)
        balls = torch.cat([group_points(points.mT, idx) - centres[..., None], group_points(features, idx)], 1)
        return centres.mT, self.layer(balls.movedim(1, -1)).relu().amax(2).mT


class Classifier(nn.Module):
    def __init__(self, centres=(64, 16), widths=(16, 32)):
        super().__init__()
        self.near = SetAbstraction(centres[0], 0.2, 3, widths[0])
        self.far = SetAbstraction(centres[1], 0.4, *widths)
        self.head = nn.Linear(widths[1], 4)

    def forward(self, points):
        return self.head(self.far(*self.near(points, points.mT))[1].amax(2))


def export(model, points, folder, arch=None):
    """Writes model.pt2 and ops.so, with points.bin to try them on."""
    program = torch.export.export(model, (points,))
    ow.export_library(program, folder / "ops.so", arch=arch)
    torch._inductor.aoti_compile_and_package(program, package_path=str(folder / "model.pt2"))
    points.cpu().numpy().tofile(folder / "points.bin")


def example(device):
    torch.manual_seed(0)
    return Classifier().eval().requires_grad_(False).to(device), torch.rand(2, 256, 3).to(device)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--arch", action="append", help="a GPU architecture such as 9.0, or cpu for none")
    options = parser.parse_args()

    model, points = example(options.device)
    export(model, points, options.folder, options.arch)
    for scores in model(points).tolist():
        print(*scores)


if __name__ == "__main__":
    main()
