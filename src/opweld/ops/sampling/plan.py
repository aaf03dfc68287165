"""Which sampling kernel suits a batch, and how to launch it. The choices change the time, never the result."""

from __future__ import annotations

from typing import NamedTuple

_POINT_BYTES = 16
_ONE_WARP = 512  # one warp is fastest for a cloud of up to this many points


class Fitted(NamedTuple):
    team_from: int = 1280  # from this many points on, a cloud is shared by several blocks
    points_a_block: int = 128
    few_samples: int = 128


USUAL = Fitted()


class Shape(NamedTuple):
    """The template arguments of the kernel ``sample``, except the last."""

    threads: int
    slots: int
    columns: int
    nominees: int
    one_warp: int = 0

    @property
    def workspace(self) -> int:
        """The bytes of shared memory ahead of a block's points."""
        return 72 * self.slots + 9216


MOSTLY_SERIAL = Shape(256, 64, 64, 0, _ONE_WARP)
CROWDED_SERIAL = Shape(128, 64, 64, 0, _ONE_WARP)
SHORT_ALONE = Shape(256, 64, 64, 0)
ALONE = Shape(512, 64, 64, 0)
LONG_ALONE = Shape(1024, 128, 128, 0)
# Shapes for teams, each with the number of blocks from which it is the best. A block tests its nominees against the
# whole team's, so larger teams have fewer nominees per block.
TEAMS = (
    (2, Shape(512, 512, 64, 32)),
    (12, Shape(512, 512, 32, 16)),
    (40, Shape(512, 1024, 32, 16)),
    (96, Shape(1024, 1024, 32, 8)),
)


class SamplingLaunch(NamedTuple):
    kernel: tuple[str | int, ...]  # its name and template arguments
    geometry: tuple[int, int, int]  # blocks, threads, and bytes of shared memory
    capacity: int | None = None  # points that a block can keep in shared memory
    spilled: int = 0  # points of global scratch, for blocks that have more
    board: int = 0  # 64-bit words, through which the blocks of a cooperative launch communicate
    tables: int = 0  # for `sample_wide`: float4s of global scratch, for candidates too long for shared memory


def plan_small(
    size: int, clouds: int, samples: int, multiprocessors: int, max_shared: int, fitted: Fitted
) -> SamplingLaunch | None:
    """For clouds of at most ``size`` points. None where rounds are quicker than one sample at a time."""
    if size <= _ONE_WARP:
        warps, each = 1, 8 if size <= 256 else 16
    elif size <= 1024 and clouds > 2 * multiprocessors:
        warps, each = 1, 32
    elif size <= 4096 and samples <= fitted.few_samples:
        warps, each = 4 if size <= 1024 else 8 if size <= 2048 else 16, 8
    else:
        return None
    shared = 32 * warps * each * _POINT_BYTES
    return SamplingLaunch(("sample_small", warps, each), (clouds, 32 * warps, shared)) if shared < max_shared else None


def plan_wide(
    size: int, clouds: int, rows: int, dims: int, multiprocessors: int, max_shared: int, fitted: Fitted
) -> SamplingLaunch:
    """For clouds in more than three dimensions. The constants are those of wide.cu."""
    typical, quads = -(-rows // clouds), -(-dims // 4)
    useful = min(max(32, typical * quads // 2048), 128)  # past 32 blocks, ranking their keys takes much longer
    team = max(1, min(multiprocessors // clouds, typical // (2 * fitted.points_a_block), useful))
    blocks, share = clouds * team, -(-typical // team)
    table, room = 32 * (quads | 1) * _POINT_BYTES, max_shared - 8192
    fits = table <= room
    table, point = table if fits else 0, quads * _POINT_BYTES + 4
    most = share if typical == size else size
    capacity = min(most, 2 * share, (room - table) // point)
    capacity = capacity if capacity >= share else 0  # it would only keep other blocks off the multiprocessor
    return SamplingLaunch(
        ("sample_wide", team > 1, fits),
        (blocks, 256, table + capacity * point),
        capacity,
        spilled=0 if most <= capacity else rows + blocks,
        board=64 * blocks if team > 1 else 0,
        tables=0 if fits else blocks * 32 * (quads | 1),
    )


def _shape_alone(typical: int, clouds_per_multiprocessor: float) -> Shape:
    if typical <= _ONE_WARP:
        return CROWDED_SERIAL if clouds_per_multiprocessor > 2 else MOSTLY_SERIAL
    if typical <= 1024 and clouds_per_multiprocessor > 1:
        return SHORT_ALONE
    return ALONE if typical < 8192 else LONG_ALONE


def plan_rounds(
    size: int, clouds: int, rows: int, with_nearest: bool, multiprocessors: int, max_shared: int, fitted: Fitted
) -> SamplingLaunch:
    """For clouds of at most ``size`` points each, and ``rows`` in all."""
    typical = -(-rows // clouds)
    # Past 32 blocks communication costs more than it saves, unless the cloud is large.
    useful = 32 if typical < 24_000 else 64 if typical < 200_000 else 128
    team = min(multiprocessors // clouds, typical // fitted.points_a_block, useful)
    if typical >= fitted.team_from and team > 1:
        shape = [shape for least, shape in TEAMS if team >= least and shape.workspace < max_shared][-1]
        team = min(team, shape.slots // shape.nominees)
    else:
        shape, team = _shape_alone(typical, clouds / multiprocessors), 1
    blocks, share = clouds * team, -(-typical // team)
    most = share if typical == size else size  # points in any one block
    capacity = min(most, 4 * share, (max_shared - shape.workspace) // _POINT_BYTES)
    return SamplingLaunch(
        ("sample", *shape, with_nearest),
        (blocks, shape.threads, shape.workspace + capacity * _POINT_BYTES),
        capacity,
        spilled=0 if most <= capacity else rows + blocks,
        board=blocks * (3 * shape.nominees + 4) if shape.nominees else 0,
    )
