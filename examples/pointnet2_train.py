"""Trains a small PointNet++ to tell spheres, cubes, cylinders and tori apart, on a GPU if there is one.

python examples/pointnet2_train.py [--steps 60] [--device cpu]
"""

import argparse
import math

import torch
from torch import nn
from torch.nn.functional import cross_entropy, normalize

from opweld.ops import farthest_point_sample, gather_points, query_and_group

POINTS = 256


def sphere():
    return normalize(torch.randn(POINTS, 3))


def cube():
    return 0.7 * normalize(2 * torch.rand(POINTS, 3) - 1, p=math.inf)


def cylinder():
    return torch.cat([0.6 * normalize(torch.randn(POINTS, 2)), 1.8 * torch.rand(POINTS, 1) - 0.9], 1)


def torus():
    around, tube = normalize(torch.randn(POINTS, 2)), 0.25 * normalize(torch.randn(POINTS, 2))
    return torch.cat([around * (0.75 + tube[:, :1]), tube[:, 1:]], 1)


SHAPES = [sphere, cube, cylinder, torus]


def draw(count, device):
    """Noisy shapes, each turned about z and stretched a little, with their labels."""
    labels = torch.arange(count) % len(SHAPES)
    clouds = torch.stack([SHAPES[label]() for label in labels])
    turn = torch.polar(torch.ones(count, 1), 2 * math.pi * torch.rand(count, 1))
    clouds[..., :2] = torch.view_as_real(torch.complex(clouds[..., 0], clouds[..., 1]) * turn)
    clouds = clouds * (0.85 + 0.3 * torch.rand(count, 1, 3)) + 0.02 * torch.randn_like(clouds)
    return clouds.to(device), labels.to(device)


class SetAbstraction(nn.Module):
    """Picks centres, and pools the ball around each into one feature vector."""

    def __init__(self, centres, radius, inputs, outputs):
        super().__init__()
        self.centres, self.radius = centres, radius
        self.mlp = nn.Sequential(
            nn.Conv2d(3 + inputs, outputs, 1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.Conv2d(outputs, outputs, 1)
        )

    def forward(self, points, features):
        centres = gather_points(points.mT, farthest_point_sample(points, self.centres)).mT
        balls = query_and_group(points, centres, self.radius, 16, features)  # [B, 3 + inputs, centres, 16]
        return centres, self.mlp(balls).amax(3)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.levels = nn.ModuleList([SetAbstraction(48, 0.4, 0, 16), SetAbstraction(12, 0.9, 16, 48)])
        self.head = nn.Sequential(nn.LayerNorm(48), nn.Linear(48, len(SHAPES)))

    def forward(self, points):
        features = None
        for level in self.levels:
            points, features = level(points, features)
        return self.head(features.amax(2))


@torch.no_grad()
def evaluate(model, clouds, labels):
    scores = model.eval()(clouds)
    return cross_entropy(scores, labels).item(), (scores.argmax(1) == labels).float().mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()

    torch.manual_seed(0)
    model, held_out = Classifier().to(options.device), draw(64, options.device)
    optimiser = torch.optim.Adam(model.parameters(), lr=5e-3)
    first, accuracy = evaluate(model, *held_out)
    print(f"before training: loss {first:.3f}, accuracy {accuracy:.0%}")

    model.train()
    for _ in range(options.steps):
        clouds, labels = draw(16, options.device)
        optimiser.zero_grad()
        cross_entropy(model(clouds), labels).backward()
        optimiser.step()

    last, accuracy = evaluate(model, *held_out)
    print(f"after {options.steps} steps on {options.device}: loss {last:.3f}, accuracy {accuracy:.0%}")
    if not last < first:
        raise SystemExit("the loss did not improve; try more --steps")


if __name__ == "__main__":
    main()
