"""cuBLAS's gemm and gemv."""

import functools
import sys
from pathlib import Path

import pytest
import torch

import opweld as ow

SOURCE = Path(__file__).with_name("products.cu")
SIDE, INVALID_VALUE = 12, 7


@functools.cache
def module_for(device):
    if device == "cpu":
        return ow.Module(SOURCE)
    wheels = [folder for path in sys.path for folder in Path(path).glob("nvidia/*")]
    for top in (Path("/usr/local/cuda"), *wheels):
        for library in top.glob("lib*/libcublas.so.*"):
            if (top / "include/cublas_v2.h").exists():
                flags = [f"-L{library.parent}", f"-l:{library.name}", "-Xlinker", f"-rpath={library.parent}"]
                return ow.Module(SOURCE, flags=[*flags, "-Xcompiler", f"-idirafter{top / 'include'}"])
    pytest.skip("needs cuBLAS and its headers")


@pytest.mark.parametrize(("a_op", "b_op", "beta"), [(0, 0, 0), (0, 1, 3), (1, 0, -1), (1, 1, 0)])
def test_products(device, mode, a_op, b_op, beta):
    m, n, k = 5, 7, 9
    given = torch.randint(-3, 4, (4, SIDE, SIDE)).float()
    start = 1.0 if beta else torch.nan  # what beta = 0 multiplies is not read
    dtypes = torch.float32, torch.float64, torch.float16, torch.bfloat16
    outs = [torch.full((6, SIDE, SIDE), start, dtype=dtype, device=device) for dtype in dtypes[:3]]
    status = torch.zeros(8, dtype=torch.int32, device=device)
    module_for(device).products(
        a_op, b_op, m, n, k, beta, *(given.to(device, dtype) for dtype in dtypes), *outs, status
    )
    assert status.tolist() == [0] * 7 + [INVALID_VALUE]

    a, b = (given[:2] if a_op else given[:2].mT), (given[2:] if b_op else given[2:].mT)
    product = (2 * a[:, :m, :k] @ b[:, :k, :n] + beta).mT
    expected = torch.full((3, 6, SIDE, SIDE), start)
    expected[0, :4, :n, :m], expected[0, 4:, 0, :m] = product.repeat(2, 1, 1), product[:, 0].flip(1)
    expected[1, 0, :n, :m], expected[1, 1, 0, :m] = product[0], product[0, 0]
    expected[2, :2, :n, :m] = product
    torch.testing.assert_close(torch.stack([out.float().cpu() for out in outs]), expected, equal_nan=True)
