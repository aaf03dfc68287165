"""The rewriter changes the meaning of no valid code, and checked mode finds nothing in it."""

from pathlib import Path

import pytest
import torch

import opweld as ow

SOURCE = Path(__file__).with_name("unusual.cu")


@pytest.mark.parametrize("mode", [torch.no_grad, ow.checked], ids=["plain", "checked"])
def test_every_case_holds(mode):
    lines = ["", *SOURCE.read_text().splitlines()]
    out = torch.zeros(len(lines), dtype=torch.int32)
    with mode():
        ow.Module(SOURCE).cases[1, 1, 4](out, 1)
    assert [line for line, result in zip(lines, out, strict=True) if line.startswith("CASE") and result != 1] == []
