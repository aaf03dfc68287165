"""OpenPCDet as a peer, for calls so short that the host's time dominates."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from opweld.cli.bench.harness import Table, Work, ratio, require_equal, wall_times

BATCH = "pcdet.ops.pointnet2.pointnet2_batch"
_CONTENDERS = ("opweld", "OpenPCDet", "compat", "its extension")


def eager_table(title: str) -> tuple[Table, Any]:
    """A table for eager calls, and OpenPCDet's Python layer if it is installed."""
    table = Table(f"{title} on the GPU, host included, µs", ("case", *_CONTENDERS, "OpenPCDet / opweld"))
    table.notes.append("OpenPCDet is its Python function. compat and its extension are the calls under that function.")
    return table, table.peer(f"{BATCH}.pointnet2_utils")


def add_eager(table: Table, label: str, works: Mapping[str, Work]) -> None:
    """Checks that all works return the same indices, then times them and adds a row."""
    for who, work in works.items():
        require_equal(who, work(), works["opweld"]())
    us = {who: seconds * 1e6 for who, seconds in wall_times(works, "cuda", seconds=0.05).items()}
    table.add(label, *map(us.get, _CONTENDERS), ratio(us.get("OpenPCDet"), us["opweld"]))
