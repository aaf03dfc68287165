"""What threads do together: matrices, asynchronous copies and barriers."""

import pytest
import torch

import opweld as ow

from . import matrix_cases
from .matrix_cases import KERNELS, PRODUCTS

LIBRARIES = KERNELS.with_name("libraries.cu")


@pytest.fixture(params=["fibers", "warps", "checked", pytest.param("cuda", marks=pytest.mark.gpu)])
def where(request, monkeypatch):
    if request.param == "cuda" and torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("some of these instructions need sm_90")
    monkeypatch.setenv("OPWELD_CPU_ENGINE", "warps" if request.param == "warps" else "fibers")
    with ow.checked() if request.param == "checked" else ow.emulate():
        yield "cuda" if request.param == "cuda" else "cpu"


def whole(matrix, values, run, is_by_columns=False):
    """From each lane's elements, as the PTX manual draws them: runs of a line, in tiles of 8 lines."""
    lines = matrix.columns if is_by_columns else matrix.rows
    tiles = values.reshape(-1, 8, 4, values.shape[-1] * 8 // (lines * run), lines // 8, run)
    found = tiles.permute(0, 4, 1, 3, 2, 5).reshape(len(tiles), lines, -1)
    return found.mT if is_by_columns else found


def expanded(a, raw, selector):
    """A sparse matrix with its zeros."""
    parts = a.shape[-1] // 8
    halves = raw[..., :4].contiguous().view(torch.int16).reshape(-1, 8, 4, 2)[:, :, selector * parts :][:, :, :parts]
    places = (halves.permute(0, 3, 1, 2)[..., None] >> torch.arange(0, 16, 2) & 3).reshape(a.shape)
    return a.new_zeros(len(a), 16, 2 * a.shape[-1]).scatter(2, places + torch.arange(a.shape[-1]) // 2 * 4, a)


def product(case, raw):
    d, a, b, c = matrix_cases.matrices(case)
    left, right = (
        whole(a, a.values(raw[0]), max(1, 32 // a.bits)),
        whole(b, b.values(raw[1]), max(1, 32 // b.bits), True),
    )
    left = expanded(left, raw[3], int(case[-1])) if ".sp" in case else left
    sums = left @ right + whole(c, c.values(raw[2]), 2)
    if d.type == "s32":
        sums = sums.clamp(-(2**31), 2**31 - 1) if "satfinite" in case else sums.long().int().double()
    return sums.reshape(-1, d.rows // 8, 8, 4, 2).permute(0, 2, 3, 1, 4).reshape(len(sums), 32, -1).numpy()


def test_every_product(engine):
    wanted = [product(case, raw) for case, raw in zip(PRODUCTS, matrix_cases.inputs(), strict=True)]
    assert not matrix_cases.differences(matrix_cases.results(), wanted)


def test_matrices_are_loaded_and_stored(where):
    x, out = (
        torch.arange(256, dtype=torch.int16).reshape(4, 8, 8),
        torch.zeros(6, 32, 4, dtype=torch.int32, device=where),
    )
    ow.Module(KERNELS).move_matrices[1, 32](x.to(where), out)
    found = out.cpu().view(torch.int16)
    held = found[:4].reshape(4, 32, 4, 2).transpose(1, 2).reshape(4, 4, 8, 8)
    for got, wanted in zip(held, [x, x[:2].mT, x[:1], x[:1].mT], strict=True):
        assert torch.equal(got[: len(wanted)], wanted)
    assert torch.equal(found[4:].reshape(2, 4, 8, 8), torch.stack([x, x.mT]))


def test_mbarriers_and_named_barriers(where):
    x, out = torch.randint(1000, (2, 4, 64), dtype=torch.int32, device=where)
    ow.Module(KERNELS).mbarriers[1, 64, 2048](x, out)
    assert torch.equal(out, x.flip(1))


def test_wmma(where):
    x, c = torch.randint(-9, 9, (2, 32, 32)).float(), torch.randint(-9, 9, (5, 32, 32)).float()
    sums, whole_sum, elements = c[:4].clone().to(where), c[4].int().to(where), torch.zeros(32, 16, device=where)
    factors = [x.to(where, dtype) for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.int8)]
    ow.Module(LIBRARIES).tiles[1, 32](*factors, sums, whole_sum, elements)
    for i, (m, n, k) in enumerate([(16, 16, 16), (32, 8, 16), (8, 32, 16), (16, 16, 8), (16, 16, 16)]):
        c[i, :m, :n] += x[0, :m, :k] @ x[1, :n, :k].T
    assert torch.equal(torch.cat([sums, whole_sum[None]]).cpu(), c)
    for held, matrix in zip(elements.cpu().split(8, 1), (x[0], c[0]), strict=True):
        assert torch.equal(whole(matrix_cases.Matrix("f16", 16, 16), held, 2)[0], matrix[:16, :16])


def test_pipelines_and_barriers(where):
    x, out = (
        torch.randint(1000, (6, 64), dtype=torch.int32, device=where),
        torch.zeros(5, 64, dtype=torch.int32, device=where),
    )
    ow.Module(LIBRARIES).pipelines[1, 64](x, out)
    assert out.tolist() == 5 * [x.sum(0).flip(0).tolist()]
