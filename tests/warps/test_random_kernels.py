"""Seeded random kernels give the same bits as warps, on fibers and on a GPU."""

import pytest
import torch

from opweld.warps.target import VectorUnit

from .random_kernels import case, results


def seeds(first, quick, count):
    return [pytest.param(first + n, marks=[pytest.mark.long] if n >= quick else []) for n in range(count)]


def as_warps(engine, seed):
    engine("warps")
    found = results(seed)
    assert [note.partition(",")[0] for note in engine.told()] == ["as warps"]
    return found


@pytest.mark.parametrize("seed", seeds(0, 8, 400))
def test_warps_agree_with_fibers(engine, seed):
    found = as_warps(engine, seed)
    engine("fibers")
    assert torch.equal(found, results(seed)), case(seed)


def test_a_plain_load_that_is_made_lane_by_lane_agrees_with_fibers(engine):
    test_warps_agree_with_fibers(engine, 193)


@pytest.mark.parametrize("seed", seeds(1000, 2, 60))
def test_masked_accesses_agree_with_fibers(engine, monkeypatch, seed):
    """They are written for AVX-512, and LLVM can compile them for any CPU."""
    monkeypatch.setattr(VectorUnit, "has_masks", True)
    test_warps_agree_with_fibers(engine, seed)


@pytest.mark.gpu
@pytest.mark.long
@pytest.mark.parametrize("seed", range(200))
def test_warps_agree_with_a_gpu(engine, seed):
    assert torch.equal(as_warps(engine, seed), results(seed, "cuda")), case(seed)
