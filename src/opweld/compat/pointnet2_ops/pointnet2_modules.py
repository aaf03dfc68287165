"""The layers of pointnet2_ops. Submodules have its names and order, so that its checkpoints load."""

from __future__ import annotations

import itertools
from typing import Any

import torch
from torch import Tensor, nn

from opweld.compat.pointnet2_ops import pointnet2_utils
from opweld.ops._clouds import require_tensor


def build_shared_mlp(mlp_spec: list[int], bn: bool = True) -> nn.Sequential:
    """Pointwise layers from ``mlp_spec[0]`` channels, through each of the other widths."""
    mlp = nn.Sequential()
    for inputs, outputs in itertools.pairwise(mlp_spec):
        normalise = [nn.BatchNorm2d(outputs)] if bn else []
        mlp.extend([nn.Conv2d(inputs, outputs, 1, bias=not bn), *normalise, nn.ReLU(inplace=True)])
    return mlp


class _PointnetSAModuleBase(nn.Module):
    """Set abstraction, for a subclass that sets ``npoint``, ``groupers`` and ``mlps``."""

    def __init__(self) -> None:
        super().__init__()
        self.npoint: int | None = None
        self.groupers: Any = None
        self.mlps: Any = None

    def forward(self, xyz: Tensor, features: Tensor | None) -> tuple[Tensor | None, Tensor]:
        """From ``[B, N, 3]`` and ``[B, C, N]`` to the sampled centres and their ``[B, channels, npoint]`` features."""
        centres = None
        if self.npoint is not None:
            picks = pointnet2_utils.furthest_point_sample(xyz, self.npoint)
            centres = xyz.gather(1, picks.long()[..., None].expand(-1, -1, 3))
        scales = zip(self.groupers, self.mlps, strict=True)
        # Unlike amax, max sends a tie's gradient to one point, as the original's pooling does.
        return centres, torch.cat([mlp(group(xyz, centres, features)).max(3).values for group, mlp in scales], 1)


class PointnetSAModuleMSG(_PointnetSAModuleBase):
    """Set abstraction at several scales, each with a radius, a ball size and an MLP. No ``npoint`` pools everything."""

    def __init__(
        self,
        npoint: int | None,
        radii: list[Any],
        nsamples: list[Any],
        mlps: list[list[int]],
        bn: bool = True,
        use_xyz: bool = True,
    ) -> None:
        super().__init__()
        if not len(radii) == len(nsamples) == len(mlps):
            raise ValueError(
                f"radii, nsamples and mlps must be equally long, got {len(radii)}, {len(nsamples)} and {len(mlps)}"
            )
        self.npoint = npoint
        self.groupers = nn.ModuleList(
            pointnet2_utils.GroupAll(use_xyz) if npoint is None else pointnet2_utils.QueryAndGroup(*ball, use_xyz)
            for ball in zip(radii, nsamples, strict=True)
        )
        self.mlps = nn.ModuleList()
        for widths in mlps:
            widths[0] += 3 * use_xyz  # in the caller's list, as the original does: a list used twice grows twice
            self.mlps.append(build_shared_mlp(widths, bn))


class PointnetSAModule(PointnetSAModuleMSG):
    """Set abstraction at one scale."""

    def __init__(
        self,
        mlp: list[int],
        npoint: int | None = None,
        radius: float | None = None,
        nsample: int | None = None,
        bn: bool = True,
        use_xyz: bool = True,
    ) -> None:
        super().__init__(npoint, [radius], [nsample], [mlp], bn, use_xyz)


class PointnetFPModule(nn.Module):
    """Feature propagation: from few known points back to many, by inverse distance, then through an MLP."""

    def __init__(self, mlp: list[int], bn: bool = True) -> None:
        super().__init__()
        self.mlp = build_shared_mlp(mlp, bn)

    def forward(
        self, unknown: Tensor, known: Tensor | None, unknow_feats: Tensor | None, known_feats: Tensor
    ) -> Tensor:
        """With no ``known`` points, ``known_feats`` is ``[B, C, 1]`` and every unknown point gets it."""
        require_tensor(known_feats, "PointnetFPModule", "known_feats")
        if unknow_feats is not None:
            require_tensor(unknow_feats, "PointnetFPModule", "unknow_feats")
        if known is None:
            spread = known_feats.expand(-1, -1, unknown.shape[1])
        else:
            distances, idx = pointnet2_utils.three_nn(unknown, known)
            closeness = (distances + 1e-8).reciprocal()
            spread = pointnet2_utils.three_interpolate(known_feats, idx, closeness / closeness.sum(2, keepdim=True))
        joined = spread if unknow_feats is None else torch.cat([spread, unknow_feats], 1)
        return self.mlp(joined[..., None])[..., 0]
