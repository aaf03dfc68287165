"""What threads do together: matrices, asynchronous copies and barriers."""

import pytest
import torch

import opweld as ow

from . import matrix_cases
from .matrix_cases import KERNELS, PRODUCTS, product, whole

LIBRARIES = KERNELS.with_name("libraries.cu")


@pytest.mark.parametrize("engine", ["fibers", "warps", pytest.param("checked", marks=pytest.mark.long)], indirect=True)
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
